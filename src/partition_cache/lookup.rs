//! Executes the planner's plans for one query on one index.

use std::sync::Arc;
use std::time::Duration;

use super::cost_model::{SMALL_TABLE_SIZE, estimate_latency, estimate_query_cost};
use super::loader::{BATCH_SIZE, IndexLoader};
use super::planner::{Fallback, Plan, Planner, Resolved, get_index_source};
use super::registry::TableIndex;
use crate::clock::{Clock, Timestamp};
use crate::consistency::{ReadContext, Validator};
use crate::hms::{PartitionQuery, Selector};
use crate::partition_index::Snapshot;
use crate::response::ForwardReason;
use crate::thrift::View;

/// Each round loads what was written during the previous one.
const MAX_ROUNDS: usize = 8;

pub(super) struct Lookup<'a> {
    pub loader: &'a IndexLoader,
    pub clock: &'a Clock,
    pub index: Arc<TableIndex>,
    pub query: PartitionQuery<'a>,
    pub ttl: Duration,
    pub partition_ttl: Option<Duration>,
    /// Bring the index up to date even if forwarding would cost less.
    pub force_refresh: bool,
}

impl Lookup<'_> {
    pub fn build_planner<'a>(&'a self, context: &'a ReadContext) -> Planner<'a> {
        Planner {
            query: &self.query,
            profile: context.profile(),
            policy: &context.policy,
            ttl: self.ttl,
            partition_ttl: self.partition_ttl,
            needs_authorization_call: !context.may_cache_for_user && !self.force_refresh,
        }
    }

    /// Returns the query's partitions, and whether they were all in the index already.
    pub async fn resolve(&self, context: &ReadContext) -> Result<(Resolved, bool), Fallback> {
        let Self { loader, index, .. } = self;
        let (planner, is_names_only) = (self.build_planner(context), self.query.is_names_only());
        let (mut is_hit, mut min_names) = (true, Timestamp::NEVER);
        for _ in 0..MAX_ROUNDS {
            let mut view = loader.get_view(&context.policy, index, is_names_only)?;
            view.min_timestamps.names = view.min_timestamps.names.max(min_names);
            let must_refresh = self.force_refresh || !is_hit;
            if let Some(snapshot) =
                view.snapshot.as_ref().filter(|_| view.is_current() || !must_refresh)
            {
                self.prepare_pruning(snapshot).await;
            }
            // The futures are boxed, so that a hit does not carry their state.
            let refresh = |listing| {
                Box::pin(loader.refresh_names(context, index, is_names_only, min_names, listing))
            };
            match planner.plan(&view, must_refresh)? {
                Plan::Serve(resolved) => return Ok((resolved, is_hit)),
                Plan::Load(snapshot, selection, freshness) => {
                    Box::pin(
                        loader.load_partitions(context, index, &snapshot, &selection, &freshness),
                    )
                    .await?;
                }
                Plan::Refresh => refresh(None).await?,
                Plan::RefreshIfLarge => {
                    let listing =
                        Box::pin(loader.prefetch_names(context, index, view.min_timestamps))
                            .await?;
                    if listing.get_list().and_then(View::list_len) <= Some(SMALL_TABLE_SIZE) {
                        return Err(Fallback::Unready { cost: 0 });
                    }
                    refresh(Some(listing)).await?;
                }
                Plan::RelistNames => {
                    min_names = self.clock.now();
                    continue;
                }
            }
            is_hit = false;
        }
        Err(ForwardReason::WriteRunning.into())
    }

    /// Waits at the barrier for no longer than HMS would take to answer the query.
    pub async fn wait_for_barrier(&self, validator: &Validator, context: &mut ReadContext) {
        let (snapshot, source) =
            (self.index.partitions.get_snapshot(), get_index_source(&context.policy));
        let is_useless = match &snapshot {
            None => !self.query.selects_all(),
            Some(_) => {
                validator.must_wait_for_barrier(context, source)
                    && self.is_forwarded_anyway(context).await
            }
        };
        if is_useless || validator.wait_for_barrier(context, source, Duration::ZERO).await {
            return;
        }
        let mut cost = BATCH_SIZE;
        if let Some(snapshot) = &snapshot {
            self.prepare_pruning(snapshot).await;
            let selection = snapshot.names.select(&self.query.selector, context.profile());
            cost = estimate_query_cost(
                &self.query,
                snapshot,
                selection.map_or(0, |selection| selection.count()),
            );
        }
        if !validator.wait_for_barrier(context, source, estimate_latency(cost)).await {
            context.abandon_source(source);
        }
    }

    /// Whether a write has invalidated so much that HMS gets the call whatever the source says.
    async fn is_forwarded_anyway(&self, context: &ReadContext) -> bool {
        let policy = &context.policy.assume_barrier_passed(get_index_source(&context.policy));
        let Ok(view) = self.loader.get_view(policy, &self.index, self.query.is_names_only()) else {
            return false;
        };
        let Some(snapshot) = view.snapshot.as_ref().filter(|_| !view.is_current()) else {
            return false;
        };
        self.prepare_pruning(snapshot).await;
        Planner { policy, ..self.build_planner(context) }.plan_refresh(&view).is_err()
    }

    async fn prepare_pruning(&self, snapshot: &Snapshot) {
        if matches!(self.query.selector, Selector::Filter(_) | Selector::Spec(_))
            && !self.query.selects_all()
        {
            self.loader.build_dictionaries(&self.index, snapshot).await;
        }
    }
}
