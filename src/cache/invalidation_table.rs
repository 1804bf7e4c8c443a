//! When each scope last changed. Invalidation is O(1) and allocates nothing.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use foldhash::quality::FixedState;
use smallvec::SmallVec;

use crate::clock::{AtomicTimestamp, Timestamp};

/// Scopes that share a slot invalidate each other, which costs a refill and nothing else.
const SLOT_COUNT: usize = 1 << 17;

#[derive(Debug, Default)]
struct Slot {
    changed_at: AtomicTimestamp,
    running_write_count: AtomicU32,
}

/// The indexes of the slots that track some scopes.
#[derive(Clone, Debug, Default)]
pub struct Slots(SmallVec<u32, 4>);

impl Slots {
    /// Each of the `reserved` scopes has a slot to itself.
    pub fn new<S: Hash + PartialEq>(scopes: impl IntoIterator<Item = S>, reserved: &[S]) -> Self {
        let get_index = |scope: S| {
            reserved.iter().position(|other| *other == scope).unwrap_or_else(|| {
                let hash = FixedState::default().hash_one(scope) as usize;
                reserved.len() + hash % (SLOT_COUNT - reserved.len())
            }) as u32
        };
        Self(scopes.into_iter().map(get_index).collect())
    }
}

#[derive(Debug)]
pub struct InvalidationTable(Box<[Slot]>);

impl Default for InvalidationTable {
    fn default() -> Self {
        Self((0..SLOT_COUNT).map(|_| Slot::default()).collect())
    }
}

impl InvalidationTable {
    /// Returns when any of the scopes last changed, or `None` while a write to one is running.
    pub fn get_last_change(&self, slots: &Slots) -> Option<Timestamp> {
        // A write sets the timestamp before it stops running, so read them in the opposite order.
        self.iter(slots).try_fold(Timestamp::NEVER, |latest, slot| {
            (slot.running_write_count.load(SeqCst) == 0).then(|| latest.max(slot.changed_at.get()))
        })
    }

    pub fn invalidate(&self, slots: &Slots, timestamp: Timestamp) {
        for slot in self.iter(slots) {
            slot.changed_at.fetch_max(timestamp);
        }
    }

    pub fn begin_write(&self, slots: &Slots) {
        for slot in self.iter(slots) {
            slot.running_write_count.fetch_add(1, SeqCst);
        }
    }

    pub fn end_write(&self, slots: &Slots) {
        for slot in self.iter(slots) {
            slot.running_write_count.fetch_sub(1, SeqCst);
        }
    }

    fn iter(&self, slots: &Slots) -> impl Iterator<Item = &Slot> {
        slots.0.iter().map(|&index| &self.0[index as usize])
    }
}
