//! The consistency check: writes and reads through several endpoints of one metastore, and checks
//! the replies.

mod clients;
mod failing_writes;
mod history_checker;
mod register;

use std::sync::Arc;
use std::time::Duration;

use clients::CheckContext;
use failing_writes::prepare_failing_writes;
use history_checker::HistoryChecker;
use metafront::hms::TableName;
use register::{Register, RegisterKind};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::client::{Endpoint, SeededDatabases, Target, WriteFilter, calls};
use crate::scenario::{Catalog, Workload};
use crate::statistics::SharedStatistics;
use crate::{Control, Error, Results, Scenario};

/// The reads whose replies are compared between the endpoints.
const COMPARISON_SCENARIO: &str = r#"
max_tables = 20
operation = [
  { name = "", steps = ["get_database"] },
  { name = "", steps = ["get_table_req"] },
  { name = "", steps = ["get_partition"] },
  { name = "", steps = ["get_partition_names"], limit = 1000 },
  { name = "", steps = ["get_partition_names_ps"] },
  { name = "", steps = ["get_partitions"], limit = 200 },
  { name = "", steps = ["get_partitions_by_filter"], span = 3, weight = 3 },
  { name = "", steps = ["get_partitions_by_names"], span = 3 },
  { name = "", steps = ["get_partitions_ps_with_auth"] },
]"#;

#[derive(Clone, Debug)]
pub struct ConsistencyCheck {
    /// Endpoints of one metastore. The first is the reference for the others.
    pub targets: Vec<Target>,
    /// The names of the targets that receive writes. If empty, all targets do.
    pub write_to: Vec<String>,
    /// A seeded database, in which the check creates and drops its tables.
    pub database: String,
    pub duration: Duration,
    pub writers: usize,
    /// The number of readers per target.
    pub readers: usize,
    pub max_staleness: Duration,
    /// How long after `max_staleness` an acknowledged write may remain invisible before it is lost.
    pub lost_after: Duration,
}

impl ConsistencyCheck {
    pub async fn run(&self, control: &Control) -> Result<Results, Error> {
        let writable = self.find_writable_targets()?;
        let mut endpoints = Vec::new();
        for target in &self.targets {
            endpoints.push(self.open_endpoint(target).await?);
        }
        let tables = Some(format!("{}.events*", self.database));
        let scenario = Scenario { tables, ..Scenario::parse("check", COMPARISON_SCENARIO)? };
        let catalog = Catalog::discover(&endpoints[0], &scenario).await?;
        let workload = Workload::new(&scenario, catalog, 1, &mut Vec::new())?;

        let id = fastrand::u32(..);
        let name = |index| TableName::new(&self.database, &format!("check_{id:08x}_{index}"));
        let names: Vec<_> = (0..self.writers).map(name).collect();
        let failing_tables = [self.writers, self.writers + 1].map(name);
        let setup_endpoint = endpoints[writable[0]].clone();
        let results = async {
            let (mut connection, mut registers) = (setup_endpoint.connect().await?, Vec::new());
            for (name, kind) in names.iter().zip(RegisterKind::ALL.into_iter().cycle()) {
                registers.push(Register::create(&mut connection, name.clone(), kind).await?);
            }
            let context = CheckContext {
                failing_writes: prepare_failing_writes(&mut connection, &failing_tables).await?,
                checker: HistoryChecker::new(registers.len(), endpoints.len()).into(),
                endpoints: endpoints
                    .into_iter()
                    .map(|endpoint| (endpoint, SharedStatistics::default()))
                    .collect(),
                writable,
                registers,
                lost_write_timeout: self.max_staleness + self.lost_after,
                client_control: Control::default(),
            };
            Ok(self.run_clients(context.into(), workload, control).await)
        }
        .await;
        let dropped = drop_tables(&setup_endpoint, &[&names[..], &failing_tables].concat()).await;
        results.map(|mut results| {
            results.notes.extend(
                dropped
                    .err()
                    .map(|error| format!("Cannot drop the tables check_{id:08x}_*: {error}")),
            );
            results
        })
    }

    fn find_writable_targets(&self) -> Result<Vec<usize>, Error> {
        if self.targets.is_empty() || self.writers == 0 || self.readers == 0 {
            return Err(Error::Input(
                "check requires at least one target, one writer and one reader".into(),
            ));
        }
        if self.write_to.is_empty() {
            return Ok((0..self.targets.len()).collect());
        }
        let find = |name: &String| {
            let index = self
                .targets
                .iter()
                .position(|target| target.name == *name || target.uris() == *name);
            index.ok_or_else(|| Error::Input(format!("--write-to {name:?} matches no target")))
        };
        self.write_to.iter().map(find).collect()
    }

    async fn open_endpoint(&self, target: &Target) -> Result<Arc<Endpoint>, Error> {
        let endpoint = target.probe_endpoint().await?;
        let seeded =
            SeededDatabases::discover(&endpoint, std::slice::from_ref(&self.database)).await?;
        if !seeded.contains(&self.database) {
            return Err(Error::Input(format!(
                "{} has no seeded database {}: run `seed` first",
                target.name, self.database
            )));
        }
        Ok(endpoint.with_write_filter(WriteFilter::for_seeded(seeded)))
    }

    async fn run_clients(
        &self,
        context: Arc<CheckContext>,
        workload: Workload,
        control: &Control,
    ) -> Results {
        let mut results = Results::new("check");
        let (first, statistics) = &context.endpoints[0];
        control.set_current_target(&first.target.name, statistics);
        let mut clients = JoinSet::new();
        for (endpoint, (_, statistics)) in context.endpoints.iter().enumerate() {
            statistics.lock().resume();
            (0..self.readers)
                .for_each(|_| drop(clients.spawn(context.clone().run_reader(endpoint))));
        }
        (0..self.writers)
            .for_each(|register| drop(clients.spawn(context.clone().run_writer(register))));
        clients.spawn(context.clone().send_failing_writes());
        clients.spawn(context.clone().compare_unmodified_tables(workload));
        control.run_until_stopped(sleep(self.duration)).await;
        context.client_control.stop();
        control.run_until_aborted(clients.join_all()).await;

        // After `max_staleness`, every endpoint must return the final state.
        let final_comparison = async {
            sleep(self.max_staleness).await;
            let mut sessions = context.create_sessions();
            for register in &context.registers {
                for call in &register.reads {
                    context.compare_replies(call, &register.name.to_string(), &mut sessions).await;
                }
            }
        };
        control.run_until_stopped(final_comparison).await;

        let checker = context.checker.lock();
        for ((endpoint, statistics), findings) in context.endpoints.iter().zip(&checker.endpoints) {
            let mut statistics = statistics.lock();
            statistics.pause();
            let consistency = Some(findings.summarize());
            results
                .targets
                .push(crate::Outcome { consistency, ..statistics.build_outcome(endpoint) });
        }
        results.rule_results = checker.evaluate_rules(self.max_staleness);
        let writable_names =
            context.writable.iter().map(|&index| self.targets[index].name.as_str());
        results.settings.extend([
            ("writers".into(), self.writers.to_string()),
            ("readers".into(), format!("{} for each target", self.readers)),
            ("writes through".into(), writable_names.collect::<Vec<_>>().join(", ")),
        ]);
        results
    }
}

async fn drop_tables(endpoint: &Arc<Endpoint>, names: &[TableName]) -> Result<(), Error> {
    let mut connection = endpoint.connect().await?;
    for name in names {
        connection
            .fetch_value(&calls::build_table_call("drop_table", name, [false.into()]))
            .await?;
    }
    Ok(())
}
