//! `metafront-load run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use metafront::config::parse_duration;

use super::options::{Targets, Threads, parse_nonzero_duration};
use super::output::{Output, Status, write_stdout};
use super::progress::run_with_progress;
use crate::driver::Run;
use crate::runtime::build_runtime;
use crate::{Control, Error, Plan, Scenario};

#[derive(Debug, Args)]
#[command(mut_arg("target", |target| target.required(false).required_unless_present("print")))]
pub struct Options {
    /// read-only, spark-queries, spark-etl, trino, iceberg, crawler, stampede or mixed
    #[arg(long, default_value = "read-only", value_name = "NAME")]
    preset: String,
    /// TOML scenario file to run instead of a preset
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    scenario: Option<PathBuf>,
    /// Print the preset's TOML, as a template for a scenario, and exit
    #[arg(long, conflicts_with = "scenario")]
    print: bool,
    /// Table pattern, with * as a wildcard [default: the scenario's, or else the seeded tables]
    #[arg(long, value_name = "DB.TABLE")]
    tables: Option<String>,
    /// Duration per target [default: 30s; 5s per trial of --find-rate]
    #[arg(long, value_name = "TIME", value_parser = parse_nonzero_duration)]
    duration: Option<Duration>,
    /// Stop after this many operations per target
    #[arg(long, value_name = "N", conflicts_with = "find_rate")]
    operations: Option<u64>,
    /// Duration of an initial load that is not measured
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = parse_duration)]
    warm_up: Duration,
    /// Operations per second. Latency is measured from each scheduled start [default: a closed
    /// loop]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Rate at the end of the run, reached linearly from --rate
    #[arg(long, value_name = "N", requires = "rate", conflicts_with = "find_rate")]
    ramp_to: Option<f64>,
    /// Search for the highest rate that meets --max-p99, starting at --rate
    #[arg(long, requires = "max_p99")]
    find_rate: bool,
    /// Number of clients per target [default: the scenario's]
    #[arg(long, value_name = "N")]
    connections: Option<usize>,
    /// Random seed. The same seed generates the same operations
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    output: Output,
}

impl Options {
    pub fn run(self) -> Result<Status, Error> {
        if self.print {
            write_stdout(Scenario::get_preset_text(&self.preset)?);
            return Ok(Status::Passed);
        }
        let (plan, control) = (self.build_plan()?, Control::default());
        self.output.check_paths(self.scenario.as_deref())?;
        let (results, interrupted) = build_runtime(self.threads.count)?.block_on(async {
            let run = Run::prepare(plan).await?;
            run_with_progress(&control, async { Ok(run.execute(&control).await) }).await
        })?;
        self.output.write_results(results, interrupted)
    }

    fn build_plan(&self) -> Result<Plan, Error> {
        let mut scenario = match &self.scenario {
            Some(file) => Scenario::read(file)?,
            None => Scenario::from_preset(&self.preset)?,
        };
        scenario.tables = self.tables.clone().or(scenario.tables);
        scenario.connections = self.connections.unwrap_or(scenario.connections);
        if self.rate.is_some() {
            (scenario.rate, scenario.ramp_to) = (self.rate, self.ramp_to);
        }
        let targets = self.targets.resolve_all()?;
        let plan = Plan::new(scenario, targets[0].clone());
        let default_duration = match self.operations {
            Some(_) => plan.duration,
            None => Duration::from_secs(if self.find_rate { 5 } else { 30 }),
        };
        Ok(Plan {
            targets,
            duration: self.duration.unwrap_or(default_duration),
            operations: self.operations,
            warm_up: self.warm_up,
            seed: self.seed,
            search: self.output.thresholds.max_p99.filter(|_| self.find_rate),
            threads: self.threads.count,
            ..plan
        })
    }
}
