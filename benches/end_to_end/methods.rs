//! The latency of every cached method in each cache state: warm, expired, cold, and after a write.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use metafront::record;
use metafront::thrift::Value;
use metafront_load::block_on;
use metafront_test_support::reads::ReadArguments;
use metafront_test_support::{BINARY, Client, ProxyProcess, Testbed, objects};

use crate::baseline_servers::{ReplayServer, start_relay};
use crate::reads::Call;
use crate::timing::{
    Exchange, ExchangeTimer, compute_median, format_duration, measure_throughput, record_exchange,
    record_exchanges,
};
use crate::{STALENESS_60S, start_proxy};

const SUBJECT: ReadArguments = ReadArguments {
    database: "db",
    table: "t",
    column: "id",
    partition: &[("site", "s107"), ("n", "3")],
    filter: "site >= \"s120\" and site < \"s127\"",
};
/// The target's tolerance over the latency of the replay server.
const HIT_TOLERANCE: Duration = Duration::from_micros(50);
/// The target's minimum tolerance over the latency of HMS.
const MISS_TOLERANCE: Duration = Duration::from_micros(100);
/// The delay between a write and the timed read.
const READ_DELAY: Duration = Duration::from_millis(5);
/// The delay after a sample, in which the proxies finish their background tasks.
const COOLDOWN: Duration = Duration::from_millis(15);
/// Shorter than `READ_DELAY`, so that each timed read finds its entry expired.
const STALENESS_4MS: [&str; 2] = ["--max-staleness", "4ms"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Hit,
    HitWithBarrier,
    TcpRelay,
    Cold,
    AfterWrite,
    Expired,
}

/// A latency, its baseline on the replay server or HMS, and the maximum that meets the target.
struct Measurement {
    time: Duration,
    baseline: Duration,
    target: Duration,
}

struct Fixture {
    hms: SocketAddr,
    /// Has default settings if there is a log, and otherwise `STALENESS_60S`.
    primary_proxy: ProxyProcess,
    /// Skips the log barrier if there is a log, and otherwise validates every timed read.
    secondary_proxy: ProxyProcess,
    write: Call,
    /// The log barrier's call, if there is a log.
    barrier_exchange: Option<Exchange>,
}

pub fn run_with_log(hive: &str) {
    run(hive, true);
}

pub fn run_without_log(hive: &str) {
    run(hive, false);
}

fn run(hive: &str, has_log: bool) {
    let mut options = format!("--hive {hive} --db postgres");
    if has_log {
        options += " --log --set hive.metastore.event.db.notification.api.auth=false";
    }
    if hive.starts_with('4') {
        options += " --set metastore.expression.proxy=org.apache.hadoop.hive.metastore.MsckPartitionExpressionProxy";
    }
    let testbed = Testbed::start(&options);
    let hms = testbed.members[0];
    let fixture = Fixture {
        hms,
        write: create_table(&testbed),
        primary_proxy: start_proxy(&testbed, if has_log { &[] } else { &STALENESS_60S }),
        secondary_proxy: start_proxy(
            &testbed,
            if has_log { &STALENESS_60S } else { &STALENESS_4MS },
        ),
        barrier_exchange: has_log
            .then(|| record_exchange(hms, ("get_current_notificationEventId", record! {}))),
    };
    if let Some(barrier_exchange) = &fixture.barrier_exchange {
        measure_throughput(hms, barrier_exchange, 1, Duration::from_secs(5));
    }

    println!(
        "\nEach latency is followed by its baseline (replay or HMS). A * marks a missed target.\n"
    );
    let mut by_state = BTreeMap::<State, Vec<Measurement>>::new();
    for call in SUBJECT.build_read_calls() {
        let method = call.0;
        let measurements = if supports_method(hms, &call) {
            let exchange = record_exchange(hms, call);
            [fixture.time_hits(&exchange), fixture.time_upstream_reads(&exchange)]
                .into_iter()
                .flatten()
                .collect()
        } else if supports_method(fixture.primary_proxy.address, &call) {
            // HMS lacks the method, and the Hive 4 bridge provides it.
            fixture.time_hits(&record_exchange(fixture.primary_proxy.address, call))
        } else {
            continue;
        };
        print!("{method}");
        for (state, measurement) in measurements {
            let marker = if measurement.time > measurement.target { "*" } else { "" };
            print!(
                " | {state:?} {}{marker}, {}",
                format_duration(measurement.time),
                format_duration(measurement.baseline)
            );
            by_state.entry(state).or_default().push(measurement);
        }
        println!();
    }
    print_summary(&by_state);
}

fn print_summary(by_state: &BTreeMap<State, Vec<Measurement>>) {
    println!(
        "\n| State | Latency | Baseline (replay or HMS) | Ratio | Targets met |\n|---|---|---|---|---|"
    );
    for (state, measurements) in by_state {
        let format_median = |get_field: fn(&Measurement) -> Duration| {
            format_duration(compute_median(measurements.iter().map(get_field).collect()))
        };
        let mut ratios: Vec<_> = measurements
            .iter()
            .map(|measurement| measurement.time.div_duration_f64(measurement.baseline))
            .collect();
        ratios.sort_by(f64::total_cmp);
        println!(
            "| {state:?} | {} | {} | {:.2} | {} of {} |",
            format_median(|measurement| measurement.time),
            format_median(|measurement| measurement.baseline),
            ratios[ratios.len() / 2],
            measurements
                .iter()
                .filter(|measurement| measurement.time <= measurement.target)
                .count(),
            measurements.len()
        );
    }
}

fn supports_method(server: SocketAddr, (method, arguments): &Call) -> bool {
    block_on(async {
        Client::connect(server, BINARY).await.call(method, arguments.clone()).await.is_success()
    })
}

