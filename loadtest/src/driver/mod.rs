//! Runs a scenario against one target, or against several in alternating rounds.

mod search;
mod target_runner;

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use search::Searcher;
use target_runner::TargetRunner;

use crate::client::{Call, SeededDatabases, Target, WriteFilter};
use crate::runtime::build_runtime;
use crate::scenario::{Catalog, Scenario, Workload};
use crate::{Control, Error, Pacing, Progress, Results};

/// With several targets, the maximum time for which one is under load before the next.
const MAX_ROUND_LENGTH: Duration = Duration::from_secs(2);
const UNTIL_STOPPED: Duration = Duration::from_hours(24 * 365);
const MAX_CONNECTIONS: usize = 50_000;

#[derive(Clone, Debug)]
pub enum WorkloadSpec {
    Scenario(Scenario),
    /// Calls that are sent round-robin.
    Calls(Vec<Call>),
}

impl From<Scenario> for WorkloadSpec {
    fn from(scenario: Scenario) -> Self {
        Self::Scenario(scenario)
    }
}

impl From<Call> for WorkloadSpec {
    fn from(call: Call) -> Self {
        Self::Calls(vec![call])
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub workload: WorkloadSpec,
    pub targets: Vec<Target>,
    pub pacing: Pacing,
    pub connections: usize,
    /// The duration per target, or per trial of a search.
    pub duration: Duration,
    /// Ends the run early, after this many operations per target.
    pub operations: Option<u64>,
    pub warm_up: Duration,
    /// The random seed, which determines the operations.
    pub seed: u64,
    /// If set, searches for the highest rate whose p99 is at most this value.
    pub search: Option<Duration>,
    pub threads: usize,
}

impl Plan {
    /// The plan uses the scenario's pacing, and runs until it is stopped.
    pub fn new(workload: impl Into<WorkloadSpec>, target: impl Into<Target>) -> Self {
        let workload = workload.into();
        let (pacing, connections) = match &workload {
            WorkloadSpec::Scenario(scenario) => (scenario.get_pacing(), scenario.connections),
            WorkloadSpec::Calls(_) => (Pacing::ClosedLoop, 1),
        };
        Self {
            workload,
            targets: vec![target.into()],
            pacing,
            connections,
            duration: UNTIL_STOPPED,
            operations: None,
            warm_up: Duration::ZERO,
            seed: 1,
            search: None,
            threads: 1,
        }
    }

    /// Runs to completion on dedicated threads.
    pub fn run(self) -> Result<Results, Error> {
        Ok(Load::start(self)?.wait())
    }

    fn validate(&self) -> Result<(), &'static str> {
        let is_valid_rate = |rate| (0.001..=1e8).contains(&rate);
        match self.pacing {
            _ if self.targets.is_empty() => Err("a run requires at least one target"),
            _ if self.duration.is_zero() => Err("the duration must be above zero"),
            _ if !(1..=MAX_CONNECTIONS).contains(&self.connections) => {
                Err("the connection count must be between 1 and 50,000")
            }
            Pacing::Rate { from, to } if !is_valid_rate(from) || !is_valid_rate(to) => {
                Err("a rate must be between 0.001 and 100,000,000 operations per second")
            }
            _ => Ok(()),
        }
    }
}

/// A plan whose targets are probed and whose connections are open.
pub struct Run {
    plan: Plan,
    runners: Vec<TargetRunner>,
    results: Results,
}

impl Run {
    pub async fn prepare(mut plan: Plan) -> Result<Self, Error> {
        plan.validate().map_err(|error| Error::Input(error.into()))?;
        let mut endpoints = Vec::new();
        for target in &mut plan.targets {
            if let WorkloadSpec::Scenario(scenario) = &plan.workload {
                target.user = target.user.take().or(scenario.user.clone());
            }
            endpoints.push(target.probe_endpoint().await?);
        }
        let (workload, mut results) = match &plan.workload {
            WorkloadSpec::Calls(calls) => {
                (Workload::from_calls(calls.clone())?, Results::new("calls"))
            }
            WorkloadSpec::Scenario(scenario) => {
                let catalog = Catalog::discover(&endpoints[0], scenario).await?;
                let mut results = Results::new(&scenario.name);
                results.settings.insert("catalog".into(), catalog.to_string());
                (Workload::new(scenario, catalog, plan.seed, &mut results.notes)?, results)
            }
        };
        let (written_databases, mut runners) = (workload.get_written_databases(), Vec::new());
        for mut endpoint in endpoints {
            if !written_databases.is_empty() {
                let seeded = SeededDatabases::discover(&endpoint, &written_databases).await?;
                if let Some(name) = written_databases.iter().find(|name| !seeded.contains(name)) {
                    return Err(Error::Input(format!(
                        "the scenario contains writes, but `seed` did not create the database {name} on {}",
                        endpoint.target.name
                    )));
                }
                endpoint = endpoint.with_write_filter(WriteFilter::for_seeded(seeded));
            }
            runners.push(TargetRunner::open(endpoint, workload.clone(), plan.connections).await?);
        }
        let pacing = if plan.search.is_some() { "search".into() } else { plan.pacing.to_string() };
        results.settings.extend([
            ("pace".into(), pacing),
            ("connections".into(), plan.connections.to_string()),
            ("seed".into(), plan.seed.to_string()),
            ("threads".into(), plan.threads.to_string()),
        ]);
        Ok(Self { plan, runners, results })
    }

