//! The copies that were served without validation, and which of them proved stale. No I/O.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;

use crate::clock::Timestamp;
use crate::hms::{ObjectKind, StaleAttributes, TableName};
use crate::partition_cache::TableIndex;
use crate::partition_index::ServedState;
use crate::reply_cache::CachedReply;
use crate::thrift::{Kind, Protocol, View};

/// These bound the work of one write. What they drop counts as evicted.
const MAX_VALUES: usize = 1024;
const MAX_STALE_COPIES_PER_OBJECT: usize = 64;
const RECORD_BYTES: usize = 512;
/// Scopes that share a slot also share its evictions, which can only cause a rejection.
const EVICTION_SLOTS: u64 = 1 << 16;

/// A hash that identifies a database, a function, a table, or all partitions of a table.
pub(super) type ScopeId = u64;

pub(super) fn get_scope_id(name: &TableName, kind: ObjectKind) -> ScopeId {
    foldhash::quality::FixedState::default().hash_one((name, kind))
}

/// A catalog, unless it is the default one, and a partition's values. Other objects have none.
pub(super) type ObjectId = (Option<String>, Vec<String>);

/// An object, or a value that holds partitions, from a cached reply.
#[derive(Clone)]
pub(super) struct ServedValue {
    protocol: Protocol,
    kind: Kind,
    bytes: Bytes,
    pub catalog: Option<String>,
    pub as_of: Timestamp,
    pub served: Arc<ServedState>,
}

impl ServedValue {
    pub fn new(reply: &CachedReply, catalog: Option<String>, value: View<'_>) -> Self {
        let (View { protocol, kind, raw }, served) = (value, reply.served.clone());
        let bytes = reply.message.bytes.slice_ref(raw);
        Self { protocol, kind, bytes, catalog, as_of: reply.as_of, served }
    }

    pub fn get_view(&self) -> View<'_> {
        View { protocol: self.protocol, kind: self.kind, raw: &self.bytes }
    }
}

/// A copy that differed from HMS when the next write through the proxy arrived.
#[derive(Clone)]
pub(super) struct StaleCopy {
    pub object: ObjectId,
    pub last_served: Timestamp,
    pub attributes: StaleAttributes,
}

#[derive(Default)]
struct ObjectHistory {
    /// A copy is compared once, since any later comparison would see writes that followed it.
    compared_until: Timestamp,
    stale_copies: VecDeque<StaleCopy>,
}

#[derive(Default)]
pub(super) struct History {
    pub values: VecDeque<ServedValue>,
    pub indexes: Vec<(Weak<TableIndex>, Arc<ServedState>)>,
    /// By partition values.
    objects: HashMap<Vec<String>, ObjectHistory>,
    /// Copies that were served up to this time may be missing.
    pub evicted_until: Timestamp,
    last_update: u64,
}

impl History {
    pub fn insert_value(&mut self, new: ServedValue) {
        self.values.retain(|old| (old.as_of, &old.bytes) != (new.as_of, &new.bytes));
        self.values.push_back(new);
        if self.values.len() > MAX_VALUES
            && let Some(oldest) = self.values.pop_front()
        {
            self.evicted_until = self.evicted_until.max(oldest.served.stop_tracking());
        }
    }

    /// HMS held `bytes` at `as_of`, so equal values were current whenever they were served before.
    pub fn confirm_value(&mut self, bytes: &[u8], as_of: Timestamp) {
        let is_confirmed =
            |old: &ServedValue| old.bytes == bytes && old.served.get_last_served() < as_of;
        self.values.retain(|old| !(is_confirmed(old) && old.served.stop_tracking() < as_of));
    }

    pub fn insert_index(&mut self, index: &Arc<TableIndex>) {
        self.remove_evicted_indexes();
        self.indexes.push((Arc::downgrade(index), index.partitions.served.clone()));
    }

    /// Returns the indexes that remain.
    pub fn remove_evicted_indexes(&mut self) -> Vec<Arc<TableIndex>> {
        let mut remaining = Vec::new();
        self.indexes.retain(|(index, served)| {
            let index = index.upgrade();
            if index.is_none() {
                self.evicted_until = self.evicted_until.max(served.stop_tracking());
            }
            index.map(|index| remaining.push(index)).is_some()
        });
        remaining
    }

    /// Copies of this object that were fetched up to the returned time have been compared.
    pub fn get_compared_until(&self, values: &[String]) -> Timestamp {
        self.objects.get(values).map_or(Timestamp::NEVER, |object| object.compared_until)
    }

    pub fn list_stale_copies(&self, values: &[String]) -> impl Iterator<Item = &StaleCopy> {
        self.objects.get(values).into_iter().flat_map(|object| &object.stale_copies)
    }

    /// `copy` has no attributes if it equalled the object in HMS.
    pub fn record_comparison(&mut self, as_of: Timestamp, copy: StaleCopy) {
        // A value that holds partitions is still needed for the others among them.
        if copy.object.1.is_empty() {
            self.values.retain(|value| value.as_of > as_of);
        }
        let object = self.objects.entry(copy.object.1.clone()).or_default();
        object.compared_until = object.compared_until.max(as_of);
        object.stale_copies.extend(Some(copy).filter(|copy| !copy.attributes.is_empty()));
        if object.stale_copies.len() > MAX_STALE_COPIES_PER_OBJECT
            && let Some(oldest) = object.stale_copies.pop_front()
        {
            self.evicted_until = self.evicted_until.max(oldest.last_served);
        }
    }

