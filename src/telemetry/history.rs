//! The last hour of call statistics, for the status page's charts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use strum::EnumCount;

use super::outcome::Outcome;

/// The inclusive upper bounds of the latency buckets, in seconds.
pub(super) const BUCKET_BOUNDS: [f64; 12] =
    [2.5e-5, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0];
/// The last bucket has no upper bound.
pub(super) const BUCKET_COUNT: usize = BUCKET_BOUNDS.len() + 1;
/// Slightly less than five maintenance ticks, so that timer jitter does not delay a sample.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(4900);
const MAX_SAMPLES: usize = 720;

/// Statistics of the calls since the previous sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// Unix time in seconds.
    pub time: i64,
    pub calls_per_second: f64,
    /// `None` if there were no reads.
    pub hit_rate: Option<f64>,
    /// `None` if there were no calls.
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct CallCounts {
    pub by_outcome: [u64; Outcome::COUNT],
    /// Not cumulative. The sum may differ from that of `by_outcome`, because calls are recorded
    /// while the counters are read.
    pub by_bucket: [u64; BUCKET_COUNT],
}

impl CallCounts {
    fn subtract(&self, earlier: &Self) -> Self {
        Self {
            by_outcome: std::array::from_fn(|i| self.by_outcome[i] - earlier.by_outcome[i]),
            by_bucket: std::array::from_fn(|i| self.by_bucket[i] - earlier.by_bucket[i]),
        }
    }

    fn to_sample(self, elapsed: Duration) -> Sample {
        let [hits, misses, forwards] = [Outcome::Hit, Outcome::Miss, Outcome::Forward]
            .map(|outcome| self.by_outcome[outcome as usize] as f64);
        let read_count = hits + misses + forwards;
        let call_count = self.by_outcome.iter().sum::<u64>() as f64;
        Sample {
            time: jiff::Timestamp::now().as_second(),
            calls_per_second: call_count / elapsed.as_secs_f64(),
            hit_rate: (read_count > 0.0).then(|| hits / read_count),
            p50_seconds: self.estimate_latency(0.5),
            p99_seconds: self.estimate_latency(0.99),
        }
    }

    /// Interpolates within a bucket like Prometheus's `histogram_quantile`. Returns `None` if there
    /// were no calls.
    fn estimate_latency(&self, quantile: f64) -> Option<f64> {
        let call_count = Some(self.by_bucket.iter().sum::<u64>()).filter(|&count| count > 0)?;
        let mut rank = quantile * call_count as f64;
        let mut lower_bound = 0.0;
        for (upper_bound, count) in BUCKET_BOUNDS.into_iter().zip(self.by_bucket) {
            if count as f64 >= rank {
                return Some(lower_bound + (upper_bound - lower_bound) * rank / count as f64);
            }
            rank -= count as f64;
            lower_bound = upper_bound;
        }
        Some(lower_bound)
    }
}

pub(super) struct History {
    samples: VecDeque<Sample>,
    sampled_at: Instant,
    /// The totals at `sampled_at`.
    totals: CallCounts,
}

impl Default for History {
    fn default() -> Self {
        Self { samples: VecDeque::new(), sampled_at: Instant::now(), totals: CallCounts::default() }
    }
}

impl History {
    pub fn get_samples(&self) -> Vec<Sample> {
        self.samples.iter().cloned().collect()
    }

    pub fn add_sample_if_due(&mut self, get_totals: impl FnOnce() -> CallCounts) {
        let elapsed = self.sampled_at.elapsed();
        if elapsed < SAMPLE_INTERVAL {
            return;
        }
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        let totals = get_totals();
        self.samples.push_back(totals.subtract(&self.totals).to_sample(elapsed));
        (self.totals, self.sampled_at) = (totals, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_covers_only_the_calls_since_the_previous_totals() {
        let mut earlier = CallCounts::default();
        (earlier.by_outcome[Outcome::Miss as usize], earlier.by_bucket[0]) = (7, 7);
        let mut totals = earlier;
        totals.by_outcome[Outcome::Hit as usize] += 6;
        totals.by_outcome[Outcome::Miss as usize] += 2;
        totals.by_outcome[Outcome::Write as usize] += 2;
        totals.by_bucket[0] += 3;
        // Five calls of 1 to 10 seconds, and two that exceed the last bound.
        totals.by_bucket[10] += 5;
        totals.by_bucket[12] += 2;

        let sample = totals.subtract(&earlier).to_sample(Duration::from_secs(5));
        assert_eq!((sample.calls_per_second, sample.hit_rate), (2.0, Some(0.75)));
        assert_eq!((sample.p50_seconds, sample.p99_seconds), (Some(4.6), Some(60.0)));

        let idle = totals.subtract(&totals).to_sample(Duration::from_secs(5));
        assert_eq!((idle.hit_rate, idle.p50_seconds, idle.p99_seconds), (None, None, None));
    }
}
