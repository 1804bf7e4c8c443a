//! Probes each member and checks its health on a separate connection, and ejects and admits it.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{error, info, warn};

use super::catalog::CatalogId;
use super::connection::{Connection, LoginError, build_io_error, with_timeout};
use super::connector::Connector;
use super::election::{self, Admission, Participant};
use super::member::{Health, Member};
use super::member_set::MemberSet;
use super::probe::{ProbeResult, probe_member};
use super::scheduler::Scheduler;
use crate::hms::{Method, calls, is_database_error};
use crate::telemetry::Telemetry;
use crate::thrift::{Encoding, Message, ReadError};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An ejected member's health check stays open for this long, because the member may only be slow.
const CHECK_TIMEOUT: Duration = Duration::from_mins(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
/// A directory service locks an account whose wrong password is retried too often.
const DENIED_LOGIN_INTERVAL: Duration = Duration::from_secs(5);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);
/// A member's database can be replaced without a restart.
const IDENTIFY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a member waits for earlier members whose first probe is still running.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// A member that fails this many consecutive calls is ejected, even if its health checks pass.
const MAX_CONSECUTIVE_FAILURES: u32 = 5;
const FAILURE_EJECTION_TIME: Duration = Duration::from_secs(10);

pub(super) struct HealthChecker {
    members: Arc<MemberSet>,
    scheduler: Arc<Scheduler>,
    connector: Arc<Connector>,
    telemetry: Arc<Telemetry>,
    instance_id: String,
}

impl HealthChecker {
    pub fn new(
        members: &Arc<MemberSet>,
        scheduler: &Arc<Scheduler>,
        connector: &Arc<Connector>,
        telemetry: &Arc<Telemetry>,
    ) -> Self {
        Self {
            members: members.clone(),
            scheduler: scheduler.clone(),
            connector: connector.clone(),
            telemetry: telemetry.clone(),
            instance_id: format!("metafront-{:016x}", fastrand::u64(..)),
        }
    }

    pub fn instance_id(&self) -> &str {
        &self.instance_id
    }

    /// Monitors each member until it is removed or this future is dropped.
    pub async fn run(&self) {
        let mut monitors = FuturesUnordered::new();
        loop {
            let changed = self.members.subscribe_to_change();
            for member in self.members.load().iter().cloned() {
                if !std::mem::replace(&mut member.status.lock().is_monitored, true) {
                    monitors.push(async move {
                        member.removed.run_until_cancelled(self.monitor_member(&member)).await
                    });
                }
            }
            tokio::select! {
                biased;
                () = changed => {}
                Some(_) = monitors.next() => {}
            }
        }
    }

    pub async fn wait_until_probed(&self) {
        let is_probed = |member: &Arc<Member>| {
            let status = member.status.lock();
            status.probe.is_some() || status.error.is_some()
        };
        // The lock ensures that the state derived from each probe is published too.
        let poll = || self.scheduler.read_members(|all| all.iter().all(is_probed).then_some(()));
        self.members.wait_until(poll).await;
    }

    pub fn get_min_latency(&self) -> Duration {
        let get_latency = |member: &Arc<Member>| {
            let status = member.status.lock();
            status.is_serving().then_some(status.last_check_latency)
        };
        self.members.load().iter().filter_map(get_latency).min().unwrap_or_default()
    }

    /// Only a health check readmits the member. `since` is when it was last known to be healthy.
    pub fn eject_member(&self, member: &Member, health: Health, reason: String, since: Instant) {
        self.scheduler.update_members(|| {
            let mut status = member.status.lock();
            status.awaits_admission &= health == Health::Mismatched;
            if health == Health::Mismatched && status.health != health {
                error!("{member} is excluded from the pool: {reason}");
            } else if status.error.is_none() {
                warn!("{member} is unavailable: {reason}");
            }
            if status.health == Health::Up {
                let ejections = "metafront_member_ejections_total";
                self.telemetry.get_member_counter(ejections, &member.address).increment(1);
            }
            (status.health, status.error) = (health, Some(reason));
            status.unavailable_since.get_or_insert(since);
        });
        member.notify_check_finished();
    }

