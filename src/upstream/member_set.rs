//! The pool's members, the state derived from them, and waiting for either to change.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::capabilities::PoolCapabilities;
use super::catalog::CatalogId;
use super::error::UpstreamError;
use super::member::{Health, Member};
use crate::clock::Clock;
use crate::config::{Address, UpstreamConfig};
use crate::hms::ServerProfile;
use crate::telemetry::Telemetry;
use crate::thrift::Encoding;

/// Every change must run inside `Scheduler::update_members`, which serializes it with dispatch.
pub(super) struct MemberSet {
    config: ArcSwap<UpstreamConfig>,
    members: ArcSwap<Vec<Arc<Member>>>,
    capabilities: ArcSwapOption<PoolCapabilities>,
    /// The catalog that cached entries came from.
    cached_catalog: Mutex<Option<CatalogId>>,
    serving_count: AtomicUsize,
    outage_since: Mutex<Option<Instant>>,
    /// The number of admissions so far.
    epoch: AtomicU64,
    changed: Notify,
    clock: Arc<Clock>,
    telemetry: Arc<Telemetry>,
}

impl MemberSet {
    /// The set is empty until the first `reconfigure`.
    pub fn new(config: UpstreamConfig, clock: Arc<Clock>, telemetry: &Arc<Telemetry>) -> Self {
        Self {
            config: ArcSwap::from_pointee(config),
            members: ArcSwap::default(),
            capabilities: ArcSwapOption::empty(),
            cached_catalog: Mutex::default(),
            serving_count: AtomicUsize::new(0),
            outage_since: Mutex::default(),
            epoch: AtomicU64::new(0),
            changed: Notify::new(),
            clock,
            telemetry: telemetry.clone(),
        }
    }

    /// Returns the members in the order of `upstream.uris`.
    pub fn load(&self) -> Guard<Arc<Vec<Arc<Member>>>> {
        self.members.load()
    }

    pub fn config(&self) -> Guard<Arc<UpstreamConfig>> {
        self.config.load()
    }

    pub fn capabilities(&self) -> Guard<Option<Arc<PoolCapabilities>>> {
        self.capabilities.load()
    }

    pub fn serving_count(&self) -> usize {
        self.serving_count.load(Relaxed)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub fn close_idle_connections(&self) {
        self.load().iter().for_each(|member| member.close_idle_connections());
    }

    pub fn reconfigure(&self, config: UpstreamConfig) {
        let previous = self.members.load_full();
        let get_or_create = |address: &Address| {
            let retained = previous.iter().find(|member| member.address == *address).cloned();
            retained.unwrap_or_else(|| {
                let calls =
                    self.telemetry.get_member_counter("metafront_member_calls_total", address);
                Arc::new(Member::new(address.clone(), calls, config.max_connections))
            })
        };
        self.members.store(Arc::new(config.uris.0.iter().map(get_or_create).collect()));
        for member in previous.iter().filter(|member| !config.uris.0.contains(&member.address)) {
            member.mark_removed();
            // A series cannot be removed, and 0 would raise an alert.
            self.telemetry.get_member_gauge("metafront_member_up", &member.address).set(f64::NAN);
        }
        if previous.iter().all(|member| member.removed.is_cancelled()) {
            // The new members may serve a different catalog.
            *self.cached_catalog.lock() = None;
            self.flush_cache();
        }
        self.config.store(Arc::new(config));
    }

    pub fn record_admission(&self, catalog: &CatalogId) {
        self.epoch.fetch_add(1, Relaxed);
        let mut cached_catalog = self.cached_catalog.lock();
        if cached_catalog.take_if(|cached| !cached.matches(catalog)).is_some() {
            warn!("the pool now serves another catalog ({catalog}), so the cache is flushed");
            self.flush_cache();
        }
        *cached_catalog = Some(catalog.clone().merge(cached_catalog.take()));
    }

    /// Recomputes the capabilities, the outage state and the gauges from the members' status.
    pub fn update_derived_state(&self) {
        let (mut serving_count, mut probes) = (0, Vec::new());
        for member in self.load().iter() {
            member.close_stale_connections();
            let status = member.status.lock();
            serving_count += usize::from(status.is_serving());
            probes.extend(status.probe.clone());
            let up_gauge = self.telemetry.get_member_gauge("metafront_member_up", &member.address);
            up_gauge.set(u8::from(status.health == Health::Up));
        }
        let profiles = probes.iter().map(|probe| probe.profile.clone());
        if let Some(profile) = profiles.reduce(|common, other| common.intersect(&other)) {
            let encoding = probes[0].encoding;
            let is_current = |published: &Arc<PoolCapabilities>| {
                (&published.profile, published.encoding) == (&profile, encoding)
            };
            if !self.capabilities().as_ref().is_some_and(is_current) {
                self.publish_capabilities(profile, encoding);
            }
        }
        self.serving_count.store(serving_count, Relaxed);
        let mut outage_since = self.outage_since.lock();
        *outage_since = (serving_count == 0).then(|| outage_since.unwrap_or_else(Instant::now));
    }

    /// Republishing advances `PoolCapabilities::since`, which invalidates every cached entry.
    fn flush_cache(&self) {
        if let Some(current) = self.capabilities.load_full() {
            self.publish_capabilities(current.profile.clone(), current.encoding);
        }
    }

    fn publish_capabilities(&self, profile: ServerProfile, encoding: Encoding) {
        let capabilities = Arc::new(PoolCapabilities::new(profile, encoding, self.clock.tick()));
        if self.capabilities.swap(Some(capabilities)).is_some() {
            self.telemetry.count_flush("metastore_changed");
        }
    }

    pub fn notify_changed(&self) {
        self.changed.notify_waiters();
    }

    /// Call this before reading the state, so that no change is missed.
    pub fn subscribe_to_change(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Calls `poll` now and after each change, until it returns a value.
    pub async fn wait_until<T>(&self, poll: impl Fn() -> Option<T>) -> T {
        loop {
            let changed = self.subscribe_to_change();
            if let Some(value) = poll() {
                return value;
            }
            changed.await;
        }
    }

    /// Like `wait_until`, but fails once `wait_for_outage_timeout` returns.
    pub async fn wait_unless_outage<T>(
        &self,
        waiting_since: Option<Instant>,
        poll: impl Fn() -> Option<T>,
    ) -> Result<T, UpstreamError> {
        tokio::select! {
            biased;
            value = self.wait_until(poll) => Ok(value),
            () = self.wait_for_outage_timeout(waiting_since) => Err(UpstreamError::Unavailable),
        }
    }

    /// Returns once an outage has lasted for `upstream.wait` after `waiting_since`, or as soon as
    /// there is an outage if `waiting_since` is `None`.
    pub async fn wait_for_outage_timeout(&self, waiting_since: Option<Instant>) {
        self.sleep_until_deadline(|| {
            let start = (*self.outage_since.lock())?;
            Some(waiting_since.map_or(start, |since| since.max(start) + self.config().wait))
        })
        .await;
    }

    /// Sleeps until a deadline that is recomputed after each change. `None` means no deadline.
    pub async fn sleep_until_deadline(&self, get_deadline: impl Fn() -> Option<Instant>) {
        loop {
            let changed = self.subscribe_to_change();
            let Some(deadline) = get_deadline() else {
                changed.await;
                continue;
            };
            if deadline <= Instant::now() || timeout_at(deadline, changed).await.is_err() {
                return;
            }
        }
    }
}
