//! Looks up a reply, validates it, and fills the cache on a miss.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::cacheability::{
    depends_on_parent, get_client_ttl, get_reply_ttl, has_unlogged_writes, omits_tables,
    parse_stored_object, parse_target,
};
use super::entry::{CachedReply, NegativeEntry, ReadCall};
use crate::cache::{FetchPermit, Role, SingleFlight, Slots, Store};
use crate::clock::Timestamp;
use crate::consistency::{
    ComparedObject, Coverage, DatabaseState, Evidence, Freshness, FreshnessPolicy, Invalidator,
    ReadContext, Refresher, ValidationSource, Validator, get_slots,
};
use crate::environment::Environment;
use crate::fetcher::{Consumer, Fetched, Fetcher, Overflow};
use crate::hms::calls::TableCalls;
use crate::hms::{
    Dialect, Output, ReadTarget, Scope, Subject, TableDefinition, is_remote_database,
};
use crate::response::{Body, ForwardReason};
use crate::thrift::Message;
use crate::upstream::UpstreamError;

/// How many fills by other reads a read waits for before it sends its own call.
const MAX_FOLLOWED_FILLS: usize = 2;
/// Names that are listed for an index are stored only until the index has made its own copy.
const NAMES_LIFETIME: Duration = Duration::from_secs(2);

pub enum LookupResult {
    /// From the cache, or from another read's fill.
    Hit(Arc<CachedReply>),
    /// From HMS, for this very call.
    Filled(Arc<CachedReply>),
    /// The reply to an internal call that proved to be equivalent, from HMS or from the cache.
    Probed(Arc<CachedReply>),
    /// A large reply that is still arriving. The receiver gets it if it fits in memory.
    Filling(Body, Option<oneshot::Receiver<Arc<CachedReply>>>),
    /// A reply that is not buffered.
    Streaming(Body),
    /// Nothing was sent, because the cache does not take this call.
    Bypass(ForwardReason),
}

/// What a miss knows of its entry before the reply arrives.
struct Fill {
    call: Message,
    target: ReadTarget,
    consumer: Consumer,
    depends_on: Slots,
    ttl: Duration,
    coverage: Coverage,
    as_of: Timestamp,
    /// Held if other reads may be waiting.
    permit: Option<FetchPermit<Arc<CachedReply>>>,
}

pub struct ReplyCache {
    environment: Arc<Environment>,
    store: Arc<Store>,
    invalidator: Arc<Invalidator>,
    validator: Arc<Validator>,
    refresher: Arc<Refresher>,
    fetcher: Arc<Fetcher>,
    on_insert: Box<dyn Fn(&CachedReply) + Send + Sync>,
    fills: SingleFlight<Arc<CachedReply>>,
}

impl ReplyCache {
    pub fn new(
        environment: Arc<Environment>,
        store: Arc<Store>,
        invalidator: Arc<Invalidator>,
        validator: Arc<Validator>,
        refresher: Arc<Refresher>,
        fetcher: Arc<Fetcher>,
        on_insert: impl Fn(&CachedReply) + Send + Sync + 'static,
    ) -> Self {
        let (on_insert, fills) = (Box::new(on_insert), SingleFlight::default());
        Self { environment, store, invalidator, validator, refresher, fetcher, on_insert, fills }
    }

