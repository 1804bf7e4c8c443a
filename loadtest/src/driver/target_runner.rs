//! Runs the load on one target, in rounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::client::Endpoint;
use crate::scenario::{SimulatedClient, Workload};
use crate::schedule::Schedule;
use crate::session::{CallFailure, Session};
use crate::statistics::SharedStatistics;
use crate::{Control, Error, Outcome};

/// How long after the end of a round its overdue operations may still start.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);
/// Prevents a closed loop from spinning on an unavailable target.
const FAILURE_BACKOFF: Duration = Duration::from_millis(20);
const MAX_SLEEP: Duration = Duration::from_millis(10);

pub(super) struct TargetRunner {
    endpoint: Arc<Endpoint>,
    workload: Arc<Workload>,
    clients: Vec<SimulatedClient>,
    statistics: SharedStatistics,
    /// The elapsed part of the run's duration.
    pub elapsed: Duration,
    /// The number of the next operation.
    pub next_number: u64,
}

/// The state that the clients share during one round.
struct Round {
    workload: Arc<Workload>,
    started: Instant,
    /// The runner's `elapsed` at the start of the round.
    offset: Duration,
    length: Duration,
    schedule: Option<Schedule>,
    next: AtomicU64,
    /// The exclusive upper bound of this round's operation numbers.
    end: u64,
    /// One permit for each operation that is due.
    due: Semaphore,
    is_finished: AtomicBool,
    control: Control,
}

impl TargetRunner {
    pub async fn open(
        endpoint: Arc<Endpoint>,
        workload: Workload,
        connection_count: usize,
    ) -> Result<Self, Error> {
        let statistics = SharedStatistics::default();
        let mut clients: Vec<_> = (0..connection_count)
            .map(|_| SimulatedClient::new(Session::new(&endpoint, &statistics)))
            .collect();
        // Connects in batches, since a metastore's accept backlog is short.
        for batch in clients.chunks_mut(16) {
            let opening = batch.iter_mut().map(async |client| {
                client.session.connection_per_call = workload.connection_per_call;
                if workload.connection_per_call {
                    return Ok(());
                }
                client.session.get_connection().await.map(drop)
            });
            try_join_all(opening).await.map_err(|error| Error::Unreachable {
                address: endpoint.target.uris(),
                reason: error.to_string(),
            })?;
        }
        Ok(Self {
            endpoint,
            workload: workload.into(),
            clients,
            statistics,
            elapsed: Duration::ZERO,
            next_number: 0,
        })
    }

    /// Returns the measurements and resets the runner.
    pub fn take_outcome(&mut self) -> Outcome {
        (self.elapsed, self.next_number) = (Duration::ZERO, 0);
        std::mem::take(&mut *self.statistics.lock()).build_outcome(&self.endpoint)
    }

    /// Runs for `length` or until operation number `max_operations`, then waits for the outstanding
    /// replies.
    pub async fn run_round(
        &mut self,
        schedule: Option<Schedule>,
        length: Duration,
        max_operations: u64,
        control: &Control,
    ) {
        control.set_current_target(&self.endpoint.target.name, &self.statistics);
        self.statistics.lock().resume();
        let end = schedule.map_or(max_operations, |schedule| {
            schedule.count_due_before(self.elapsed + length).min(max_operations)
        });
        let round = Arc::new(Round {
            workload: self.workload.clone(),
            started: Instant::now(),
            offset: self.elapsed,
            length,
            schedule,
            next: AtomicU64::new(self.next_number),
            end,
            due: Semaphore::new(0),
            is_finished: AtomicBool::new(false),
            control: control.clone(),
        });
        let mut tasks: JoinSet<_> =
            self.clients.drain(..).map(|client| round.clone().run_client(client)).collect();
        // The schedule runs on its own thread, because the runtime's timers have 1 ms resolution.
        let (scheduler, first) = (round.clone(), self.next_number);
        let scheduler = tokio::task::spawn_blocking(move || scheduler.run_schedule(first));
        while let Some(Some(client)) = control.run_until_aborted(tasks.join_next()).await {
            self.clients.push(client.expect("a client does not panic"));
        }
        let aborted_count = tasks.len() as u64;
        tasks.shutdown().await;
        round.is_finished.store(true, Relaxed);
        self.statistics.lock().pause();
        let unstarted_count = scheduler.await.expect("the schedule thread does not panic");
        self.statistics.lock().missed += unstarted_count + aborted_count;
        (self.elapsed, self.next_number) = match schedule {
            Some(_) => (self.elapsed + length, end),
            None => (self.elapsed + round.started.elapsed(), round.next.load(Relaxed).min(end)),
        };
    }
}

