//! Counters and histograms for one target. Memory use does not grow with the length of the run.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hdrhistogram::Histogram;
use parking_lot::Mutex;

use crate::client::{CallError, Endpoint};
use crate::results::{ErrorSummary, Generator, Outcome, Point, Row};

const MAX_ERROR_SUMMARIES: usize = 40;
const MAX_ERROR_LENGTH: usize = 300;
const MAX_POINTS: usize = 600;
const INITIAL_INTERVAL: Duration = Duration::from_millis(500);
/// `EMFILE`, which has no `ErrorKind`.
const TOO_MANY_FILES: i32 = 24;

/// A histogram of durations, with a precision of three significant digits.
#[derive(Clone, Debug)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("3 is a valid precision"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        let nanoseconds = u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX);
        // `record` resizes the histogram and `saturating_record` does not, so the order matters.
        if self.0.record(nanoseconds).is_err() {
            self.0.saturating_record(nanoseconds);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_quantile(quantile))
    }

    pub fn median(&self) -> Duration {
        self.quantile(0.5)
    }

    pub fn mean(&self) -> Duration {
        Duration::from_nanos(self.0.mean() as u64)
    }

    pub(crate) fn quantile_ms(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e6
    }
}

impl Extend<Duration> for Latencies {
    fn extend<I: IntoIterator<Item = Duration>>(&mut self, samples: I) {
        samples.into_iter().for_each(|sample| self.record(sample));
    }
}

impl FromIterator<Duration> for Latencies {
    fn from_iter<I: IntoIterator<Item = Duration>>(samples: I) -> Self {
        let mut latencies = Self::default();
        latencies.extend(samples);
        latencies
    }
}

#[derive(Default)]
struct Series {
    latencies: Latencies,
    errors: u64,
    bytes: u64,
}

impl Series {
    fn add(&mut self, latency: Duration, bytes: usize, failed: bool) {
        self.latencies.record(latency);
        self.bytes += bytes as u64;
        self.errors += u64::from(failed);
    }

    fn to_row(&self, name: &str, seconds: f64) -> Row {
        let (latencies, count) = (&self.latencies, self.latencies.count());
        // Ten quantiles for each power of ten of `1 - quantile`, as far as `count` resolves them.
        let quantiles = (0..=60).map(|step| 1.0 - 10f64.powf(f64::from(step) / -10.0));
        let quantiles = quantiles.take_while(|quantile| (1.0 - quantile) * count as f64 >= 0.999);
        Row {
            name: name.into(),
            count,
            errors: self.errors,
            rate: if seconds > 0.0 { count as f64 / seconds } else { 0.0 },
            bytes: self.bytes,
            mean_ms: latencies.mean().as_nanos() as f64 / 1e6,
            p50_ms: latencies.quantile_ms(0.5),
            p99_ms: latencies.quantile_ms(0.99),
            p999_ms: latencies.quantile_ms(0.999),
            max_ms: latencies.quantile_ms(1.0),
            distribution: quantiles
                .map(|quantile| ((quantile * 1e8).round() / 1e8, latencies.quantile_ms(quantile)))
                .collect(),
        }
    }
}

#[derive(Default)]
struct SeriesByName(HashMap<String, Series>);

impl SeriesByName {
    fn add(&mut self, name: &str, latency: Duration, bytes: usize, failed: bool) {
        match self.0.get_mut(name) {
            Some(series) => series.add(latency, bytes, failed),
            None => self.0.entry(name.into()).or_default().add(latency, bytes, failed),
        }
    }

    fn to_rows(&self, seconds: f64) -> Vec<Row> {
        let mut rows: Vec<_> =
            self.0.iter().map(|(name, series)| series.to_row(name, seconds)).collect();
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        rows
    }
}

struct Timeline {
    points: Vec<Point>,
    interval: Duration,
    current: Series,
    current_start: Duration,
}

impl Default for Timeline {
    fn default() -> Self {
        let (points, current) = Default::default();
        Self { points, interval: INITIAL_INTERVAL, current, current_start: Duration::ZERO }
    }
}

impl Timeline {
    fn advance(&mut self, elapsed: Duration) {
        while elapsed >= self.current_start + self.interval {
            self.points.push(self.build_point(self.interval));
            self.current.latencies.0.reset();
            self.current.errors = 0;
            self.current_start += self.interval;
            if self.points.len() == MAX_POINTS {
                self.points =
                    self.points.chunks(2).map(|pair| merge_points(pair[0], pair[1])).collect();
                self.interval *= 2;
            }
        }
    }