    pub async fn get_or_fetch(
        self: &Arc<Self>,
        context: &mut ReadContext,
        call: ReadCall<'_>,
        consumer: Consumer,
    ) -> Result<LookupResult, UpstreamError> {
        let entry = self.get_entry(&context.build_key(call.message));
        let is_client = consumer == Consumer::Client;
        let negative_entry = match entry {
            // It was stored for the proxy's own use, or under earlier rules.
            Ok(reply)
                if is_client
                    && self.environment.config().cache.get_ttl(&reply.target.name).is_none() =>
            {
                return Ok(LookupResult::Bypass(ForwardReason::Excluded));
            }
            Ok(reply) if self.validate_reply(context, &reply).await => {
                return Ok(LookupResult::Hit(reply));
            }
            entry => entry.err().flatten(),
        };
        match negative_entry {
            Some(NegativeEntry::Oversized) => Ok(LookupResult::Bypass(ForwardReason::TooLarge)),
            Some(NegativeEntry::Uncacheable) if context.is_dry_run && is_client => {
                Ok(LookupResult::Bypass(ForwardReason::Uncacheable))
            }
            // Boxed, so that a hit does not carry the state of a miss.
            _ => {
                Box::pin(self.handle_miss(context, call, consumer, negative_entry.is_some())).await
            }
        }
    }

    /// An internal read through the cache. Returns `None` if the reply is too large to buffer.
    pub async fn fetch_cached(
        self: &Arc<Self>,
        context: &ReadContext,
        call: &Message,
    ) -> Result<Option<Arc<CachedReply>>, UpstreamError> {
        Ok(
            match self
                .get_or_fetch(&mut context.clone(), ReadCall::new(call), Consumer::Proxy)
                .await?
            {
                LookupResult::Hit(reply) | LookupResult::Filled(reply) => Some(reply),
                _ => None,
            },
        )
    }

    /// Returns the table's definition and its timestamp, or why its partitions must not be cached.
    pub async fn fetch_definition(
        self: &Arc<Self>,
        context: &ReadContext,
        calls: &TableCalls,
    ) -> Result<(Arc<TableDefinition>, Timestamp), ForwardReason> {
        let reply = self.fetch_cached(context, &calls.get_table()).await;
        let reply = reply.ok().flatten().ok_or(ForwardReason::LookupFailed)?;
        let table = TableCalls::parse_table(&reply.message).ok_or(ForwardReason::LookupFailed)?;
        let definition = TableDefinition::parse(table, context.profile().dialect)
            .filter(|definition| definition.cacheable_partitions)
            .ok_or(ForwardReason::TableKind)?;
        self.ensure_local_database(context, calls).await?;
        Ok((Arc::new(definition), reply.as_of))
    }

    pub fn remove_reply(&self, context: &ReadContext, call: &Message) {
        self.store.remove(&context.build_key(call));
    }

    /// Call for each hit. It does nothing unless only the reply's age validated it.
    pub fn schedule_refresh(
        self: &Arc<Self>,
        context: &ReadContext,
        call: &Message,
        reply: &CachedReply,
    ) {
        let (policy, limit) = (&context.policy, context.policy.max_staleness.min(reply.ttl));
        // A fetch that takes longer than the limit has expired when it completes.
        if reply.latency >= limit
            || policy.is_validated(reply.as_of)
            || policy.select_source(reply.coverage) == ValidationSource::Log
            || reply.is_refresh_scheduled.load(Relaxed)
        {
            return;
        }
        let is_scheduled = self.refresher.schedule(context, context.build_key(call), || {
            let delay = (limit / 2).saturating_sub(policy.arrival.duration_since(reply.as_of));
            let (cache, call) = (self.clone(), call.deep_copy());
            (delay, async move |context| _ = cache.fetch_cached(&context, &call).await)
        });
        reply.is_refresh_scheduled.fetch_or(is_scheduled, Relaxed);
    }

    fn get_entry(&self, key: &[u8]) -> Result<Arc<CachedReply>, Option<NegativeEntry>> {
        self.store.get(key).ok_or(None)?.downcast().map_err(|entry| entry.downcast_ref().copied())
    }

