//! Finds the partition index of a table. There is never a second one that a write could miss.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Mutex as AsyncMutex, SetOnce};

use crate::cache::{CacheKey, Entry, Slots, Store};
use crate::clock::Timestamp;
use crate::consistency::{TableListener, get_slots};
use crate::hms::calls::TableCalls;
use crate::hms::{Scope, TableChange, TableName};
use crate::partition_index::PartitionIndex;
use crate::reply_cache::NEGATIVE_LIFETIME;
use crate::response::ForwardReason;

/// No reply's key starts with this byte.
const INDEX_KEY_TAG: u8 = 0xff;

/// One table's partitions, in one catalog and encoding, with the state of their loading.
pub struct TableIndex {
    pub calls: TableCalls,
    pub partitions: PartitionIndex,
    /// How long the store keeps it after its last change.
    lifetime: Duration,
    /// The scopes that invalidate the whole index without naming its table.
    pub(super) parent_slots: Slots,
    /// The scope that invalidates its definition and names without naming its table.
    pub(super) metadata_slots: Slots,
    /// These have running writes whenever the table has.
    pub(super) table_slots: Slots,
    pub(super) refresh_lock: AsyncMutex<()>,
    /// Set once the table is known to be too large to load by one call.
    pub(super) is_large: SetOnce<()>,
    /// Held while the partitions that showed that are inserted, so that no read loads them again.
    pub(super) first_batch_lock: AsyncMutex<()>,
    /// What HMS has spent on reads that lacked current names, and since when.
    forwarding_cost: Mutex<(usize, Timestamp)>,
    /// Why the table's partitions cannot be cached, and when that was found.
    uncacheable_reason: Mutex<Option<(ForwardReason, Timestamp)>>,
}

impl TableIndex {
    fn new(calls: TableCalls, lifetime: Duration) -> Self {
        let TableName { database, table } = &calls.name;
        Self {
            parent_slots: get_slots([Scope::Everything, Scope::Contents(database)]),
            metadata_slots: get_slots([Scope::AllExceptPartitions]),
            table_slots: get_slots([Scope::Table(database, table)]),
            calls,
            partitions: PartitionIndex::default(),
            lifetime: lifetime.max(NEGATIVE_LIFETIME),
            refresh_lock: AsyncMutex::default(),
            is_large: SetOnce::new(),
            first_batch_lock: AsyncMutex::default(),
            forwarding_cost: Mutex::default(),
            uncacheable_reason: Mutex::default(),
        }
    }

    pub(super) fn mark_uncacheable(&self, reason: ForwardReason, now: Timestamp) {
        self.partitions.record_write(&TableChange::Whole, now);
        *self.uncacheable_reason.lock() = Some((reason, now));
    }

    pub(super) fn get_uncacheable_reason(&self, now: Timestamp) -> Option<ForwardReason> {
        let (reason, since) = (*self.uncacheable_reason.lock())?;
        (now.duration_since(since) < NEGATIVE_LIFETIME).then_some(reason)
    }

    /// Adds `cost` to the total since `cutoff`. If the total reaches `refresh_cost`, resets it and
    /// returns `true`.
    pub(super) fn add_forwarding_cost(
        &self,
        cost: usize,
        refresh_cost: usize,
        cutoff: Timestamp,
        now: Timestamp,
    ) -> bool {
        let (total, since) = &mut *self.forwarding_cost.lock();
        (*total, *since) = if *since > cutoff { (*total + cost, *since) } else { (cost, now) };
        let should_refresh = *total >= refresh_cost;
        if should_refresh {
            (*total, *since) = (0, Timestamp::NEVER);
        }
        should_refresh
    }
}

impl Entry for TableIndex {
    fn weight(&self) -> usize {
        size_of::<Self>() + self.partitions.get_weight()
    }

    /// The write guard needs partitions that were served without validation, so only memory
    /// pressure evicts those.
    fn lifetime(&self) -> Duration {
        match self.partitions.served.get_last_served() {
            Timestamp::NEVER => self.lifetime,
            _ => Duration::MAX,
        }
    }
}

pub struct IndexRegistry {
    store: Arc<Store>,
    /// Every index that is still in use, whether or not the store has evicted it.
    by_name: Mutex<HashMap<TableName, SmallVec<Weak<TableIndex>, 1>>>,
}

impl IndexRegistry {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, by_name: Mutex::default() }
    }

    pub(super) fn capacity(&self) -> usize {
        self.store.capacity()
    }

    pub(super) fn get_or_create(&self, calls: TableCalls, lifetime: Duration) -> Arc<TableIndex> {
        let key = build_index_key(&calls);
        if let Some(Ok(index)) = self.store.get(&key).map(Arc::downcast) {
            return index;
        }
        let mut by_name = self.by_name.lock();
        if by_name.len() == by_name.capacity() {
            by_name.retain(|_, indexes| indexes.iter().any(|index| index.strong_count() > 0));
        }
        let indexes = by_name.entry(calls.name.clone()).or_default();
        indexes.retain(|index| index.strong_count() > 0);
        let existing = indexes
            .iter()
            .filter_map(Weak::upgrade)
            .find(|index| build_index_key(&index.calls) == key);
        let index = existing.unwrap_or_else(|| {
            let index = Arc::new(TableIndex::new(calls, lifetime));
            indexes.push(Arc::downgrade(&index));
            index
        });
        drop(by_name);
        self.update_entry(&index);
        index
    }

    /// Stores the index with its current weight and lifetime.
    pub fn update_entry(&self, index: &Arc<TableIndex>) {
        index.partitions.evict_served_versions(self.capacity() / 8);
        self.store.insert(&build_index_key(&index.calls), index.clone());
    }

    pub fn list_indexes(&self) -> Vec<Arc<TableIndex>> {
        self.by_name.lock().values().flatten().filter_map(Weak::upgrade).collect()
    }
}

impl TableListener for IndexRegistry {
    fn record_change(&self, name: &TableName, change: &TableChange, timestamp: Timestamp) {
        let indexes: SmallVec<_, 1> =
            self.by_name.lock().get(name).into_iter().flatten().filter_map(Weak::upgrade).collect();
        for index in indexes {
            if matches!(change, TableChange::Whole | TableChange::Replaced { .. }) {
                *index.uncacheable_reason.lock() = None;
            }
            let had_snapshot = index.partitions.get_snapshot().is_some();
            index.partitions.record_write(change, timestamp);
            if had_snapshot && index.partitions.get_snapshot().is_none() {
                self.update_entry(&index);
            }
        }
    }
}

pub(super) fn build_index_key(calls: &TableCalls) -> CacheKey {
    let TableCalls { encoding, catalog, name } = calls;
    let mut key =
        CacheKey::from([INDEX_KEY_TAG, encoding.protocol as u8, u8::from(encoding.framed)]);
    for part in [catalog.as_deref().unwrap_or_default(), &name.database, &name.table] {
        key.extend_from_slice_copy(&(part.len() as u32).to_le_bytes());
        key.extend_from_slice_copy(part.as_bytes());
    }
    key
}
