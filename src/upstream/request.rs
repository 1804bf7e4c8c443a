//! A call to be sent upstream.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::identity::Identity;
use super::member::Member;
use crate::thrift::Message;

/// One call, and the identity that it runs as.
#[derive(Clone)]
pub struct Request {
    pub identity: Arc<Identity>,
    pub call: Message,
    pub kind: CallKind,
    /// When the client began to wait. With `None`, the call fails immediately in an outage.
    pub waiting_since: Option<Instant>,
    /// Cancels the call if it has not been sent. A sent call always runs to completion.
    pub cancellation: Option<CancellationToken>,
    /// Forces a new login, so that HMS authenticates the credentials again.
    pub requires_new_connection: bool,
}

impl Request {
    pub fn new(identity: &Arc<Identity>, call: &Message, kind: CallKind) -> Self {
        Self {
            identity: identity.clone(),
            call: call.clone(),
            kind,
            waiting_since: Some(Instant::now()),
            cancellation: None,
            requires_new_connection: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// May be sent again.
    Read,
    /// Never sent twice.
    Write,
    /// Changes the connection's state, so the connection is not reused.
    Setting,
    Oneway,
}

impl CallKind {
    pub(super) fn is_idempotent(self) -> bool {
        matches!(self, Self::Read | Self::Setting)
    }
}

#[derive(Clone)]
pub(super) struct Attempt {
    pub request: Request,
    /// The member on which the previous attempt failed.
    pub failed_member: Option<Arc<Member>>,
    /// The last attempt cannot fail over, so it waits longer for an ejected member.
    pub is_last: bool,
}