    pub fn clear(&mut self) {
        self.remove_evicted_indexes()
            .iter()
            .for_each(|index| index.partitions.clear_served_versions());
        *self = Self { indexes: std::mem::take(&mut self.indexes), ..Self::default() };
    }

    fn get_weight(&self) -> usize {
        let values = self.values.iter().map(|value| RECORD_BYTES + value.bytes.len());
        RECORD_BYTES * (1 + 2 * self.objects.len()) + values.sum::<usize>()
    }

    /// Returns when anything in it was last served.
    fn stop_tracking(self) -> Timestamp {
        let states = self.values.iter().map(|value| &value.served);
        let states = states.chain(self.indexes.iter().map(|(_, served)| served));
        let stale = self.objects.values().flat_map(|object| &object.stale_copies);
        let timestamps = states.map(|state| state.stop_tracking());
        timestamps
            .chain(stale.map(|copy| copy.last_served))
            .fold(self.evicted_until, Timestamp::max)
    }
}

/// All histories, under one memory budget. Nothing in them expires.
pub(super) struct Histories {
    by_scope: HashMap<ScopeId, History>,
    evicted_until: HashMap<u64, Timestamp>,
    pub weight: usize,
    budget: usize,
    update_count: u64,
}

impl Histories {
    pub fn new(budget: usize) -> Self {
        let (by_scope, evicted_until) = Default::default();
        Self { by_scope, evicted_until, weight: 0, budget, update_count: 0 }
    }

    /// Does nothing if no copy in `scope` was served without validation.
    pub fn update_existing<T>(
        &mut self,
        scope: ScopeId,
        edit: impl FnOnce(&mut History) -> T,
    ) -> Option<T> {
        let exists = self.by_scope.contains_key(&scope)
            || self.evicted_until.contains_key(&(scope % EVICTION_SLOTS));
        exists.then(|| self.update(scope, edit))
    }

    pub fn update<T>(&mut self, scope: ScopeId, edit: impl FnOnce(&mut History) -> T) -> T {
        let history = self.by_scope.entry(scope).or_insert_with(|| {
            let evicted_until = self.evicted_until.get(&(scope % EVICTION_SLOTS));
            self.weight += RECORD_BYTES;
            History {
                evicted_until: evicted_until.copied().unwrap_or_default(),
                ..History::default()
            }
        });
        self.weight -= history.get_weight();
        let result = edit(history);
        self.weight += history.get_weight();
        self.update_count += 1;
        history.last_update = self.update_count;
        if self.weight > self.budget {
            self.evict_oldest_quarter();
        }
        result
    }

    fn evict_oldest_quarter(&mut self) {
        let mut scopes: Vec<_> = self.by_scope.keys().copied().collect();
        scopes.sort_by_cached_key(|scope| std::cmp::Reverse(self.by_scope[scope].last_update));
        while self.weight > self.budget / 4 * 3
            && let Some((scope, history)) =
                scopes.pop().and_then(|scope| self.by_scope.remove_entry(&scope))
        {
            self.weight -= history.get_weight();
            let last_served = history.stop_tracking();
            if last_served > Timestamp::NEVER {
                let slot = self.evicted_until.entry(scope % EVICTION_SLOTS).or_default();
                *slot = last_served.max(*slot);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;

    /// Inserts a value that is fetched and then served. Returns when it was served.
    fn serve_value(history: &mut History, clock: &Clock) -> Timestamp {
        let (as_of, last_served, served) =
            (clock.tick(), clock.tick(), Arc::<ServedState>::default());
        served.record_serving(last_served);
        let (protocol, kind, bytes) = (Protocol::Binary, Kind::Struct, Bytes::new());
        history.insert_value(ServedValue { protocol, kind, bytes, catalog: None, as_of, served });
        last_served
    }

    #[test]
    fn evicted_value_and_evicted_index_raise_evicted_until() {
        let (clock, history) = (&Clock::default(), &mut History::default());
        let timestamps: Vec<_> = (0..=MAX_VALUES).map(|_| serve_value(history, clock)).collect();
        assert_eq!((history.values.len(), history.evicted_until), (MAX_VALUES, timestamps[0]));
        history.indexes.push((Weak::new(), history.values[0].served.clone()));
        assert!(history.remove_evicted_indexes().is_empty());
        assert_eq!(history.evicted_until, timestamps[1]);
    }

    #[test]
    fn least_recently_updated_scope_is_evicted_and_keeps_its_evicted_until() {
        // Each scope weighs two records, so the third exceeds the budget and two are evicted.
        let (clock, mut histories) = (&Clock::default(), Histories::new(5 * RECORD_BYTES));
        let timestamps =
            [0, 1, 2].map(|scope| histories.update(scope, |history| serve_value(history, clock)));
        let states = [2, 0, 3].map(|scope| {
            histories
                .update_existing(scope, |history| (history.values.len(), history.evicted_until))
        });
        assert_eq!(states, [Some((1, Timestamp::NEVER)), Some((0, timestamps[0])), None]);
    }
}
