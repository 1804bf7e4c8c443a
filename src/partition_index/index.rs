//! One table's partition index: its current snapshot, and how loads and writes update it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::page::{Content, Row};
use super::recent_names::RecentNames;
use super::served_versions::ServedVersions;
use super::template::{TemplateExtractor, TemplateSet};
use super::{
    ColumnListInterner, PartitionNames, Selection, ServedState, ServedVersion, Snapshot,
    UnsupportedReason,
};
use crate::clock::Timestamp;
use crate::hms::fields::partition::PRIVILEGES;
use crate::hms::{TableChange, TableDefinition, partition_name};
use crate::thrift::View;

/// Each part of a snapshot is valid only if it was requested after its timestamp here. Writes raise
/// these timestamps.
#[derive(Clone, Copy, Debug, Default)]
pub struct MinTimestamps {
    pub definition: Timestamp,
    /// Older names may lack a partition, or include a dropped one whose row records no write.
    pub names: Timestamp,
    /// Applies if the reply consists of names, because no row is then reloaded to detect a drop.
    pub listing: Timestamp,
    pub rows: Timestamp,
}

impl MinTimestamps {
    pub fn raise_all(&mut self, timestamp: Timestamp) {
        for minimum in [&mut self.definition, &mut self.names, &mut self.listing, &mut self.rows] {
            *minimum = timestamp.max(*minimum);
        }
    }

    /// Applies a write. Returns the positions that it affects, or `None` if it may affect all.
    pub fn raise(
        &mut self,
        table_change: &TableChange,
        snapshot: Option<&Snapshot>,
        timestamp: Timestamp,
    ) -> Option<Vec<u32>> {
        let mut raise = |get_field: fn(&mut Self) -> &mut Timestamp| {
            *get_field(self) = timestamp.max(*get_field(self))
        };
        let mut positions = Vec::new();
        let is_bounded = match (table_change, snapshot) {
            (TableChange::Object, _) => {
                raise(|minimum| &mut minimum.definition);
                true
            }
            (TableChange::Replaced { layout_hash }, Some(snapshot)) => {
                raise(|minimum| &mut minimum.definition);
                *layout_hash == snapshot.definition.layout_hash
            }
            (TableChange::SomeDropped, _) => {
                raise(|minimum| &mut minimum.names);
                raise(|minimum| &mut minimum.listing);
                true
            }
            (TableChange::Partitions(written), Some(Snapshot { definition, names, .. })) => {
                written.iter().all(|partition| {
                    let Some(name) = partition.reference.to_listed_name(&definition.keys) else {
                        return false;
                    };
                    raise(|minimum| &mut minimum.listing);
                    match names.get_position(name.as_bytes()) {
                        Some(position) => positions.push(position),
                        None => raise(|minimum| &mut minimum.names),
                    }
                    true
                })
            }
            _ => false,
        };
        if !is_bounded {
            self.raise_all(timestamp);
            return None;
        }
        positions.sort_unstable();
        positions.dedup();
        Some(positions)
    }
}

#[derive(Debug, Default)]
pub struct PartitionIndex {
    state: Mutex<State>,
    templates: Mutex<TemplateSet>,
    /// Held while the next snapshot is built, so that readers lock `state` only briefly.
    update_lock: Mutex<()>,
    recent_names: Mutex<RecentNames>,
    pub served: Arc<ServedState>,
    served_versions: Mutex<ServedVersions>,
}

#[derive(Clone, Debug, Default)]
struct State {
    snapshot: Option<Arc<Snapshot>>,
    min_timestamps: MinTimestamps,
}

impl PartitionIndex {
    pub fn get_state(&self) -> (Option<Arc<Snapshot>>, MinTimestamps) {
        let State { snapshot, min_timestamps } = self.state.lock().clone();
        (snapshot, min_timestamps)
    }

