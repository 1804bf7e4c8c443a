//! Distinguishes a write to a recently added or dropped partition from a write to an unknown one.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;

use super::Snapshot;
use crate::clock::Timestamp;
use crate::hms::WrittenPartition;

/// Exceeds the log's lag, after which events no longer name a dropped partition.
const RETENTION: Duration = Duration::from_mins(1);
/// Names beyond this are not recorded, so a write to one of them reloads the table.
const MAX_NAMES: usize = 100_000;

/// The hashes of names recently added to or removed from a table, each with the time.
#[derive(Debug, Default)]
pub(super) struct RecentNames(HashMap<u64, Timestamp>);

impl RecentNames {
    pub fn insert_name(&mut self, name: &str, timestamp: Timestamp) {
        if self.0.len() < MAX_NAMES {
            self.0.insert(hash_name(name), timestamp);
        }
    }

    /// Must be called with the time of each new list of names.
    pub fn remove_expired(&mut self, listed_at: Timestamp) {
        self.0.retain(|_, timestamp| listed_at.duration_since(*timestamp) < RETENTION);
        self.0.shrink_to_fit();
    }

    pub fn get_weight(&self) -> usize {
        self.0.capacity() * size_of::<(u64, Timestamp)>()
    }

    /// Records new names. Returns `false` if a partition that must exist is unknown.
    pub fn record_write(
        &mut self,
        written: &[WrittenPartition],
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> bool {
        written.iter().all(|partition| {
            let Some(name) = partition.reference.to_listed_name(&snapshot.definition.keys) else {
                return false;
            };
            if snapshot.names.get_position(name.as_bytes()).is_some() {
                return true;
            }
            if !partition.must_exist {
                self.insert_name(&name, now);
                return true;
            }
            let is_recent = |timestamp: &Timestamp| {
                *timestamp > snapshot.names_as_of || now.duration_since(*timestamp) < RETENTION
            };
            self.0.get(&hash_name(&name)).is_some_and(is_recent)
        })
    }
}

fn hash_name(name: &str) -> u64 {
    foldhash::quality::FixedState::default().hash_one(name)
}