    /// Returns whether the read may use `reply`.
    async fn validate_reply(&self, context: &mut ReadContext, reply: &CachedReply) -> bool {
        let (ttl, coverage) = (self.get_current_ttl(reply), reply.coverage);
        let source = context.policy.select_source(coverage);
        if reply.requires_database && !allows_iceberg(&context.policy, coverage) {
            return false;
        }
        let evaluate = |context: &ReadContext| {
            let compared_at =
                reply.object.as_ref().map_or(Timestamp::NEVER, |object| object.get_validated_at());
            let last_change = self.invalidator.get_last_change(&reply.depends_on);
            get_entry_policy(&context.policy, reply.requires_database).evaluate(Evidence {
                as_of: reply.as_of,
                compared_at,
                last_change,
                ttl,
                coverage,
            })
        };
        let mut freshness = evaluate(context);
        if freshness == Freshness::NeedsBarrier {
            if !self.validator.wait_for_barrier(context, source, reply.latency).await {
                context.abandon_source(source);
            }
            freshness = evaluate(context);
        }
        if freshness == Freshness::NeedsComparison
            && let Some((database, object)) =
                self.validator.database.as_ref().zip(reply.object.as_ref())
        {
            Box::pin(database.compare_object(object, context.policy.get_validation_cutoff())).await;
            freshness = evaluate(context);
        }
        freshness == Freshness::Fresh
    }

    /// The configuration may have been reloaded since the reply was stored.
    fn get_current_ttl(&self, reply: &CachedReply) -> Duration {
        let config = &self.environment.config().cache;
        let ttl = config.get_ttl(&reply.target.name).unwrap_or(config.ttl).min(reply.ttl);
        match reply.as_of > self.environment.rules_changed_at() {
            true => ttl,
            false => ttl.min(
                get_reply_ttl(config, &reply.target, &reply.message, reply.requires_database)
                    .unwrap_or_default(),
            ),
        }
    }

    async fn handle_miss(
        self: &Arc<Self>,
        context: &mut ReadContext,
        ReadCall { message: call, subject, .. }: ReadCall<'_>,
        consumer: Consumer,
        was_uncacheable: bool,
    ) -> Result<LookupResult, UpstreamError> {
        let parsed = parse_target(subject, call).and_then(|target| {
            let config = &self.environment.config().cache;
            let ttl = match consumer {
                Consumer::Client => get_client_ttl(config, &target.name)?,
                Consumer::Proxy => config.get_ttl(&target.name).unwrap_or(config.ttl),
            };
            Ok((target, ttl))
        });
        let (target, ttl) = match parsed {
            Ok(parsed) => parsed,
            Err(reason) => return Ok(LookupResult::Bypass(reason)),
        };
        let privileges = (!context.shares_replies()).then_some(Scope::Privileges);
        let depends_on = get_slots(target.get_scopes().into_iter().chain(privileges));
        let coverage = context.get_coverage(subject);
        let source = context.policy.select_source(coverage);
        // Otherwise the next poll may find an earlier commit, and so invalidate this fill.
        if source == ValidationSource::Database && !coverage.is_comparable {
            self.validator.wait_for_barrier(context, source, Duration::ZERO).await;
        }
        let (key, clock) = (context.build_key(call), &self.environment.clock);

        let mut permit = None;
        for _ in 0..if was_uncacheable { 0 } else { MAX_FOLLOWED_FILLS } {
            // While a write runs, its end will invalidate whatever is filled.
            let Some(changed_at) = self.invalidator.get_last_change(&depends_on) else { break };
            let cutoff =
                context.policy.assume_barrier_passed(source).get_freshness_cutoff(ttl, source);
            let mut followed_reply = None;
            match self.fills.join(&key, cutoff.max(changed_at), clock).await {
                Role::Leader(leader) => permit = Some(leader),
                Role::Follower(reply) => followed_reply = reply,
            }
            // Another fill may have ended since the first lookup.
            match followed_reply.map_or_else(|| self.get_entry(&key), Ok) {
                Ok(reply) if self.validate_reply(context, &reply).await => {
                    permit.into_iter().for_each(|permit| permit.complete(reply.clone()));
                    return Ok(LookupResult::Hit(reply));
                }
                Err(Some(NegativeEntry::Oversized)) => {
                    return Ok(LookupResult::Bypass(ForwardReason::TooLarge));
                }
                Err(Some(NegativeEntry::Uncacheable)) => break,
                _ if permit.is_some() => break,
                _ => {}
            }
        }
        let as_of = permit.as_ref().map_or_else(|| clock.tick(), FetchPermit::as_of);
        let fill =
            Fill { call: call.clone(), target, consumer, depends_on, ttl, coverage, as_of, permit };
        self.run_fill(context, fill, !was_uncacheable || consumer == Consumer::Proxy).await
    }