/// Creates a table of 1,300 partitions. Returns a partition write that changes no reply length.
fn create_table(testbed: &Testbed) -> Call {
    let table =
        objects::build_table(&testbed.warehouse, "db", "t", &[("site", "string"), ("n", "int")]);
    let build_partition = |index: usize| {
        objects::build_partition(
            &table,
            &[&format!("s{}", 100 + index / 13), &(index % 13).to_string()],
        )
    };
    let function =
        record! { 1: "f", 2: "db", 3: "a.F", 4: "owner", 5: 1, 7: 1, 8: Value::List(vec![]) };
    let writes = [
        ("create_database", objects::build_database("db")),
        ("create_table", table.clone()),
        ("add_partitions", Value::list((0..1300).map(build_partition))),
        ("create_function", function),
        ("update_table_column_statistics", objects::build_statistics("db", "t", None, 7)),
        (
            "update_partition_column_statistics",
            objects::build_statistics("db", "t", Some("site=s107/n=3"), 3),
        ),
    ];
    record_exchanges(
        testbed.members[0],
        writes.map(|(method, object)| (method, record! { 1: object })),
    );
    let altered = record! { 1: "db", 2: "t", 3: build_partition(21 * 13), 4: objects::build_skip_statistics_context() };
    let write = ("alter_partition_with_environment_context", altered);
    record_exchange(testbed.members[0], write.clone());
    write
}

impl Fixture {
    /// Interleaves the servers' samples, because JVM and machine speed drift over time.
    fn time_hits(&self, exchange: &Exchange) -> Vec<(State, Measurement)> {
        [&self.primary_proxy, &self.secondary_proxy].iter().for_each(|proxy| proxy.warm("db.t"));
        let without_barrier = if self.barrier_exchange.is_some() {
            &self.secondary_proxy
        } else {
            &self.primary_proxy
        };
        let replay = ReplayServer::start_blocking(std::slice::from_ref(exchange));
        let [mut replay, mut without_barrier, mut hms, mut with_barrier] =
            [replay.address, without_barrier.address, self.hms, self.primary_proxy.address]
                .map(ExchangeTimer::connect);
        let time_interleaved = |[first, second]: [(&mut ExchangeTimer, &Exchange); 2]| {
            let run_round =
                |_| (first.0.measure_median(first.1, 15), second.0.measure_median(second.1, 15));
            let (first, second) = (0..21).map(run_round).unzip();
            (compute_median(first), compute_median(second))
        };
        let (baseline, time) =
            time_interleaved([(&mut replay, exchange), (&mut without_barrier, exchange)]);
        let is_pruned = ["filter", "_ps"].iter().any(|part| exchange.call.method().contains(part));
        let target = baseline.mul_f64(if is_pruned { 1.5 } else { 1.25 }) + HIT_TOLERANCE;
        let mut measurements = vec![(State::Hit, Measurement { time, baseline, target })];
        if let Some(barrier_exchange) = &self.barrier_exchange {
            let (barrier_latency, time) =
                time_interleaved([(&mut hms, barrier_exchange), (&mut with_barrier, exchange)]);
            let measurement = Measurement {
                time,
                baseline: baseline + barrier_latency,
                target: target + barrier_latency,
            };
            measurements.push((State::HitWithBarrier, measurement));
        }
        measurements
    }

    /// Every sample, including the baseline from HMS, follows the same write and `READ_DELAY`.
    fn time_upstream_reads(&self, exchange: &Exchange) -> Vec<(State, Measurement)> {
        let mut hms = ExchangeTimer::connect(self.hms);
        let get_sample_count = |latency: Duration, max_count| {
            (Duration::from_millis(300).div_duration_f64(latency) as usize).clamp(7, max_count)
        };
        // These calls also warm up the JVM for this method.
        let warm_up_count = get_sample_count(hms.time_call(exchange), 400);
        let round_count = get_sample_count(hms.measure_median(exchange, warm_up_count), 15);

        let mut servers = vec![
            (None, self.hms),
            (Some(State::TcpRelay), start_relay(self.hms)),
            (Some(State::Cold), self.primary_proxy.address),
            (Some(State::AfterWrite), self.primary_proxy.address),
        ];
        servers.extend(
            self.barrier_exchange
                .is_none()
                .then_some((Some(State::Expired), self.secondary_proxy.address)),
        );
        let connect = |(state, server)| {
            let mut timer = ExchangeTimer::connect(server);
            timer.time_call(exchange);
            (state, timer)
        };
        let mut servers: Vec<_> = servers.into_iter().map(connect).collect();
        let mut samples = BTreeMap::<_, Vec<_>>::new();
        for _ in 0..round_count {
            fastrand::shuffle(&mut servers);
            for (state, timer) in &mut servers {
                if *state == Some(State::AfterWrite) {
                    self.primary_proxy.warm("db.t");
                    timer.time_call(exchange);
                }
                record_exchange(self.primary_proxy.address, self.write.clone());
                if *state == Some(State::Cold) {
                    for body in ["{}", r#"{"name": "db.t"}"#] {
                        assert_eq!(
                            self.primary_proxy.send_http_request("POST", "/purge", body).0,
                            200
                        );
                    }
                }
                std::thread::sleep(READ_DELAY);
                samples.entry(*state).or_default().push(timer.time_call(exchange));
                std::thread::sleep(COOLDOWN);
            }
        }
        let baseline = compute_median(samples.remove(&None).unwrap());
        let target = baseline + (baseline / 10).max(MISS_TOLERANCE);
        let to_measurement = |(state, latencies): (Option<State>, _)| {
            Some((state?, Measurement { time: compute_median(latencies), baseline, target }))
        };
        samples.into_iter().filter_map(to_measurement).collect()
    }
}
