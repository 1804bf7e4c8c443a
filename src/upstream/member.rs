//! One metastore of the pool: its status and its idle connections.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::balance::RelativeLatency;
use super::catalog::CatalogId;
use super::connection::Connection;
use super::identity::Identity;
use super::probe::ProbeResult;
use crate::config::Address;

/// Each idle connection occupies a thread in HMS.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Member {
    pub(super) address: Address,
    pub(super) status: Mutex<MemberStatus>,
    /// Cancelled when the member is removed from `upstream.uris`.
    pub(super) removed: CancellationToken,
    pub(super) calls_total: metrics::Counter,
    check_requested: Notify,
    check_finished: Notify,
    /// Limits the relayed handshakes in which the member authenticates a client's token.
    handshake_permits: Arc<Semaphore>,
    /// Ordered from least to most recently used.
    idle_connections: Mutex<VecDeque<PooledConnection>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Up,
    /// The member refuses or closes connections, or has not been probed yet.
    #[default]
    Down,
    /// The member accepts connections and calls, but does not reply.
    #[serde(rename = "silent")]
    Unresponsive,
    /// The member returns database errors, or fails consecutive calls.
    Failing,
    /// The member serves a different catalog from the pool's.
    Mismatched,
}

#[derive(Debug, Default)]
pub(super) struct MemberStatus {
    pub health: Health,
    /// Why the member is not up.
    pub error: Option<String>,
    /// Kept while the member is unavailable, because its replies may still be cached.
    pub probe: Option<Arc<ProbeResult>>,
    /// Kept while the member is unavailable, so that an outage cannot change the pool's catalog.
    pub admitted_catalog: Option<CatalogId>,
    /// The member has reported its catalog and passes its health checks, but is not admitted.
    pub awaits_admission: bool,
    pub is_drained: bool,
    pub is_monitored: bool,
    pub unavailable_since: Option<Instant>,
    /// Set when the member returns after an ejection or a drain.
    pub slow_start_since: Option<Instant>,
    pub last_reply_at: Option<Instant>,
    /// The start time of the last health check that passed.
    pub last_passed_check_at: Option<Instant>,
    /// The last health check returned no exception of any kind.
    pub last_check_succeeded: bool,
    pub last_check_latency: Duration,
    pub consecutive_failures: u32,
    pub call_count: usize,
    pub heavy_call_count: usize,
    pub latency: RelativeLatency,
}

/// A member's status in the admin API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub uri: String,
    /// `None` until the member is first admitted.
    pub version: Option<String>,
    pub health: Health,
    #[serde(rename = "trouble")]
    pub error: Option<String>,
    pub drained: bool,
    pub calls: usize,
    pub idle_connections: usize,
}

/// A connection, with the identity and the probe result that it is valid for.
pub(super) struct PooledConnection {
    pub identity: Arc<Identity>,
    pub probe: Arc<ProbeResult>,
    pub connection: Connection,
    pub idle_since: Instant,
}

impl MemberStatus {
    pub fn is_serving(&self) -> bool {
        self.health == Health::Up && !self.is_drained
    }

    pub fn is_admitted_with(&self, probe: &Arc<ProbeResult>) -> bool {
        self.health == Health::Up
            && self.probe.as_ref().is_some_and(|current| Arc::ptr_eq(current, probe))
    }

    /// Whether connections that were opened under `probe` may carry another call.
    pub fn is_serving_with(&self, probe: &Arc<ProbeResult>) -> bool {
        self.is_admitted_with(probe) && !self.is_drained
    }
}

impl Member {
    pub(super) fn new(
        address: Address,
        calls_total: metrics::Counter,
        max_handshakes: u16,
    ) -> Self {
        Self {
            address,
            status: Mutex::default(),
            removed: CancellationToken::new(),
            calls_total,
            check_requested: Notify::new(),
            check_finished: Notify::new(),
            handshake_permits: Arc::new(Semaphore::new(max_handshakes.into())),
            idle_connections: Mutex::default(),
        }
    }

    pub(super) fn get_probe_result(&self) -> Arc<ProbeResult> {
        self.status.lock().probe.clone().expect("only an admitted member is selected")
    }

    pub(super) fn build_report(&self) -> MemberReport {
        let idle_connections = self.idle_connections.lock().len();
        let status = self.status.lock();
        MemberReport {
            uri: self.to_string(),
            version: status.probe.as_ref().map(|probe| probe.version.clone()),
            health: status.health,
            error: status.error.clone(),
            drained: status.is_drained,
            calls: status.call_count,
            idle_connections,
        }
    }

    pub(super) fn mark_removed(&self) {
        self.removed.cancel();
        let mut status = self.status.lock();
        status.health = Health::Down;
        // Its health checks stop, so its reads get the same deadline as on an ejected member.
        status.unavailable_since.get_or_insert_with(Instant::now);
        drop(status);
        self.notify_check_finished();
        self.close_stale_connections();
    }

    pub(super) async fn acquire_handshake_permit(&self) -> OwnedSemaphorePermit {
        self.handshake_permits.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub(super) fn record_failure(&self) {
        self.status.lock().consecutive_failures += 1;
        self.request_health_check();
    }

    pub(super) fn decrement_failures(&self) {
        let failures = &mut self.status.lock().consecutive_failures;
        *failures = failures.saturating_sub(1);
    }

    pub(super) fn request_health_check(&self) {
        self.check_requested.notify_one();
    }

    pub(super) async fn wait_for_check_request(&self) {
        self.check_requested.notified().await;
    }

    pub(super) fn notify_check_finished(&self) {
        self.check_finished.notify_waiters();
    }

    /// Requests a health check, and returns whether one that starts after now passes.
    pub(super) async fn passes_next_health_check(&self) -> bool {
        let requested_at = Some(Instant::now());
        self.request_health_check();
        loop {
            let finished = self.check_finished.notified();
            match &*self.status.lock() {
                status if status.health != Health::Up => return false,
                status if status.last_passed_check_at >= requested_at => return true,
                _ => {}
            }
            finished.await;
        }
    }

    /// If `identity` has none, closes others so that a new one fits within `max_connections`.
    pub(super) fn take_idle_connection(
        &self,
        identity: &Arc<Identity>,
        max_connections: usize,
    ) -> Option<PooledConnection> {
        loop {
            let mut idle = self.idle_connections.lock();
            let Some(index) = idle.iter().rposition(|pooled| pooled.identity == *identity) else {
                let max_idle = max_connections.saturating_sub(self.status.lock().call_count);
                let excess_count = idle.len().saturating_sub(max_idle);
                idle.drain(..excess_count);
                return None;
            };
            let mut pooled = idle.remove(index)?;
            drop(idle);
            if self.status.lock().is_serving_with(&pooled.probe) && pooled.connection.is_reusable()
            {
                return Some(pooled);
            }
        }
    }

    pub(super) fn put_idle_connection(&self, pooled: PooledConnection) {
        if self.status.lock().is_serving_with(&pooled.probe) {
            self.idle_connections.lock().push_back(pooled);
        }
    }

    pub(super) fn close_idle_connections(&self) {
        self.idle_connections.lock().clear();
    }

    pub(super) fn close_stale_connections(&self) {
        self.idle_connections.lock().retain(|pooled| {
            pooled.idle_since.elapsed() < IDLE_TIMEOUT
                && self.status.lock().is_serving_with(&pooled.probe)
        });
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
