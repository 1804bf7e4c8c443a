//! The public interface of the pool.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;
use tokio::time::Instant;
use tower::retry::budget::TpsBudget;
use tower::{ServiceBuilder, ServiceExt};

use super::capabilities::PoolCapabilities;
use super::connector::Connector;
use super::error::UpstreamError;
use super::health_check::HealthChecker;
use super::identity::{Identity, Login};
use super::member::MemberReport;
use super::member_set::MemberSet;
use super::network::Network;
use super::request::{Attempt, CallKind, Request};
use super::retry::{self, RetryPolicy};
use super::scheduler::Scheduler;
use super::sender::{CallSender, UpstreamReply};
use super::unpooled::{PendingChallenge, UnpooledConnection, request_token_challenge};
use crate::clock::Clock;
use crate::config::{Address, UpstreamConfig};
use crate::hms::{ServerProfile, calls};
use crate::security::{Secret, SecurityConnector};
use crate::telemetry::Telemetry;
use crate::thrift::Encoding;

pub struct Pool {
    members: Arc<MemberSet>,
    scheduler: Arc<Scheduler>,
    connector: Arc<Connector>,
    health_checker: Arc<HealthChecker>,
    sender: Arc<CallSender>,
    retry_budget: TpsBudget,
    telemetry: Arc<Telemetry>,
}

impl Pool {
    pub fn new(
        config: UpstreamConfig,
        network: Arc<dyn Network>,
        security: SecurityConnector,
        clock: Arc<Clock>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let members = Arc::new(MemberSet::new(config.clone(), clock, &telemetry));
        let scheduler = Arc::new(Scheduler::new(&members, &telemetry));
        let connector = Arc::new(Connector::new(&members, network, security));
        let health_checker =
            Arc::new(HealthChecker::new(&members, &scheduler, &connector, &telemetry));
        let sender = Arc::new(CallSender::new(&members, &connector, &health_checker, &telemetry));
        let retry_budget = retry::build_budget(&config);
        scheduler.update_members(|| members.reconfigure(config));
        Self { members, scheduler, connector, health_checker, sender, retry_budget, telemetry }
    }

    /// Sends a call to a healthy member, and retries on another if that is safe.
    pub async fn send(&self, request: Request) -> Result<UpstreamReply, UpstreamError> {
        ServiceBuilder::new()
            .retry(RetryPolicy::new(&self.retry_budget, &self.telemetry))
            .and_then(retry::classify_reply)
            .and_then(|(permit, attempt)| self.sender.send_attempt(permit, attempt))
            .service_fn(|attempt| self.scheduler.clone().acquire_permit(attempt))
            .oneshot(Attempt { request, failed_member: None, is_last: false })
            .await
    }

    /// Has HMS authenticate `password` on a new connection, which then serves `user`.
    pub async fn authenticate_password(
        &self,
        user: &str,
        password: &Secret,
    ) -> Result<(), UpstreamError> {
        let encoding = self.wait_for_capabilities().await?.encoding;
        let identity = Identity::new(encoding, Login::Password(user.into(), password.clone()));
        let ping = Request::new(&Arc::new(identity), &calls::build_ping(encoding), CallKind::Read);
        self.send(Request { requires_new_connection: true, ..ping }).await.map(drop)
    }

    /// Starts the handshake in which HMS authenticates a client's delegation token.
    pub async fn request_token_challenge(&self) -> Result<PendingChallenge, UpstreamError> {
        request_token_challenge(&self.members, &self.scheduler, &self.connector).await
    }

    pub async fn open_unpooled(
        &self,
        encoding: Encoding,
    ) -> Result<UnpooledConnection, UpstreamError> {
        let select_member = || self.scheduler.select_member_without_permit();
        let member = self.members.wait_unless_outage(Some(Instant::now()), select_member).await?;
        let identity = self.service_identity(encoding);
        UnpooledConnection::open(&self.members, &self.sender, member, identity).await
    }

    /// Keeps the members' health current until the future is dropped.
    pub async fn run_health_checks(&self) {
        self.health_checker.run().await;
    }

