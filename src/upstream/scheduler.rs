//! Grants each call a permit on a member: immediately if one has capacity, otherwise in fair order.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::balance::{self, Candidate, LatencyBaseline, Selection};
use super::error::UpstreamError;
use super::fair_queue::{EntryId, FairQueue, QueueKey};
use super::member::{Member, MemberStatus};
use super::member_set::MemberSet;
use super::request::Attempt;
use crate::config::{Balance, UpstreamConfig};
use crate::hms::{Method, is_heavy};
use crate::telemetry::Telemetry;

/// A member's weight at the beginning of its slow start.
const MIN_SLOW_START_WEIGHT: f64 = 0.1;

pub(super) struct Scheduler {
    /// Also locked while the members or their health change.
    state: Mutex<State>,
    members: Arc<MemberSet>,
    telemetry: Arc<Telemetry>,
}

#[derive(Default)]
struct State {
    queue: FairQueue<Waiter>,
    /// The number of calls in flight, for each user who has any.
    calls_by_user: HashMap<Option<Arc<str>>, usize>,
    latency_baseline: LatencyBaseline,
    selection_sequence: u32,
}

struct Waiter {
    failed_member: Option<Arc<Member>>,
    grant: oneshot::Sender<Arc<Member>>,
}

/// The right to use one of a member's connections.
pub(super) struct Permit {
    scheduler: Arc<Scheduler>,
    member: Arc<Member>,
    key: QueueKey,
}

/// A queued call. Dropping it removes the call from the queue, or releases an unclaimed permit.
struct QueueEntry<'a> {
    scheduler: &'a Arc<Scheduler>,
    key: &'a QueueKey,
    id: EntryId,
    granted: oneshot::Receiver<Arc<Member>>,
}

impl Scheduler {
    pub fn new(members: &Arc<MemberSet>, telemetry: &Arc<Telemetry>) -> Self {
        Self { state: Mutex::default(), members: members.clone(), telemetry: telemetry.clone() }
    }

    pub async fn acquire_permit(
        self: Arc<Self>,
        attempt: Attempt,
    ) -> Result<(Permit, Attempt), UpstreamError> {
        let Attempt { request, failed_member, .. } = &attempt;
        let key = QueueKey {
            user: request.identity.login.user().cloned(),
            is_heavy: is_heavy(&request.call),
            prefers_first_member: Method::from_name(request.call.name())
                .is_some_and(|method| method.uses_token_store)
                && !self.members_share_tokens(),
        };
        let UpstreamConfig { max_queue, queue_wait, .. } = **self.members.config();
        let mut entry = {
            let mut state = self.state.lock();
            // No queued call can use the free capacity, so taking it is fair.
            if let Some(member) = self.reserve_member(&mut state, &key, failed_member.as_ref()) {
                return Ok((Permit { scheduler: self.clone(), member, key }, attempt));
            }
            let (grant, granted) = oneshot::channel();
            let waiter = Waiter { failed_member: failed_member.clone(), grant };
            let id = state.queue.push(&key, waiter, max_queue);
            QueueEntry { scheduler: &self, key: &key, id, granted }
        };
        let member = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(request.cancellation.as_ref().map(|token| token.cancelled())) => {
                return Err(UpstreamError::Cancelled);
            }
            granted = timeout(queue_wait, &mut entry.granted) => match granted {
                Ok(Ok(member)) => member,
                Ok(Err(_)) => return Err(self.reject_call("upstream.max_queue")),
                Err(_) => return Err(self.reject_call("upstream.queue_wait")),
            },
            () = self.members.wait_for_outage_timeout(request.waiting_since) => {
                return Err(UpstreamError::Unavailable);
            }
        };
        drop(entry);
        Ok((Permit { scheduler: self, member, key }, attempt))
    }

    /// Runs `edit`, which may change the members or their health, then dispatches queued calls and
    /// wakes all waiters. No call is scheduled between the edit and the update of derived state.
    pub fn update_members<T>(&self, edit: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        let result = edit();
        self.members.update_derived_state();
        self.dispatch_queue(&mut state);
        self.members.notify_changed();
        result
    }

    /// Runs `read` while no `update_members` is in progress.
    pub fn read_members<T>(&self, read: impl FnOnce(&[Arc<Member>]) -> T) -> T {
        let _state = self.state.lock();
        read(&self.members.load())
    }

    /// Sets whether `member` is drained, and waits until it has no calls or is no longer drained.
    pub async fn drain_member(&self, member: &Member, drained: bool) {
        self.update_members(|| {
            let mut status = member.status.lock();
            if std::mem::replace(&mut status.is_drained, drained) && !drained {
                status.slow_start_since = Some(Instant::now());
            }
        });
        info!("{member} is {}", if drained { "being drained" } else { "no longer drained" });
        let is_done = |status: &MemberStatus| !status.is_drained || status.call_count == 0;
        self.members.wait_until(|| is_done(&member.status.lock()).then_some(())).await;
    }

    pub fn count_calls_in_flight(&self) -> usize {
        self.members.load().iter().map(|member| member.status.lock().call_count).sum()
    }

    pub fn get_queue_length(&self) -> usize {
        self.state.lock().queue.length()
    }

    /// Selects a member as for a light call, but regardless of capacity.
    pub fn select_member_without_permit(&self) -> Option<Arc<Member>> {
        self.select_member(&self.state.lock(), self.members.config().balance, None, None)
    }

    /// Selects the member that is most likely to know a client's delegation token.
    pub fn select_member_for_token(
        &self,
        failed_member: Option<&Arc<Member>>,
    ) -> Option<Arc<Member>> {
        let balance = match self.members_share_tokens() {
            true => self.members.config().balance,
            false => Balance::Priority,
        };
        let mut state = self.state.lock();
        state.selection_sequence = state.selection_sequence.wrapping_add(1);
        self.select_member(&state, balance, None, failed_member)
    }

    pub fn record_latency(&self, member: &Member, method: &Method, elapsed: Duration) {
        let mut state = self.state.lock();
        state.latency_baseline.record_call(method, elapsed, &mut member.status.lock().latency);
    }

    fn reject_call(&self, setting: &'static str) -> UpstreamError {
        self.telemetry.count_limit(setting);
        UpstreamError::Overloaded(setting)
    }

    fn members_share_tokens(&self) -> bool {
        self.members.capabilities().as_ref().is_some_and(|common| common.profile.shares_tokens)
    }

    /// Grants permits to queued calls, starting with the users who have the fewest calls in flight.
    fn dispatch_queue(&self, state: &mut State) {
        while state.queue.length() > 0 {
            let balance = self.members.config().balance;
            let has_capacity = [false, true]
                .map(|is_heavy| self.select_member(state, balance, Some(is_heavy), None).is_some());
            let get_rank = |key: &QueueKey| {
                let call_count = || state.calls_by_user.get(&key.user).copied().unwrap_or(0);
                has_capacity[usize::from(key.is_heavy)].then(call_count)
            };
            let Some((key, waiter)) = state.queue.pop(get_rank) else { return };
            // Neither step fails: members change only under this lock, and a `QueueEntry` keeps its
            // receiver for as long as it is queued.
            let member = self.reserve_member(state, &key, waiter.failed_member.as_ref());
            let _ = member.map(|member| waiter.grant.send(member));
        }
    }

    /// Selects a member and counts the call as in flight. A `Permit` must release the reservation.
    fn reserve_member(
        &self,
        state: &mut State,
        key: &QueueKey,
        failed_member: Option<&Arc<Member>>,
    ) -> Option<Arc<Member>> {
        state.selection_sequence = state.selection_sequence.wrapping_add(1);
        let select =
            |balance| self.select_member(state, balance, Some(key.is_heavy), failed_member);
        let preferred = key.prefers_first_member.then(|| select(Balance::Priority)).flatten();
        let member = preferred.or_else(|| select(self.members.config().balance))?;
        let mut status = member.status.lock();
        status.call_count += 1;
        status.heavy_call_count += usize::from(key.is_heavy);
        drop(status);
        *state.calls_by_user.entry(key.user.clone()).or_default() += 1;
        Some(member)
    }

    /// `is_heavy` is `None` for a connection that needs no permit.
    fn select_member(
        &self,
        state: &State,
        balance: Balance,
        is_heavy: Option<bool>,
        failed_member: Option<&Arc<Member>>,
    ) -> Option<Arc<Member>> {
        let (config, members) = (self.members.config(), self.members.load());
        let (serving, candidates): (SmallVec<&Arc<Member>, 8>, SmallVec<Candidate, 8>) = members
            .iter()
            .filter_map(|member| {
                let has_failed = failed_member.is_some_and(|failed| Arc::ptr_eq(failed, member));
                Some((
                    member,
                    build_candidate(&member.status.lock(), &config, is_heavy, has_failed)?,
                ))
            })
            .unzip();
        match balance::select_member(balance, &candidates, state.selection_sequence) {
            Selection::Member(index) => Some(serving[index].clone()),
            Selection::Wait => None,
        }
    }
}

