//! Decides the next step of a partition read from a view of the index. No I/O.

use std::sync::Arc;
use std::time::Duration;

use super::cost_model::{
    CALL_COST, NAMES_PER_UNIT, SMALL_TABLE_SIZE, estimate_query_cost, estimate_refresh_cost,
    estimate_search_cost,
};
use super::index_view::IndexView;
use crate::clock::Timestamp;
use crate::consistency::{Coverage, FreshnessPolicy, ValidationSource};
use crate::hms::{PartitionQuery, ServerProfile};
use crate::partition_index::{RowFreshness, Selection, Snapshot, UnsupportedReason};
use crate::response::ForwardReason;

/// `cache.partition_ttl` applies only to lists that are longer than this.
const SHORT_LIST_SIZE: usize = 100;

pub(super) enum Plan {
    Serve(Resolved),
    /// Load the selected partitions that are missing or stale.
    Load(Arc<Snapshot>, Selection, RowFreshness),
    /// Read the definition and the names again, as far as they are stale.
    Refresh,
    /// Nothing is known of the table. List its names, and refresh only if it is large.
    RefreshIfLarge,
    /// List the names again: a partition that is gone may have been renamed, and must not be lost.
    RelistNames,
}

/// The partitions that a query selects, all loaded and fresh.
pub(super) struct Resolved {
    pub snapshot: Arc<Snapshot>,
    pub selection: Selection,
    /// Whether they are as new as HMS's own answer would be.
    pub is_validated: bool,
}

/// Why the index does not answer a read, and what does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fallback {
    /// Nothing of this table may be cached now.
    Forward(ForwardReason),
    /// The reply cache may answer.
    ReplyCache(ForwardReason),
    /// The same, because the names are missing or stale, and the query's `cost` is below theirs.
    Unready { cost: usize },
}

impl Fallback {
    pub fn get_reason(self) -> ForwardReason {
        match self {
            Self::Forward(reason) | Self::ReplyCache(reason) => reason,
            Self::Unready { .. } => ForwardReason::IndexUnready,
        }
    }
}

impl From<ForwardReason> for Fallback {
    fn from(reason: ForwardReason) -> Self {
        Self::Forward(reason)
    }
}

impl From<UnsupportedReason> for Fallback {
    fn from(reason: UnsupportedReason) -> Self {
        Self::ReplyCache(ForwardReason::Unsupported(reason))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub query: &'a PartitionQuery<'a>,
    pub profile: &'a ServerProfile,
    pub policy: &'a FreshnessPolicy,
    /// The table's TTL.
    pub ttl: Duration,
    pub partition_ttl: Option<Duration>,
    /// Each answer needs an authorization call to HMS.
    pub needs_authorization_call: bool,
}

impl Planner<'_> {
    /// With `must_refresh`, stale names are listed again even if forwarding would cost less.
    pub fn plan(&self, view: &IndexView, must_refresh: bool) -> Result<Plan, Fallback> {
        let query = self.query;
        let Some(snapshot) = view.snapshot.clone().filter(|_| view.is_current()) else {
            return if must_refresh { Ok(Plan::Refresh) } else { self.plan_refresh(view) };
        };
        let has_old_names = snapshot.names_as_of <= view.min_timestamps.listing;
        let selection = snapshot.names.select(&query.selector, self.profile);
        let selection =
            selection.map_err(|reason| self.select_fallback(reason, has_old_names, &snapshot))?;
        let listed_count = selection.count();
        if listed_count <= SHORT_LIST_SIZE && self.needs_authorization_call {
            // That call would cost as much as the read itself.
            return Err(Fallback::ReplyCache(ForwardReason::Authorization));
        }
        if query.is_names_only() {
            let selection =
                snapshot.without_absent(selection, None).apply_limit(query, self.profile)?;
            return Ok(Plan::Serve(Resolved { snapshot, selection, is_validated: true }));
        }
        let freshness = self.get_row_freshness(view, listed_count);
        let selection = snapshot.without_absent(selection, Some(&freshness));
        if selection.count() < listed_count && view.may_lack_names {
            return Ok(Plan::RelistNames);
        }
        let selection = selection.apply_limit(query, self.profile)?;
        if selection
            .iter()
            .any(|position| snapshot.get_reload_cutoff(position, &freshness).is_some())
        {
            return Ok(Plan::Load(snapshot, selection, freshness));
        }
        let is_validated = freshness.oldest >= self.policy.arrival
            || get_index_source(self.policy).is_exact() && self.policy.is_strict();
        Ok(Plan::Serve(Resolved { snapshot, selection, is_validated }))
    }