    /// Probes on every reconnect, because a restart may have changed the member's configuration.
    async fn monitor_member(&self, member: &Member) {
        let mut encodings = Encoding::ALL;
        loop {
            let error = match self.connect_and_probe(member, &mut encodings).await {
                Ok((connection, probe)) => tokio::select! {
                    biased;
                    Err(error) = self.run_checks(member, connection, &probe) => error,
                    () = self.wait_for_dns_change(member, probe.endpoint) => continue,
                },
                Err(LoginError::Unreachable(error) | LoginError::Failed(error)) => error,
                Err(LoginError::Denied(reason)) => {
                    self.eject_member(member, Health::Down, reason, Instant::now());
                    sleep(DENIED_LOGIN_INTERVAL).await;
                    continue;
                }
            };
            let is_timeout =
                matches!(&error, ReadError::Io(error) if error.kind() == io::ErrorKind::TimedOut);
            let health = if is_timeout { Health::Unresponsive } else { Health::Down };
            self.eject_member(member, health, error.to_string(), Instant::now());
            sleep(RECONNECT_INTERVAL).await;
        }
    }

    /// Moves the member's encoding to the front of `encodings`, so that it is tried first next time.
    async fn connect_and_probe(
        &self,
        member: &Member,
        encodings: &mut [Encoding],
    ) -> Result<(Connection, Arc<ProbeResult>), LoginError> {
        let mut last_error = build_io_error("the host name resolves to no address").into();
        for endpoint in self.connector.resolve_endpoints(member).await.map_err(ReadError::Io)? {
            for index in 0..encodings.len() {
                let identity = self.connector.build_service_identity(encodings[index]);
                let login =
                    self.connector.connect(member, endpoint, identity.login.as_credential());
                let login = with_timeout(LOGIN_TIMEOUT, "login timeout", async { Ok(login.await) });
                let mut connection = match login.await.unwrap_or_else(|error| Err(error.into())) {
                    Ok(connection) => connection,
                    Err(error) => {
                        last_error = error;
                        break;
                    }
                };
                match probe_member(&mut connection, endpoint, &identity, &self.instance_id).await {
                    Ok(probe) => {
                        encodings.swap(0, index);
                        return Ok((connection, Arc::new(probe)));
                    }
                    Err(LoginError::Failed(error)) => {
                        last_error = LoginError::Failed(build_io_error(format!(
                            "{error} (if the metastore requires Kerberos, a password or TLS, \
                             configure that under [upstream]; HTTP is not supported)"
                        )));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Err(last_error)
    }

    /// Returns once the host name no longer resolves to `endpoint`. Failed lookups are ignored.
    async fn wait_for_dns_change(&self, member: &Member, endpoint: SocketAddr) {
        loop {
            sleep(RESOLVE_INTERVAL).await;
            let endpoints = self.connector.resolve_endpoints(member).await.unwrap_or_default();
            if !endpoints.is_empty() && !endpoints.contains(&endpoint) {
                return;
            }
        }
    }

    /// Runs health checks on `connection` until the member has to be probed again.
    async fn run_checks(
        &self,
        member: &Member,
        mut connection: Connection,
        probe: &Arc<ProbeResult>,
    ) -> Result<!, ReadError> {
        let call = calls::build_health_check(probe.encoding);
        let method =
            Method::from_name(call.name()).expect("the health check is in the method table");
        let mut latency = Duration::ZERO;
        let (mut catalog, mut identified_at) = (None::<CatalogId>, Instant::now());
        loop {
            let sent_at = Instant::now();
            let reply = self.send_check(member, &mut connection, &call, latency).await?;
            latency = sent_at.elapsed();
            let is_admitted = {
                let mut status = member.status.lock();
                status.last_check_succeeded = reply.is_success();
                status.last_check_latency = latency;
                status.is_admitted_with(probe)
            };
            if let Some((reason, duration)) = self.find_ejection_reason(member, &reply, is_admitted)
            {
                self.eject_member(member, Health::Failing, reason, Instant::now());
                sleep(CHECK_INTERVAL).await;
                // An outage ends the ejection early.
                let get_deadline = || match self.members.serving_count() {
                    0 => Some(sent_at),
                    _ => Some(sent_at + duration),
                };
                self.members.sleep_until_deadline(get_deadline).await;
                continue;
            }
            if is_admitted {
                self.scheduler.record_latency(member, method, latency);
                if let Some(catalog) = &catalog
                    && identified_at.elapsed() >= IDENTIFY_INTERVAL
                {
                    self.confirm_catalog(member, &mut connection, probe, catalog, latency).await?;
                    identified_at = Instant::now();
                }
            } else if self.try_admit(member, &mut connection, probe, &mut catalog).await? {
                identified_at = Instant::now();
            } else {
                continue;
            }
            member.status.lock().last_passed_check_at = Some(sent_at);
            member.notify_check_finished();
            member.close_stale_connections();
            tokio::select! {
                biased;
                error = connection.wait_until_closed() => return Err(error),
                () = member.wait_for_check_request() => {}
                () = sleep(CHECK_INTERVAL) => {}
            }
            if member.status.lock().health != Health::Up {
                // A call ejected the member, which refuses new connections but serves existing ones.
                return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
            }
        }
    }

    /// Ejects the member if it answers neither `call` nor any other for `upstream.hang_timeout`.
    /// The only serving member gets at least twice `last_latency`, as its database may be slow.
    async fn send_check(
        &self,
        member: &Member,
        connection: &mut Connection,
        call: &Message,
        last_latency: Duration,
    ) -> Result<Message, ReadError> {
        let mut reply =
            pin!(with_timeout(CHECK_TIMEOUT, "health check timeout", connection.send_call(call)));
        let hang_timeout = self.members.config().hang_timeout;
        let limit = match self.members.serving_count() {
            0 | 1 => hang_timeout.max(2 * last_latency),
            _ => hang_timeout,
        };
        let mut last_progress_at = Instant::now();
        loop {
            if let Ok(reply) = timeout_at(last_progress_at + limit, &mut reply).await {
                return reply;
            }
            match member.status.lock().last_reply_at {
                Some(replied_at) if replied_at > last_progress_at => last_progress_at = replied_at,
                _ => break,
            }
        }
        let reason =
            format!("no response for {limit:.1?} (upstream.hang_timeout = {hang_timeout:?})");
        self.eject_member(member, Health::Unresponsive, reason, last_progress_at);
        reply.await
    }

    /// Returns the reason and the duration of an ejection, given the `reply` to a health check.
    /// An error that the call itself may have caused never ejects the last serving member.
    fn find_ejection_reason(
        &self,
        member: &Member,
        reply: &Message,
        is_admitted: bool,
    ) -> Option<(String, Duration)> {
        let passes_checks = |other: &Arc<Member>| {
            let status = other.status.lock();
            status.is_serving() && status.last_check_succeeded
        };
        if let Some(message) = reply.get_exception_message()
            && (is_database_error(reply) || self.members.load().iter().any(passes_checks))
        {
            // HMS may send a whole stack trace.
            let first_line = message.lines().next().unwrap_or_default();
            return Some((format!("the health check failed with {first_line:?}"), CHECK_INTERVAL));
        }
        let status = member.status.lock();
        let failures = status.consecutive_failures;
        let has_alternative = self.members.serving_count() > status.is_serving().into();
        (is_admitted && has_alternative && failures >= MAX_CONSECUTIVE_FAILURES)
            .then(|| (format!("{failures} consecutive calls failed"), FAILURE_EJECTION_TIME))
    }

    /// Fails if the member no longer reports `catalog`, so that it is probed and identified again.
    async fn confirm_catalog(
        &self,
        member: &Member,
        connection: &mut Connection,
        probe: &ProbeResult,
        catalog: &CatalogId,
        last_latency: Duration,
    ) -> Result<(), ReadError> {
        let Some(call) = catalog.build_confirmation_call(probe.encoding) else { return Ok(()) };
        let reply = self.send_check(member, connection, &call, last_latency).await?;
        match catalog.is_contradicted_by(&reply) {
            true => Err(build_io_error(format!("the member no longer serves {catalog}"))),
            false => Ok(()),
        }
    }

    /// Identifies the member's catalog, updates `catalog`, and admits the member if that matches.
    /// Otherwise ejects the member, and returns false when the next attempt is due.
    async fn try_admit(
        &self,
        member: &Member,
        connection: &mut Connection,
        probe: &Arc<ProbeResult>,
        catalog: &mut Option<CatalogId>,
    ) -> Result<bool, ReadError> {
        let Some(fetched) = CatalogId::fetch(connection, probe).await? else {
            let reason = "a database error prevents identifying the member's catalog".into();
            self.eject_member(member, Health::Failing, reason, Instant::now());
            sleep(CHECK_INTERVAL).await;
            return Ok(false);
        };
        // A failed call must not make a known mismatch look like a match.
        let fetched = fetched.merge(catalog.take());
        let catalog = &*catalog.insert(fetched);
        let Err(reason) = self.request_admission(member, probe, catalog).await else {
            return Ok(true);
        };
        self.eject_member(member, Health::Mismatched, reason, Instant::now());
        let admissible = self.members.wait_until(|| {
            let admission = decide_admission(&self.members.load(), member, catalog, true);
            (!matches!(admission, Admission::Reject { .. })).then_some(())
        });
        tokio::select! {
            biased;
            error = connection.wait_until_closed() => Err(error),
            _ = timeout(IDENTIFY_INTERVAL, admissible) => Ok(false),
        }
    }

    /// Records that `member` reports `catalog`, and waits until it can be admitted or rejected.
    /// Returns the reason for a rejection.
    async fn request_admission(
        &self,
        member: &Member,
        probe: &Arc<ProbeResult>,
        catalog: &CatalogId,
    ) -> Result<(), String> {
        self.scheduler.update_members(|| {
            let mut status = member.status.lock();
            status.admitted_catalog.take_if(|admitted| !admitted.matches(catalog));
            status.awaits_admission = true;
        });
        let deadline = Instant::now() + ELECTION_TIMEOUT;
        loop {
            // One lock covers the decision and the admission, so only one member sets the catalog.
            let outcome = self.scheduler.update_members(|| {
                let members = self.members.load();
                match decide_admission(&members, member, catalog, Instant::now() < deadline) {
                    Admission::Wait => None,
                    Admission::Admit => {
                        self.admit_member(member, probe, catalog);
                        Some(Ok(()))
                    }
                    Admission::Reject { index, admitted_catalog } => Some(Err(format!(
                        "the member serves another catalog ({catalog}) than {} \
                         ({admitted_catalog}): remove one of them from upstream.uris",
                        members[index]
                    ))),
                }
            });
            if let Some(result) = outcome {
                return result;
            }
            let get_deadline =
                || match decide_admission(&self.members.load(), member, catalog, true) {
                    Admission::Wait => Some(deadline),
                    Admission::Admit | Admission::Reject { .. } => Some(Instant::now()),
                };
            self.members.sleep_until_deadline(get_deadline).await;
        }
    }

    /// Runs inside `update_members`, so the member's capabilities apply before its first call.
    fn admit_member(&self, member: &Member, probe: &Arc<ProbeResult>, catalog: &CatalogId) {
        let mut status = member.status.lock();
        if member.removed.is_cancelled() {
            return;
        }
        status.probe = Some(probe.clone());
        if status.health != Health::Up {
            status.slow_start_since = status.error.is_some().then(Instant::now);
        }
        (status.health, status.error, status.unavailable_since) = (Health::Up, None, None);
        (status.admitted_catalog, status.awaits_admission) = (Some(catalog.clone()), false);
        status.consecutive_failures = 0;
        drop(status);
        info!("{member} is up: Hive {}, {} Thrift", probe.version, probe.encoding);
        self.members.record_admission(catalog);
    }
}

/// Runs the election for `member` on a snapshot of `members`.
fn decide_admission(
    members: &[Arc<Member>],
    member: &Member,
    catalog: &CatalogId,
    may_wait: bool,
) -> Admission {
    let take_snapshot = |other: &Arc<Member>| {
        let status = other.status.lock();
        let is_unprobed = status.health == Health::Down && status.error.is_none();
        let is_pending = status.awaits_admission || is_unprobed;
        Participant { admitted_catalog: status.admitted_catalog.clone(), is_pending }
    };
    let participants: Vec<_> = members.iter().map(take_snapshot).collect();
    let earlier_count = members.iter().take_while(|other| !std::ptr::eq(&***other, member)).count();
    election::decide_admission(catalog, &participants, earlier_count, may_wait)
}
