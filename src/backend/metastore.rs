//! Builds the components for one metastore, and is their interface to the proxy and the admin API.

use std::sync::Arc;

use super::forward::CallOrigin;
use super::read::ReadPath;
use super::resolver::Resolver;
use super::verifier::Verifier;
use super::write::WritePath;
use crate::cache::Store;
use crate::consistency::{
    Caller, DatabaseState, InvalidationCause, Invalidator, LogPoller, Refresher, Validator,
};
use crate::environment::Environment;
use crate::fetcher::Fetcher;
use crate::hms::{Change, Effect, Method, TableChange, TableName};
use crate::partition_cache::{IndexLoader, IndexRegistry, PartitionCache, TableIndex, WarmError};
use crate::reply_cache::{CachedReply, ReadCall, ReplyCache, SharedFetches};
use crate::response::{CallError, Response};
use crate::thrift::Message;
use crate::upstream::{CallKind, Pool, UpstreamError, UpstreamReply};
use crate::write_guard::WriteGuard;

pub struct Backend {
    pub environment: Arc<Environment>,
    pub pool: Arc<Pool>,
    pub validator: Arc<Validator>,
    pub fetcher: Arc<Fetcher>,
    store: Arc<Store>,
    registry: Arc<IndexRegistry>,
    invalidator: Arc<Invalidator>,
    read_path: ReadPath,
    write_path: WritePath,
}

impl Backend {
    pub fn new(environment: Arc<Environment>, pool: Arc<Pool>) -> Self {
        /// Calls a constructor with a clone of each argument.
        macro_rules! build {
            ($component:ident($($argument:expr),*)) => { $component::new($(Clone::clone(&$argument)),*) };
        }
        let cache_size = usize::try_from(environment.config().cache.size.0).unwrap_or(usize::MAX);
        let store = Arc::new(Store::new(cache_size));
        let registry = Arc::new(build!(IndexRegistry(store)));
        let invalidator = Arc::new(Invalidator::new(environment.clone(), registry.clone()));
        let validator = Arc::new(build!(Validator(environment, pool)));
        let refresher = Arc::new(build!(Refresher(environment, pool, validator, cache_size)));
        let fetcher = Arc::new(build!(Fetcher(environment, pool, cache_size)));
        let guard =
            Arc::new(build!(WriteGuard(environment, invalidator, fetcher, registry, cache_size)));
        let fill_guard = guard.clone();
        let on_insert = move |reply: &CachedReply| fill_guard.record_fill(reply);
        let reply_cache = Arc::new(build!(ReplyCache(
            environment,
            store,
            invalidator,
            validator,
            refresher,
            fetcher,
            on_insert
        )));
        let loader = Arc::new(build!(IndexLoader(
            environment,
            pool,
            invalidator,
            fetcher,
            reply_cache,
            registry
        )));
        let partition_cache = Arc::new(build!(PartitionCache(
            environment,
            pool,
            validator,
            refresher,
            fetcher,
            reply_cache,
            loader
        )));
        let shared_fetches = build!(SharedFetches(environment, fetcher));
        let resolver = Arc::new(Resolver {
            partition_cache,
            reply_cache: reply_cache.clone(),
            shared_fetches,
        });
        let verifier =
            Arc::new(build!(Verifier(environment, invalidator, validator, fetcher, resolver)));
        let read_path = ReadPath {
            environment: environment.clone(),
            pool: pool.clone(),
            resolver,
            verifier,
            guard: guard.clone(),
        };
        let write_path = WritePath {
            environment: environment.clone(),
            pool: pool.clone(),
            invalidator: invalidator.clone(),
            validator: validator.clone(),
            reply_cache,
            guard,
        };
        Self {
            environment,
            pool,
            validator,
            fetcher,
            store,
            registry,
            invalidator,
            read_path,
            write_path,
        }
    }

