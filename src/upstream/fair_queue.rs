//! The calls that wait for a permit, in one subqueue for each user. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

/// Heavy calls have separate subqueues, so that they do not block other calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct QueueKey {
    pub user: Option<Arc<str>>,
    pub is_heavy: bool,
    /// Set for calls about delegation tokens if only the issuing member knows them.
    pub prefers_first_member: bool,
}

pub(super) type EntryId = u64;

pub(super) struct FairQueue<T> {
    subqueues: HashMap<QueueKey, Subqueue<T>>,
    length: usize,
    sequence: u64,
}

/// Never empty.
struct Subqueue<T> {
    entries: VecDeque<(EntryId, T)>,
    /// The sequence number at which the subqueue was created or last served.
    served_at: u64,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { subqueues: HashMap::default(), length: 0, sequence: 0 }
    }
}

impl<T> FairQueue<T> {
    pub fn length(&self) -> usize {
        self.length
    }

    /// Beyond `capacity`, drops the newest entry of the longest subqueue, which may be `value`.
    pub fn push(&mut self, key: &QueueKey, value: T, capacity: usize) -> EntryId {
        self.sequence += 1;
        let id = self.sequence;
        let create = || Subqueue { entries: VecDeque::new(), served_at: id };
        self.subqueues.entry(key.clone()).or_insert_with(create).entries.push_back((id, value));
        self.length += 1;
        if self.length > capacity {
            let newest = self.subqueues.iter().filter_map(|(key, subqueue)| {
                Some((subqueue.entries.len(), subqueue.entries.back()?.0, key))
            });
            if let Some((_, id, key)) = newest.max_by_key(|&(length, id, _)| (length, id)) {
                self.remove(&key.clone(), id);
            }
        }
        id
    }

    pub fn remove(&mut self, key: &QueueKey, id: EntryId) -> Option<T> {
        let entries = &mut self.subqueues.get_mut(key)?.entries;
        let index = entries.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        let (_, value) = entries.remove(index)?;
        if entries.is_empty() {
            self.subqueues.remove(key);
        }
        self.length -= 1;
        Some(value)
    }

    /// Removes the oldest entry of the subqueue with the lowest rank. Subqueues of equal rank are
    /// served round-robin, and those whose rank is `None` are skipped.
    pub fn pop(&mut self, get_rank: impl Fn(&QueueKey) -> Option<usize>) -> Option<(QueueKey, T)> {
        let subqueues = self.subqueues.iter_mut();
        let ranked = subqueues.filter_map(|(key, subqueue)| Some((get_rank(key)?, key, subqueue)));
        let (_, key, subqueue) =
            ranked.min_by_key(|(rank, _, subqueue)| (*rank, subqueue.served_at))?;
        self.sequence += 1;
        subqueue.served_at = self.sequence;
        let (key, id) = (key.clone(), subqueue.entries.front()?.0);
        self.remove(&key, id).map(|value| (key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value is a user's initial followed by a number.
    fn build_queue(values: &[&'static str], capacity: usize) -> FairQueue<&'static str> {
        let mut queue = FairQueue::default();
        for value in values {
            let user = Some(value[..1].into());
            let key = QueueKey { user, is_heavy: false, prefers_first_member: false };
            queue.push(&key, *value, capacity);
        }
        queue
    }

    fn pop_all(mut queue: FairQueue<&'static str>) -> Vec<&'static str> {
        std::iter::from_fn(|| Some(queue.pop(|_| Some(0))?.1)).collect()
    }

    #[test]
    fn users_of_equal_rank_are_served_round_robin() {
        assert_eq!(pop_all(build_queue(&["a1", "a2", "b1", "b2"], 4)), ["a1", "b1", "a2", "b2"]);
    }

    #[test]
    fn a_full_queue_drops_the_newest_entry_of_the_longest_subqueue() {
        assert_eq!(pop_all(build_queue(&["a1", "a2", "a3", "b1"], 3)), ["a1", "b1", "a2"]);
    }
}
