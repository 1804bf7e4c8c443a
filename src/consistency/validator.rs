//! Connects the freshness policy to its sources: builds each read's policy, and runs the barrier.

use std::sync::Arc;
use std::time::Duration;

use super::{
    AgeLimits, Barrier, BarrierState, Caller, DatabaseSource, DatabaseState, FreshnessPolicy,
    NotificationLog, ReadContext, ValidationSource,
};
use crate::clock::Timestamp;
use crate::config::Validation;
use crate::environment::Environment;
use crate::hms::Sharing;
use crate::upstream::Pool;

/// About the timer's own precision.
const MIN_BARRIER_TIMEOUT: Duration = Duration::from_millis(2);
/// Limits the wait while the members are busy, in case the member that serves the log hangs.
const MAX_BARRIER_TIMEOUT: Duration = Duration::from_secs(1);
/// The barrier takes about this many light calls: the poll in flight, the next poll, and events.
const CALLS_PER_BARRIER: u32 = 3;
/// How long the log poller may take, after an outage, to connect to a member that has restarted.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Validator {
    environment: Arc<Environment>,
    pool: Arc<Pool>,
    pub log: NotificationLog,
    pub database: Option<DatabaseSource>,
}

impl Validator {
    pub fn new(environment: Arc<Environment>, pool: Arc<Pool>) -> Self {
        let url = environment
            .config()
            .database
            .parse_url()
            .expect("the configuration has been validated");
        let database = url.map(|url| DatabaseSource::new(environment.clone(), url));
        Self { environment, pool, log: NotificationLog::default(), database }
    }

    pub fn begin_read(&self, caller: Arc<Caller>, arrival: Timestamp) -> ReadContext {
        let (config, capabilities) = (&self.environment.config().cache, &caller.capabilities);
        let uses_log =
            config.validation != Validation::Database && self.log.is_active(&capabilities.profile);
        let policy = FreshnessPolicy {
            arrival,
            min_timestamp: capabilities.since.max(self.log.get_unavailable_since()),
            max_staleness: config.max_staleness.unwrap_or_default(),
            stale_if_error: config.stale_if_error,
            last_opaque_write: self.log.get_last_opaque_write(),
            age_limits: AgeLimits::Configured,
            log: uses_log.then(|| BarrierState::Before(self.log.barrier.get_range_start())),
            database: self
                .database
                .as_ref()
                .map_or(DatabaseState::Inactive, |database| database.get_state(capabilities)),
            prefers_log: config.validation == Validation::Log,
        };
        let may_cache_for_user =
            capabilities.profile.sharing == Sharing::Unrestricted || config.max_staleness.is_some();
        let (waits_for_member, is_dry_run, reason) = (true, false, None);
        ReadContext { caller, policy, may_cache_for_user, waits_for_member, is_dry_run, reason }
    }

    pub fn is_log_active(&self) -> bool {
        self.pool.profile().is_some_and(|profile| self.log.is_active(&profile))
    }

    pub fn get_database_state(&self) -> DatabaseState {
        let state = self.database.as_ref().zip(self.pool.capabilities());
        state.map_or(DatabaseState::Inactive, |(database, capabilities)| {
            database.get_state(&capabilities)
        })
    }

    pub fn must_wait_for_barrier(&self, context: &ReadContext, source: ValidationSource) -> bool {
        self.get_barrier(source).get_last_poll() <= context.policy.get_validation_cutoff()
    }

    /// Waits until `source`, which must be exact, accounts for every write before the read, and
    /// returns whether it does. `timeout` should be the time that HMS would take to answer the read.
    pub async fn wait_for_barrier(
        &self,
        context: &mut ReadContext,
        source: ValidationSource,
        timeout: Duration,
    ) -> bool {
        let (barrier, cutoff) = (self.get_barrier(source), context.policy.get_validation_cutoff());
        let is_passed = !self.must_wait_for_barrier(context, source)
            || match source {
                // If the database is slow, so is HMS. Each query has a timeout of its own.
                ValidationSource::Database => {
                    Box::pin(barrier.wait_for_poll(cutoff, || false)).await
                }
                _ => Box::pin(self.wait_for_log(context, timeout.max(MIN_BARRIER_TIMEOUT))).await,
            };
        if let Some(state) = context.policy.get_barrier_state(source).filter(|_| is_passed) {
            *state = BarrierState::After(barrier.get_range_start());
        }
        is_passed
    }

    fn get_barrier(&self, source: ValidationSource) -> &Barrier {
        match (source, &self.database) {
            (ValidationSource::Database, Some(database)) => &database.barrier,
            _ => &self.log.barrier,
        }
    }

    async fn wait_for_log(&self, context: &ReadContext, timeout: Duration) -> bool {
        let (pool, cutoff) = (&self.pool, context.policy.get_validation_cutoff());
        if pool.healthy_member_count() > 0 && self.log.wait_until_applied(cutoff, timeout).await {
            return true;
        }
        // If every call is slow now, forwarding gains nothing, and makes HMS slower still.
        let busy_timeout = (timeout * (1 + pool.calls_in_flight() as u32))
            .max(CALLS_PER_BARRIER * pool.health_check_latency())
            .min(MAX_BARRIER_TIMEOUT);
        if busy_timeout > timeout
            && self.log.wait_until_applied(cutoff, busy_timeout - timeout).await
        {
            return true;
        }
        // In an outage, forwarding would wait just as long, and then reload unchanged data.
        let waiting_since = context.get_wait_start(&self.environment.clock);
        pool.healthy_member_count() == 0
            && Box::pin(pool.wait_until_available(waiting_since)).await.is_ok()
            && self.log.wait_until_applied(cutoff, timeout + RECONNECT_TIMEOUT).await
    }
}
