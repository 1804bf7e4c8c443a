//! Brings an index up to date: its definition and names, and then its partitions in batches.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::index_view::IndexView;
use super::planner::{Fallback, get_index_cutoff};
use super::registry::{IndexRegistry, TableIndex, build_index_key};
use crate::blocking::{LARGE_REPLY_BYTES, run_blocking_if};
use crate::cache::{Role, SingleFlight};
use crate::clock::Timestamp;
use crate::consistency::{FreshnessPolicy, Invalidator, ReadContext};
use crate::environment::Environment;
use crate::fetcher::Fetcher;
use crate::hms::{ServerProfile, TableDefinition};
use crate::partition_index::{
    ColumnListInterner, MinTimestamps, PartitionNames, RowFreshness, Selection, Snapshot,
    UnsupportedReason,
};
use crate::reply_cache::{CachedReply, ReplyCache};
use crate::response::ForwardReason::{self, LookupFailed, TableKind, TooLarge, Unsupported};
use crate::thrift::{Path, View};
use crate::upstream::Pool;

/// Partitions requested in one call. Twice as many load no faster.
pub const BATCH_SIZE: usize = 1000;
const MAX_BATCH_BYTES: usize = 8 << 20;
/// Batches in flight on each member, so that its database and its JVM work at the same time.
const BATCHES_PER_MEMBER: usize = 4;
/// A whole index is about this many times the size of its names.
const INDEX_TO_NAMES_RATIO: usize = 4;
/// Work on more names than this runs on a blocking thread.
const LARGE_NAME_COUNT: u32 = 10_000;

/// A reply that holds a list of names or partitions, and the path to that list.
#[derive(Clone)]
pub(super) struct Listing(pub Arc<CachedReply>, pub Path);

impl Listing {
    pub fn get_list(&self) -> Option<View<'_>> {
        self.0.message.get_return_value()?.get_path(self.1)
    }

    fn is_large(&self) -> bool {
        self.0.message.bytes.len() > LARGE_REPLY_BYTES
    }
}

pub struct IndexLoader {
    environment: Arc<Environment>,
    pool: Arc<Pool>,
    invalidator: Arc<Invalidator>,
    fetcher: Arc<Fetcher>,
    reply_cache: Arc<ReplyCache>,
    registry: Arc<IndexRegistry>,
    batch_loads: SingleFlight<Result<(), UnsupportedReason>>,
    column_lists: Arc<ColumnListInterner>,
}

impl IndexLoader {
    pub fn new(
        environment: Arc<Environment>,
        pool: Arc<Pool>,
        invalidator: Arc<Invalidator>,
        fetcher: Arc<Fetcher>,
        reply_cache: Arc<ReplyCache>,
        registry: Arc<IndexRegistry>,
    ) -> Self {
        let (batch_loads, column_lists) = Default::default();
        Self {
            environment,
            pool,
            invalidator,
            fetcher,
            reply_cache,
            registry,
            batch_loads,
            column_lists,
        }
    }

    pub(super) fn registry(&self) -> &IndexRegistry {
        &self.registry
    }

    pub(super) fn get_ttl(&self, index: &TableIndex) -> Duration {
        self.environment.config().cache.get_ttl(&index.calls.name).unwrap_or_default()
    }

    pub(super) fn get_view(
        &self,
        policy: &FreshnessPolicy,
        index: &TableIndex,
        is_names_only: bool,
    ) -> Result<IndexView, ForwardReason> {
        let cutoff = get_index_cutoff(policy, self.get_ttl(index));
        IndexView::new(
            index,
            &self.invalidator,
            &self.environment.clock,
            policy,
            cutoff,
            is_names_only,
        )
    }

