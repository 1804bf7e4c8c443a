//! Attribution: whether a writer may hold a copy that was served at a given time. No I/O.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::history::ScopeId;
use crate::clock::Timestamp;
use crate::consistency::ReadContext;

const MAX_SCOPES_PER_CONNECTION: usize = 1024;
const MAX_CLIENT_RECORDS: u64 = 10_000;

/// For this long after a stale copy was served, other statements of a client that was rejected may
/// still hold it, so each of its writes needs a rejection of its own.
const CONCURRENT_WRITER_WINDOW: Duration = Duration::from_mins(10);

/// The reads of one scope, or the last rejection of one set of objects in it.
#[derive(Clone, Copy, Debug)]
struct ReadRecord {
    /// Every read before this was validated. `None` if all were.
    first_unvalidated: Option<Timestamp>,
    last_read: Timestamp,
    rejected_at: Timestamp,
    /// Identifies the attributes that the rejected write would have changed.
    rejected_change: u64,
}

impl ReadRecord {
    const UNKNOWN: Self = Self {
        first_unvalidated: Some(Timestamp::NEVER),
        last_read: Timestamp::NEVER,
        rejected_at: Timestamp::NEVER,
        rejected_change: 0,
    };
}

/// A write's scope, and a hash of that scope with the objects that it changes.
#[derive(Clone, Copy)]
pub(super) struct WriteId {
    pub scope: ScopeId,
    pub objects: u64,
}

/// What is known of the client behind one write.
pub(super) struct Writer {
    scope_record: ReadRecord,
    objects_record: ReadRecord,
    /// The records are of its connection, so the last read was its own.
    is_connection: bool,
}

/// What a writer can know of the changes that a stale copy lacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exposure {
    /// Its connection has read only later copies.
    None,
    /// A write to the same objects was rejected, with this change, and it has read again since.
    Retried(u64),
    /// Another write was rejected, it has read again since, and the copy is old.
    RetriedEarlier,
    /// It may hold the copy, and has read the same scope again on the same connection.
    Reread,
    /// It may hold that copy alone.
    Stale,
}

impl Writer {
    pub fn classify_exposure(&self, last_served: Timestamp, now: Timestamp) -> Exposure {
        if self.has_retried(&self.objects_record, last_served) {
            Exposure::Retried(self.objects_record.rejected_change)
        } else if self.has_read_only_after(last_served) {
            Exposure::None
        } else if self.has_retried(&self.scope_record, last_served)
            && now.duration_since(last_served) > CONCURRENT_WRITER_WINDOW
        {
            Exposure::RetriedEarlier
        } else if self.is_connection && self.scope_record.last_read > last_served {
            Exposure::Reread
        } else {
            Exposure::Stale
        }
    }

    pub fn may_hold_evicted(&self, evicted_until: Timestamp) -> bool {
        evicted_until > Timestamp::NEVER
            && !self.has_read_only_after(evicted_until)
            && !self.has_retried(&self.scope_record, evicted_until)
    }

    fn has_read_only_after(&self, last_served: Timestamp) -> bool {
        self.scope_record.last_read > last_served
            && self.scope_record.first_unvalidated.is_none_or(|first| first > last_served)
    }

    fn has_retried(&self, rejection: &ReadRecord, last_served: Timestamp) -> bool {
        last_served < rejection.rejected_at && rejection.rejected_at < self.scope_record.last_read
    }
}

/// What one connection has read.
#[derive(Debug)]
pub struct ReadSet {
    address: IpAddr,
    /// The records, and whether some were dropped.
    state: Mutex<(HashMap<ScopeId, ReadRecord>, bool)>,
}

impl ReadSet {
    pub fn new(address: IpAddr) -> Self {
        Self { address, state: Mutex::default() }
    }
}

/// The client behind a read or a write.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub context: &'a ReadContext,
    pub read_set: &'a ReadSet,
}

/// For clients that open a connection for each call: records by address and user, which begin
/// with a rejection.
pub(super) struct ClientRecords {
    records: moka::sync::Cache<u64, Arc<Mutex<ReadRecord>>>,
    /// Spares hits a lookup until the first rejection.
    has_records: AtomicBool,
}

