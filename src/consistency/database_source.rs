//! The metastore's database as a validation source. Its commit token shows that nothing at all has
//! changed, and a comparison of rows shows that one object has not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{Barrier, BarrierState, DatabaseState};
use crate::cache::{Role, SingleFlight};
use crate::clock::{AtomicTimestamp, Timestamp};
use crate::config::DatabaseUrl;
use crate::database::{Database, DatabaseError, DatabaseIdentity, StoredObject};
use crate::environment::Environment;
use crate::hms::fields::database;
use crate::hms::{Dialect, TableName, calls};
use crate::upstream::{CallKind, Pool, PoolCapabilities, Request, UpstreamReply};

/// How often the database is polled while no read waits, and how soon a failure is retried.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Why the database validates nothing.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("HMS did not identify its database")]
    Unidentified,
    #[error("HMS answers from a cache of its own, which lags behind its database")]
    CachedStore,
    #[error(
        "the table {0} was created through the proxy and is not in the database, so this is a copy"
    )]
    Copy(TableName),
}

/// The object in a cached reply, with the results of its comparisons.
#[derive(Debug)]
pub struct ComparedObject {
    object: StoredObject,
    /// The start of the last comparison that found the rows equal.
    validated_at: AtomicTimestamp,
    has_differed: AtomicBool,
    /// HMS returns something else than its rows, so comparing them is futile.
    is_transformed: bool,
}

impl ComparedObject {
    /// `previous` is the object in the reply that this one replaces.
    pub fn new(object: StoredObject, previous: Option<&Self>) -> Self {
        let is_transformed = previous.is_some_and(|previous| {
            (previous.is_transformed || previous.has_differed.load(SeqCst))
                && previous.object.is_equivalent(&object)
        });
        Self {
            object,
            validated_at: AtomicTimestamp::default(),
            has_differed: false.into(),
            is_transformed,
        }
    }

    pub fn is_comparable(&self) -> bool {
        !self.is_transformed
    }

    pub fn get_validated_at(&self) -> Timestamp {
        self.validated_at.get()
    }
}

/// A database that was identified as that of the members with these capabilities.
struct Attachment {
    database: Database,
    capabilities_since: Timestamp,
    has_token: AtomicBool,
    /// It has shown a table that was created through the proxy.
    has_shown_table: AtomicBool,
    /// Set by a read or write that finds it unusable.
    failure: Mutex<Option<Failure>>,
}

pub struct DatabaseSource {
    pub url: DatabaseUrl,
    /// Its range starts when the token last changed.
    pub barrier: Barrier,
    environment: Arc<Environment>,
    attachment: ArcSwapOption<Attachment>,
    last_error: Mutex<Option<String>>,
    /// The start of the last write that should have changed the token.
    write_started_at: AtomicTimestamp,
    attempted: Notify,
    comparisons: SingleFlight<bool>,
}

impl DatabaseSource {
    pub(super) fn new(environment: Arc<Environment>, url: DatabaseUrl) -> Self {
        let (barrier, attachment, last_error, write_started_at, attempted, comparisons) =
            Default::default();
        Self {
            url,
            barrier,
            environment,
            attachment,
            last_error,
            write_started_at,
            attempted,
            comparisons,
        }
    }

    pub fn get_state(&self, capabilities: &PoolCapabilities) -> DatabaseState {
        match self
            .attachment
            .load()
            .as_ref()
            .filter(|attachment| attachment.capabilities_since == capabilities.since)
        {
            None => DatabaseState::Inactive,
            Some(_) if self.has_missed_write() => DatabaseState::Inactive,
            Some(attachment) if !attachment.has_token.load(SeqCst) => DatabaseState::WithoutToken,
            Some(_) => {
                DatabaseState::WithToken(BarrierState::Before(self.barrier.get_range_start()))
            }
        }
    }

    /// Returns why the database is not in use, if that is known.
    pub fn get_error(&self) -> Option<String> {
        let message = "it has shown no commit since a write through the proxy, so it may be a copy";
        self.last_error.lock().clone().or_else(|| self.has_missed_write().then(|| message.into()))
    }

    /// Waits until the database is in use, or an attempt to use it has failed.
    pub async fn wait_for_attempt(&self) {
        let attempted = self.attempted.notified();
        if self.attachment.load().is_none() && self.get_error().is_none() {
            attempted.await;
        }
    }

    /// Compares the object with its rows as of some time after `cutoff`, and records the result in
    /// it. Concurrent reads share one query.
    pub async fn compare_object(&self, compared: &ComparedObject, cutoff: Timestamp) {
        let Some(attachment) = self.attachment.load_full() else { return };
        let key = std::ptr::from_ref(compared).addr().to_le_bytes();
        let Role::Leader(permit) =
            self.comparisons.join(&key, cutoff, &self.environment.clock).await
        else {
            return;
        };
        match self
            .measure_query("object", attachment.database.compare_object(&compared.object))
            .await
        {
            Ok(true) => _ = compared.validated_at.fetch_max(permit.as_of()),
            Ok(false) => compared.has_differed.store(true, SeqCst),
            Err(error) => self.report_failure(&attachment, error.into()),
        }
        permit.complete(true);
    }