    /// Reads the definition and the names again, as far as the read needs, and also names that are
    /// not newer than `min_names`. One refresh runs at a time, and serves all reads that wait.
    /// `listing` is a reply with all the names, if the caller has one.
    pub(super) async fn refresh_names(
        &self,
        context: &ReadContext,
        index: &Arc<TableIndex>,
        is_names_only: bool,
        min_names: Timestamp,
        listing: Option<Listing>,
    ) -> Result<(), ForwardReason> {
        let waiting_since = context.get_wait_start(&self.environment.clock);
        let _lock = tokio::select! {
            biased;
            lock = index.refresh_lock.lock() => lock,
            () = self.pool.wait_for_outage_timeout(waiting_since) => return Err(LookupFailed),
        };
        let mut view = self.get_view(&context.policy, index, is_names_only)?;
        view.min_timestamps.names = view.min_timestamps.names.max(min_names);
        if view.is_current() {
            return Ok(());
        }
        let (previous, min) = (view.snapshot.as_deref(), view.min_timestamps);
        let definition = async {
            match previous.filter(|_| view.has_definition()) {
                Some(previous) => Ok((previous.definition.clone(), previous.definition_as_of)),
                None => {
                    let context = context.with_min_timestamp(min.definition);
                    self.reply_cache.fetch_definition(&context, &index.calls).await
                }
            }
        };
        let listing = async {
            match listing.filter(|listing| listing.0.as_of > min.names) {
                None if !view.has_names() => {
                    self.list_names(context, index, min.names).await.map(Some)
                }
                listing => Ok(listing),
            }
        };
        let (definition, listing) = tokio::join!(biased; definition, listing);
        let (definition, definition_as_of) = match definition {
            Err(LookupFailed) => return Err(LookupFailed),
            Err(reason) => return Err(self.mark_uncacheable(index, reason)),
            Ok((definition, _)) if definition.keys.is_empty() => {
                return Err(self.mark_uncacheable(index, TableKind));
            }
            Ok(definition) => definition,
        };
        let previous =
            previous.filter(|previous| definition.is_compatible_with(&previous.definition));
        let names = match (listing?, previous) {
            (None, Some(previous)) => (previous.names.clone(), previous.names_as_of),
            (listing, _) => {
                let listing = match listing {
                    Some(listing) => listing,
                    None => self.list_names(context, index, definition_as_of).await?,
                };
                // The index keeps its own copy.
                self.reply_cache.remove_reply(context, &index.calls.get_partition_names());
                let (as_of, definition) = (listing.0.as_of, definition.clone());
                let previous_names = previous.map(|previous| previous.names.clone());
                let names = run_blocking_if(listing.is_large(), move || {
                    let list = listing.get_list()?;
                    let unchanged = previous_names.filter(|names| names.equals(list));
                    unchanged.or_else(|| PartitionNames::new(list, &definition.keys).map(Arc::new))
                });
                let reason = Unsupported(UnsupportedReason::IrregularName);
                (names.await.ok_or_else(|| self.mark_uncacheable(index, reason))?, as_of)
            }
        };
        let (target, is_large) = (index.clone(), names.0.count() > LARGE_NAME_COUNT);
        let definition = (definition, definition_as_of);
        run_blocking_if(is_large, move || target.partitions.install_listing(definition, names))
            .await;
        self.registry.update_entry(index);
        Ok(())
    }

    /// Lists the names, and meanwhile gets the table into the reply cache for a later refresh.
    pub(super) async fn prefetch_names(
        &self,
        context: &ReadContext,
        index: &Arc<TableIndex>,
        min: MinTimestamps,
    ) -> Result<Listing, ForwardReason> {
        let table_context = context.with_min_timestamp(min.definition);
        let definition = self.reply_cache.fetch_definition(&table_context, &index.calls);
        tokio::join!(biased; self.list_names(context, index, min.names), definition).0
    }

    async fn list_names(
        &self,
        context: &ReadContext,
        index: &Arc<TableIndex>,
        min_timestamp: Timestamp,
    ) -> Result<Listing, ForwardReason> {
        let (context, call) =
            (context.with_min_timestamp(min_timestamp), index.calls.get_partition_names());
        let reply =
            self.reply_cache.fetch_cached(&context, &call).await.map_err(|_| LookupFailed)?;
        let max_length = self.registry.capacity() / 2 / INDEX_TO_NAMES_RATIO;
        match reply.filter(|reply| reply.message.bytes.len() <= max_length) {
            None => Err(self.mark_uncacheable(index, TooLarge)),
            Some(reply) if reply.message.get_return_value().is_none() => Err(LookupFailed),
            Some(reply) => Ok(Listing(reply, &[])),
        }
    }

    /// Builds the dictionaries that pruning needs, unless the names have them.
    pub(super) async fn build_dictionaries(&self, index: &Arc<TableIndex>, snapshot: &Snapshot) {
        if !snapshot.names.has_dictionaries() {
            let names = snapshot.names.clone();
            run_blocking_if(names.count() > LARGE_NAME_COUNT, move || names.build_dictionaries())
                .await;
            self.registry.update_entry(index);
        }
    }