    fn build_point(&self, length: Duration) -> Point {
        let latencies = &self.current.latencies;
        Point {
            start_s: self.current_start.as_secs_f64(),
            seconds: length.as_secs_f64(),
            calls: latencies.count(),
            errors: self.current.errors,
            p50_ms: latencies.quantile_ms(0.5),
            p99_ms: latencies.quantile_ms(0.99),
            max_ms: latencies.quantile_ms(1.0),
        }
    }
}

/// Keeps the maximum of each latency, so that downsampling preserves spikes.
fn merge_points(first: Point, second: Point) -> Point {
    Point {
        start_s: first.start_s,
        seconds: first.seconds + second.seconds,
        calls: first.calls + second.calls,
        errors: first.errors + second.errors,
        p50_ms: first.p50_ms.max(second.p50_ms),
        p99_ms: first.p99_ms.max(second.p99_ms),
        max_ms: first.max_ms.max(second.max_ms),
    }
}

pub type SharedStatistics = Arc<Mutex<Statistics>>;

/// The statistics of one target. Their clock runs only while the target is under load.
#[derive(Default)]
pub struct Statistics {
    pub missed: u64,
    pub conflicts: u64,
    methods: SeriesByName,
    operations: SeriesByName,
    timeline: Timeline,
    error_counts: BTreeMap<(String, String), u64>,
    errors: u64,
    lag: Latencies,
    queued: u64,
    ran_out_of_sockets: bool,
    /// The time under load before the last `resume`.
    previous_elapsed: Duration,
    /// The time and the value of `get_busy_time` at the last `resume`, unless paused.
    resumed: Option<(Instant, Duration)>,
    busy: Duration,
}

impl Statistics {
    pub fn resume(&mut self) {
        self.resumed = Some((Instant::now(), get_busy_time()));
    }

    pub fn pause(&mut self) {
        if let Some((since, busy)) = self.resumed.take() {
            self.previous_elapsed += since.elapsed();
            self.busy += get_busy_time().saturating_sub(busy);
        }
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        self.previous_elapsed + self.resumed.map_or(Duration::ZERO, |(since, _)| now - since)
    }

    pub fn record_call(
        &mut self,
        method: &str,
        now: Instant,
        latency: Duration,
        result: Result<usize, &CallError>,
    ) {
        let bytes = match result {
            Ok(bytes) | Err(&CallError::Exception { bytes, .. }) => bytes,
            Err(_) => 0,
        };
        self.methods.add(method, latency, bytes, result.is_err());
        self.timeline.advance(self.elapsed(now));
        self.timeline.current.add(latency, 0, result.is_err());
        if let Err(error) = result {
            self.record_error(method, error);
        }
    }

    pub fn record_operation(&mut self, name: &str, latency: Duration, failed: bool) {
        self.operations.add(name, latency, 0, failed);
    }

    /// Records that an operation due at `due_at` started at `now`, on a connection that had been
    /// idle since `idle_since`.
    pub fn record_start(&mut self, due_at: Instant, idle_since: Instant, now: Instant) {
        self.lag.record(now - due_at.max(idle_since));
        self.queued += u64::from(idle_since > due_at);
    }

    fn record_error(&mut self, method: &str, error: &CallError) {
        self.errors += 1;
        if let CallError::Connect(error) = error {
            self.ran_out_of_sockets |= error.kind() == ErrorKind::AddrNotAvailable
                || error.raw_os_error() == Some(TOO_MANY_FILES);
        }
        let mut key = (method.into(), error.to_string().chars().take(MAX_ERROR_LENGTH).collect());
        if self.error_counts.len() >= MAX_ERROR_SUMMARIES && !self.error_counts.contains_key(&key) {
            key.1 = "(other messages)".into();
        }
        *self.error_counts.entry(key).or_default() += 1;
    }

    /// Returns the time under load, the last complete timeline point and the error count.
    pub fn get_progress(&mut self) -> (Duration, Point, u64) {
        let elapsed = self.elapsed(Instant::now());
        self.timeline.advance(elapsed);
        (elapsed, self.timeline.points.last().copied().unwrap_or_default(), self.errors)
    }