    pub async fn read(
        &self,
        origin: &CallOrigin<'_>,
        call: ReadCall<'_>,
    ) -> Result<Response, CallError> {
        let mut context = self.validator.begin_read(origin.caller.clone(), origin.arrival);
        self.read_path.read(origin, &mut context, call).await
    }

    /// A write runs to its end only if this future does.
    pub async fn write(
        &self,
        origin: &CallOrigin<'_>,
        call: &Message,
        method: Option<&'static Method>,
        effects: &'static [Effect],
    ) -> Result<Response, CallError> {
        self.write_path.write(origin, call, method, effects).await
    }

    /// For a call that neither uses nor changes cached data.
    pub async fn forward(
        &self,
        origin: &CallOrigin<'_>,
        call: &Message,
        kind: CallKind,
    ) -> Result<UpstreamReply, UpstreamError> {
        self.pool.send(origin.build_request(call, kind, &self.environment.clock)).await
    }

    /// Loads a table's partitions before any client reads them, and returns their number.
    pub async fn warm_table(&self, name: TableName) -> Result<usize, WarmError> {
        let capabilities = self.pool.wait_for_capabilities().await?;
        let identity = Arc::new(self.pool.service_identity(capabilities.encoding));
        let caller = Arc::new(Caller { identity, capabilities, is_lean: false });
        let context = self.validator.begin_read(caller, self.environment.clock.now());
        self.read_path.resolver.partition_cache.warm_table(context, name).await
    }

    /// Invalidates a table, a database if `name` has no table, or else everything.
    pub fn purge_cache(&self, name: Option<TableName>) {
        let change = match name {
            None => Change::Everything,
            Some(name) if name.table.is_empty() => Change::from_database(&name.database, true),
            Some(name) => Change::Table(name, TableChange::Whole),
        };
        self.invalidator.invalidate(&[change], InvalidationCause::Purge);
    }

    /// Call before a client gets bytes that the proxy cannot read, since they may answer any write.
    pub fn record_opaque_reply(&self) {
        match self.validator.is_log_active() {
            true => self.validator.log.record_opaque_write(self.environment.clock.tick()),
            false => self.invalidator.invalidate(&[Change::Everything], InvalidationCause::Tunnel),
        }
    }

    pub fn list_indexes(&self) -> Vec<Arc<TableIndex>> {
        self.registry.list_indexes()
    }

    /// Runs until dropped.
    pub async fn follow_log(&self) {
        LogPoller::new(&self.environment, &self.pool, &self.validator.log, &self.invalidator)
            .run()
            .await;
    }

    /// Runs until dropped.
    pub async fn follow_database(&self) {
        match &self.validator.database {
            Some(database) => database.run(&self.pool).await,
            None => std::future::pending().await,
        }
    }

    /// Ends expired quarantines, runs evictions and updates the gauges.
    pub fn run_maintenance(&self) {
        self.invalidator.release_quarantines();
        let (log, is_log_active) = (&self.validator.log, self.validator.is_log_active());
        let lag =
            log.get_lag(self.environment.clock.now()).filter(|_| is_log_active).unwrap_or_default();
        for (name, value) in [
            ("metafront_cache_bytes", self.store.run_evictions() as f64),
            ("metafront_cache_limit_bytes", self.store.capacity() as f64),
            ("metafront_log_in_force", u8::from(is_log_active).into()),
            (
                "metafront_database_in_force",
                u8::from(self.validator.get_database_state() != DatabaseState::Inactive).into(),
            ),
            ("metafront_log_lag_seconds", lag.as_secs_f64()),
            ("metafront_log_backlog_events", log.get_backlog() as f64),
            ("metafront_guard_bytes", self.write_path.guard.get_weight() as f64),
            ("metafront_queued_calls", self.pool.queue_length() as f64),
        ] {
            self.environment.telemetry.get_gauge(name).set(value);
        }
        self.environment.telemetry.run_upkeep();
    }
}
