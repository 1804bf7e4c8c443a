//! The mixed background load that runs during every fault.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use metafront_load::report::{format_count, format_milliseconds};
use metafront_load::{Load, Outcome, Pacing, Plan, Row, Scenario};

use crate::fixture;
use crate::results::TargetResults;

const BACKLOG_TIMEOUT: Duration = Duration::from_mins(1);

/// Only this scenario calls `get_table`, so the proxy's metrics for that method describe it alone.
const CACHED_SCENARIO: &str = r#"
tables = "metafront_load.events*"
rate = 40
connections = 16
operation = [
  { name = "table", weight = 5, steps = ["get_table"] },
  { name = "database", steps = ["get_database"] },
  { name = "names", steps = ["get_partition_names"] },
  { name = "filter", weight = 3, span = 3, steps = ["get_partitions_by_filter"] },
]"#;

/// Iceberg tables are never cached, so each of these reads reaches a member.
const FORWARDED_SCENARIO: &str = r#"
tables = "metafront_load.iceberg*"
rate = 20
connections = 16
operation = [{ name = "table", steps = ["get_table_req"] }]"#;

const WRITE_SCENARIO: &str = r#"
tables = "metafront_load.events*"
rate = 1
connections = 4
operation = [{ name = "write", steps = ["add_partition", "alter_partition", "drop_partition"] }]"#;

fn build_plan(scenario: &str, target: SocketAddr) -> Plan {
    Plan::new(Scenario::parse("mixed", scenario).unwrap(), target)
}

pub fn build_forwarded_plan(target: SocketAddr) -> Plan {
    build_plan(FORWARDED_SCENARIO, target)
}

/// The first call of each method takes a JVM about 1 s, which must not be attributed to a fault.
pub fn warm_up(member: SocketAddr) {
    for (scenario, operations) in
        [(WRITE_SCENARIO, 3), (CACHED_SCENARIO, 30), (FORWARDED_SCENARIO, 200)]
    {
        let (pacing, operations) = (Pacing::ClosedLoop, Some(operations));
        fixture::run_plan(Plan {
            pacing,
            operations,
            connections: 1,
            ..build_plan(scenario, member)
        });
    }
}

pub struct Traffic([Load; 3]);

impl Traffic {
    pub fn start(proxy: SocketAddr) -> Self {
        Self::start_scaled(proxy, 1.0)
    }

    pub fn start_scaled(proxy: SocketAddr, factor: f64) -> Self {
        Self([CACHED_SCENARIO, FORWARDED_SCENARIO, WRITE_SCENARIO].map(|scenario| {
            let plan = build_plan(scenario, proxy);
            let Pacing::Rate { from, .. } = plan.pacing else {
                unreachable!("each scenario sets a rate")
            };
            Load::start(Plan { pacing: Pacing::fixed_rate(from * factor), ..plan }).unwrap()
        }))
    }

    /// Waits for the backlog of reads scheduled during a fault, so that their latency is recorded.
    pub fn stop(self) -> Outcomes {
        let has_no_backlog = |load: &Load| {
            load.get_progress().is_some_and(|progress| {
                progress.latest.calls > 0 && progress.latest.max_ms < 1000.0
            })
        };
        let (started, [cached, forwarded, _]) = (Instant::now(), &self.0);
        while !(has_no_backlog(cached) && has_no_backlog(forwarded))
            && started.elapsed() < BACKLOG_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(100));
        }
        Outcomes(self.0.into_iter().flat_map(|load| load.stop().targets).collect())
    }
}

/// The outcomes of all loads, as the clients measured them.
#[derive(Default)]
pub struct Outcomes(pub Vec<Outcome>);

impl Outcomes {
    pub fn sum(&self, is_selected: fn(&str) -> bool, get_field: fn(&Row) -> u64) -> u64 {
        self.select_rows(is_selected).map(get_field).sum()
    }

    fn select_rows(&self, is_selected: fn(&str) -> bool) -> impl Iterator<Item = &Row> {
        self.0.iter().flat_map(|outcome| &outcome.methods).filter(move |row| is_selected(&row.name))
    }

    /// A scheduled operation that never completed counts as a failed read.
    pub fn evaluate_reads(&self, latency_limit: Option<Duration>, results: &mut TargetResults) {
        for error in self.0.iter().flat_map(|outcome| &outcome.errors) {
            println!("{} x {}: {}", error.count, error.method, error.message);
        }
        let missed: u64 = self.0.iter().map(|outcome| outcome.missed).sum();
        let failed_count = self.sum(is_read, |row| row.errors) + missed;
        let read_count = format_count(self.sum(is_read, |row| row.count) + missed);
        results.add("0 failed reads", format!("{failed_count} of {read_count}"), failed_count == 0);

        let max_latency_ms = self.select_rows(is_read).map(|row| row.max_ms).fold(0.0, f64::max);
        match latency_limit {
            Some(latency_limit) => results.add(
                format!("no read delayed over {latency_limit:?}"),
                format_milliseconds(max_latency_ms),
                max_latency_ms <= latency_limit.as_secs_f64() * 1e3,
            ),
            None => println!("The slowest read took {}.", format_milliseconds(max_latency_ms)),
        }
    }
}

pub fn is_read(method: &str) -> bool {
    method.starts_with("get_")
}