    /// Allows a refresh only where it costs less than forwarding the read would.
    pub fn plan_refresh(&self, view: &IndexView) -> Result<Plan, Fallback> {
        let query = self.query;
        let Some(snapshot) = &view.snapshot else {
            let is_full_scan = query.selects_all() && !query.is_names_only() && query.max.is_none();
            return if is_full_scan {
                Ok(Plan::RefreshIfLarge)
            } else {
                Err(Fallback::Unready { cost: 0 })
            };
        };
        let selection = match snapshot.names.select(&query.selector, self.profile) {
            // Stale names do not show whether a partition exists.
            Err(UnsupportedReason::NotFound) => Selection::First(0),
            selection => {
                selection.map_err(|reason| self.select_fallback(reason, true, snapshot))?
            }
        };
        let selected_count = selection.count().min(query.max.unwrap_or(usize::MAX));
        let search_cost = estimate_search_cost(query, snapshot);
        let refresh_cost =
            if view.has_names() { CALL_COST } else { estimate_refresh_cost(snapshot) };
        let is_cheaper = if query.is_names_only() {
            view.has_names() && search_cost + selected_count / NAMES_PER_UNIT >= refresh_cost
        } else {
            let freshness = self.get_row_freshness(view, selected_count);
            let is_fresh =
                |&position: &u32| snapshot.get_reload_cutoff(position, &freshness).is_none();
            let fresh_count = selection.iter().take(selected_count).filter(is_fresh).count();
            fresh_count + search_cost >= refresh_cost
                || selected_count > SMALL_TABLE_SIZE
                    && selected_count * 4 >= snapshot.names.count() as usize
        };
        match is_cheaper {
            true => Ok(Plan::Refresh),
            false => Err(Fallback::Unready {
                cost: estimate_query_cost(query, snapshot, selected_count),
            }),
        }
    }

    /// Returns the time until the oldest part of an answer reaches half of its age limit.
    pub fn get_refresh_delay(&self, snapshot: &Snapshot, selection: &Selection) -> Duration {
        let get_delay = |limit: Duration, as_of| {
            (limit.min(self.ttl) / 2).saturating_sub(self.policy.arrival.duration_since(as_of))
        };
        let limit = self.policy.max_staleness;
        let names_delay = get_delay(limit, snapshot.names_as_of.min(snapshot.definition_as_of));
        let rows_as_of =
            snapshot.get_oldest_timestamp(selection).filter(|_| !self.query.is_names_only());
        let row_limit = self.get_partition_ttl(selection.count()).unwrap_or(limit).max(limit);
        rows_as_of.map_or(names_delay, |as_of| get_delay(row_limit, as_of).min(names_delay))
    }

    fn get_row_freshness(&self, view: &IndexView, selected_count: usize) -> RowFreshness {
        let mut oldest = get_index_cutoff(self.policy, self.ttl);
        if let Some(partition_ttl) = self.get_partition_ttl(selected_count) {
            oldest = oldest.min(self.policy.get_age_cutoff(partition_ttl));
        }
        RowFreshness {
            oldest: oldest.max(view.min_timestamps.rows),
            arrival: self.policy.arrival,
            being_written: view.being_written.clone(),
        }
    }

    /// Returns how long unchanged names validate the contents of so many partitions, if at all.
    fn get_partition_ttl(&self, selected_count: usize) -> Option<Duration> {
        let is_long = selected_count.min(self.query.max.unwrap_or(usize::MAX)) > SHORT_LIST_SIZE;
        let applies = is_long
            && !self.query.signature.precedes_writes
            && !get_index_source(self.policy).is_exact();
        self.partition_ttl.filter(|_| applies).map(|ttl| ttl.min(self.ttl))
    }

    /// Newer names may lack the stored values that cause `reason`, so its cost counts towards a refresh.
    fn select_fallback(
        &self,
        reason: UnsupportedReason,
        has_old_names: bool,
        snapshot: &Snapshot,
    ) -> Fallback {
        use UnsupportedReason::{Cast, Collation, Wildcard};
        match reason {
            Cast | Collation | Wildcard if has_old_names => {
                Fallback::Unready { cost: estimate_query_cost(self.query, snapshot, 0) }
            }
            _ => reason.into(),
        }
    }
}

/// Unchanged parts of an index from after the returned timestamp are fresh.
pub(super) fn get_index_cutoff(policy: &FreshnessPolicy, ttl: Duration) -> Timestamp {
    policy.get_freshness_cutoff(ttl, get_index_source(policy))
}