    pub async fn execute(mut self, control: &Control) -> Results {
        let Plan { pacing, warm_up, .. } = self.plan;
        for runner in self.runners.iter_mut().filter(|_| !warm_up.is_zero()) {
            let warm_up_pacing = if let Pacing::Rate { from, .. } = pacing {
                Pacing::fixed_rate(from)
            } else {
                pacing
            };
            runner.run_round(warm_up_pacing.to_schedule(warm_up), warm_up, u64::MAX, control).await;
            runner.take_outcome();
        }
        match self.plan.search {
            Some(p99) => self.search_rate(p99, control).await,
            None => self.run_rounds(control).await,
        }
        self.results
    }

    async fn run_rounds(&mut self, control: &Control) {
        let Plan { pacing, duration, .. } = self.plan;
        let max_operations = self.plan.operations.unwrap_or(u64::MAX);
        let round_length =
            if self.runners.len() == 1 { duration } else { MAX_ROUND_LENGTH.min(duration / 4) };
        let has_work = |runner: &TargetRunner| {
            runner.elapsed < duration && runner.next_number < max_operations
        };
        let mut order: Vec<_> = (0..self.runners.len()).collect();
        while self.runners.iter().any(has_work) && !control.is_stopped() {
            for &index in &order {
                let runner = &mut self.runners[index];
                if has_work(runner) && !control.is_stopped() {
                    let length =
                        round_length.max(Duration::from_millis(1)).min(duration - runner.elapsed);
                    runner
                        .run_round(pacing.to_schedule(duration), length, max_operations, control)
                        .await;
                }
            }
            // Reversing the order keeps drift from favouring any target.
            order.reverse();
        }
        self.results.targets = self.runners.iter_mut().map(TargetRunner::take_outcome).collect();
    }

    async fn search_rate(&mut self, p99: Duration, control: &Control) {
        let first = if let Pacing::Rate { from, .. } = self.plan.pacing { from } else { 100.0 };
        let mut searchers: Vec<_> =
            self.runners.iter().map(|_| Searcher::new(p99, first)).collect();
        let length = self.plan.duration;
        while searchers.iter().any(|searcher| searcher.next_rate().is_some())
            && !control.is_stopped()
        {
            for (runner, searcher) in self.runners.iter_mut().zip(&mut searchers) {
                let Some(rate) = searcher.next_rate() else { continue };
                runner
                    .run_round(
                        Pacing::fixed_rate(rate).to_schedule(length),
                        length,
                        u64::MAX,
                        control,
                    )
                    .await;
                if control.is_stopped() {
                    break;
                }
                searcher.record_trial(rate, runner.take_outcome());
            }
        }
        let finished = searchers.into_iter().zip(&mut self.runners);
        self.results.targets =
            finished.map(|(searcher, runner)| searcher.finish(runner.take_outcome())).collect();
    }
}

/// A run on background threads. Dropping it aborts the run.
pub struct Load {
    control: Control,
    thread: Option<JoinHandle<Option<Results>>>,
}

impl Load {
    /// Returns when the connections are open and the load starts.
    pub fn start(plan: Plan) -> Result<Self, Error> {
        let (control, (error_sender, error_receiver)) = (Control::default(), mpsc::channel());
        let thread_control = control.clone();
        let thread = std::thread::spawn(move || {
            let prepared = build_runtime(plan.threads)
                .and_then(|runtime| Ok((runtime.block_on(Run::prepare(plan))?, runtime)));
            let (run, runtime) = prepared.map_err(|error| error_sender.send(error)).ok()?;
            drop(error_sender);
            Some(runtime.block_on(run.execute(&thread_control)))
        });
        match error_receiver.recv() {
            Ok(error) => Err(error),
            Err(mpsc::RecvError) => Ok(Self { control, thread: Some(thread) }),
        }
    }

    pub fn get_progress(&self) -> Option<Progress> {
        self.control.get_progress()
    }

    /// Starts no more operations, and waits for the calls in flight, each up to the target's
    /// timeout.
    pub fn stop(self) -> Results {
        self.control.stop();
        self.wait()
    }

    pub fn wait(mut self) -> Results {
        let thread = self.thread.take().expect("the thread is joined only once");
        thread.join().ok().flatten().expect("the run does not panic")
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.control.abort();
        self.thread.take().map(JoinHandle::join);
    }
}
