//! One attempt of a call on one member: gets a connection, sends the call and reads the reply.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::connection::{Connection, LoginError, build_io_error};
use super::connector::Connector;
use super::error::UpstreamError;
use super::health_check::HealthChecker;
use super::identity::Identity;
use super::member::{Health, Member, PooledConnection};
use super::member_set::MemberSet;
use super::probe::ProbeResult;
use super::request::{Attempt, CallKind, Request};
use super::reuse::ConnectionState;
use super::scheduler::Permit;
use super::timeout::CallTimeout;
use crate::hms::bridge::{Replacement, rewrite_like_patterns};
use crate::hms::{Method, calls};
use crate::telemetry::{Telemetry, get_method_label};
use crate::thrift::{Chunk, Message, ReadError};

/// A reply up to this size is buffered, so that a read can be retried if the reply is truncated.
const MAX_BUFFERED_REPLY_BYTES: usize = 64 * 1024;
/// Bytes of a streamed reply that are kept beyond the length of the call's header.
const PREFIX_EXTRA_BYTES: usize = 16;
/// A connection that was idle for longer is pinged before a write, which cannot be retried.
const MAX_IDLE_WITHOUT_PING: Duration = Duration::from_millis(250);
/// A client that sends a call and closes immediately still expects the call to run.
const CANCELLATION_GRACE_PERIOD: Duration = Duration::from_millis(100);
/// A server that uses another encoding may wait indefinitely for the rest of a call.
const ENCODING_MISMATCH_TIMEOUT: Duration = Duration::from_secs(3);

pub enum UpstreamReply {
    Buffered(Message),
    Streaming(Box<ReplyStream>),
    /// The call was oneway.
    None,
}

pub(super) struct CompletedAttempt {
    pub reply: UpstreamReply,
    pub member: Arc<Member>,
    pub attempt: Attempt,
}

pub(super) struct CallSender {
    members: Arc<MemberSet>,
    connector: Arc<Connector>,
    health_checker: Arc<HealthChecker>,
    telemetry: Arc<Telemetry>,
}

impl CallSender {
    pub fn new(
        members: &Arc<MemberSet>,
        connector: &Arc<Connector>,
        health_checker: &Arc<HealthChecker>,
        telemetry: &Arc<Telemetry>,
    ) -> Self {
        Self {
            members: members.clone(),
            connector: connector.clone(),
            health_checker: health_checker.clone(),
            telemetry: telemetry.clone(),
        }
    }

    pub async fn send_attempt(
        &self,
        permit: Permit,
        attempt: Attempt,
    ) -> Result<CompletedAttempt, UpstreamError> {
        let member = permit.member().clone();
        let client = attempt.request.identity.encoding;
        let metastore = member.get_probe_result().encoding;
        let call = self.call_member(permit, &attempt);
        let result = match client == metastore {
            true => call.await,
            false => Box::pin(tokio::time::timeout(ENCODING_MISMATCH_TIMEOUT, call))
                .await
                .unwrap_or(Err(UpstreamError::Unavailable)),
        };
        match result {
            Ok(reply) => Ok(CompletedAttempt { reply, member, attempt }),
            Err(_) if client != metastore => {
                Err(UpstreamError::EncodingMismatch { member, client, metastore })
            }
            Err(error) => {
                if error.may_have_run() {
                    member.record_failure();
                }
                Err(error)
            }
        }
    }

    async fn call_member(
        &self,
        mut permit: Permit,
        attempt: &Attempt,
    ) -> Result<UpstreamReply, UpstreamError> {
        let Request { call: original, kind, waiting_since, cancellation, .. } = &attempt.request;
        let member = permit.member();
        let connect_timeout = CallTimeout {
            can_fail_over: !attempt.is_last,
            waits_during_outage: waiting_since.is_some(),
            ..CallTimeout::for_internal_call()
        };
        let mut pooled = self.acquire_connection(member, &attempt.request, connect_timeout).await?;
        if cancellation.as_ref().is_some_and(|token| token.is_cancelled())
            && waiting_since.is_some_and(|since| since.elapsed() > CANCELLATION_GRACE_PERIOD)
        {
            member.put_idle_connection(pooled);
            return Err(UpstreamError::Cancelled);
        }

        // Members can differ in version, so the call is translated only after one is selected.
        let profile = self.members.config().hive4_bridge.then_some(&pooled.probe.profile);
        let replacement = profile.and_then(|profile| Replacement::from_call(original, profile));
        let rewritten =
            profile.and_then(|profile| rewrite_like_patterns(original, profile.dialect));
        let call =
            replacement.as_ref().map(|new| &new.call).or(rewritten.as_ref()).unwrap_or(original);
        let max_bytes = if replacement.is_some() { usize::MAX } else { MAX_BUFFERED_REPLY_BYTES };

        let method = Method::from_name(call.name());
        let labels = [("method", get_method_label(method))];
        self.telemetry.get_counter("metafront_upstream_calls_total", &labels).increment(1);
        member.calls_total.increment(1);
        let timeout = CallTimeout {
            started_at: Instant::now(),
            limit: self.members.config().reply_timeout,
            limit_name: "upstream.reply_timeout",
            is_abortable: kind.is_idempotent(),
            ..connect_timeout
        };
        let reply = timeout.run(&self.members, member, async {
            pooled.connection.write_call(call).await?;
            match kind {
                CallKind::Oneway => Ok(None),
                _ => pooled.connection.read_reply(call, max_bytes).await,
            }
        });
        let reply = reply.await.map_err(|cause| report_lost_reply(member, cause))?;
        // HMS replies to an unknown oneway method, so the connection cannot be reused.
        if *kind == CallKind::Oneway {
            return Ok(UpstreamReply::None);
        }
        member.status.lock().last_reply_at = Some(Instant::now());
        let Some(reply) = reply else {
            permit.release_heavy_permit();
            return Ok(UpstreamReply::Streaming(Box::new(ReplyStream {
                lease: Some((pooled, permit)),
                members: self.members.clone(),
                timeout,
                method,
                prefix: Vec::new(),
                prefix_length: call.header.body_start + PREFIX_EXTRA_BYTES,
            })));
        };
        if let Some(method) = method.filter(|_| reply.is_success()) {
            permit.record_latency(method, timeout.started_at.elapsed());
        }
        if *kind != CallKind::Setting {
            release_connection(member, pooled, ConnectionState::after_reply(method, &reply));
        }
        Ok(UpstreamReply::Buffered(match replacement {
            Some(replacement) => replacement.restore_reply(original, &reply),
            None => reply,
        }))
    }

