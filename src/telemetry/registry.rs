//! The metric values and their Prometheus exposition.
//!
//! The Prometheus recorder's values cannot be read back. `Telemetry` therefore stores the values
//! that the status and the history need, and copies them to the recorder for each scrape.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, GaugeFn, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;
use strum::{EnumCount, VariantArray};

use super::descriptions::{COUNTERS, GAUGES, LATENCY};
use super::history::{BUCKET_BOUNDS, BUCKET_COUNT, CallCounts, History, Sample};
use super::outcome::Outcome;
use super::usage::Usage;
use crate::config::Address;
use crate::hms::Method;

const METADATA: Metadata<'static> = Metadata::new("metafront", Level::INFO, None);
/// Under overload every call is slow, and logging each one would add to the load.
const MAX_SLOW_CALL_LOGS_PER_SECOND: u32 = 10;

/// The metric values that the status reports. Counts are totals since startup.
#[derive(Debug)]
pub struct MetricsSnapshot {
    /// Calls by outcome label. An outcome with no calls is omitted.
    pub calls: BTreeMap<String, u64>,
    /// Forwarded reads by reason label.
    pub forwarded: BTreeMap<String, u64>,
    pub saved_seconds: f64,
    pub client_connections: u64,
    pub queued_calls: u64,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    pub resident_bytes: u64,
    /// `None` unless the notification log is active.
    pub log_lag_seconds: Option<f64>,
}

pub struct Telemetry {
    pub usage: Usage,
    pub started: Instant,
    history: Mutex<History>,
    /// The second of uptime in which the last slow call ended, and the slow calls in that second.
    slow_call_window: Mutex<(u64, u32)>,
    /// Indexed by method, with unknown methods last, and then by outcome.
    call_counts: Vec<[AtomicU64; Outcome::COUNT]>,
    /// Calls of all outcomes in each latency bucket. The counts are not cumulative.
    bucket_counts: [AtomicU64; BUCKET_COUNT],
    forward_counts: Mutex<BTreeMap<&'static str, u64>>,
    /// The unlabelled gauges by name. Each value holds the bits of an `f64`.
    gauges: Mutex<BTreeMap<&'static str, Arc<AtomicU64>>>,
    saved_seconds: Arc<AtomicU64>,
    latency_histograms: [Histogram; Outcome::COUNT],
    recorder: PrometheusRecorder,
}

impl Default for Telemetry {
    fn default() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKET_BOUNDS);
        let recorder = builder.expect("BUCKET_BOUNDS is not empty").build_recorder();
        for (name, help) in COUNTERS {
            recorder.describe_counter((*name).into(), None, (*help).into());
        }
        for (name, help) in GAUGES {
            recorder.describe_gauge((*name).into(), None, (*help).into());
        }
        let (name, help) = LATENCY;
        recorder.describe_histogram(name.into(), None, help.into());
        let latency_histograms = std::array::from_fn(|index| {
            let labels = [("outcome", Outcome::VARIANTS[index].into_str())];
            recorder.register_histogram(&build_key(name, &labels), &METADATA)
        });
        let saved_seconds = Arc::<AtomicU64>::default();
        let telemetry = Self {
            usage: Usage::default(),
            started: Instant::now(),
            history: Mutex::default(),
            slow_call_window: Mutex::default(),
            call_counts: (0..=Method::all().len()).map(|_| Default::default()).collect(),
            bucket_counts: Default::default(),
            forward_counts: Mutex::default(),
            gauges: Mutex::new([("metafront_saved_seconds", saved_seconds.clone())].into()),
            saved_seconds,
            latency_histograms,
            recorder,
        };
        // An alert on `increase()` would miss the first event of a series that starts at 1.
        for (name, labels) in [
            ("metafront_refused_writes_total", &[][..]),
            ("metafront_retries_total", &[]),
            ("metafront_checks_total", &[("result", "different")]),
            ("metafront_reloads_total", &[("result", "refused")]),
        ] {
            telemetry.get_counter(name, labels).increment(0);
        }
        telemetry
    }
}