    /// A restored copy has the same identity as the real database, but does not show its writes.
    pub async fn expect_table(&self, name: &TableName) {
        let Some(attachment) = self.attachment.load_full() else { return };
        // The database's character set may have changed any other name.
        if attachment.has_shown_table.load(SeqCst)
            || !(name.database.is_ascii() && name.table.is_ascii())
        {
            return;
        }
        match attachment.database.has_table(name).await {
            Ok(true) => attachment.has_shown_table.store(true, SeqCst),
            Ok(false) => self.report_failure(&attachment, Failure::Copy(name.clone())),
            Err(error) => self.report_failure(&attachment, error.into()),
        }
    }

    /// Call after a successful write. If it left the token unchanged, either it changed nothing or
    /// the token misses commits, so the database is not used until the token does change.
    pub async fn expect_commit(&self, write_start: Timestamp) {
        if self.attachment.load().is_some()
            && self.barrier.wait_for_poll(self.environment.clock.now(), || false).await
        {
            self.write_started_at.fetch_max(write_start);
        }
    }

    fn has_missed_write(&self) -> bool {
        self.write_started_at.get() > self.barrier.get_range_start()
    }

    /// Keeps the database connected and polls its token, until dropped or until it proves to be a copy.
    pub async fn run(&self, pool: &Pool) {
        loop {
            let Ok(capabilities) = pool.wait_for_capabilities().await else { continue };
            let result = self.attach_and_poll(pool, capabilities).await;
            self.attachment.store(None);
            self.barrier.mark_unavailable();
            let Err(failure) = result else { continue };
            let message = failure.to_string();
            if self.last_error.lock().replace(message.clone()).is_none_or(|last| last != message) {
                warn!("the database {} validates nothing: {message}", self.url);
            }
            self.attempted.notify_waiters();
            if matches!(failure, Failure::Copy(_)) {
                return std::future::pending().await;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns `Ok` when the pool's capabilities change, since its database may then be another.
    async fn attach_and_poll(
        &self,
        pool: &Pool,
        mut capabilities: Arc<PoolCapabilities>,
    ) -> Result<(), Failure> {
        if capabilities.profile.has_cached_store {
            return Err(Failure::CachedStore);
        }
        let identity = fetch_identity(pool, &capabilities).await.ok_or(Failure::Unidentified)?;
        let database = Database::connect(self.url.clone(), identity).await?;
        let (capabilities_since, (has_token, has_shown_table, failure)) =
            (capabilities.since, Default::default());
        let attachment = Arc::new(Attachment {
            database,
            capabilities_since,
            has_token,
            has_shown_table,
            failure,
        });
        let (clock, mut last_token, mut is_published) = (&self.environment.clock, None, false);
        while capabilities.since == capabilities_since {
            let started_at = clock.tick();
            let token = self.measure_query("token", attachment.database.query_token()).await?;
            attachment.failure.lock().take().map_or(Ok(()), Err)?;
            if token.is_none() || token != last_token {
                // Only data that is requested from now on is sure to include those commits.
                self.barrier.restart_range(clock.tick());
            }
            attachment.has_token.store(token.is_some(), SeqCst);
            last_token = token;
            self.barrier.complete_poll(started_at);
            if !std::mem::replace(&mut is_published, true) {
                self.attachment.store(Some(attachment.clone()));
                *self.last_error.lock() = None;
                self.attempted.notify_waiters();
                info!("the database {} validates cached answers", self.url);
            }
            let _ = timeout(POLL_INTERVAL, self.barrier.wait_for_request(started_at)).await;
            pool.refresh_capabilities(&mut capabilities);
        }
        Ok(())
    }

    /// Stops later reads from using the database at once, and has the poller reconnect.
    fn report_failure(&self, attachment: &Arc<Attachment>, failure: Failure) {
        let mut reported = attachment.failure.lock();
        if !matches!(*reported, Some(Failure::Copy(_))) {
            *reported = Some(failure);
        }
        drop(reported);
        self.attachment.compare_and_swap(attachment, None);
        self.barrier.request_poll(self.environment.clock.now());
    }

    async fn measure_query<T>(&self, kind: &'static str, query: impl Future<Output = T>) -> T {
        let (started_at, labels) = (Instant::now(), [("kind", kind)]);
        let (result, telemetry) = (query.await, &self.environment.telemetry);
        telemetry.get_counter("metafront_database_queries_total", &labels).increment(1);
        let micros = started_at.elapsed().as_micros() as u64;
        telemetry
            .get_counter("metafront_database_query_microseconds_total", &labels)
            .increment(micros);
        result
    }
}

async fn fetch_identity(pool: &Pool, capabilities: &PoolCapabilities) -> Option<DatabaseIdentity> {
    let (encoding, has_uuid) =
        (capabilities.encoding, capabilities.profile.dialect > Dialect::Hive2);
    let call = if has_uuid {
        calls::get_database_uuid(encoding)
    } else {
        calls::get_default_database(encoding)
    };
    let request = Request::new(&Arc::new(pool.service_identity(encoding)), &call, CallKind::Read);
    let UpstreamReply::Buffered(reply) = pool.send(request).await.ok()? else { return None };
    let result = reply.get_return_value()?;
    Some(match has_uuid {
        true => DatabaseIdentity::Uuid(result.as_str()?.into()),
        false => {
            DatabaseIdentity::DefaultLocation(result.field(database::LOCATION)?.as_str()?.into())
        }
    })
}
