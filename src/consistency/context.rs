//! Who is reading and when, which determines the cached data that the read may use.

use std::sync::Arc;

use tokio::time::Instant;

use super::{AgeLimits, Coverage, FreshnessPolicy, ValidationSource};
use crate::cache::CacheKey;
use crate::clock::{Clock, Timestamp};
use crate::hms::{Dialect, ServerProfile, Sharing, Subject};
use crate::response::ForwardReason;
use crate::thrift::{Encoding, Message};
use crate::upstream::{CallKind, Identity, PoolCapabilities, Request};

/// On whose behalf calls are made. Each connection has its own, so that hits share no counter.
#[derive(Clone)]
pub struct Caller {
    pub identity: Arc<Identity>,
    pub capabilities: Arc<PoolCapabilities>,
    /// The client is connected to the lean listener.
    pub is_lean: bool,
}

#[derive(Clone)]
pub struct ReadContext {
    pub caller: Arc<Caller>,
    pub policy: FreshnessPolicy,
    /// Where HMS authorizes each user, its results are cached only if the operator sets a limit.
    pub may_cache_for_user: bool,
    /// Whether the read waits for a member while all are unavailable, or fails at once.
    pub waits_for_member: bool,
    /// Only the cache's own answer is of interest, and no client will get it.
    pub is_dry_run: bool,
    pub reason: Option<ForwardReason>,
}

impl ReadContext {
    pub fn profile(&self) -> &ServerProfile {
        &self.caller.capabilities.profile
    }

    pub fn encoding(&self) -> Encoding {
        self.caller.identity.encoding
    }

    pub fn arrival(&self) -> Timestamp {
        self.policy.arrival
    }

    /// Whether HMS gives every user the same answers.
    pub fn shares_replies(&self) -> bool {
        self.profile().sharing == Sharing::Unrestricted
    }

    /// Returns which sources see every change to a reply about `subject`.
    pub fn get_coverage(&self, subject: Subject) -> Coverage {
        // No source reports a change to a user's privileges.
        let is_shared = self.shares_replies();
        // Before Hive 4, HMS answers with aggregated statistics from a cache of its own by default.
        let is_stored = is_shared
            && !(matches!(subject, Subject::Statistics(_))
                && self.profile().dialect < Dialect::Hive4);
        let is_logged = is_shared && self.profile().logs_writes_to(subject);
        Coverage {
            is_logged,
            is_stored,
            is_comparable: matches!(subject, Subject::Table(..) | Subject::Database(_)),
        }
    }

    /// After a failed wait at a barrier, the read accepts only data that needs no validation.
    pub fn abandon_source(&mut self, source: ValidationSource) {
        self.record_reason(match source {
            ValidationSource::Database => ForwardReason::DatabaseFailed,
            _ => ForwardReason::LogLagging,
        });
        self.policy.min_timestamp =
            self.policy.min_timestamp.max(self.policy.get_validation_cutoff());
    }

    /// The first reason is kept, since it causes any that follow.
    pub fn record_reason(&mut self, reason: ForwardReason) {
        self.reason.get_or_insert(reason);
    }

    pub fn with_min_timestamp(&self, timestamp: Timestamp) -> Self {
        let mut context = self.clone();
        context.policy.min_timestamp = timestamp.max(self.policy.min_timestamp);
        context
    }

    /// Returns the context for work that continues after the client has its answer.
    pub fn to_background(&self) -> Self {
        let policy = FreshnessPolicy { age_limits: AgeLimits::Configured, ..self.policy };
        Self { policy, waits_for_member: true, is_dry_run: false, ..self.clone() }
    }

    /// Returns `None` for the default catalog, however the call names it.
    pub fn normalize_catalog(&self, catalog: Option<String>) -> Option<String> {
        catalog.filter(|catalog| *catalog != self.profile().default_catalog)
    }

    /// However many calls a read makes, its wait for a member counts from its arrival.
    pub fn get_wait_start(&self, clock: &Clock) -> Option<Instant> {
        self.waits_for_member.then(|| clock.to_instant(self.arrival()))
    }

    pub fn build_request(&self, call: &Message, clock: &Clock) -> Request {
        let waiting_since = self.get_wait_start(clock);
        Request { waiting_since, ..Request::new(&self.caller.identity, call, CallKind::Read) }
    }

    /// Replies are keyed by the whole call, and by the user wherever HMS tells users apart.
    pub fn build_key(&self, call: &Message) -> CacheKey {
        let (identity, encoding) = (&self.caller.identity, call.header.encoding);
        let user = identity.user().filter(|_| !self.shares_replies());
        let login = user.map_or(0, |_| identity.login.kind());
        let mut key = CacheKey::from([encoding.protocol as u8, u8::from(encoding.framed), login]);
        key.extend_from_slice_copy(&user.map_or(0, |user| user.len() as u32).to_le_bytes());
        key.extend_from_slice_copy(user.unwrap_or_default().as_bytes());
        key.extend_from_slice_copy(call.name().as_bytes());
        key.push(0);
        key.extend_from_slice_copy(call.body().raw);
        key
    }
}
