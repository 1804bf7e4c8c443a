//! Storage and eviction under one byte budget. Freshness is not decided here.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use smallvec::SmallVec;

/// moka's weights are 32 bits wide, so they count in units of this many bytes.
const WEIGHT_UNIT_BYTES: usize = 64;
/// The size of moka's own records of one entry.
const ENTRY_OVERHEAD_BYTES: usize = 384;
/// moka evicts in batches, so inserting an entry of this size triggers a batch at once.
const LARGE_ENTRY_BYTES: usize = 1 << 20;

pub type CacheKey = SmallVec<u8, 256>;

/// Each cache stores its own types, so that caches share the budget without knowing each other.
pub trait Entry: Any + Send + Sync {
    /// Its size in bytes.
    fn weight(&self) -> usize;
    /// After this long no read can use it, and its memory is freed.
    fn lifetime(&self) -> Duration;
}

pub struct Store {
    entries: Cache<Box<[u8]>, Arc<dyn Entry>, RandomState>,
    capacity: usize,
}

impl Store {
    pub fn new(capacity: usize) -> Self {
        let entries = Cache::<Box<[u8]>, Arc<dyn Entry>>::builder()
            .max_capacity((capacity / WEIGHT_UNIT_BYTES) as u64)
            // The default policy would not admit a large table as long as small entries are hot.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|key, entry| {
                let bytes = ENTRY_OVERHEAD_BYTES + key.len() + entry.weight();
                u32::try_from(bytes.div_ceil(WEIGHT_UNIT_BYTES)).unwrap_or(u32::MAX)
            })
            .expire_after(LifetimeExpiry)
            .build_with_hasher(RandomState::default());
        Self { entries, capacity }
    }

    /// The caller downcasts the entry to the types that it stores.
    pub fn get(&self, key: &[u8]) -> Option<Arc<dyn Any + Send + Sync>> {
        self.entries.get(key).map(|entry| entry as _)
    }

    /// The entry is weighed here, so one that has grown must be inserted again.
    pub fn insert(&self, key: &[u8], entry: Arc<dyn Entry>) {
        let weight = entry.weight();
        self.entries.insert(key.into(), entry);
        if weight >= LARGE_ENTRY_BYTES {
            self.entries.run_pending_tasks();
        }
    }

    pub fn remove(&self, key: &[u8]) {
        self.entries.invalidate(key);
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Runs the pending evictions, and returns the bytes that remain.
    pub fn run_evictions(&self) -> u64 {
        self.entries.run_pending_tasks();
        self.entries.weighted_size() * WEIGHT_UNIT_BYTES as u64
    }
}

struct LifetimeExpiry;

impl<K> moka::Expiry<K, Arc<dyn Entry>> for LifetimeExpiry {
    fn expire_after_create(&self, _: &K, entry: &Arc<dyn Entry>, _: Instant) -> Option<Duration> {
        Some(entry.lifetime())
    }

    fn expire_after_update(
        &self,
        _: &K,
        entry: &Arc<dyn Entry>,
        _: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        Some(entry.lifetime())
    }
}