    pub fn get_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.get_state().0
    }

    pub fn get_weight(&self) -> usize {
        let (templates, served) =
            (self.templates.lock().get_weight(), self.served_versions.lock().weight);
        size_of::<Self>()
            + self.get_snapshot().map_or(0, |snapshot| snapshot.get_weight())
            + templates
            + served
            + self.recent_names.lock().get_weight()
    }

    pub fn evict_served_versions(&self, max_weight: usize) {
        self.served_versions.lock().evict_oldest(max_weight);
    }

    pub fn clear_served_versions(&self) {
        *self.served_versions.lock() = ServedVersions::default();
    }

    /// Must be called after recording that `selection` is served from `served`. An update that has
    /// replaced that snapshot concurrently could not know that its rows would still be served.
    pub fn record_replaced_rows(&self, served: &Arc<Snapshot>, selection: &Selection) {
        let is_latest = || {
            self.state.lock().snapshot.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, served))
        };
        if !self.update_lock.is_locked() && is_latest() {
            return;
        }
        let _update_guard = self.update_lock.lock();
        let Some(latest) = self.get_snapshot() else {
            return self.retire_snapshot(Some(served.clone()));
        };
        let has_same_names = Arc::ptr_eq(&latest.names, &served.names);
        for position in selection.iter() {
            let latest_position = match has_same_names {
                true => Some(position),
                false => latest.names.get_position(served.names.get_bytes(position)),
            };
            let is_kept = matches!(
                (served.get_content(position), latest_position.map(|position| latest.get_content(position))),
                (Content::Present(template, row_bytes), Some(Content::Present(new_template, new_row_bytes)))
                    if Arc::ptr_eq(template, new_template) && row_bytes == new_row_bytes
            );
            if !is_kept {
                self.served_versions.lock().insert_row(
                    served,
                    position,
                    self.served.get_last_served(),
                );
            }
        }
    }

    /// Returns every version of `partitions` that may have been served without validation, and the
    /// time up to which versions were evicted. `partitions` maps the values of each partition to
    /// the time up to which its versions are no longer needed.
    pub fn list_served_versions(
        &self,
        partitions: &BTreeMap<&Vec<String>, Timestamp>,
    ) -> (Vec<ServedVersion>, Timestamp) {
        let _update_guard = self.update_lock.lock();
        let (snapshot, mut served) = (self.get_snapshot(), self.served_versions.lock());
        let current = snapshot.as_deref().map(|snapshot| (snapshot, self.served.get_last_served()));
        (served.list_versions(partitions, current), served.evicted_until)
    }

    fn retire_snapshot(&self, snapshot: Option<Arc<Snapshot>>) {
        if let Some(snapshot) = snapshot {
            self.served_versions.lock().insert_snapshot(snapshot, self.served.get_last_served());
        }
    }

    /// Records a write that ended at `timestamp`.
    pub fn record_write(&self, table_change: &TableChange, timestamp: Timestamp) {
        self.update_state(|State { snapshot, min_timestamps }| {
            let table_change = match (table_change, snapshot.as_deref()) {
                (TableChange::Partitions(written), Some(snapshot))
                    if !self.recent_names.lock().record_write(written, snapshot, timestamp) =>
                {
                    &TableChange::AnyPartition
                }
                _ => table_change,
            };
            match min_timestamps.raise(table_change, snapshot.as_deref(), timestamp) {
                None => self.retire_snapshot(snapshot.take()),
                Some(positions) => {
                    let edits: Vec<_> =
                        positions.into_iter().map(|position| (position, ())).collect();
                    if let Some(snapshot) = snapshot.as_mut().filter(|_| !edits.is_empty()) {
                        Arc::make_mut(snapshot).patch_rows(&edits, |row, ()| Row {
                            written_at: row.written_at.max(Some(timestamp)),
                            ..row
                        });
                    }
                }
            }
        });
    }

    /// Installs a definition and names, each with a timestamp from before its request.
    pub fn install_listing(
        &self,
        definition: (Arc<TableDefinition>, Timestamp),
        names: (Arc<PartitionNames>, Timestamp),
    ) {
        self.update_state(|State { snapshot, min_timestamps }| {
            let next = match snapshot.take().map(Arc::unwrap_or_clone) {
                None => Snapshot::new(
                    definition,
                    names,
                    min_timestamps.rows.max(min_timestamps.listing),
                ),
                Some(old) if !definition.0.is_compatible_with(&old.definition) => {
                    self.retire_snapshot(Some(Arc::new(old)));
                    let new_row_timestamp = definition.1.max(min_timestamps.listing);
                    // Writes were resolved against the old names.
                    min_timestamps.names = min_timestamps.names.max(min_timestamps.listing);
                    Snapshot::new(definition, names, new_row_timestamp)
                }
                Some(mut old) => {
                    if definition.1 > old.definition_as_of {
                        (old.definition, old.definition_as_of) = definition;
                    }
                    let new_row_timestamp = old.names_as_of.max(min_timestamps.listing);
                    let before = old.clone();
                    if names.1 > old.names_as_of {
                        let mut served = self.served_versions.lock();
                        let mut recent_names = self.recent_names.lock();
                        recent_names.remove_expired(names.1);
                        for removed in old.replace_names(names.0, names.1, new_row_timestamp) {
                            // The partition may have been written since these names were listed.
                            min_timestamps.names = min_timestamps.names.max(min_timestamps.listing);
                            served.insert_row(&before, removed, self.served.get_last_served());
                            recent_names.insert_name(before.names.get_name(removed), names.1);
                        }
                    }
                    old
                }
            };
            *snapshot = Some(Arc::new(next));
        });
    }

    /// Inserts partitions that were requested from HMS at `as_of`. Those of `requested_names` that
    /// HMS did not return become absent. Without `requested_names`, the partitions are from a reply
    /// to a client, which HMS may have built through its ORM. They are then inserted only if direct
    /// SQL returns the same bytes and they contain no privileges of that client.
    pub fn insert_partitions<'a>(
        &self,
        partitions: impl Iterator<Item = View<'a>>,
        requested_names: Option<&[&str]>,
        as_of: Timestamp,
        column_lists: &ColumnListInterner,
    ) -> Result<(), UnsupportedReason> {
        let Some(snapshot) = self.get_snapshot() else { return Ok(()) };
        let mut all_row_bytes = Vec::new();
        let mut loaded = Vec::new();
        for partition in partitions {
            let extractor = TemplateExtractor::new(partition);
            let values = extractor
                .values
                .and_then(View::to_str_list)
                .ok_or(UnsupportedReason::IrregularName)?;
            let name = partition_name::compose(&snapshot.definition.keys, values)
                .ok_or(UnsupportedReason::IrregularName)?;
            let start = all_row_bytes.len();
            let template = self.templates.lock().extract_template(
                &extractor,
                name.as_bytes(),
                column_lists,
                &mut all_row_bytes,
            );
            if requested_names.is_some()
                || template.is_orm_equivalent && partition.field(PRIVILEGES).is_none()
            {
                loaded.push((name, template, start..all_row_bytes.len()));
            }
        }
        let mut contents_by_name: foldhash::HashMap<&str, Option<_>> =
            requested_names.into_iter().flatten().map(|&name| (name, None)).collect();
        for (name, template, range) in &loaded {
            // The partition is listed under another name, and treating that as absent would lose
            // its data.
            if contents_by_name
                .insert(name, Some((template, &all_row_bytes[range.clone()])))
                .is_none()
                && requested_names.is_some()
            {
                return Err(UnsupportedReason::IrregularName);
            }
        }
        self.update_state(|state| {
            let Some(snapshot) = state.snapshot.as_mut().map(Arc::make_mut) else { return };
            let locate = |(name, content): (&str, _)| {
                Some((snapshot.names.get_position(name.as_bytes())?, content))
            };
            let mut edits: Vec<_> = contents_by_name.into_iter().filter_map(locate).collect();
            edits.sort_unstable_by_key(|&(position, _)| position);
            let (mut served, last_served) =
                (self.served_versions.lock(), self.served.get_last_served());
            for &(position, new) in &edits {
                let row = snapshot.get_row(position);
                // Absent without a known write: the partition may exist under another name.
                if new.is_none()
                    && row.written_at.is_none()
                    && !matches!(row.content, Content::Absent)
                {
                    state.min_timestamps.names = state.min_timestamps.names.max(as_of);
                }
                if let Content::Present(old_template, old) = row.content
                    && row.as_of < as_of
                    && new.is_none_or(|(template, row_bytes)| {
                        !Arc::ptr_eq(old_template, template) || old != row_bytes
                    })
                {
                    served.insert_row(snapshot, position, last_served);
                }
            }
            drop(served);
            snapshot.patch_rows(&edits, |row, content| match content {
                _ if row.as_of >= as_of => row,
                Some((template, row_bytes)) => {
                    Row { content: Content::Present(template, row_bytes), as_of, ..row }
                }
                None => Row { content: Content::Absent, as_of, ..row },
            });
        });
        Ok(())
    }

    fn update_state<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let _update_guard = self.update_lock.lock();
        let mut state = self.state.lock().clone();
        let result = edit(&mut state);
        std::mem::swap(&mut *self.state.lock(), &mut state);
        result
    }
}
