//! An index as one read sees it, and how new the read needs each of its parts to be.

use std::sync::Arc;

use super::registry::TableIndex;
use crate::clock::{Clock, Timestamp};
use crate::consistency::{FreshnessPolicy, Invalidator};
use crate::hms::{Change, TableChange};
use crate::partition_index::{MinTimestamps, Snapshot};
use crate::response::ForwardReason::{self, WriteRunning};

/// A running write that lists more partitions than this costs more to look up than it saves.
const MAX_RUNNING_PARTITIONS: usize = 2000;

#[derive(Default)]
pub(super) struct IndexView {
    pub snapshot: Option<Arc<Snapshot>>,
    pub min_timestamps: MinTimestamps,
    /// The positions with a running write, in ascending order.
    pub being_written: Vec<u32>,
    /// A write after `names_as_of` may have added a partition, even after this read's arrival.
    pub may_lack_names: bool,
}

impl IndexView {
    /// `cutoff` is the policy's freshness cutoff for this table. `is_names_only` is for a read
    /// whose answer is the names themselves.
    pub fn new(
        index: &TableIndex,
        invalidator: &Invalidator,
        clock: &Clock,
        policy: &FreshnessPolicy,
        cutoff: Timestamp,
        is_names_only: bool,
    ) -> Result<Self, ForwardReason> {
        index.get_uncacheable_reason(policy.arrival).map_or(Ok(()), Err)?;
        let parent_changed_at =
            invalidator.get_last_change(&index.parent_slots).ok_or(WriteRunning)?;
        // A write marks the index before it stops running, so read them in the opposite order.
        let running_changes = match invalidator.get_last_change(&index.table_slots) {
            None => invalidator.list_running_changes(),
            Some(_) => Vec::new(),
        };
        let (snapshot, mut min) = index.partitions.get_state();

        let mut being_written = Vec::new();
        for change in running_changes.iter().flat_map(|changes| changes.iter()) {
            let Change::Table(name, change) = change else { continue };
            match change {
                _ if *name != index.calls.name => {}
                TableChange::Whole | TableChange::AnyPartition => return Err(WriteRunning),
                TableChange::Partitions(listed) if listed.len() > MAX_RUNNING_PARTITIONS => {
                    return Err(WriteRunning);
                }
                _ => match min.raise(change, snapshot.as_deref(), clock.now()) {
                    Some(positions) => being_written.extend(positions),
                    None if snapshot.is_none() => {}
                    None => return Err(WriteRunning),
                },
            }
        }
        being_written.sort_unstable();

        let may_lack_names =
            snapshot.as_ref().is_some_and(|snapshot| snapshot.names_as_of <= min.names);
        min.raise_all(parent_changed_at.max(policy.min_timestamp));
        let cutoff =
            cutoff.max(invalidator.get_last_change(&index.metadata_slots).ok_or(WriteRunning)?);
        let min_names = if is_names_only { min.listing.max(min.names) } else { min.names };
        // Data that was requested after the read arrived is always new enough, so that reads of a
        // busy table make progress.
        min.definition = min.definition.max(cutoff).min(policy.arrival);
        min.names = min_names.max(cutoff).min(policy.arrival);
        min.rows = min.rows.min(policy.arrival);
        Ok(Self { snapshot, min_timestamps: min, being_written, may_lack_names })
    }

    pub fn has_definition(&self) -> bool {
        let min_timestamp = self.min_timestamps.definition;
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.definition_as_of > min_timestamp)
    }

    pub fn has_names(&self) -> bool {
        self.snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.names_as_of > self.min_timestamps.names)
    }

    /// Whether the read may use both the definition and the names.
    pub fn is_current(&self) -> bool {
        self.has_definition() && self.has_names()
    }
}
