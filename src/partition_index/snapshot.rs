//! An immutable view of one table's cached partitions.

use std::sync::Arc;

use super::page::{Content, PAGE_ROWS, Page, Row};
use super::{PartitionNames, Selection};
use crate::clock::Timestamp;
use crate::hms::TableDefinition;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub definition: Arc<TableDefinition>,
    pub definition_as_of: Timestamp,
    pub names: Arc<PartitionNames>,
    pub names_as_of: Timestamp,
    pub(super) pages: Vec<Arc<Page>>,
    /// The number of rows that are `Content::Absent`.
    absent_count: u32,
}

/// The freshness that one read requires of its rows.
#[derive(Clone, Debug)]
pub struct RowFreshness {
    pub oldest: Timestamp,
    /// A row requested after this time is fresh, regardless of later writes.
    pub arrival: Timestamp,
    /// Positions with a write in flight, ascending.
    pub being_written: Vec<u32>,
}

impl Snapshot {
    /// Creates a snapshot with no rows loaded. It rejects rows requested before `min_timestamp`.
    pub(super) fn new(
        definition: (Arc<TableDefinition>, Timestamp),
        names: (Arc<PartitionNames>, Timestamp),
        min_timestamp: Timestamp,
    ) -> Self {
        let pages = build_pages(names.0.count(), |_| build_unknown_row(min_timestamp));
        Self {
            definition: definition.0,
            definition_as_of: definition.1,
            names: names.0,
            names_as_of: names.1,
            pages,
            absent_count: 0,
        }
    }

    /// Moves the rows to their positions in `names`. Returns the old positions of the removed rows.
    pub(super) fn replace_names(
        &mut self,
        names: Arc<PartitionNames>,
        as_of: Timestamp,
        new_row_timestamp: Timestamp,
    ) -> Vec<u32> {
        let mut removed = Vec::new();
        if self.absent_count > 0 || !Arc::ptr_eq(&names, &self.names) {
            let (mut expected, mut is_kept) = (0, vec![false; self.names.count() as usize]);
            self.pages = build_pages(names.count(), |position| {
                let name = names.get_bytes(position);
                let is_next =
                    expected < self.names.count() && self.names.get_bytes(expected) == name;
                let Some(old) =
                    is_next.then_some(expected).or_else(|| self.names.get_position(name))
                else {
                    return build_unknown_row(new_row_timestamp);
                };
                (expected, is_kept[old as usize]) = (old + 1, true);
                match self.get_row(old) {
                    row @ Row { content: Content::Absent, .. } if row.as_of < as_of => {
                        Row { content: Content::Unknown, ..row }
                    }
                    row => row,
                }
            });
            self.absent_count = self.pages.iter().map(|page| page.absent_count).sum();
            removed.extend((0..self.names.count()).filter(|&old| !is_kept[old as usize]));
        }
        (self.names, self.names_as_of) = (names, as_of);
        removed
    }

    /// Replaces rows. `edits` is ascending by position, without repeats.
    pub(super) fn patch_rows<T>(
        &mut self,
        edits: &[(u32, T)],
        edit: impl for<'a> Fn(Row<'a>, &'a T) -> Row<'a>,
    ) {
        for edits in edits.chunk_by(|a, b| a.0 / PAGE_ROWS == b.0 / PAGE_ROWS) {
            let page = &mut self.pages[(edits[0].0 / PAGE_ROWS) as usize];
            let mut edits = edits.iter().peekable();
            let patched = Page::new(page.rows().enumerate().map(|(index, row)| {
                match edits.next_if(|(position, _)| position % PAGE_ROWS == index as u32) {
                    Some((_, change)) => edit(row, change),
                    None => row,
                }
            }));
            self.absent_count = self.absent_count - page.absent_count + patched.absent_count;
            *page = Arc::new(patched);
        }
    }

    /// Returns `None` if the row is fresh, or else the timestamp that a reload must exceed.
    #[inline]
    pub fn get_reload_cutoff(&self, position: u32, freshness: &RowFreshness) -> Option<Timestamp> {
        let is_being_written = freshness.being_written.binary_search(&position).is_ok();
        if !is_being_written && self.get_page(position).complete_since > freshness.oldest {
            return None;
        }
        let row = self.get_row(position);
        let write_cutoff =
            if is_being_written { freshness.arrival } else { row.written_at.unwrap_or_default() };
        let cutoff = freshness.oldest.max(write_cutoff.min(freshness.arrival));
        match row.content {
            Content::Unknown => Some(cutoff.max(row.as_of)),
            _ => (row.as_of <= cutoff).then_some(cutoff),
        }
    }

    /// Returns when the oldest row of `selection` was requested from HMS.
    pub fn get_oldest_timestamp(&self, selection: &Selection) -> Option<Timestamp> {
        selection.iter().map(|position| self.get_row(position).as_of).min()
    }

    /// Removes the partitions that are known to be absent. With a `freshness`, only fresh rows
    /// count.
    pub fn without_absent(
        &self,
        selection: Selection,
        freshness: Option<&RowFreshness>,
    ) -> Selection {
        if self.absent_count == 0 {
            return selection;
        }
        let is_absent = |position| {
            self.get_page(position).absent_count > 0
                && matches!(self.get_content(position), Content::Absent)
                && freshness
                    .is_none_or(|freshness| self.get_reload_cutoff(position, freshness).is_none())
        };
        Selection::Positions(selection.iter().filter(|&position| !is_absent(position)).collect())
    }

    #[inline]
    pub(super) fn get_content(&self, position: u32) -> Content<'_> {
        self.get_page(position).get_content(position % PAGE_ROWS)
    }

    pub(super) fn get_weight(&self) -> usize {
        self.names.get_weight() + self.pages.iter().map(|page| page.get_weight()).sum::<usize>()
    }

    pub(super) fn get_row(&self, position: u32) -> Row<'_> {
        self.get_page(position).get_row(position % PAGE_ROWS)
    }

    #[inline]
    fn get_page(&self, position: u32) -> &Page {
        &self.pages[(position / PAGE_ROWS) as usize]
    }
}

fn build_unknown_row<'a>(min_timestamp: Timestamp) -> Row<'a> {
    Row { content: Content::Unknown, as_of: min_timestamp, written_at: None }
}

fn build_pages<'a>(count: u32, mut row: impl FnMut(u32) -> Row<'a>) -> Vec<Arc<Page>> {
    let starts = (0..count).step_by(PAGE_ROWS as usize);
    starts
        .map(|start| Arc::new(Page::new((start..count.min(start + PAGE_ROWS)).map(&mut row))))
        .collect()
}