    async fn acquire_connection(
        &self,
        member: &Arc<Member>,
        request: &Request,
        timeout: CallTimeout,
    ) -> Result<PooledConnection, UpstreamError> {
        let identity = &request.identity;
        let max_connections = self.members.config().max_connections.into();
        let idle = member.take_idle_connection(identity, max_connections);
        if let Some(mut idle) = idle.filter(|_| !request.requires_new_connection) {
            if request.kind == CallKind::Read || idle.idle_since.elapsed() < MAX_IDLE_WITHOUT_PING {
                return Ok(idle);
            }
            // A firewall may have dropped the connection, or HMS may be closing it.
            let ping = calls::build_ping(identity.encoding);
            let limit = self.members.config().hang_timeout;
            let timeout = CallTimeout { limit, limit_name: "upstream.hang_timeout", ..timeout };
            let reply = timeout.run(&self.members, member, idle.connection.send_call(&ping)).await;
            let Err(error) = reply else { return Ok(idle) };
            if !member.passes_next_health_check().await {
                let message = format!("the member is unhealthy, and a ping failed: {error}");
                return Err(report_not_sent(member, build_io_error(message)));
            }
        }
        self.telemetry.get_counter("metafront_upstream_connections_total", &[]).increment(1);
        let probe = member.get_probe_result();
        let connection = Box::pin(self.open_connection(member, &probe, identity, timeout)).await?;
        let identity = identity.clone();
        Ok(PooledConnection { identity, probe, connection, idle_since: Instant::now() })
    }

    /// Opens a connection for `identity`, and ejects `member` if it is unreachable.
    pub async fn open_connection(
        &self,
        member: &Arc<Member>,
        probe: &ProbeResult,
        identity: &Identity,
        timeout: CallTimeout,
    ) -> Result<Connection, UpstreamError> {
        let started_at = Instant::now();
        let login = async { Ok(self.connector.log_in(member, probe, identity).await) };
        let cause = match timeout.run(&self.members, member, login).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(LoginError::Denied(message))) => return Err(UpstreamError::Denied(message)),
            Ok(Err(LoginError::Unreachable(cause))) => {
                if is_remote_failure(&cause) {
                    let reason = cause.to_string();
                    self.health_checker.eject_member(member, Health::Down, reason, started_at);
                } else {
                    self.members.close_idle_connections();
                }
                cause
            }
            // One client can cause a failed login, so that must not eject the member.
            Ok(Err(LoginError::Failed(cause))) | Err(cause) => cause,
        };
        Err(report_not_sent(member, cause))
    }
}

/// False if this process may have run out of file descriptors, ports or memory.
fn is_remote_failure(error: &ReadError) -> bool {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
    matches!(error, ReadError::Io(error)
        if [ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut].contains(&error.kind()))
}

/// The only path back into the pool for a connection that has carried a client's call.
fn release_connection(member: &Member, pooled: PooledConnection, state: ConnectionState) {
    if state == ConnectionState::Clean {
        member.put_idle_connection(PooledConnection { idle_since: Instant::now(), ..pooled });
    }
}

fn report_not_sent(member: &Arc<Member>, cause: ReadError) -> UpstreamError {
    member.request_health_check();
    UpstreamError::NotSent { member: member.clone(), cause }
}

pub(super) fn report_lost_reply(member: &Arc<Member>, cause: ReadError) -> UpstreamError {
    member.request_health_check();
    UpstreamError::ReplyLost { member: member.clone(), cause }
}

/// A large reply that is still arriving. Dropping it closes its connection.
pub struct ReplyStream {
    /// `None` after the last chunk.
    lease: Option<(PooledConnection, Permit)>,
    members: Arc<MemberSet>,
    timeout: CallTimeout,
    method: Option<&'static Method>,
    /// The header and the start of the first field, which distinguish a result from an exception.
    prefix: Vec<u8>,
    prefix_length: usize,
}

impl ReplyStream {
    /// Returns the next chunk of the reply, starting with its header, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        let Some((pooled, permit)) = &mut self.lease else { return Ok(None) };
        let member = permit.member();
        self.timeout.last_progress_at = Instant::now();
        let chunk = self.timeout.run(&self.members, member, pooled.connection.read_chunk()).await;
        let Chunk { bytes, last } = chunk.map_err(|cause| report_lost_reply(member, cause))?;
        let missing_length = self.prefix_length - self.prefix.len();
        self.prefix.extend_from_slice(&bytes[..missing_length.min(bytes.len())]);
        if let Some((pooled, permit)) = self.lease.take_if(|_| last) {
            let state = ConnectionState::after_stream(self.method, &self.prefix);
            release_connection(permit.member(), pooled, state);
        }
        Ok(Some(bytes))
    }
}
