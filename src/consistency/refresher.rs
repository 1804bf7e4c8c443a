//! Refresh-ahead for data that only its age validates. A hit schedules its own call to run again
//! in the background at half of the age limit, so that the next hit does not wait for HMS.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{AgeLimits, Caller, ReadContext, Validator};
use crate::cache::{CacheKey, MemoryBudget};
use crate::config::Mode;
use crate::environment::Environment;
use crate::upstream::Pool;

/// Keeps refreshes from taking the connections that clients' calls need.
const MAX_CONCURRENT_REFRESHES: usize = 16;
/// The size of a sleeping task, without its call.
const TASK_BYTES: usize = 1024;

pub struct Refresher {
    environment: Arc<Environment>,
    pool: Arc<Pool>,
    validator: Arc<Validator>,
    scheduled_keys: Mutex<HashSet<CacheKey>>,
    /// Scheduled refreshes take at most a sixteenth of `cache.size`. Others are skipped.
    budget: MemoryBudget,
    budget_bytes: usize,
    permits: Semaphore,
}

impl Refresher {
    pub fn new(
        environment: Arc<Environment>,
        pool: Arc<Pool>,
        validator: Arc<Validator>,
        cache_size: usize,
    ) -> Self {
        let (scheduled_keys, budget) = Default::default();
        let (budget_bytes, permits) = (cache_size / 16, Semaphore::new(MAX_CONCURRENT_REFRESHES));
        Self { environment, pool, validator, scheduled_keys, budget, budget_bytes, permits }
    }

    /// `prepare` returns the delay and the refresh. It does not run, and the result is `false`, if
    /// a refresh of `key` is scheduled already or the budget is in use.
    pub fn schedule<R, F>(
        self: &Arc<Self>,
        context: &ReadContext,
        key: CacheKey,
        prepare: impl FnOnce() -> (Duration, R),
    ) -> bool
    where
        R: FnOnce(ReadContext) -> F + Send + 'static,
        F: Future<Output = ()> + Send,
    {
        let mut reservation = self.budget.reserve(self.budget_bytes);
        if context.is_dry_run
            || !reservation.grow(TASK_BYTES + 4 * key.len())
            || !self.scheduled_keys.lock().insert(key.clone())
        {
            return false;
        }
        let (refresher, mut caller) = (self.clone(), Caller::clone(&context.caller));
        let (delay, refresh) = prepare();
        self.environment.spawn_task(async move {
            // Slightly late, so that the data is past half of its limit and counts as stale.
            tokio::time::sleep(delay + Duration::from_millis(1)).await;
            let _permit = refresher.permits.acquire().await;
            if refresher.environment.mode() == Mode::On {
                refresher.pool.refresh_capabilities(&mut caller.capabilities);
                let now = refresher.environment.clock.now();
                let mut context = refresher.validator.begin_read(Arc::new(caller), now);
                (context.policy.age_limits, context.waits_for_member) = (AgeLimits::Halved, false);
                // A failure leaves the data to expire, and the next read reports the error.
                Box::pin(refresh(context)).await;
            }
            refresher.scheduled_keys.lock().remove(&key);
            drop(reservation);
        });
        true
    }
}
