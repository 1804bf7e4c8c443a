//! Reads a client's calls within the size limits, and tells the client which limit a call exceeds.

use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::cache::{MemoryBudget, Reservation};
use crate::record;
use crate::thrift::{Message, MessageDecoder, MessageKind, ReadError, Transport, WireError};

/// Larger calls share one memory budget.
const SMALL_CALL_BYTES: usize = 256 * 1024;
/// A client reads only once it has written its whole call, so the rest is discarded for this long.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// The kind of `TApplicationException` that no Java client sends again.
const INVALID_PROTOCOL: i32 = 9;

#[derive(Debug, thiserror::Error)]
pub(super) enum CallReadError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the call is larger than the limit of {0} bytes (limits.max_call_size)")]
    TooLarge(usize),
    #[error(
        "cannot buffer the call: calls over 256 KiB already use {0} bytes (2 x limits.max_call_size), so try again later"
    )]
    BudgetExceeded(usize),
}

impl CallReadError {
    /// Returns the label of the limit that was exceeded.
    pub fn get_limit(&self) -> Option<&'static str> {
        match self {
            Self::TooLarge(_) | Self::BudgetExceeded(_) => Some("limits.max_call_size"),
            Self::Read(ReadError::Wire(WireError::TooDeep)) => Some("nesting"),
            Self::Read(_) => None,
        }
    }
}

/// Cancel safe.
#[derive(Default)]
pub(super) struct CallReader {
    decoder: MessageDecoder,
    large: Option<Box<LargeCall>>,
}

struct LargeCall {
    /// Its header, for the reply if it is rejected.
    header_only: Message,
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl CallReader {
    pub fn is_idle(&self) -> bool {
        self.decoder.is_idle()
    }

    /// Returns the next call, and for a large one its reservation in `budget`.
    pub async fn read_call(
        &mut self,
        stream: &mut dyn Transport,
        budget: &MemoryBudget,
        max_size: usize,
    ) -> Result<(Message, Option<Reservation>), CallReadError> {
        let large = match &mut self.large {
            Some(large) => large,
            none => match self
                .decoder
                .read_message_within(stream, SMALL_CALL_BYTES.min(max_size))
                .await?
            {
                Some(call) => return Ok((call, None)),
                None => none.insert(Box::new(LargeCall {
                    header_only: self
                        .decoder
                        .copy_header()
                        .expect("its size is known from its header"),
                    bytes: Vec::new(),
                    reservation: budget.reserve(max_size.saturating_mul(2)),
                })),
            },
        };
        loop {
            if self.decoder.get_min_length() > max_size {
                return Err(CallReadError::TooLarge(max_size));
            }
            let chunk = self.decoder.read_chunk(stream).await?;
            large.bytes.extend_from_slice(&chunk.bytes);
            if large.bytes.len() > max_size {
                return Err(CallReadError::TooLarge(max_size));
            }
            if !large.reservation.grow(chunk.bytes.len()) {
                return Err(CallReadError::BudgetExceeded(max_size.saturating_mul(2)));
            }
            if chunk.last {
                let LargeCall { header_only, bytes, reservation } =
                    *self.large.take().expect("set above");
                return Ok((
                    Message { header: header_only.header, bytes: bytes.into() },
                    Some(reservation),
                ));
            }
        }
    }

    /// Answers the call that was being read with an exception. Nothing can follow it.
    pub async fn reject_call(self, error: &CallReadError, stream: &mut dyn Transport) {
        let header_only =
            self.large.map(|large| large.header_only).or_else(|| self.decoder.copy_header());
        let Some(call) = header_only else { return };
        drop(self.decoder);
        let (header, body) =
            (&call.header, record! { 1: format!("metafront: {error}"), 2: INVALID_PROTOCOL });
        let reply = Message::new(
            header.encoding,
            MessageKind::Exception,
            call.name(),
            header.sequence,
            &body,
        );
        let _ = tokio::time::timeout(LINGER_TIMEOUT, async {
            stream.write_all(&reply.bytes).await?;
            stream.shutdown().await?;
            tokio::io::copy(stream, &mut tokio::io::sink()).await
        })
        .await;
    }
}