impl Telemetry {
    pub fn record_call(&self, method: Option<&Method>, outcome: Outcome, latency: Duration) {
        let method_index = method.map_or(self.call_counts.len() - 1, |method| method.index);
        self.call_counts[method_index][outcome as usize].fetch_add(1, Relaxed);
        let seconds = latency.as_secs_f64();
        let bucket = BUCKET_BOUNDS.iter().take_while(|&&bound| seconds > bound).count();
        self.bucket_counts[bucket].fetch_add(1, Relaxed);
        self.latency_histograms[outcome as usize].record(seconds);
    }

    pub fn record_time_saved(&self, duration: Duration) {
        GaugeFn::increment(&self.saved_seconds, duration.as_secs_f64());
    }

    pub fn count_forward(&self, reason: &'static str) {
        *self.forward_counts.lock().entry(reason).or_default() += 1;
    }

    pub fn count_flush(&self, cause: &'static str) {
        self.get_counter("metafront_flushes_total", &[("cause", cause)]).increment(1);
    }

    /// Counts a call or connection that was rejected because it exceeded `limit`.
    pub fn count_limit(&self, limit: &'static str) {
        self.get_counter("metafront_limit_refusals_total", &[("limit", limit)]).increment(1);
    }

    /// Counts a slow call, and returns whether the rate limit allows logging it.
    pub fn may_log_slow_call(&self) -> bool {
        let current_second = self.started.elapsed().as_secs();
        let (second, count) = &mut *self.slow_call_window.lock();
        *count = if *second == current_second { count.saturating_add(1) } else { 1 };
        *second = current_second;
        *count <= MAX_SLOW_CALL_LOGS_PER_SECOND
    }

    pub fn get_member_counter(&self, name: &'static str, member: &Address) -> Counter {
        self.recorder.register_counter(&build_member_key(name, member), &METADATA)
    }

    pub fn get_member_gauge(&self, name: &'static str, member: &Address) -> Gauge {
        self.recorder.register_gauge(&build_member_key(name, member), &METADATA)
    }

    pub fn get_counter(&self, name: &'static str, labels: &[StaticLabel]) -> Counter {
        self.recorder.register_counter(&build_key(name, labels), &METADATA)
    }

    pub fn get_gauge(&self, name: &'static str) -> Gauge {
        Gauge::from_arc(self.gauges.lock().entry(name).or_default().clone())
    }

    /// Moves latency samples into their buckets. The recorder buffers them until this is called.
    pub fn run_upkeep(&self) {
        self.recorder.handle().run_upkeep();
    }

    /// Returns all metrics in the Prometheus text format.
    pub fn render_metrics(&self) -> String {
        self.update_resident_bytes();
        let methods = Method::all().iter().map(Some).chain([None]);
        for (method, counts) in methods.zip(&self.call_counts) {
            for (outcome, count) in Outcome::VARIANTS.iter().zip(counts) {
                let labels =
                    [("method", get_method_label(method)), ("outcome", outcome.into_str())];
                if let count @ 1.. = count.load(Relaxed) {
                    self.get_counter("metafront_calls_total", &labels).absolute(count);
                }
            }
        }
        for (reason, count) in self.forward_counts.lock().iter() {
            self.get_counter("metafront_forwarded_total", &[("reason", reason)]).absolute(*count);
        }
        for (name, bits) in self.gauges.lock().iter() {
            let gauge = self.recorder.register_gauge(&build_key(name, &[]), &METADATA);
            gauge.set(f64::from_bits(bits.load(Relaxed)));
        }
        self.recorder.handle().render()
    }

