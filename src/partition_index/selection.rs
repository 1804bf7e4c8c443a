//! The partitions that a read selects.

use std::ops::Range;

use super::UnsupportedReason;
use crate::hms::{PartitionQuery, SelectorField, ServerProfile};

/// Positions of partitions, ascending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    First(u32),
    Positions(Vec<u32>),
}

impl Selection {
    pub fn count(&self) -> usize {
        match self {
            Self::First(count) => *count as usize,
            Self::Positions(positions) => positions.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.iter_from(0)
    }

    pub(super) fn iter_from(&self, offset: usize) -> impl Iterator<Item = u32> + Clone {
        let (range, listed): (Range<u32>, &[u32]) = match self {
            Self::First(count) => (offset as u32..*count, &[]),
            Self::Positions(positions) => (0..0, &positions[offset..]),
        };
        range.chain(listed.iter().copied())
    }

    fn truncate(&mut self, count: usize) {
        match self {
            Self::First(length) => *length = count.min(*length as usize) as u32,
            Self::Positions(positions) => positions.truncate(count),
        }
    }

    /// Truncates the selection to the call's maximum. Fails if HMS might reject the call or return
    /// another subset.
    pub fn apply_limit(
        mut self,
        query: &PartitionQuery<'_>,
        profile: &ServerProfile,
    ) -> Result<Self, UnsupportedReason> {
        let is_truncated = query.max.is_some_and(|max| max < self.count());
        let has_objects = !query.is_names_only();
        let exceeds_limit = has_objects
            && profile
                .partition_limit
                .is_some_and(|limit| query.max.unwrap_or(self.count()) > limit);
        // The matches of a spec have no defined order, and some versions ignore the maximum.
        let is_unordered = matches!(query.signature.selector_field, SelectorField::Spec(_))
            || !profile.has_standard_filters;
        if exceeds_limit || is_truncated && is_unordered {
            return Err(UnsupportedReason::Limit);
        }
        self.truncate(query.max.unwrap_or(usize::MAX));
        Ok(self)
    }
}
