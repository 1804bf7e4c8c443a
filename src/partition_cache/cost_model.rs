//! Estimates of what calls cost HMS. The unit is the cost of building one partition.

use std::time::Duration;

use crate::hms::{PartitionQuery, Selector};
use crate::partition_index::Snapshot;

/// Up to this many partitions, one call costs less than listing names and loading batches.
pub(super) const SMALL_TABLE_SIZE: usize = 1000;
/// What a call costs before HMS builds anything.
pub(super) const CALL_COST: usize = 50;
/// Listing this many names costs one unit.
pub(super) const NAMES_PER_UNIT: usize = 45;
/// Searching this many names costs one unit.
const SEARCHED_NAMES_PER_UNIT: usize = 300;
const TIME_PER_UNIT: Duration = Duration::from_micros(35);

pub(super) fn estimate_latency(cost: usize) -> Duration {
    TIME_PER_UNIT * cost as u32
}

/// A refresh reads the table's object and its names.
pub(super) fn estimate_refresh_cost(snapshot: &Snapshot) -> usize {
    2 * CALL_COST + snapshot.names.count() as usize / NAMES_PER_UNIT
}

/// The cost of finding the query's partitions.
pub(super) fn estimate_search_cost(query: &PartitionQuery<'_>, snapshot: &Snapshot) -> usize {
    match query.selector {
        Selector::Filter(_) | Selector::Spec(_) => {
            snapshot.names.count() as usize / SEARCHED_NAMES_PER_UNIT
        }
        _ => 0,
    }
}

pub(super) fn estimate_query_cost(
    query: &PartitionQuery<'_>,
    snapshot: &Snapshot,
    selected_count: usize,
) -> usize {
    let build_cost =
        if query.is_names_only() { selected_count / NAMES_PER_UNIT } else { selected_count };
    CALL_COST + estimate_search_cost(query, snapshot) + build_cost
}