impl Default for ClientRecords {
    fn default() -> Self {
        let policy = moka::policy::EvictionPolicy::lru();
        let builder = moka::sync::Cache::builder().eviction_policy(policy);
        Self {
            records: builder.max_capacity(MAX_CLIENT_RECORDS).build(),
            has_records: false.into(),
        }
    }
}

impl ClientRecords {
    pub fn record_read(&self, client: Client<'_>, scope: ScopeId, is_validated: bool) {
        if self.has_records.load(SeqCst)
            && let Some(record) = self.records.get(&get_client_key(client, scope))
        {
            record.lock().last_read = client.context.arrival();
        }
        let (records, has_overflowed) = &mut *client.read_set.state.lock();
        if records.len() >= MAX_SCOPES_PER_CONNECTION && !records.contains_key(&scope) {
            records.clear();
            *has_overflowed = true;
        }
        let first_unvalidated = has_overflowed.then_some(Timestamp::NEVER);
        let new = ReadRecord { first_unvalidated, ..ReadRecord::UNKNOWN };
        let record = records.entry(scope).or_insert(new);
        record.last_read = client.context.arrival();
        if !is_validated {
            record.first_unvalidated.get_or_insert(client.context.arrival());
        }
    }

    pub fn record_rejection(
        &self,
        client: Client<'_>,
        write: WriteId,
        now: Timestamp,
        change: u64,
    ) {
        self.has_records.store(true, SeqCst);
        for key in [write.scope, write.objects] {
            let reject = |record: &mut ReadRecord| {
                (record.rejected_at, record.rejected_change) = (now, change);
            };
            let new = || Arc::new(Mutex::new(ReadRecord::UNKNOWN));
            reject(&mut self.records.get_with(get_client_key(client, key), new).lock());
            let records = &mut client.read_set.state.lock().0;
            if records.len() > 2 * MAX_SCOPES_PER_CONNECTION {
                records.retain(|_, record| record.last_read > Timestamp::NEVER);
            }
            if records.contains_key(&write.scope) {
                reject(records.entry(key).or_insert(ReadRecord::UNKNOWN));
            }
        }
    }

    /// A rejection admits one retry from other connections, which may belong to other statements.
    pub fn record_accepted_alter(&self, client: Client<'_>, write: WriteId) {
        self.records.invalidate(&get_client_key(client, write.objects));
    }

    pub fn get_writer(&self, client: Client<'_>, write: WriteId) -> Writer {
        let get_connection_record = |key| client.read_set.state.lock().0.get(&key).copied();
        let get_client_record =
            |key| self.records.get(&get_client_key(client, key)).map(|record| *record.lock());
        let is_connection = get_connection_record(write.scope).is_some();
        let [scope_record, objects_record] = [write.scope, write.objects].map(|key| {
            if is_connection { get_connection_record(key) } else { get_client_record(key) }
                .unwrap_or(ReadRecord::UNKNOWN)
        });
        Writer { scope_record, objects_record, is_connection }
    }
}

fn get_client_key(client: Client<'_>, scope: ScopeId) -> u64 {
    let (address, user) = (client.read_set.address, client.context.caller.identity.user());
    foldhash::quality::FixedState::default().hash_one((address, user, scope))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;

    #[test]
    fn exposure_depends_on_what_the_writer_read_after_the_stale_copy() {
        let clock = Clock::default();
        let [before, served, rejected_at, after] = std::array::from_fn(|_| clock.tick());
        let classify = |first_unvalidated, last_read, objects_record| {
            let scope_record = ReadRecord { first_unvalidated, last_read, ..ReadRecord::UNKNOWN };
            Writer { scope_record, objects_record, is_connection: true }
                .classify_exposure(served, after)
        };
        let rejected = ReadRecord { rejected_at, rejected_change: 7, ..ReadRecord::UNKNOWN };

        assert_eq!(classify(None, after, ReadRecord::UNKNOWN), Exposure::None);
        assert_eq!(classify(Some(before), served, ReadRecord::UNKNOWN), Exposure::Stale);
        assert_eq!(classify(Some(before), after, ReadRecord::UNKNOWN), Exposure::Reread);
        assert_eq!(classify(Some(before), served, rejected), Exposure::Stale);
        assert_eq!(classify(Some(before), after, rejected), Exposure::Retried(7));
    }
}
