//! Answers a partition read from its table's index, or falls back to the reply cache and adds
//! that reply to the index.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use super::authorization::{build_probe, is_probe_allowed};
use super::cost_model::{
    SMALL_TABLE_SIZE, estimate_latency, estimate_query_cost, estimate_refresh_cost,
};
use super::loader::{IndexLoader, Listing};
use super::lookup::Lookup;
use super::planner::{Fallback, Resolved, get_index_cutoff, get_index_source};
use super::registry::TableIndex;
use crate::clock::Timestamp;
use crate::consistency::{ReadContext, Refresher, ValidationSource, Validator};
use crate::environment::Environment;
use crate::fetcher::{Consumer, Fetcher};
use crate::hms::calls::TableCalls;
use crate::hms::{
    Output, PartitionQuery, ReadTarget, Selector, Subject, TableFieldIds, TableName,
    is_evaluator_failure,
};
use crate::partition_index::{ReplyEncoder, ReplyOptions, Snapshot, UnsupportedReason};
use crate::reply_cache::{CachedReply, LookupResult, ReadCall, ReplyCache};
use crate::response::ForwardReason;
use crate::thrift::{Message, View};
use crate::upstream::{Pool, UpstreamError};

/// A table whose first partitions take HMS longer than this is likely to need its names.
const SMALL_TABLE_LATENCY: Duration = Duration::from_millis(25);

pub enum PartitionResult {
    Index(Box<IndexAnswer>),
    /// The index did not answer, and the reply cache was consulted in its place.
    Fallback(LookupResult),
    /// No index applies to this call.
    NotIndexed,
}