impl Round {
    async fn run_client(self: Arc<Self>, mut client: SimulatedClient) -> SimulatedClient {
        let mut idle_since = self.started;
        while let Some((number, due_at)) = self.next_operation(&mut client, idle_since).await {
            let (name, result) =
                self.workload.run_operation(number, &mut client, &self.control).await;
            idle_since = Instant::now();
            client.session.statistics.lock().record_operation(
                name,
                idle_since - due_at,
                result.is_err(),
            );
            if result == Err(CallFailure::Indeterminate) && self.schedule.is_none() {
                tokio::time::sleep(FAILURE_BACKOFF).await;
                idle_since = Instant::now();
            }
        }
        client
    }

    /// Returns the number and the scheduled start time of the next operation.
    async fn next_operation(
        &self,
        client: &mut SimulatedClient,
        idle_since: Instant,
    ) -> Option<(u64, Instant)> {
        let Some(schedule) = self.schedule else {
            client.session.start_delay = Duration::ZERO;
            if self.is_finished.load(Relaxed) {
                return None;
            }
            let number = self.next.fetch_add(1, Relaxed);
            return (number < self.end).then_some((number, idle_since));
        };
        self.due.acquire().await.ok()?.forget();
        let (number, now) = (self.next.fetch_add(1, Relaxed), Instant::now());
        let due_at = self.started + schedule.get_start_time(number).saturating_sub(self.offset);
        client.session.start_delay = now - due_at;
        client.session.statistics.lock().record_start(due_at, idle_since, now);
        Some((number, due_at))
    }

    /// Releases operations when they are due, and ends the round. Returns how many never started.
    fn run_schedule(&self, first: u64) -> u64 {
        let mut released = first;
        loop {
            let elapsed = self.started.elapsed().min(self.length);
            let mut wake_at = self.length;
            if let Some(schedule) = self.schedule {
                let due =
                    schedule.count_due_before(self.offset + elapsed).min(self.end).max(released);
                self.due.add_permits((due - released) as usize);
                released = due;
                if released < self.end {
                    wake_at = schedule.get_start_time(released).saturating_sub(self.offset);
                }
            }
            let is_done =
                self.is_finished.load(Relaxed) || self.next.load(Relaxed) >= self.get_early_end();
            if elapsed == self.length || is_done || self.control.is_stopped() {
                break;
            }
            let wait = wake_at.saturating_sub(self.started.elapsed());
            std::thread::sleep(wait.clamp(Duration::from_micros(1), MAX_SLEEP));
        }
        let deadline = Instant::now() + BACKLOG_TIMEOUT.min(self.length);
        let backlog = || released.saturating_sub(self.next.load(Relaxed));
        while backlog() > 0 && Instant::now() < deadline && !self.is_finished.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.is_finished.store(true, Relaxed);
        self.due.close();
        backlog()
    }

    /// Returns the operation number that ends the round early. A paced round lasts its full length,
    /// unless it reaches the run's operation limit.
    fn get_early_end(&self) -> u64 {
        match self.schedule {
            Some(schedule) if schedule.count_due_before(self.offset + self.length) == self.end => {
                u64::MAX
            }
            _ => self.end,
        }
    }
}