    pub fn build_outcome(&mut self, endpoint: &Endpoint) -> Outcome {
        let (elapsed, ..) = self.get_progress();
        let seconds = elapsed.as_secs_f64();
        let mut total = Series::default();
        for series in self.methods.0.values() {
            total
                .latencies
                .0
                .add(&series.latencies.0)
                .expect("the histogram resizes automatically");
            total.errors += series.errors;
            total.bytes += series.bytes;
        }
        let mut timeline = self.timeline.points.clone();
        let last = self.timeline.build_point(elapsed.saturating_sub(self.timeline.current_start));
        match timeline.last_mut() {
            // The rate of a very short interval is not meaningful.
            Some(previous) if last.seconds < previous.seconds / 2.0 => {
                *previous = merge_points(*previous, last)
            }
            _ => timeline.push(last),
        }
        let error_counts = self.error_counts.clone().into_iter();
        let mut errors: Vec<_> = error_counts
            .map(|((method, message), count)| ErrorSummary { method, message, count })
            .collect();
        errors.sort_by_key(|summary| std::cmp::Reverse(summary.count));
        let total = total.to_row("all calls", seconds);
        let (generator, mut notes) = self.evaluate_generator(&total, seconds);
        let methods = self.methods.to_rows(seconds);
        let is_removed = |name| matches!(name, "get_table" | "get_table_objects_by_name");
        for row in methods
            .iter()
            .filter(|row| !endpoint.wire_format.has_get_table && is_removed(&row.name))
        {
            notes.push(format!(
                "The target has no {0} method, so {0}_req was sent instead.",
                row.name
            ));
        }
        Outcome {
            name: endpoint.target.name.clone(),
            uris: endpoint.target.uris(),
            encoding: endpoint.wire_format.encoding.to_string(),
            security: endpoint.target.security.to_string(),
            seconds,
            total,
            methods,
            operations: self.operations.to_rows(seconds),
            timeline,
            errors,
            missed: self.missed,
            conflicts: self.conflicts,
            generator,
            notes,
            ..Outcome::default()
        }
    }

    fn evaluate_generator(&self, total: &Row, seconds: f64) -> (Generator, Vec<String>) {
        let busy = (self.busy.as_secs_f64() / seconds.max(1e-9)).min(1.0);
        let queued = self.queued as f64 / self.lag.count().max(1) as f64;
        let lag_p99_ms = self.lag.quantile_ms(0.99);
        let mut bottlenecks = Vec::new();
        if busy > 0.85 {
            bottlenecks
                .push(format!("its threads were {:.0}% busy. Increase --threads", busy * 100.0));
        }
        if lag_p99_ms > (total.p99_ms / 2.0).max(1.0) {
            bottlenecks
                .push(format!("its p99 start delay was {lag_p99_ms:.1} ms. Run it on idle cores"));
        }
        if self.ran_out_of_sockets {
            bottlenecks.push("it ran out of ports or file descriptors".into());
        }
        let was_bottleneck = !bottlenecks.is_empty();
        let format_note = |reason| format!("The load generator was a bottleneck: {reason}.");
        let mut notes: Vec<_> = bottlenecks.into_iter().map(format_note).collect();
        if queued > 0.01 {
            notes.push(format!(
                "{:.0}% of the operations waited for a connection. Latencies include that wait.",
                queued * 100.0
            ));
        }
        if self.missed > 0 {
            notes.push(format!("{} operations were due and did not complete.", self.missed));
        }
        (Generator { busy, lag_p99_ms, queued, was_bottleneck }, notes)
    }
}

/// Returns the mean busy time of the worker threads of the current runtime.
fn get_busy_time() -> Duration {
    let metrics = tokio::runtime::Handle::current().metrics();
    let busy_times =
        (0..metrics.num_workers()).map(|thread| metrics.worker_total_busy_duration(thread));
    busy_times.sum::<Duration>() / metrics.num_workers() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downsampling_bounds_the_timeline_and_preserves_spikes() {
        let mut timeline = Timeline::default();
        for second in 0..100_000 {
            timeline.advance(Duration::from_secs(second));
            timeline.current.add(
                Duration::from_millis(if second == 7 { 900 } else { 1 }),
                0,
                false,
            );
        }
        assert!(timeline.points.len() < MAX_POINTS);
        assert_eq!(timeline.points[0].max_ms.round(), 900.0);
        let call_count: u64 = timeline.points.iter().map(|point| point.calls).sum();
        assert_eq!(call_count + timeline.current.latencies.count(), 100_000);
    }
}
