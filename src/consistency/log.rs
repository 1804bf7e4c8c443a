//! The notification log as a validation source: how far it has been applied, and whether it is reliable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::Barrier;
use crate::clock::{AtomicTimestamp, Clock, Timestamp};
use crate::hms::{Change, ServerProfile, TableName};

/// About the least that it takes to fetch and apply one event.
const MIN_MICROS_PER_EVENT: u64 = 100;

#[derive(Default)]
pub struct NotificationLog {
    /// Its range starts at the first poll, since earlier events were never read.
    pub barrier: Barrier,
    last_opaque_write: AtomicTimestamp,
    unavailable_since: AtomicTimestamp,
    unavailable_reason: Mutex<Option<LogUnavailable>>,
    /// The number of events that are known to exist and are not yet applied.
    backlog: AtomicU64,
    micros_per_event: AtomicU64,
    expected_events: Mutex<Vec<Arc<ExpectedEvent>>>,
}

/// Why the proxy does not use a log that HMS is configured to write.
#[derive(Clone, Debug)]
pub enum LogUnavailable {
    /// With the error message from HMS.
    Denied(String),
    /// A write to this table left no event.
    MissingEvent(TableName),
}

/// A write through the proxy that must leave an event if HMS really writes the log.
pub struct ExpectedEvent {
    table: TableName,
    is_logged: AtomicBool,
    committed_at: AtomicTimestamp,
}

impl ExpectedEvent {
    /// An expectation that is dropped without this call is discarded.
    pub fn mark_committed(&self, timestamp: Timestamp) {
        self.committed_at.fetch_max(timestamp);
    }
}

impl NotificationLog {
    /// Whether the log validates cached data. It may still be lagging or unreachable.
    pub fn is_active(&self, profile: &ServerProfile) -> bool {
        profile.has_notification_log && !self.barrier.is_unavailable()
    }

    /// Data from before the log became unavailable had a stronger guarantee than an age limit gives.
    pub fn get_unavailable_since(&self) -> Timestamp {
        if self.barrier.is_unavailable() { self.unavailable_since.get() } else { Timestamp::NEVER }
    }

    pub fn get_unavailable_reason(&self) -> Option<LogUnavailable> {
        self.unavailable_reason.lock().clone().filter(|_| self.barrier.is_unavailable())
    }

    /// Returns the time since the start of the last complete poll, if there was one.
    pub fn get_lag(&self, now: Timestamp) -> Option<Duration> {
        let polled_at = self.barrier.get_last_poll();
        (polled_at > Timestamp::NEVER).then(|| now.duration_since(polled_at))
    }

    pub fn get_backlog(&self) -> u64 {
        self.backlog.load(SeqCst)
    }

    /// For a write with an unknown target. Every later read waits for its events, whatever
    /// staleness the read allows.
    pub fn record_opaque_write(&self, ended_at: Timestamp) {
        self.last_opaque_write.fetch_max(ended_at);
    }

    pub fn get_last_opaque_write(&self) -> Timestamp {
        self.last_opaque_write.get()
    }

    /// Waits at the barrier. Returns `false` as soon as it is clear that this takes longer than `timeout`.
    pub async fn wait_until_applied(&self, cutoff: Timestamp, timeout: Duration) -> bool {
        let is_too_far_behind = || {
            let micros_per_event = self.micros_per_event.load(SeqCst).max(MIN_MICROS_PER_EVENT);
            Duration::from_micros(self.get_backlog().saturating_mul(micros_per_event)) > timeout
        };
        let wait = self.barrier.wait_for_poll(cutoff, is_too_far_behind);
        tokio::time::timeout(timeout, wait).await.unwrap_or(false)
    }

    /// Call before the write is sent, since its event may arrive before its reply.
    pub fn expect_event(&self, table: TableName) -> Arc<ExpectedEvent> {
        let (is_logged, committed_at) = Default::default();
        let expected = Arc::new(ExpectedEvent { table, is_logged, committed_at });
        self.expected_events.lock().push(expected.clone());
        expected
    }

    pub(super) fn restart_range(&self, start: Timestamp) {
        self.barrier.restart_range(start);
        self.clear_expected_events();
    }

    /// Wakes the waiting reads, so that those that cannot wait for so many events stop waiting.
    pub(super) fn publish_backlog(&self, event_count: u64) {
        self.backlog.store(event_count, SeqCst);
        self.barrier.wake_reads();
    }

    pub(super) fn clear_backlog(&self) {
        self.backlog.store(0, SeqCst);
    }

    pub(super) fn set_micros_per_event(&self, micros: u64) {
        self.micros_per_event.store(micros, SeqCst);
    }

    /// Returns whether the log was available before.
    pub(super) fn disable(&self, reason: LogUnavailable, clock: &Clock) -> bool {
        *self.unavailable_reason.lock() = Some(reason);
        let was_available = !self.barrier.is_unavailable();
        if was_available {
            self.unavailable_since.fetch_max(clock.tick());
        }
        self.barrier.mark_unavailable();
        was_available
    }

    pub(super) fn clear_expected_events(&self) {
        self.expected_events.lock().clear();
    }

    pub(super) fn record_logged_changes(&self, changes: &[Change]) {
        for expected in self.expected_events.lock().iter() {
            let is_match =
                |change: &_| matches!(change, Change::Table(name, _) if *name == expected.table);
            if changes.iter().any(is_match) {
                expected.is_logged.store(true, SeqCst);
            }
        }
    }

    /// Returns a table whose write committed before `poll_start` and left no event.
    pub(super) fn take_missing_event(&self, poll_start: Timestamp) -> Option<TableName> {
        let mut table = None;
        self.expected_events.lock().retain(|expected| {
            let is_running = Arc::strong_count(expected) > 1;
            match expected.committed_at.get() {
                _ if expected.is_logged.load(SeqCst) => false,
                Timestamp::NEVER => is_running,
                committed_at if committed_at < poll_start => {
                    table = Some(expected.table.clone());
                    false
                }
                _ => true,
            }
        });
        table
    }
}
