//! The position in the notification log, and the detection of lost events. No I/O.

use std::collections::{BTreeMap, VecDeque};

/// Hive 2 takes no lock on the sequence. A writer can commit an id that was current this many
/// updates ago, and the sequence then continues from there.
const MAX_UNLOCKED_UPDATES: usize = 16;
/// Keeps the cost of reading those ids again below that of the writes themselves.
const MAX_OVERLAP: i64 = 1000;

/// Shows that some events can never be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Discontinuity {
    #[error("event ids are missing")]
    Gap,
    #[error("the event ids were reset")]
    Reset,
}

#[derive(Debug)]
pub(super) struct Cursor {
    ids_repeat: bool,
    /// The last value that was read from the sequence.
    position: i64,
    /// Its values before each of its last updates.
    previous_positions: VecDeque<i64>,
    /// Every id up to here has been applied.
    applied_id: i64,
    /// Fingerprints of the applied events that may be read again.
    fingerprints: BTreeMap<i64, Vec<u64>>,
}

impl Cursor {
    pub fn new(position: i64, ids_repeat: bool) -> Self {
        Self {
            ids_repeat,
            position,
            previous_positions: VecDeque::new(),
            applied_id: position,
            fingerprints: BTreeMap::new(),
        }
    }

    /// Returns the id after which to read now that the sequence is at `position`, if necessary.
    /// The range includes the last applied event, which shows whether this is still the same log.
    pub fn get_read_start(
        &self,
        position: i64,
        was_interrupted: bool,
    ) -> Result<Option<i64>, Discontinuity> {
        let last_applied = self.applied_id.min(position).saturating_sub(1);
        if !self.ids_repeat {
            return match position.cmp(&self.applied_id) {
                std::cmp::Ordering::Less => Err(Discontinuity::Reset),
                std::cmp::Ordering::Equal if !was_interrupted => Ok(None),
                _ => Ok(Some(last_applied)),
            };
        }
        let oldest = self.get_overlap_start();
        match position {
            _ if position < oldest => Err(Discontinuity::Reset),
            _ if position == self.position && !was_interrupted => Ok(Some(last_applied)),
            _ => Ok(Some(last_applied.min(oldest))),
        }
    }

    fn get_overlap_start(&self) -> i64 {
        self.previous_positions
            .iter()
            .copied()
            .fold(self.position, i64::min)
            .max(self.position.saturating_sub(MAX_OVERLAP))
    }

    pub fn get_backlog(&self, position: i64) -> u64 {
        u64::try_from(position.saturating_sub(self.applied_id)).unwrap_or(0)
    }

    /// Records the ids and fingerprints that were read after `after`. Returns which are new.
    pub fn advance(&mut self, after: i64, page: &[(i64, u64)]) -> Result<Vec<bool>, Discontinuity> {
        let mut is_new = Vec::with_capacity(page.len());
        let mut previous = after;
        for same_id in page.chunk_by(|a, b| a.0 == b.0) {
            let id = same_id[0].0;
            if id <= previous {
                return Err(Discontinuity::Reset);
            }
            if id - 1 > self.applied_id {
                return Err(Discontinuity::Gap);
            }
            let fingerprints = self.fingerprints.entry(id).or_default();
            let mut unmatched = fingerprints.clone();
            for &(_, fingerprint) in same_id {
                let matched = unmatched.iter().position(|&other| other == fingerprint);
                is_new.push(matched.map(|index| unmatched.swap_remove(index)).is_none());
                fingerprints.extend(matched.is_none().then_some(fingerprint));
            }
            // Another event has replaced all events that had this id.
            if !unmatched.is_empty() && fingerprints.len() == unmatched.len() + same_id.len() {
                return Err(Discontinuity::Reset);
            }
            (previous, self.applied_id) = (id, self.applied_id.max(id));
        }
        let retained_from =
            if self.ids_repeat { self.get_overlap_start() } else { self.applied_id };
        self.fingerprints = self.fingerprints.split_off(&retained_from);
        Ok(is_new)
    }

    /// Call when the log has been read to its end. `highest_id` is the highest id that was read.
    pub fn finish_poll(
        &mut self,
        position: i64,
        highest_id: Option<i64>,
    ) -> Result<(), Discontinuity> {
        if self.applied_id < position {
            return Err(Discontinuity::Gap);
        }
        // The sequence went back, and the events above it are gone.
        if position < self.applied_id
            && position < self.position
            && highest_id.is_none_or(|last| last < self.applied_id)
        {
            return Err(Discontinuity::Reset);
        }
        if position != self.position {
            self.previous_positions.push_front(std::mem::replace(&mut self.position, position));
            self.previous_positions.truncate(MAX_UNLOCKED_UPDATES);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Discontinuity::{Gap, Reset};
    use super::*;

    /// Polls a log of ids and fingerprints. Returns the fingerprints of the new events.
    fn poll_log(
        cursor: &mut Cursor,
        position: i64,
        log: &[(i64, u64)],
    ) -> Result<Vec<u64>, Discontinuity> {
        let Some(after) = cursor.get_read_start(position, false)? else { return Ok(Vec::new()) };
        let page = &log[log.partition_point(|event| event.0 <= after)..];
        let is_new = cursor.advance(after, page)?;
        cursor.finish_poll(position, page.last().map(|event| event.0))?;
        Ok(page
            .iter()
            .zip(is_new)
            .filter_map(|(event, is_new)| is_new.then_some(event.1))
            .collect())
    }

    /// Returns a cursor that has applied the ids 1 and 2.
    fn build_cursor(ids_repeat: bool) -> Cursor {
        let mut cursor = Cursor::new(0, ids_repeat);
        assert_eq!(poll_log(&mut cursor, 2, &[(1, 10), (2, 20)]), Ok(vec![10, 20]));
        cursor
    }

    #[test]
    fn missing_id_inside_or_at_the_end_of_the_log_is_a_gap() {
        let poll = |log| poll_log(&mut build_cursor(false), 4, log);
        assert_eq!(poll(&[(2, 20), (3, 30), (4, 40)]), Ok(vec![30, 40]));
        assert_eq!(poll(&[(2, 20), (4, 40)]), Err(Gap));
        assert_eq!(poll(&[(2, 20), (3, 30)]), Err(Gap));
    }

    #[test]
    fn truncated_log_or_replaced_event_is_a_reset() {
        for ids_repeat in [false, true] {
            let poll = |position, log| poll_log(&mut build_cursor(ids_repeat), position, log);
            assert_eq!(poll(1, &[(1, 10)]), Err(Reset));
            assert_eq!(poll(3, &[(2, 21), (3, 30)]), Err(Reset));
            assert_eq!(Cursor::new(5, ids_repeat).get_read_start(4, false), Err(Reset));
        }
    }

    #[test]
    fn hive2_event_with_a_repeated_id_is_applied_once() {
        let cursor = &mut build_cursor(true);
        assert_eq!(poll_log(cursor, 2, &[(1, 10), (2, 20), (2, 20)]), Ok(vec![20]));
        // A concurrent writer commits id 1 again, which moves the sequence back.
        assert_eq!(poll_log(cursor, 1, &[(1, 10), (1, 11), (2, 20), (2, 20)]), Ok(vec![11]));
        let log = [(1, 10), (1, 11), (2, 20), (2, 20), (2, 21), (3, 30)];
        assert_eq!(poll_log(cursor, 3, &log), Ok(vec![21, 30]));
    }
}
