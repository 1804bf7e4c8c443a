//! Replays a recording, preserving the order and timing of each connection's calls.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metafront::hms::{Class, Method};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::file::{Entry, Reader};
use crate::client::{Call, Endpoint, SeededDatabases, Target, WriteFilter};
use crate::session::{CallFailure, Session};
use crate::statistics::SharedStatistics;
use crate::{Control, Error, Results};

/// The maximum number of calls that have been read from the file and have no reply yet.
const PACED_WINDOW: usize = 4096;
/// The same limit without pacing. It is lower, since each call may use its own connection.
const UNPACED_WINDOW: usize = 64;
const MAX_SLEEP: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Replay {
    pub file: PathBuf,
    pub targets: Vec<Target>,
    /// The speed factor: 2 halves the delays, and `None` removes them.
    pub speed: Option<f64>,
    /// Also sends writes to databases that `seed` did not create.
    pub write_anywhere: bool,
}

/// The result of a first pass over the file. That pass ensures that a corrupt file sends no calls.
#[derive(Default)]
struct FileSummary {
    calls: u64,
    exception_calls: HashSet<u64>,
    has_writes: bool,
}

struct ScheduledCall {
    call: Call,
    due_at: Option<Instant>,
    expects_exception: bool,
    _permit: OwnedSemaphorePermit,
}

/// One pass through the file, against one target.
struct Replayer {
    replay: Replay,
    summary: Arc<FileSummary>,
    endpoint: Arc<Endpoint>,
    /// The filter for masked calls, which must never overwrite a real table's parameters.
    seeded_only: WriteFilter,
    statistics: SharedStatistics,
    control: Control,
}

fn get_method_class(method: &str) -> Option<Class> {
    Method::from_name(method).map(|method| method.class)
}

impl Replay {
    /// Replays against each target sequentially.
    pub async fn run(&self, control: &Control) -> Result<Results, Error> {
        let summary = Arc::new(self.scan_file()?);
        let mut replayers = Vec::new();
        for target in &self.targets {
            let endpoint = target.probe_endpoint().await?;
            let seeded = if summary.has_writes {
                SeededDatabases::discover_all(&endpoint).await?
            } else {
                SeededDatabases::default()
            };
            let write_filter = if self.write_anywhere {
                WriteFilter::allow_all()
            } else {
                WriteFilter::for_seeded(seeded.clone())
            };
            replayers.push(Replayer {
                replay: self.clone(),
                summary: summary.clone(),
                endpoint: endpoint.with_write_filter(write_filter),
                seeded_only: WriteFilter::for_seeded(seeded),
                statistics: SharedStatistics::default(),
                control: control.clone(),
            });
        }
        let mut results = Results::new(&self.file.display().to_string());
        let speed = self.speed.map_or("max".into(), |speed| format!("{speed}x"));
        results
            .settings
            .extend([("speed".into(), speed), ("calls".into(), summary.calls.to_string())]);
        for replayer in replayers.into_iter().take_while(|_| !control.is_stopped()) {
            let (endpoint, statistics) = (replayer.endpoint.clone(), replayer.statistics.clone());
            control.set_current_target(&endpoint.target.name, &statistics);
            statistics.lock().resume();
            let blocked_counts = tokio::task::spawn_blocking(move || replayer.replay_calls()).await;
            statistics.lock().pause();
            let mut outcome = statistics.lock().build_outcome(&endpoint);
            for ((reason, method), count) in blocked_counts.expect("the replayer does not panic")? {
                outcome.notes.push(format!("{count} x {method} not sent: {reason}."));
            }
            results.targets.push(outcome);
        }
        Ok(results)
    }

    fn scan_file(&self) -> Result<FileSummary, Error> {
        let (mut reader, mut summary) = (Reader::open(&self.file)?, FileSummary::default());
        while let Some(entry) = reader.next_entry()? {
            match entry {
                Entry::Call { method, .. } => {
                    let unknown =
                        || Error::for_file(&self.file, format!("{method:?} is not a known method"));
                    summary.has_writes |=
                        matches!(get_method_class(&method).ok_or_else(unknown)?, Class::Write(_));
                    summary.calls += 1;
                }
                Entry::Exception { call } => drop(summary.exception_calls.insert(call)),
                Entry::Closed { .. } => {}
            }
        }
        if summary.calls == 0 {
            return Err(Error::for_file(&self.file, "the recording contains no calls"));
        }
        Ok(summary)
    }
}