    pub fn get_snapshot(&self) -> MetricsSnapshot {
        self.update_resident_bytes();
        let calls = Outcome::VARIANTS.iter().zip(self.get_call_counts().by_outcome);
        let forwarded = self.forward_counts.lock().clone();
        let gauges = self.gauges.lock();
        let read_gauge =
            |name: &str| gauges.get(name).map_or(0.0, |bits| f64::from_bits(bits.load(Relaxed)));
        MetricsSnapshot {
            calls: calls
                .filter(|&(_, count)| count > 0)
                .map(|(outcome, count)| (outcome.into_str().into(), count))
                .collect(),
            forwarded: forwarded
                .into_iter()
                .map(|(reason, count)| (reason.into(), count))
                .collect(),
            saved_seconds: read_gauge("metafront_saved_seconds"),
            client_connections: read_gauge("metafront_client_connections") as u64,
            queued_calls: read_gauge("metafront_queued_calls") as u64,
            cache_bytes: read_gauge("metafront_cache_bytes") as u64,
            cache_limit_bytes: read_gauge("metafront_cache_limit_bytes") as u64,
            resident_bytes: read_gauge("metafront_resident_bytes") as u64,
            log_lag_seconds: (read_gauge("metafront_log_in_force") > 0.0)
                .then(|| read_gauge("metafront_log_lag_seconds")),
        }
    }

    /// Appends a sample to the history if the sampling interval has elapsed.
    pub fn extend_history(&self) {
        self.history.lock().add_sample_if_due(|| self.get_call_counts());
    }

    pub fn get_history(&self) -> Vec<Sample> {
        self.history.lock().get_samples()
    }

    fn get_call_counts(&self) -> CallCounts {
        CallCounts {
            by_outcome: std::array::from_fn(|outcome| {
                self.call_counts.iter().map(|counts| counts[outcome].load(Relaxed)).sum()
            }),
            by_bucket: self.bucket_counts.each_ref().map(|count| count.load(Relaxed)),
        }
    }

    fn update_resident_bytes(&self) {
        if let Some(memory) = memory_stats::memory_stats() {
            self.get_gauge("metafront_resident_bytes").set(memory.physical_mem as f64);
        }
    }
}

/// A label's name and value.
type StaticLabel = (&'static str, &'static str);

pub fn get_method_label(method: Option<&Method>) -> &'static str {
    method.map_or("unknown", |method| method.name)
}

fn build_member_key(name: &'static str, member: &Address) -> Key {
    Key::from_parts(name, vec![Label::new("member", member.to_string())])
}

fn build_key(name: &'static str, labels: &[StaticLabel]) -> Key {
    let labels = labels.iter().map(|&(key, value)| Label::from_static_parts(key, value));
    Key::from_parts(name, labels.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshot_and_exposition_report_the_same_values() {
        let (telemetry, method) = (Telemetry::default(), Method::all().last());
        telemetry.record_call(method, Outcome::Rejected, Duration::from_millis(1));
        telemetry.record_call(None, Outcome::Rejected, Duration::from_secs(61));
        telemetry.count_forward("excluded");
        telemetry.record_time_saved(Duration::from_millis(1500));
        telemetry.get_gauge("metafront_client_connections").increment(3);

        let snapshot = telemetry.get_snapshot();
        assert_eq!(snapshot.calls, [("refused".into(), 2)].into());
        assert_eq!(snapshot.forwarded, [("excluded".into(), 1)].into());
        assert_eq!((snapshot.saved_seconds, snapshot.client_connections), (1.5, 3));
        assert_eq!(snapshot.log_lag_seconds, None);
        assert_eq!(telemetry.get_call_counts().by_bucket, [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1]);

        // A scrape must not change the values of the next one.
        telemetry.render_metrics();
        let exposition = telemetry.render_metrics();
        let name = get_method_label(method);
        for expected in [
            &format!(r#"metafront_calls_total{{method="{name}",outcome="refused"}} 1"#),
            r#"metafront_calls_total{method="unknown",outcome="refused"} 1"#,
            r#"metafront_call_seconds_bucket{outcome="refused",le="0.001"} 1"#,
            r#"metafront_forwarded_total{reason="excluded"} 1"#,
            "metafront_saved_seconds 1.5",
            "metafront_client_connections 3",
        ] {
            assert!(exposition.lines().any(|line| line == expected), "{expected} in {exposition}");
        }
        assert_eq!(exposition.matches("\nmetafront_calls_total").count(), 2);
    }
}
