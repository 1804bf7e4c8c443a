//! The history of reads and writes, and the checker of the consistency guarantees.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// `sequence` orders the events that have the same virtual `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    pub sequence: u64,
    pub time: Duration,
}

/// The index of a partition, or `None` for the table.
pub type ObjectId = Option<usize>;

/// Each write sets its object to a new `state`: a unique version, or `None` if dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub object: ObjectId,
    pub state: Option<u64>,
    /// The index of the proxy, or `None` for a direct write.
    pub proxy: Option<usize>,
    pub started_at: Timestamp,
    /// `None` if no reply arrived, in which case the write may or may not have been applied.
    pub acknowledged_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub method: &'static str,
    pub proxy: usize,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub observed: Vec<(ObjectId, Option<u64>)>,
    /// The read returned only the names of partitions.
    pub is_existence_only: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The writes of one object are in order and do not overlap.
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub hit_count: u64,
    /// The body of every write that a member received.
    pub received_writes: Vec<Vec<u8>>,
    /// Table parameters that a direct write added and a write based on a stale copy removed.
    pub lost_markers: Vec<String>,
}

impl History {
    pub fn check_guarantees(&self, max_staleness: Duration) -> Result<(), String> {
        if self.received_writes.iter().collect::<BTreeSet<_>>().len() != self.received_writes.len()
        {
            return Err("the members received the same write twice".into());
        }
        if let Some(marker) = self.lost_markers.first() {
            return Err(format!("a write based on a stale copy removed {marker}"));
        }
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        self.writes.iter().for_each(|write| by_object.entry(write.object).or_default().push(write));
        for read in &self.reads {
            for &(object, state) in &read.observed {
                let writes = &by_object[&object];
                let must_be_visible = |write: &&Write| {
                    write.acknowledged_at.is_some_and(|acknowledged_at| {
                        let is_immediate =
                            max_staleness.is_zero() || write.proxy == Some(read.proxy);
                        acknowledged_at.sequence < read.started_at.sequence
                            && (is_immediate
                                || acknowledged_at.time + max_staleness < read.started_at.time)
                    })
                };
                let allowed = &writes[writes.iter().rposition(must_be_visible).unwrap_or(0)..];
                let matches_read = |write: &&Write| {
                    let is_same_state = if read.is_existence_only {
                        write.state.is_some() == state.is_some()
                    } else {
                        write.state == state
                    };
                    is_same_state && write.started_at.sequence < read.ended_at.sequence
                };
                if !allowed.iter().any(matches_read) {
                    let Read { method, proxy, started_at, .. } = read;
                    return Err(format!(
                        "{method} on proxy {proxy} at {started_at:?} observed {object:?} as {state:?} after {:?}",
                        allowed[0]
                    ));
                }
            }
        }
        Ok(())
    }
}
