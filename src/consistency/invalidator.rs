//! Invalidates cached data, and tracks the writes that HMS may be applying.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::{InvalidationTable, Slots};
use crate::clock::Timestamp;
use crate::environment::Environment;
use crate::hms::{Change, Method, Scope, TableChange, TableName};

/// These have slots to themselves, because so much depends on them.
const GLOBAL_SCOPES: [Scope<'static>; 3] =
    [Scope::Everything, Scope::AllExceptPartitions, Scope::Privileges];

pub fn get_slots<'a>(scopes: impl IntoIterator<Item = Scope<'a>>) -> Slots {
    Slots::new(scopes, &GLOBAL_SCOPES)
}

/// Labels the metric that counts flushes of the whole cache.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum InvalidationCause {
    Write(&'static Method),
    UnknownMethod,
    LogEvent,
    LogGap,
    LogReset,
    #[strum(serialize = "silent_write")]
    MissingEvent,
    #[strum(serialize = "sealed_connection")]
    Tunnel,
    Purge,
    Difference,
    Guard,
}

/// A cache that updates its data for each change to a table, in place of discarding it.
pub trait TableListener: Send + Sync {
    fn record_change(&self, name: &TableName, change: &TableChange, timestamp: Timestamp);
}

pub struct Invalidator {
    environment: Arc<Environment>,
    table: InvalidationTable,
    listener: Arc<dyn TableListener>,
    running_changes: Mutex<Vec<Arc<[Change]>>>,
    /// Writes that HMS may yet apply without notice, each with the start of its quarantine.
    quarantined_writes: Mutex<Vec<(Timestamp, Write)>>,
}

struct Write {
    changes: Arc<[Change]>,
    slots: Slots,
    cause: InvalidationCause,
}

impl Invalidator {
    pub fn new(environment: Arc<Environment>, listener: Arc<dyn TableListener>) -> Self {
        let (table, running_changes, quarantined_writes) = Default::default();
        Self { environment, table, listener, running_changes, quarantined_writes }
    }

    /// Returns when any of the scopes last changed, or `None` while a write to one is running.
    pub fn get_last_change(&self, slots: &Slots) -> Option<Timestamp> {
        self.table.get_last_change(slots)
    }

    pub fn list_running_changes(&self) -> Vec<Arc<[Change]>> {
        self.running_changes.lock().clone()
    }

    /// Invalidates all data that was requested before now and depends on `changes`.
    pub fn invalidate(&self, changes: &[Change], cause: InvalidationCause) {
        let timestamp = self.environment.clock.tick();
        // The table first: an index that is created too late for the listener is filled through it.
        self.table.invalidate(&get_slots(changes.iter().flat_map(Change::get_scopes)), timestamp);
        for change in changes {
            match change {
                Change::Table(name, change) => self.listener.record_change(name, change, timestamp),
                Change::Everything => self.environment.telemetry.count_flush(match cause {
                    InvalidationCause::Write(method) => method.name,
                    _ => cause.into(),
                }),
                Change::AllExceptPartitions
                | Change::Database { .. }
                | Change::Functions
                | Change::Privileges => {}
            }
        }
    }

    /// Keeps the write's targets out of the cache until the returned value is dropped.
    pub fn begin_write(
        &self,
        changes: Arc<[Change]>,
        cause: InvalidationCause,
    ) -> RunningWrite<'_> {
        self.running_changes.lock().push(changes.clone());
        RunningWrite { invalidator: self, write: Some(self.register_write(changes, cause)) }
    }

    /// For a table that HMS changes at an unknown time after its event.
    pub fn quarantine_table(&self, name: TableName) {
        let changes = [Change::Table(name, TableChange::Object)].into();
        self.quarantine_write(self.register_write(changes, InvalidationCause::LogEvent));
    }

    /// Ends the quarantines that have lasted for `cache.quarantine`.
    pub fn release_quarantines(&self) {
        let duration = self.environment.config().cache.quarantine;
        let cutoff = self.environment.clock.now().saturating_sub(duration);
        let expired: Vec<_> =
            self.quarantined_writes.lock().extract_if(.., |(since, _)| *since <= cutoff).collect();
        expired.into_iter().for_each(|(_, write)| self.finish_write(write));
    }

    fn register_write(&self, changes: Arc<[Change]>, cause: InvalidationCause) -> Write {
        let slots = get_slots(changes.iter().flat_map(Change::get_scopes));
        self.table.begin_write(&slots);
        Write { changes, slots, cause }
    }

    fn quarantine_write(&self, write: Write) {
        self.quarantined_writes.lock().push((self.environment.clock.now(), write));
    }

    fn finish_write(&self, write: Write) {
        self.invalidate(&write.changes, write.cause);
        self.unregister_write(write);
    }

    fn unregister_write(&self, write: Write) {
        self.table.end_write(&write.slots);
        self.running_changes.lock().retain(|changes| !Arc::ptr_eq(changes, &write.changes));
    }
}

/// Dropping it invalidates the write's targets.
pub struct RunningWrite<'a> {
    invalidator: &'a Invalidator,
    write: Option<Write>,
}

impl RunningWrite<'_> {
    /// For a write that is known to have changed nothing.
    pub fn cancel(mut self) {
        self.write.take().into_iter().for_each(|write| self.invalidator.unregister_write(write));
    }

    /// For a write that HMS may yet apply. It counts as running for `cache.quarantine`.
    pub fn quarantine(mut self) {
        self.write.take().into_iter().for_each(|write| self.invalidator.quarantine_write(write));
    }
}

impl Drop for RunningWrite<'_> {
    fn drop(&mut self) {
        self.write.take().into_iter().for_each(|write| self.invalidator.finish_write(write));
    }
}