/// Returns `None` if the member is not serving.
fn build_candidate(
    status: &MemberStatus,
    config: &UpstreamConfig,
    is_heavy: Option<bool>,
    has_failed: bool,
) -> Option<Candidate> {
    let MemberStatus { call_count, heavy_call_count, latency, slow_start_since, .. } = *status;
    let has_capacity = is_heavy.is_none_or(|is_heavy| {
        call_count < config.max_connections.into()
            && !(is_heavy && heavy_call_count >= config.max_heavy_calls.into())
    });
    let weight = match slow_start_since.map(|since| since.elapsed()) {
        Some(elapsed) if elapsed < config.slow_start => {
            elapsed.div_duration_f64(config.slow_start).max(MIN_SLOW_START_WEIGHT)
        }
        _ => 1.0,
    };
    status.is_serving().then_some(Candidate {
        call_count,
        has_capacity,
        latency,
        weight,
        has_failed,
    })
}

impl Permit {
    pub fn member(&self) -> &Arc<Member> {
        &self.member
    }

    pub fn record_latency(&self, method: &Method, elapsed: Duration) {
        self.scheduler.record_latency(&self.member, method, elapsed);
    }

    /// HMS has finished the query once its reply begins, so a slow client must not keep the call
    /// counted against `upstream.max_heavy_calls`.
    pub fn release_heavy_permit(&mut self) {
        if std::mem::take(&mut self.key.is_heavy) {
            let mut state = self.scheduler.state.lock();
            self.member.status.lock().heavy_call_count -= 1;
            self.scheduler.dispatch_queue(&mut state);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.scheduler.state.lock();
        let mut status = self.member.status.lock();
        status.call_count -= 1;
        status.heavy_call_count -= usize::from(self.key.is_heavy);
        let has_drained = status.is_drained && status.call_count == 0;
        drop(status);
        match state.calls_by_user.get_mut(&self.key.user) {
            Some(call_count @ 2..) => *call_count -= 1,
            _ => drop(state.calls_by_user.remove(&self.key.user)),
        }
        self.scheduler.dispatch_queue(&mut state);
        if has_drained {
            self.scheduler.members.notify_changed();
        }
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.scheduler.state.lock().queue.remove(self.key, self.id);
        if let Ok(member) = self.granted.try_recv() {
            drop(Permit { scheduler: self.scheduler.clone(), member, key: self.key.clone() });
        }
    }
}