    /// Retained members keep their connections. Writes on a removed member run to completion.
    pub fn reconfigure(&self, config: UpstreamConfig) {
        self.scheduler.update_members(|| self.members.reconfigure(config));
    }

    /// Stops sending calls to a member and waits for those in flight, or, if `drained` is false,
    /// resumes. Returns `None` if no member has `address`.
    pub async fn drain_member(&self, address: &Address, drained: bool) -> Option<MemberReport> {
        let member = self.members.load().iter().find(|member| member.address == *address)?.clone();
        self.scheduler.drain_member(&member, drained).await;
        Some(member.build_report())
    }

    /// Frees file descriptors when the process has run out of them.
    pub fn close_idle_connections(&self) {
        self.members.close_idle_connections();
    }

    /// Waits until the probe of each member has either succeeded or failed.
    pub async fn wait_until_probed(&self) {
        self.health_checker.wait_until_probed().await;
    }

    pub async fn wait_for_next_epoch(&self, epoch: u64) {
        self.members.wait_until(|| (self.members.epoch() > epoch).then_some(())).await;
    }

    /// Waits, for at most `upstream.wait`, until some member accepts calls.
    pub async fn wait_until_available(
        &self,
        waiting_since: Option<Instant>,
    ) -> Result<(), UpstreamError> {
        let poll = || (self.members.serving_count() > 0).then_some(());
        self.members.wait_unless_outage(waiting_since, poll).await
    }

    /// Waits, for at most `upstream.wait`, until some member has been admitted.
    pub async fn wait_for_capabilities(&self) -> Result<Arc<PoolCapabilities>, UpstreamError> {
        let poll = || self.members.capabilities().clone();
        self.members.wait_unless_outage(Some(Instant::now()), poll).await
    }

    /// Returns once a call has waited `upstream.wait` with every member unavailable.
    pub async fn wait_for_outage_timeout(&self, waiting_since: Option<Instant>) {
        self.members.wait_for_outage_timeout(waiting_since).await;
    }

    /// Replaces `capabilities` if it is outdated. Otherwise writes no shared memory.
    pub fn refresh_capabilities(&self, capabilities: &mut Arc<PoolCapabilities>) {
        if let Some(current) = &*self.members.capabilities()
            && !Arc::ptr_eq(current, capabilities)
        {
            *capabilities = current.clone();
        }
    }

    pub fn capabilities(&self) -> Option<Arc<PoolCapabilities>> {
        self.members.capabilities().clone()
    }

    pub fn profile(&self) -> Option<ServerProfile> {
        self.members.capabilities().as_ref().map(|capabilities| capabilities.profile.clone())
    }

    pub fn config(&self) -> Guard<Arc<UpstreamConfig>> {
        self.members.config()
    }

    pub fn report_members(&self) -> Vec<MemberReport> {
        self.members.load().iter().map(|member| member.build_report()).collect()
    }

    /// Increases each time a member is admitted.
    pub fn membership_epoch(&self) -> u64 {
        self.members.epoch()
    }

    /// The number of members that are up and not drained.
    pub fn healthy_member_count(&self) -> usize {
        self.members.serving_count()
    }

    /// The latency of the last health check, which reaches the database, on the fastest member.
    pub fn health_check_latency(&self) -> Duration {
        self.health_checker.get_min_latency()
    }

    pub fn calls_in_flight(&self) -> usize {
        self.scheduler.count_calls_in_flight()
    }

    pub fn queue_length(&self) -> usize {
        self.scheduler.get_queue_length()
    }

    /// Unique to this pool and sent in each probe, so that the proxy can detect a loop.
    pub fn instance_id(&self) -> &str {
        self.health_checker.instance_id()
    }

    /// The identity of the proxy's internal calls.
    pub fn service_identity(&self, encoding: Encoding) -> Identity {
        self.connector.build_service_identity(encoding)
    }

    pub fn security_connector(&self) -> &SecurityConnector {
        self.connector.security()
    }
}
