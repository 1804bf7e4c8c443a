//! Versions of partitions that were served without validation and have since left the index.
//! The write guard compares them with HMS before a write.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Snapshot;
use super::page::Content;
use super::template::Columns;
use crate::clock::{AtomicTimestamp, Timestamp};
use crate::hms::{PartitionRef, partition_name};

/// When a reply or an index was last served without validation.
#[derive(Debug, Default)]
pub struct ServedState {
    last_served: AtomicTimestamp,
    /// The write guard holds a reference to it.
    is_tracked: AtomicBool,
}

impl ServedState {
    /// Returns whether the caller must register this state with the write guard.
    pub fn record_serving(&self, now: Timestamp) -> bool {
        self.last_served.fetch_max(now);
        !self.is_tracked.load(SeqCst) && !self.is_tracked.swap(true, SeqCst)
    }

    pub fn get_last_served(&self) -> Timestamp {
        self.last_served.get()
    }

    /// Returns the last serving time that will not be reported to the write guard again.
    pub fn stop_tracking(&self) -> Timestamp {
        self.is_tracked.store(false, SeqCst);
        self.get_last_served()
    }
}

#[derive(Clone, Debug)]
pub struct ServedVersion {
    pub values: Vec<String>,
    pub bytes: Vec<u8>,
    pub as_of: Timestamp,
    /// The version was not served after this time.
    pub last_served: Timestamp,
}

#[derive(Debug)]
enum Removed {
    Row(ServedVersion),
    Snapshot(Arc<Snapshot>, Timestamp),
}

/// Removed rows and snapshots, oldest first.
#[derive(Debug, Default)]
pub(super) struct ServedVersions {
    removed: VecDeque<Removed>,
    pub weight: usize,
    /// Versions that were served up to this time may be missing.
    pub evicted_until: Timestamp,
}

impl ServedVersions {
    pub fn insert_row(&mut self, snapshot: &Snapshot, position: u32, last_served: Timestamp) {
        self.insert(get_version(snapshot, position, last_served).map(Removed::Row));
    }

    pub fn insert_snapshot(&mut self, snapshot: Arc<Snapshot>, last_served: Timestamp) {
        let was_served =
            last_served > Timestamp::NEVER
                && snapshot.pages.iter().flat_map(|page| page.rows()).any(|row| {
                    matches!(row.content, Content::Present(..)) && row.as_of <= last_served
                });
        self.insert(was_served.then_some(Removed::Snapshot(snapshot, last_served)));
    }

    pub fn evict_oldest(&mut self, max_weight: usize) {
        while self.weight > max_weight
            && let Some(oldest) = self.removed.pop_front()
        {
            self.weight -= oldest.get_weight();
            let (Removed::Row(ServedVersion { last_served, .. })
            | Removed::Snapshot(_, last_served)) = oldest;
            self.evicted_until = self.evicted_until.max(last_served);
        }
    }

    /// Returns the versions of `partitions` that were removed or are in the `current` snapshot.
    pub fn list_versions(
        &mut self,
        partitions: &BTreeMap<&Vec<String>, Timestamp>,
        current: Option<(&Snapshot, Timestamp)>,
    ) -> Vec<ServedVersion> {
        self.removed.retain(|removed| {
            let is_obsolete = matches!(removed, Removed::Row(row)
                if partitions.get(&row.values).is_some_and(|obsolete_until| row.as_of <= *obsolete_until));
            self.weight -= if is_obsolete { removed.get_weight() } else { 0 };
            !is_obsolete
        });
        let (mut versions, mut snapshots) = (Vec::new(), Vec::from_iter(current));
        for removed in &self.removed {
            match removed {
                Removed::Row(row) if partitions.contains_key(&row.values) => {
                    versions.push(row.clone())
                }
                Removed::Row(_) => {}
                Removed::Snapshot(snapshot, last_served) => {
                    snapshots.push((snapshot, *last_served))
                }
            }
        }
        for (snapshot, last_served) in snapshots {
            versions.extend(partitions.keys().filter_map(|values| {
                let values = values.iter().map(String::as_str);
                let name = partition_name::compose(&snapshot.definition.keys, values)?;
                get_version(snapshot, snapshot.names.get_position(name.as_bytes())?, last_served)
            }));
        }
        versions
    }

    fn insert(&mut self, removed: Option<Removed>) {
        self.weight += removed.as_ref().map_or(0, Removed::get_weight);
        self.removed.extend(removed);
    }
}

impl Removed {
    fn get_weight(&self) -> usize {
        match self {
            Self::Row(row) => 256 + row.bytes.len(),
            Self::Snapshot(snapshot, _) => snapshot.get_weight(),
        }
    }
}

/// Returns `None` unless the row may have been served. `last_served` is that of the whole index.
fn get_version(
    snapshot: &Snapshot,
    position: u32,
    last_served: Timestamp,
) -> Option<ServedVersion> {
    let (row, name) = (snapshot.get_row(position), snapshot.names.get_name(position));
    let last_served = row.written_at.map_or(last_served, |written_at| written_at.min(last_served));
    let Content::Present(template, row_bytes) = row.content else { return None };
    let values =
        (last_served >= row.as_of).then(|| PartitionRef::Name(name.into()).to_values())??;
    let mut bytes = Vec::new();
    template.assemble(row_bytes, name.as_bytes(), Columns::Keep, &mut |part| {
        bytes.extend_from_slice(part)
    });
    Some(ServedVersion { values, bytes, as_of: row.as_of, last_served })
}