pub(super) fn get_index_source(policy: &FreshnessPolicy) -> ValidationSource {
    policy.select_source(Coverage::PARTITION_INDEX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;
    use crate::hms::{Dialect, Selector, TableDefinition};
    use crate::partition_index::{ColumnListInterner, PartitionIndex, PartitionNames};
    use crate::record;
    use crate::thrift::{Protocol, Value, View};

    const DAY_COUNT: usize = 3000;

    fn encode(value: Value) -> Vec<u8> {
        let mut bytes = Vec::new();
        record! { 0: value }.encode(Protocol::Binary, &mut bytes);
        bytes
    }

    fn decode(bytes: &[u8]) -> View<'_> {
        View::from_struct(Protocol::Binary, bytes).field(0).unwrap()
    }

    /// Returns a view with the names of `DAY_COUNT` partitions, of which the first are loaded.
    fn build_view(clock: &Clock, loaded_count: usize) -> IndexView {
        let keys = Value::list([record! { 1: "day", 2: "string" }]);
        let table = encode(record! { 7: record! { 2: "/table" }, 8: keys });
        let definition = TableDefinition::parse(decode(&table), Dialect::Hive3).unwrap();
        let names: Vec<_> = (0..DAY_COUNT).map(|day| format!("day={day:04}")).collect();
        let list = encode(Value::list(names.iter().map(String::as_str)));
        let listed = PartitionNames::new(decode(&list), &definition.keys).unwrap();
        let index = PartitionIndex::default();
        index.install_listing((definition.into(), clock.tick()), (listed.into(), clock.tick()));
        let loaded: Vec<_> = names[..loaded_count].iter().map(String::as_str).collect();
        let partitions = loaded.iter().map(|name| record! { 1: Value::list([&name[4..]]) });
        let (list, lists) = (encode(Value::list(partitions)), ColumnListInterner::default());
        index
            .insert_partitions(decode(&list).items(), Some(&loaded), clock.tick(), &lists)
            .unwrap();
        IndexView { snapshot: index.get_snapshot(), ..IndexView::default() }
    }

    fn plan(
        clock: &Clock,
        view: &IndexView,
        selector: Selector<'_>,
        must_refresh: bool,
    ) -> Result<Plan, Fallback> {
        let (arrival, ttl) = (clock.now(), Duration::from_hours(1));
        let planner = Planner {
            query: &PartitionQuery { selector, ..PartitionQuery::everything() },
            profile: &ServerProfile {
                partition_limit: None,
                ..ServerProfile::new(Dialect::Hive3, true, &Default::default())
            },
            policy: &FreshnessPolicy { arrival, max_staleness: ttl, ..Default::default() },
            ttl,
            partition_ttl: None,
            needs_authorization_call: false,
        };
        planner.plan(view, must_refresh)
    }

    fn select_day(name: &str) -> Selector<'_> {
        Selector::Names(vec![name])
    }

    #[test]
    fn unknown_table_is_listed_only_for_a_full_scan() {
        let (clock, view) = (&Clock::default(), &IndexView::default());
        assert!(matches!(plan(clock, view, Selector::All, false), Ok(Plan::RefreshIfLarge)));
        assert!(matches!(
            plan(clock, view, select_day("day=0001"), false),
            Err(Fallback::Unready { .. })
        ));
    }

    #[test]
    fn loaded_partitions_are_served_and_missing_or_written_ones_are_loaded() {
        let clock = &Clock::default();
        let mut view = build_view(clock, 10);
        let Ok(Plan::Serve(resolved)) = plan(clock, &view, select_day("day=0009"), false) else {
            panic!("expected Plan::Serve for a loaded partition");
        };
        assert_eq!((resolved.selection.count(), resolved.is_validated), (1, false));
        assert!(matches!(plan(clock, &view, select_day("day=0010"), false), Ok(Plan::Load(..))));
        view.being_written = vec![9];
        assert!(matches!(plan(clock, &view, select_day("day=0009"), false), Ok(Plan::Load(..))));
    }

    #[test]
    fn stale_names_are_refreshed_only_if_that_is_cheaper_than_forwarding_or_is_forced() {
        let clock = &Clock::default();
        let mut view = build_view(clock, 10);
        view.min_timestamps.names = clock.tick();
        let fallback = plan(clock, &view, select_day("day=0009"), false).err();
        assert_eq!(fallback, Some(Fallback::Unready { cost: CALL_COST + 1 }));
        assert!(matches!(plan(clock, &view, select_day("day=0009"), true), Ok(Plan::Refresh)));
        assert!(matches!(plan(clock, &view, Selector::All, false), Ok(Plan::Refresh)));
    }
}
