//! Connections outside the pool's limits and queue: for the notification log, and for token logins.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::connection::{Connection, with_timeout};
use super::connector::Connector;
use super::error::UpstreamError;
use super::identity::Identity;
use super::member::Member;
use super::member_set::MemberSet;
use super::network::Link;
use super::probe::ProbeResult;
use super::reuse::ConnectionState;
use super::scheduler::Scheduler;
use super::sender::{CallSender, report_lost_reply};
use super::timeout::CallTimeout;
use crate::hms::Method;
use crate::security::TokenChallenge;
use crate::thrift::Message;

const MAX_CHALLENGE_ATTEMPTS: usize = 3;

/// A connection to one member, for internal calls that must not wait for a permit.
pub struct UnpooledConnection {
    members: Arc<MemberSet>,
    sender: Arc<CallSender>,
    member: Arc<Member>,
    probe: Arc<ProbeResult>,
    identity: Identity,
    /// `None` after a call that left it dirty or unanswered. The next call opens another.
    connection: Option<Connection>,
}

impl UnpooledConnection {
    pub(super) async fn open(
        members: &Arc<MemberSet>,
        sender: &Arc<CallSender>,
        member: Arc<Member>,
        identity: Identity,
    ) -> Result<Self, UpstreamError> {
        let (probe, timeout) = (member.get_probe_result(), CallTimeout::for_internal_call());
        let connection = Some(sender.open_connection(&member, &probe, &identity, timeout).await?);
        let (members, sender) = (members.clone(), sender.clone());
        Ok(Self { members, sender, member, probe, identity, connection })
    }

    /// Fails once the member is drained, ejected or probed again, so that the caller reconnects.
    pub async fn send_call(&mut self, call: &Message) -> Result<Message, UpstreamError> {
        let Self { members, sender, member, probe, identity, .. } = self;
        if !member.status.lock().is_serving_with(probe) {
            return Err(UpstreamError::Unavailable);
        }
        let timeout = CallTimeout::for_internal_call();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => sender.open_connection(member, probe, identity, timeout).await?,
        };
        let reply = timeout.run(members, member, connection.send_call(call)).await;
        let reply = reply.map_err(|cause| report_lost_reply(member, cause))?;
        // A read inside a leaked transaction could miss newer events.
        let state = ConnectionState::after_reply(Method::from_name(call.name()), &reply);
        self.connection = (state == ConnectionState::Clean).then_some(connection);
        Ok(reply)
    }
}

/// A handshake in which a member is waiting for the client's response.
pub struct PendingChallenge {
    pub challenge: TokenChallenge<Box<dyn Link>>,
    /// Must be held until the handshake ends.
    pub permit: OwnedSemaphorePermit,
}

pub(super) async fn request_token_challenge(
    members: &MemberSet,
    scheduler: &Scheduler,
    connector: &Connector,
) -> Result<PendingChallenge, UpstreamError> {
    let (mut failed_member, mut retries) = (None, 1..MAX_CHALLENGE_ATTEMPTS);
    loop {
        let select_member = || scheduler.select_member_for_token(failed_member.as_ref());
        let member = members.wait_unless_outage(Some(Instant::now()), select_member).await?;
        let permit = member.acquire_handshake_permit().await;
        let handshake = connector.start_token_handshake(&member);
        match with_timeout(members.config().hang_timeout, "upstream.hang_timeout", handshake).await
        {
            Ok(challenge) => return Ok(PendingChallenge { challenge, permit }),
            Err(cause) if retries.next().is_none() => {
                return Err(UpstreamError::NotSent { member, cause });
            }
            Err(_) => member.request_health_check(),
        }
        failed_member = Some(member);
    }
}
