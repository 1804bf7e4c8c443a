//! A page of consecutive partitions. Pages are immutable: an update replaces those that it affects,
//! and a reply that is being streamed keeps those that it started with.

use std::sync::{Arc, OnceLock};

use super::template::{Columns, Template};
use crate::clock::Timestamp;

pub(super) const PAGE_ROWS: u32 = 256;

/// The cached state of one partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row<'a> {
    pub content: Content<'a>,
    /// When the row was requested from HMS. Content requested earlier must not replace it.
    pub as_of: Timestamp,
    /// The end of the last write to the partition, if that is after `as_of`.
    pub written_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Content<'a> {
    Unknown,
    /// In the list of names, but HMS has since reported that it does not exist.
    Absent,
    Present(&'a Arc<Template>, &'a [u8]),
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    as_of: Timestamp,
    start: u32,
    template: u16,
}

const UNKNOWN: u16 = u16::MAX;
const ABSENT: u16 = u16::MAX - 1;

#[derive(Debug)]
pub(super) struct Page {
    slots: Box<[Slot]>,
    all_row_bytes: Box<[u8]>,
    pub templates: Box<[Arc<Template>]>,
    write_times: Box<[(u32, Timestamp)]>,
    pub absent_count: u32,
    /// The oldest `as_of` if all rows are present and unwritten, so that validation can skip the
    /// rows.
    pub complete_since: Timestamp,
    /// The encoded length of all rows, with the column mode of the first frame that contained them.
    pub encoded_length: OnceLock<(Columns, usize)>,
}

impl Page {
    pub fn new<'a>(rows: impl ExactSizeIterator<Item = Row<'a>>) -> Self {
        let (mut slots, mut all_row_bytes) = (Vec::with_capacity(rows.len()), Vec::new());
        let (mut templates, mut write_times) = (Vec::<Arc<Template>>::new(), Vec::new());
        for (index, row) in (0..).zip(rows) {
            let start = all_row_bytes.len() as u32;
            let template = match row.content {
                Content::Unknown => UNKNOWN,
                Content::Absent => ABSENT,
                Content::Present(template, row_bytes) => {
                    all_row_bytes.extend_from_slice(row_bytes);
                    templates
                        .iter()
                        .position(|existing| Arc::ptr_eq(existing, template))
                        .unwrap_or_else(|| {
                            templates.push(template.clone());
                            templates.len() - 1
                        }) as u16
                }
            };
            slots.push(Slot { as_of: row.as_of, start, template });
            write_times.extend(
                row.written_at
                    .filter(|&written_at| written_at > row.as_of)
                    .map(|written_at| (index, written_at)),
            );
        }
        let usable_since = |slot: &Slot| {
            if slot.template < ABSENT && write_times.is_empty() {
                slot.as_of
            } else {
                Timestamp::NEVER
            }
        };
        Self {
            absent_count: slots.iter().filter(|slot| slot.template == ABSENT).count() as u32,
            complete_since: slots.iter().map(usable_since).min().unwrap_or_default(),
            slots: slots.into(),
            // A copy has the exact size, whereas shrinking may keep the larger allocation.
            all_row_bytes: all_row_bytes[..].into(),
            templates: templates.into(),
            write_times: write_times.into(),
            encoded_length: OnceLock::new(),
        }
    }

    #[inline]
    pub fn get_content(&self, index: u32) -> Content<'_> {
        let slot = self.slots[index as usize];
        match slot.template {
            UNKNOWN => Content::Unknown,
            ABSENT => Content::Absent,
            template => {
                let end = self
                    .slots
                    .get(index as usize + 1)
                    .map_or(self.all_row_bytes.len(), |next| next.start as usize);
                Content::Present(
                    &self.templates[usize::from(template)],
                    &self.all_row_bytes[slot.start as usize..end],
                )
            }
        }
    }

    #[inline]
    pub fn get_row(&self, index: u32) -> Row<'_> {
        let write_time =
            self.write_times.binary_search_by_key(&index, |&(row_index, _)| row_index).ok();
        Row {
            content: self.get_content(index),
            as_of: self.slots[index as usize].as_of,
            written_at: write_time.map(|write_index| self.write_times[write_index].1),
        }
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.slots.len() as u32).map(|index| self.get_row(index))
    }

    pub fn get_weight(&self) -> usize {
        // The allocator's size classes round up by an eighth on average.
        (size_of::<Self>() + size_of_val(&*self.slots) + self.all_row_bytes.len()) * 9 / 8
    }
}