    /// Loads the missing and stale partitions of `selection`. Concurrent reads share the batches.
    pub(super) async fn load_partitions(
        &self,
        context: &ReadContext,
        index: &Arc<TableIndex>,
        snapshot: &Arc<Snapshot>,
        selection: &Selection,
        freshness: &RowFreshness,
    ) -> Result<(), Fallback> {
        drop(index.first_batch_lock.lock().await);
        let max_size =
            get_max_batch_size(context.profile(), &snapshot.definition, self.registry.capacity());
        // Batches run concurrently, so batches of equal size end soonest.
        let name_count = (snapshot.names.count() as usize).max(1);
        let size = name_count.div_ceil(name_count.div_ceil(max_size));
        let mut positions = selection.iter().peekable();
        // Each batch is computed just before it starts, against what has been loaded by then.
        let batches = std::iter::from_fn(|| {
            let latest = index
                .partitions
                .get_snapshot()
                .filter(|latest| Arc::ptr_eq(&latest.names, &snapshot.names));
            let latest = latest.as_ref().unwrap_or(snapshot);
            let (mut batch, mut cutoff) = (Vec::new(), Timestamp::NEVER);
            // Whole blocks of positions, so that reads that start at different times agree.
            while let Some(block) = positions.peek().map(|&position| position as usize / size) {
                let (previous_length, mut remaining) = (batch.len(), positions.clone());
                while let Some(position) =
                    remaining.next_if(|&position| position as usize / size == block)
                {
                    if let Some(row_cutoff) = latest.get_reload_cutoff(position, freshness) {
                        batch.push(position);
                        cutoff = cutoff.max(row_cutoff);
                    }
                }
                if batch.len() > size {
                    batch.truncate(previous_length);
                    break;
                }
                positions = remaining;
            }
            (!batch.is_empty()).then_some((batch, cutoff))
        });
        let result = stream::iter(batches)
            .map(|(batch, cutoff)| self.load_batch(context, index, &snapshot.names, batch, cutoff))
            .buffer_unordered(BATCHES_PER_MEMBER * self.pool.healthy_member_count().max(1))
            .try_collect::<()>()
            .await;
        self.registry.update_entry(index);
        result
    }

    async fn load_batch(
        &self,
        context: &ReadContext,
        index: &Arc<TableIndex>,
        names: &Arc<PartitionNames>,
        batch: Vec<u32>,
        cutoff: Timestamp,
    ) -> Result<(), Fallback> {
        let mut key = build_index_key(&index.calls).into_vec();
        key.extend_from_slice(&Arc::as_ptr(names).addr().to_le_bytes());
        key.extend(batch.iter().flat_map(|position| position.to_le_bytes()));
        let permit = match self.batch_loads.join(&key, cutoff, &self.environment.clock).await {
            Role::Leader(permit) => permit,
            // If the leader failed, the read's next round finds the batch missing.
            Role::Follower(result) => return Ok(result.unwrap_or(Ok(()))?),
        };
        let call = index
            .calls
            .get_partitions_by_names(batch.iter().map(|&position| names.get_name(position)));
        let reply = self.fetcher.fetch_uncached(context, call).await.ok().flatten();
        let reply = reply.filter(|reply| reply.get_return_value().is_some()).ok_or(LookupFailed)?;
        self.count_loaded(batch.len());

        let (target, names, as_of) = (index.clone(), names.clone(), permit.as_of());
        let column_lists = self.column_lists.clone();
        let result = run_blocking_if(reply.bytes.len() > LARGE_REPLY_BYTES, move || {
            let requested: Vec<_> =
                batch.iter().map(|&position| names.get_name(position)).collect();
            let partitions = reply.get_return_value().into_iter().flat_map(View::items);
            target.partitions.insert_partitions(partitions, Some(&requested), as_of, &column_lists)
        });
        let result = result.await;
        permit.complete(result);
        result.map_err(|reason| self.mark_uncacheable(index, Unsupported(reason)))?;
        match index.partitions.get_weight() > self.registry.capacity() {
            true => Err(self.mark_uncacheable(index, TooLarge).into()),
            false => Ok(()),
        }
    }

    pub(super) fn count_loaded(&self, partition_count: usize) {
        let counter =
            self.environment.telemetry.get_counter("metafront_partitions_loaded_total", &[]);
        counter.increment(partition_count as u64);
    }

    /// Inserts the partitions of a reply that a client requested.
    pub(super) async fn insert_from_reply(&self, index: &Arc<TableIndex>, listing: Listing) {
        let (target, column_lists) = (index.clone(), self.column_lists.clone());
        run_blocking_if(listing.is_large(), move || {
            let partitions = listing.get_list().into_iter().flat_map(View::iter_flattened);
            // Partitions that cannot be inserted are loaded when a read needs them.
            let _ = target.partitions.insert_partitions(
                partitions,
                None,
                listing.0.as_of,
                &column_lists,
            );
        })
        .await;
        self.registry.update_entry(index);
    }

    fn mark_uncacheable(&self, index: &Arc<TableIndex>, reason: ForwardReason) -> ForwardReason {
        index.mark_uncacheable(reason, self.environment.clock.tick());
        self.registry.update_entry(index);
        reason
    }
}

/// Wide partitions and small caches take smaller batches.
fn get_max_batch_size(
    profile: &ServerProfile,
    definition: &TableDefinition,
    cache_size: usize,
) -> usize {
    /// About the size of a partition without its columns.
    const PARTITION_BYTES: usize = 700;
    let memory_limit =
        MAX_BATCH_BYTES.min(cache_size / 64) / (definition.columns_length + PARTITION_BYTES);
    let limits = [Some(memory_limit), profile.partition_limit, profile.statement_batch_size];
    limits.into_iter().flatten().fold(BATCH_SIZE, usize::min).max(1)
}