    async fn run_fill(
        self: &Arc<Self>,
        context: &mut ReadContext,
        fill: Fill,
        should_buffer: bool,
    ) -> Result<LookupResult, UpstreamError> {
        let fetched =
            self.fetcher.fetch_reply(context, &fill.call, fill.consumer, || should_buffer);
        Ok(match fetched.await? {
            Fetched::Complete(message) => {
                LookupResult::Filled(self.complete_fill(context, fill, message))
            }
            Fetched::Streaming(body, overflow) => {
                self.abandon_fill(context, fill, overflow);
                LookupResult::Streaming(body)
            }
            download @ Fetched::Partial(_) => {
                let (sender, receiver) = oneshot::channel();
                let (cache, mut context) = (self.clone(), context.to_background());
                let body = self.fetcher.stream_reply(download, move |result| match result {
                    Ok(message) => {
                        _ = sender.send(cache.complete_fill(&mut context, fill, message))
                    }
                    Err(overflow) => cache.abandon_fill(&mut context, fill, overflow),
                });
                LookupResult::Filling(body, Some(receiver))
            }
        })
    }

    fn abandon_fill(&self, context: &mut ReadContext, fill: Fill, overflow: Overflow) {
        if overflow == Overflow::TooLarge {
            self.store.insert(&context.build_key(&fill.call), Arc::new(NegativeEntry::Oversized));
        }
        if overflow != Overflow::NotRequested {
            context.record_reason(ForwardReason::TooLarge);
        }
    }

    fn complete_fill(
        self: &Arc<Self>,
        context: &mut ReadContext,
        fill: Fill,
        message: Message,
    ) -> Arc<CachedReply> {
        let Fill { call, target, consumer, depends_on, as_of, permit, .. } = fill;
        let (subject, policy) = (target.subject, context.policy);
        let (key, mut coverage) = (context.build_key(&call), fill.coverage);
        let object = self.validator.database.as_ref().and_then(|_| {
            let previous = self.get_entry(&key).ok();
            let previous = previous.as_ref().and_then(|reply| reply.object.as_deref());
            Some(Box::new(ComparedObject::new(
                parse_stored_object(subject, &call, &message)?,
                previous,
            )))
        });
        coverage.is_comparable = object.as_ref().is_some_and(|object| object.is_comparable());
        coverage.is_logged &= !has_unlogged_writes(subject, &message);
        let (source, config) = (policy.select_source(coverage), self.environment.config());
        let mut reply_ttl = get_reply_ttl(&config.cache, &target, &message, false);
        let requires_database =
            reply_ttl == Err(ForwardReason::TableKind) && allows_iceberg(&policy, coverage);
        if requires_database {
            reply_ttl = get_reply_ttl(&config.cache, &target, &message, true);
        }
        if reply_ttl.is_ok() && !source.is_exact() && omits_tables(subject, &call, &message) {
            reply_ttl = Err(ForwardReason::Exception);
        }
        let ttl = fill.ttl.min(reply_ttl.unwrap_or(Duration::MAX));
        let lifetime = match (consumer, subject, source) {
            (Consumer::Proxy, Subject::Partitions(_, Some(signature)), _)
                if signature.output == Output::Names =>
            {
                NAMES_LIFETIME
            }
            (.., ValidationSource::Database | ValidationSource::Log) => ttl + policy.stale_if_error,
            (.., ValidationSource::Age | ValidationSource::Refetch) => {
                ttl.min(policy.max_staleness) + policy.stale_if_error
            }
        };
        let reply = Arc::new(CachedReply {
            message,
            target,
            as_of,
            latency: self.environment.clock.now().duration_since(as_of),
            served: Arc::default(),
            depends_on,
            ttl,
            lifetime,
            coverage,
            object,
            requires_database,
            is_refresh_scheduled: AtomicBool::new(false),
        });
        if reply_ttl.is_ok() && depends_on_parent(subject, context.profile()) {
            // The client does not wait for this lookup. Only reads of the same reply do.
            let (cache, context, reply) = (self.clone(), context.to_background(), reply.clone());
            self.environment.spawn_task(async move {
                let cacheability = cache.ensure_cacheable_parent(&context, &reply.target).await;
                cache.insert_reply(&key, reply, permit, cacheability);
            });
        } else {
            reply_ttl.err().into_iter().for_each(|reason| context.record_reason(reason));
            self.insert_reply(&key, reply.clone(), permit, reply_ttl.map(drop));
        }
        reply
    }

