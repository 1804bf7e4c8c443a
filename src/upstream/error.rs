//! Why a call got no reply.

use std::sync::Arc;

use super::member::Member;
use crate::thrift::{Encoding, ReadError};

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("no metastore became available within upstream.wait")]
    Unavailable,
    /// Holds the name of the exceeded setting.
    #[error("the metastores are at capacity, and the call exceeded {0}")]
    Overloaded(&'static str),
    #[error("the client disconnected before the call was sent")]
    Cancelled,
    /// The proxy is not permitted to log in as this user.
    #[error("{0}")]
    Denied(String),
    #[error("cannot reach {member}: {cause}")]
    NotSent { member: Arc<Member>, cause: ReadError },
    /// The metastore may have run the call.
    #[error("no reply from {member}: {cause}")]
    ReplyLost { member: Arc<Member>, cause: ReadError },
    #[error("the client uses {client} Thrift, but {member} uses {metastore}")]
    EncodingMismatch { member: Arc<Member>, client: Encoding, metastore: Encoding },
}

impl UpstreamError {
    pub fn may_have_run(&self) -> bool {
        match self {
            Self::Unavailable
            | Self::Overloaded(_)
            | Self::Cancelled
            | Self::Denied(_)
            | Self::NotSent { .. } => false,
            Self::ReplyLost { .. } | Self::EncodingMismatch { .. } => true,
        }
    }
}
