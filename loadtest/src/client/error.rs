//! The ways in which a single call can fail.

use std::io;
use std::time::Duration;

use metafront::thrift::{Message, MessageKind, ReadError};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The target replied with an exception. The connection remains usable.
    #[error("{message}")]
    Exception { message: String, bytes: usize },
    /// The write filter blocked the call.
    #[error("not sent: {0}")]
    Blocked(&'static str),
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("no reply within {0:?}")]
    Timeout(Duration),
}

impl CallError {
    pub(super) fn from_exception(reply: &Message, bytes: usize) -> Self {
        let message =
            reply.get_exception_message().unwrap_or("an exception with no message").to_owned();
        Self::Exception { message, bytes }
    }

    pub fn is_connection_error(&self) -> bool {
        match self {
            Self::Exception { .. } | Self::Blocked(_) => false,
            Self::Connect(_) | Self::Read(_) | Self::Timeout(_) => true,
        }
    }
}

pub(super) fn expect_reply(kind: MessageKind) -> Result<(), ReadError> {
    match kind {
        MessageKind::Reply | MessageKind::Exception => Ok(()),
        MessageKind::Call | MessageKind::Oneway => {
            Err(io::Error::other("the target sent a call instead of a reply").into())
        }
    }
}