pub struct IndexAnswer {
    pub index: Arc<TableIndex>,
    pub encoder: ReplyEncoder,
    /// Nothing had to be loaded.
    pub is_hit: bool,
    pub is_validated: bool,
    pub is_names_only: bool,
    /// An estimate of the time that HMS would have taken.
    pub metastore_latency: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum WarmError {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the metastore returned an error: {0:?}")]
    Exception(String),
    #[error("{0}")]
    NotCached(&'static str),
}

pub struct PartitionCache {
    environment: Arc<Environment>,
    pool: Arc<Pool>,
    validator: Arc<Validator>,
    refresher: Arc<Refresher>,
    fetcher: Arc<Fetcher>,
    reply_cache: Arc<ReplyCache>,
    loader: Arc<IndexLoader>,
}

impl PartitionCache {
    pub fn new(
        environment: Arc<Environment>,
        pool: Arc<Pool>,
        validator: Arc<Validator>,
        refresher: Arc<Refresher>,
        fetcher: Arc<Fetcher>,
        reply_cache: Arc<ReplyCache>,
        loader: Arc<IndexLoader>,
    ) -> Self {
        Self { environment, pool, validator, refresher, fetcher, reply_cache, loader }
    }

    pub async fn read_partitions(
        self: &Arc<Self>,
        context: &mut ReadContext,
        call: ReadCall<'_>,
    ) -> Result<PartitionResult, UpstreamError> {
        let Some((mut lookup, ids)) = self.begin_lookup(context, call) else {
            return Ok(PartitionResult::NotIndexed);
        };
        if get_index_source(&context.policy).is_exact() {
            lookup.wait_for_barrier(&self.validator, context).await;
        }
        let mut fallback = Fallback::Unready { cost: 0 };
        // The positional methods are in every version, and the others only in some.
        if ids.struct_path.is_empty() || context.caller.capabilities.has_answered(call.method) {
            if lookup.index.partitions.get_snapshot().is_none()
                && let Some(reply) =
                    Box::pin(self.read_if_small(context, &lookup, call.message, ids)).await?
            {
                self.spawn_index_update(context, &lookup, fallback, ready(Some(reply.clone())));
                return Ok(PartitionResult::Fallback(LookupResult::Probed(reply)));
            }
            match self.answer_from_index(context, &lookup, call, ids).await {
                Ok(answer) => return Ok(PartitionResult::Index(answer.into())),
                Err(error) => fallback = error,
            }
        }
        Box::pin(self.run_fallback(context, &mut lookup, call, ids, fallback)).await
    }

    /// Loads all partitions of a table in the default catalog, and returns their number.
    pub async fn warm_table(
        &self,
        mut context: ReadContext,
        name: TableName,
    ) -> Result<usize, WarmError> {
        if !context.profile().allows_index() {
            return Err(WarmError::NotCached(
                "partitions are not shared: HMS has a filter hook, or the members' versions differ",
            ));
        }
        let source = get_index_source(&context.policy);
        if source.is_exact() {
            let timeout = self.environment.config().upstream.wait;
            self.validator.wait_for_barrier(&mut context, source, timeout).await;
        }
        let lookup = self.build_lookup(&context, None, name, PartitionQuery::everything());
        let mut lookup = lookup.ok_or(WarmError::NotCached("a cache rule excludes the table"))?;
        lookup.force_refresh = true;
        let table =
            self.reply_cache.fetch_cached(&context, &lookup.index.calls.get_table()).await?;
        if let Some(message) =
            table.as_ref().and_then(|reply| reply.message.get_exception_message())
        {
            return Err(WarmError::Exception(message.to_owned()));
        }
        let (resolved, _) = lookup.resolve(&context).await.map_err(|fallback| {
            WarmError::NotCached(match fallback.get_reason() {
                ForwardReason::TooLarge => {
                    "the table does not fit in the cache: raise --cache-size"
                }
                ForwardReason::TableKind => {
                    "the table has no partition keys, or is of a kind that is always forwarded"
                }
                ForwardReason::RemoteDatabase => "the table is in a remote database",
                ForwardReason::WriteRunning => "a write to the table is running: retry later",
                ForwardReason::Unsupported(UnsupportedReason::Limit) => {
                    "the table has more partitions than HMS returns in one call"
                }
                _ => "the metastore did not return the table's partitions",
            })
        })?;
        self.loader.build_dictionaries(&lookup.index, &resolved.snapshot).await;
        Ok(resolved.selection.count())
    }

    /// Returns `None` if no index may answer the call.
    fn begin_lookup<'a>(
        &'a self,
        context: &mut ReadContext,
        call: ReadCall<'a>,
    ) -> Option<(Lookup<'a>, TableFieldIds)> {
        let Subject::Partitions(ids, Some(signature)) = call.subject else { return None };
        let profile = context.profile();
        let can_validate = get_index_source(&context.policy) != ValidationSource::Refetch
            || self.environment.config().cache.partition_ttl.is_some();
        if !can_validate || !profile.allows_index() || context.caller.identity.has_settings() {
            return None;
        }
        let target = ReadTarget::parse_cacheable(call.subject, call.message.body())?;
        let Some(query) =
            PartitionQuery::parse(ids, signature, call.index_message.body(), profile.dialect)
        else {
            context.record_reason(ForwardReason::UnusualCall);
            return None;
        };
        Some((self.build_lookup(context, target.catalog, target.name, query)?, ids))
    }

    /// Returns `None` if a cache rule excludes the table.
    fn build_lookup<'a>(
        &'a self,
        context: &ReadContext,
        catalog: Option<String>,
        name: TableName,
        query: PartitionQuery<'a>,
    ) -> Option<Lookup<'a>> {
        let (config, loader) = (&self.environment.config().cache, &self.loader);
        let (ttl, partition_ttl) = (config.get_ttl(&name)?, config.partition_ttl);
        let calls = TableCalls {
            encoding: context.encoding(),
            catalog: context.normalize_catalog(catalog),
            name,
        };
        let index = loader.registry().get_or_create(calls, ttl + config.stale_if_error);
        Some(Lookup {
            loader,
            clock: &self.environment.clock,
            index,
            query,
            ttl,
            partition_ttl,
            force_refresh: false,
        })
    }

    async fn answer_from_index(
        self: &Arc<Self>,
        context: &ReadContext,
        lookup: &Lookup<'_>,
        call: ReadCall<'_>,
        ids: TableFieldIds,
    ) -> Result<IndexAnswer, Fallback> {
        let (Lookup { index, query, .. }, profile) = (lookup, context.profile());
        let (Resolved { snapshot, selection, is_validated }, is_hit) =
            lookup.resolve(context).await?;
        if !context.shares_replies() {
            Box::pin(self.authorize_user(context, query, call.message, ids, &snapshot)).await?;
        }
        if is_hit
            && get_index_source(&context.policy) != ValidationSource::Log
            && !context.policy.is_strict()
        {
            let get_delay =
                || lookup.build_planner(context).get_refresh_delay(&snapshot, &selection);
            self.schedule_refresh(context, call, get_delay);
        }
        let metastore_latency =
            estimate_latency(estimate_query_cost(query, &snapshot, selection.count()));
        let options = ReplyOptions {
            protocol: call.message.header.encoding.protocol,
            profile,
            catalog: index.calls.catalog.as_deref().unwrap_or(&profile.default_catalog),
            name: &index.calls.name,
            lean: context.caller.is_lean,
        };
        let (encoder, is_names_only) =
            (ReplyEncoder::new(snapshot, selection, query, options)?, query.is_names_only());
        Ok(IndexAnswer {
            index: index.clone(),
            encoder,
            is_hit,
            is_validated,
            is_names_only,
            metastore_latency,
        })
    }

    async fn authorize_user(
        &self,
        context: &ReadContext,
        query: &PartitionQuery<'_>,
        call: &Message,
        ids: TableFieldIds,
        snapshot: &Snapshot,
    ) -> Result<(), Fallback> {
        let probe = build_probe(query, ids, call, snapshot)
            .ok_or(Fallback::ReplyCache(ForwardReason::Authorization))?;
        let reply = if context.may_cache_for_user {
            self.reply_cache.fetch_cached(context, &probe).await.ok().flatten().map(|reply| {
                self.reply_cache.schedule_refresh(context, &probe, &reply);
                reply.message.clone()
            })
        } else {
            self.fetcher.fetch_uncached(context, probe).await.ok().flatten()
        };
        match reply.is_some_and(|reply| is_probe_allowed(query, &reply)) {
            true => Ok(()),
            false => Err(Fallback::Forward(ForwardReason::Authorization)),
        }
    }

    fn schedule_refresh(
        self: &Arc<Self>,
        context: &ReadContext,
        call: ReadCall<'_>,
        get_delay: impl FnOnce() -> Duration,
    ) {
        // The suffix keeps it apart from the reply cache's refresh of the same call.
        let mut key = context.build_key(call.message);
        key.push(u8::MAX);
        self.refresher.schedule(context, key, || {
            let (cache, messages) =
                (self.clone(), [call.message, call.index_message].map(Message::deep_copy));
            (get_delay(), async move |mut context| {
                let call = ReadCall { index_message: &messages[1], ..ReadCall::new(&messages[0]) };
                let lookup = cache.begin_lookup(&mut context, call);
                if let Some((lookup, _)) = lookup
                    && lookup.resolve(&context).await.is_ok()
                {
                    return;
                }
                // A narrow read of a large table costs HMS less than the table's names.
                let _ = cache.reply_cache.fetch_cached(&context, call.message).await;
            })
        });
    }

    /// Most tables are small, and listing their names first would delay them. So a cold read of a
    /// whole table requests its first partitions. Returns the reply if there are no others.
    async fn read_if_small(
        self: &Arc<Self>,
        context: &ReadContext,
        Lookup { index, query, .. }: &Lookup<'_>,
        call: &Message,
        ids: TableFieldIds,
    ) -> Result<Option<Arc<CachedReply>>, UpstreamError> {
        let applies = matches!(
            (&query.selector, query.signature.output, query.max),
            (Selector::All, Output::Partitions, None)
        ) && context.profile().has_standard_filters
            && context.profile().partition_limit.is_none()
            && context.shares_replies()
            && index.get_uncacheable_reason(context.arrival()).is_none();
        let Some(probe) =
            applies.then(|| query.limit_call(ids, call, SMALL_TABLE_SIZE as i16 + 1)).flatten()
        else {
            return Ok(None);
        };
        let prefetch_if_slow = async {
            tokio::time::sleep(SMALL_TABLE_LATENCY).await;
            let (cache, context, index) = (self.clone(), context.to_background(), index.clone());
            self.environment.spawn_task(async move {
                let _ = cache
                    .loader
                    .prefetch_names(&context, &index, index.partitions.get_state().1)
                    .await;
            });
            std::future::pending().await
        };
        let reply = tokio::select! {
            biased;
            _ = index.is_large.wait() => return Ok(None),
            reply = self.reply_cache.fetch_cached(context, &probe) => reply?,
            never = prefetch_if_slow => never,
        };
        let Some(listing) = reply.map(|reply| Listing(reply, query.signature.get_result_path()))
        else {
            return Ok(None);
        };
        let partition_count = match listing.get_list().and_then(View::list_len) {
            None => return Ok(None),
            Some(..=SMALL_TABLE_SIZE) => return Ok(Some(listing.0)),
            Some(partition_count) => partition_count,
        };
        let _lock = index.first_batch_lock.lock().await;
        if index.is_large.set(()).is_ok()
            && query.returns_whole_partitions()
            && self
                .loader
                .refresh_names(context, index, false, Timestamp::NEVER, None)
                .await
                .is_ok()
        {
            self.loader.count_loaded(partition_count);
            self.loader.insert_from_reply(index, listing).await;
        }
        Ok(None)
    }

    async fn run_fallback(
        self: &Arc<Self>,
        context: &mut ReadContext,
        lookup: &mut Lookup<'_>,
        call: ReadCall<'_>,
        ids: TableFieldIds,
        fallback: Fallback,
    ) -> Result<PartitionResult, UpstreamError> {
        let mut reply_context = match fallback {
            // The read has waited for a member already.
            Fallback::Forward(ForwardReason::LookupFailed)
                if self.pool.healthy_member_count() == 0 =>
            {
                return Err(UpstreamError::Unavailable);
            }
            Fallback::Forward(reason) => {
                return Ok(PartitionResult::Fallback(LookupResult::Bypass(reason)));
            }
            _ if context.may_cache_for_user => context.clone(),
            // HMS must see the call, and the index can still use its reply.
            _ => context.with_min_timestamp(context.arrival()),
        };
        let mut result =
            self.reply_cache.get_or_fetch(&mut reply_context, call, Consumer::Client).await?;
        context.reason = reply_context.reason;
        match &mut result {
            LookupResult::Filled(reply) if reply.message.is_success() => {
                context.caller.capabilities.record_answered(call.method);
                self.spawn_index_update(context, lookup, fallback, ready(Some(reply.clone())));
            }
            // The index can answer some filters on which HMS's own evaluators fail.
            LookupResult::Filled(reply) => {
                if is_evaluator_failure(&reply.message)
                    && matches!(fallback, Fallback::Unready { .. })
                {
                    lookup.force_refresh = true;
                    if let Ok(answer) = self.answer_from_index(context, lookup, call, ids).await {
                        return Ok(PartitionResult::Index(
                            IndexAnswer { is_hit: false, ..answer }.into(),
                        ));
                    }
                }
            }
            LookupResult::Filling(_, receiver) => {
                let (receiver, caller, method) =
                    (receiver.take(), context.caller.clone(), call.method);
                self.spawn_index_update(context, lookup, fallback, async move {
                    let reply = receiver?.await.ok().filter(|reply| reply.message.is_success())?;
                    caller.capabilities.record_answered(method);
                    Some(reply)
                });
            }
            _ => return Ok(PartitionResult::Fallback(result)),
        }
        context.record_reason(fallback.get_reason());
        Ok(PartitionResult::Fallback(result))
    }

    /// After HMS has answered a client, this refreshes the names if forwarding has cost as much as
    /// they do, and inserts the reply's partitions.
    fn spawn_index_update(
        self: &Arc<Self>,
        context: &ReadContext,
        Lookup { index, query, ttl, .. }: &Lookup<'_>,
        fallback: Fallback,
        reply: impl Future<Output = Option<Arc<CachedReply>>> + Send + 'static,
    ) {
        let lists_all_names = matches!(
            (&query.selector, query.signature.output, query.max),
            (Selector::All, Output::Names, None)
        );
        let should_refresh = match (fallback, index.partitions.get_snapshot()) {
            (Fallback::Unready { cost }, Some(snapshot)) if !lists_all_names => {
                let cutoff = get_index_cutoff(&context.policy, *ttl);
                index.add_forwarding_cost(
                    cost,
                    estimate_refresh_cost(&snapshot),
                    cutoff,
                    context.arrival(),
                )
            }
            _ => matches!(fallback, Fallback::Unready { .. }),
        };
        let (has_partitions, path) =
            (query.returns_whole_partitions(), query.signature.get_result_path());
        let (cache, context, index) = (self.clone(), context.to_background(), index.clone());
        self.environment.spawn_task(async move {
            let Some(listing) = reply.await.map(|reply| Listing(reply, path)) else { return };
            let names = lists_all_names.then(|| listing.clone());
            let refresh =
                cache.loader.refresh_names(&context, &index, true, Timestamp::NEVER, names);
            if (!should_refresh || refresh.await.is_ok()) && has_partitions {
                cache.loader.insert_from_reply(&index, listing).await;
            }
        });
    }
}
