//! One connection to a metastore.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::identity::Identity;
use super::network::Link;
use crate::security::{SecurityError, Stream};
use crate::thrift::{Chunk, Message, MessageDecoder, MessageKind, ReadError};

pub(super) struct Connection {
    stream: Stream<Box<dyn Link>>,
    decoder: MessageDecoder,
}

impl Connection {
    pub fn new(stream: Stream<Box<dyn Link>>) -> Self {
        Self { stream, decoder: MessageDecoder::default() }
    }

    pub async fn apply_identity(&mut self, identity: &Identity) -> Result<(), ReadError> {
        for call in identity.iter_setup_calls() {
            // After a failed setup, later calls would run as the wrong user.
            if !self.send_call(call).await?.is_success() {
                return Err(build_io_error(format!("the setup call {} failed", call.name())));
            }
        }
        Ok(())
    }

    /// Writes `call` and reads its whole reply.
    pub async fn send_call(&mut self, call: &Message) -> Result<Message, ReadError> {
        self.write_call(call).await?;
        Ok(self.read_reply(call, usize::MAX).await?.expect("no reply exceeds usize::MAX bytes"))
    }

    pub async fn write_call(&mut self, call: &Message) -> io::Result<()> {
        self.stream.write_all(&call.bytes).await?;
        self.stream.flush().await
    }

    /// Returns `None` if the reply exceeds `max_bytes` and must be read with `read_chunk`.
    pub async fn read_reply(
        &mut self,
        call: &Message,
        max_bytes: usize,
    ) -> Result<Option<Message>, ReadError> {
        let reply = self.decoder.read_message_within(&mut self.stream, max_bytes).await?;
        let header = reply.as_ref().map(|reply| &reply.header).or(self.decoder.header());
        let matches_call = header.is_some_and(|header| {
            matches!(header.kind, MessageKind::Reply | MessageKind::Exception)
                && (header.sequence, header.encoding)
                    == (call.header.sequence, call.header.encoding)
        });
        if !matches_call {
            let name = call.name();
            return Err(build_io_error(format!(
                "received a message that is not the reply to {name}"
            )));
        }
        Ok(reply)
    }

    pub async fn read_chunk(&mut self) -> Result<Chunk, ReadError> {
        self.decoder.read_chunk(&mut self.stream).await
    }

    /// Returns when the peer closes the connection or sends unsolicited data. Cancel safe.
    pub async fn wait_until_closed(&mut self) -> ReadError {
        self.read_chunk().await.err().unwrap_or_else(|| build_io_error("received unsolicited data"))
    }

    pub fn is_reusable(&mut self) -> bool {
        self.decoder.is_idle()
            && !self.stream.has_buffered_input()
            && self.stream.get_mut().is_open_and_idle()
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LoginError {
    /// No TCP connection was established.
    #[error(transparent)]
    Unreachable(ReadError),
    /// The failure is permanent, so a retry would fail too.
    #[error("{0}")]
    Denied(String),
    #[error(transparent)]
    Failed(#[from] ReadError),
}

impl From<SecurityError> for LoginError {
    fn from(error: SecurityError) -> Self {
        match error {
            SecurityError::AuthenticationFailed(_) => Self::Denied(error.to_string()),
            other => Self::Failed(build_io_error(other.to_string())),
        }
    }
}

pub(super) fn build_io_error(message: impl Into<String>) -> ReadError {
    io::Error::other(message.into()).into()
}

/// `limit_name` identifies `limit` in the error message.
pub(super) async fn with_timeout<T>(
    limit: Duration,
    limit_name: &str,
    operation: impl Future<Output = Result<T, ReadError>>,
) -> Result<T, ReadError> {
    tokio::time::timeout(limit, operation).await.unwrap_or_else(|_| {
        let message = format!("timed out after {limit:?} ({limit_name})");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}