impl Replayer {
    /// Blocks its thread, because the runtime's timers are too coarse. Returns the number of
    /// blocked calls by reason and method.
    fn replay_calls(self) -> Result<BTreeMap<(&'static str, String), u64>, Error> {
        let (mut reader, runtime) = (Reader::open(&self.replay.file)?, Handle::current());
        let window = if self.replay.speed.is_some() { PACED_WINDOW } else { UNPACED_WINDOW };
        let (window, started) = (Arc::new(Semaphore::new(window)), Instant::now());
        let (mut clients, mut queues, mut blocked_counts) =
            (JoinSet::new(), HashMap::new(), BTreeMap::new());
        let mut calls = 0;
        // Calls that were appended after `scan_file` are ignored.
        while calls < self.summary.calls && !self.control.is_stopped() {
            let (at_us, connection, call, masked) = match reader.next_entry()? {
                Some(Entry::Call { at_us, connection, method, arguments, masked }) => {
                    (at_us, connection, Call::new(method, arguments.0), masked)
                }
                Some(Entry::Closed { connection }) => {
                    queues.remove(&connection);
                    continue;
                }
                Some(Entry::Exception { .. }) => continue,
                None => break,
            };
            let expects_exception = self.summary.exception_calls.contains(&calls);
            calls += 1;
            if let Err(reason) = self.check_call(&call, masked) {
                *blocked_counts.entry((reason, call.method().to_owned())).or_default() += 1;
                continue;
            }
            let due_at = self.replay.speed.map(|speed| self.wait_until_due(started, at_us, speed));
            let permit =
                runtime.block_on(self.control.run_until_stopped(window.clone().acquire_owned()));
            let Some(Ok(permit)) = permit.filter(|_| !self.control.is_stopped()) else { break };
            let queue = queues.entry(connection).or_insert_with(|| {
                let (queue, receiver) = unbounded_channel();
                clients.spawn(run_connection(
                    Session::new(&self.endpoint, &self.statistics),
                    receiver,
                ));
                queue
            });
            drop(queue.send(ScheduledCall { call, due_at, expects_exception, _permit: permit }));
            while clients.try_join_next().is_some() {}
        }
        drop(queues);
        runtime.block_on(self.control.run_until_aborted(clients.join_all()));
        Ok(blocked_counts)
    }

    fn check_call(&self, call: &Call, masked: bool) -> Result<(), &'static str> {
        if call.method() == "set_ugi" && self.endpoint.target.user.is_some() {
            return Err("--user overrides it");
        }
        let message = call.to_message(self.endpoint.wire_format);
        self.endpoint.write_filter.check_call(&message)?;
        if masked && self.seeded_only.check_call(&message).is_err() {
            return Err("the call would store masked values outside the seeded databases");
        }
        Ok(())
    }

    /// Sleeps until the scheduled time of a call, and returns that time.
    fn wait_until_due(&self, started: Instant, at_us: u64, speed: f64) -> Instant {
        let offset =
            Duration::try_from_secs_f64(at_us as f64 / 1e6 / speed).unwrap_or(Duration::MAX);
        while started.elapsed() < offset && !self.control.is_stopped() {
            std::thread::sleep(offset.saturating_sub(started.elapsed()).min(MAX_SLEEP));
        }
        started + offset.min(started.elapsed())
    }
}

async fn run_connection(mut session: Session, mut receiver: UnboundedReceiver<ScheduledCall>) {
    let mut idle_since = None;
    while let Some(scheduled) = receiver.recv().await {
        if let Some(due_at) = scheduled.due_at {
            let now = Instant::now();
            session.start_delay = now - due_at;
            session.statistics.lock().record_start(due_at, idle_since.unwrap_or(due_at), now);
        }
        let result = session.send_with_options(&scheduled.call, scheduled.expects_exception).await;
        idle_since = Some(Instant::now());
        // A call whose reply was lost is also repeated, so that later calls never run as another
        // user.
        let is_setup_call = matches!(
            get_method_class(scheduled.call.method()),
            Some(Class::SetUser | Class::SetConf)
        );
        if is_setup_call && !scheduled.expects_exception && result != Err(CallFailure::Definite) {
            session.setup_calls.push(scheduled.call);
        }
    }
}