    fn insert_reply(
        &self,
        key: &[u8],
        reply: Arc<CachedReply>,
        permit: Option<FetchPermit<Arc<CachedReply>>>,
        cacheability: Result<(), ForwardReason>,
    ) {
        if let Err(reason) = cacheability {
            let labels = [("reason", reason.to_label())];
            self.environment
                .telemetry
                .get_counter("metafront_uncached_replies_total", &labels)
                .increment(1);
            return self.store.insert(key, Arc::new(NegativeEntry::Uncacheable));
        }
        (self.on_insert)(&reply);
        self.store.insert(key, reply.clone());
        if let Some(permit) = permit {
            permit.complete(reply);
        }
    }

    /// Boxed, since its reads may fill in turn.
    fn ensure_cacheable_parent<'a>(
        self: &'a Arc<Self>,
        context: &'a ReadContext,
        target: &'a ReadTarget,
    ) -> BoxFuture<'a, Result<(), ForwardReason>> {
        Box::pin(async move {
            let (catalog, name) = (target.catalog.clone(), target.name.clone());
            let calls = TableCalls { encoding: context.encoding(), catalog, name };
            match target.subject {
                Subject::Partitions(..) => self.fetch_definition(context, &calls).await.map(drop),
                _ => self.ensure_local_database(context, &calls).await,
            }
        })
    }

    /// A remote database's tables come live from another system.
    async fn ensure_local_database(
        self: &Arc<Self>,
        context: &ReadContext,
        calls: &TableCalls,
    ) -> Result<(), ForwardReason> {
        if context.profile().newest_dialect < Dialect::Hive4 {
            return Ok(());
        }
        // The read's minimum timestamp concerns the table, and not its database.
        let mut context = context.clone();
        context.policy.min_timestamp = context.caller.capabilities.since;
        let reply = self.fetch_cached(&context, &calls.get_database()).await.ok().flatten();
        match reply.as_ref().and_then(|reply| reply.message.get_return_value()) {
            None => Err(ForwardReason::LookupFailed),
            Some(database) if is_remote_database(database) => Err(ForwardReason::RemoteDatabase),
            Some(_) => Ok(()),
        }
    }
}

/// Iceberg commits by comparing a parameter on the client, so only an exact copy is safe.
fn allows_iceberg(policy: &FreshnessPolicy, coverage: Coverage) -> bool {
    get_entry_policy(policy, true).select_source(coverage) == ValidationSource::Database
        && policy.is_strict()
}

/// MySQL's token misses commits that bypass the binary log, so an Iceberg table is always compared.
fn get_entry_policy(policy: &FreshnessPolicy, requires_database: bool) -> FreshnessPolicy {
    match policy.database {
        DatabaseState::WithToken(_) if requires_database => {
            FreshnessPolicy { database: DatabaseState::WithoutToken, ..*policy }
        }
        _ => *policy,
    }
}
