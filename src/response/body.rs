//! The bytes of a reply: buffered, encoded from a partition index, or streamed from HMS.

use std::mem::take;

use bytes::Bytes;

use super::{DownloadEnd, DownloadReader};
use crate::partition_index::ReplyEncoder;
use crate::thrift::{Encoding, Message, MessageKind, Value};
use crate::upstream::{ReplyStream, UpstreamError, UpstreamReply};

/// A payload up to this size is copied behind its header, which is cheaper than a vectored write.
const MAX_COPIED_BYTES: usize = 16 * 1024;
/// Each write has a fixed cost, but each client that streams holds one buffer of this size.
const ENCODER_BUFFER_BYTES: usize = 256 * 1024;
/// These take about a third of a millisecond. Yielding wakes another thread, which is expensive.
const BUFFERS_PER_YIELD: usize = 4;

/// Why a call gets no complete reply. The transport closes the connection, as HMS would.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the reply of {0} bytes does not fit in a Thrift frame")]
    FrameTooLarge(usize),
    #[error("the client changed its Thrift encoding from {expected} to {actual}")]
    EncodingChanged { expected: Encoding, actual: Encoding },
    #[error("{0}")]
    ProtocolViolation(&'static str),
}

/// One whole Thrift message, header included. It is empty for a oneway call.
#[derive(Default)]
pub struct Body {
    /// Sent in this order, before the rest.
    buffered: [Bytes; 2],
    rest: Option<Source>,
    /// The chunk that `read_chunk` last returned.
    current: [Bytes; 2],
    has_overflowed: bool,
}

enum Source {
    Encoder(Box<EncoderState>),
    Upstream(Box<ReplyStream>),
    Download(Box<DownloadReader>),
}

struct EncoderState {
    encoder: ReplyEncoder,
    buffer: Vec<u8>,
    buffer_count: usize,
    is_finished: bool,
}

impl Body {
    /// Answers `call` with the payload of `reply`, which HMS sent for an equivalent call.
    pub fn from_shared_reply(call: &Message, reply: &Message) -> Self {
        let payload = reply.body().raw;
        if payload.len() <= MAX_COPIED_BYTES {
            return Self::from_payload(call, reply.header.kind, payload);
        }
        let mut header = Vec::with_capacity(call.header.body_start);
        call.write_reply_header(reply.header.kind, payload.len(), &mut header);
        Self { buffered: [header.into(), reply.bytes.slice_ref(payload)], ..Self::default() }
    }

    pub fn from_value(call: &Message, kind: MessageKind, value: &Value) -> Self {
        let mut payload = Vec::new();
        value.encode(call.header.encoding.protocol, &mut payload);
        Self::from_payload(call, kind, &payload)
    }

    pub fn from_encoder(call: &Message, encoder: ReplyEncoder) -> Result<Self, CallError> {
        let length = if call.header.encoding.framed { encoder.compute_length() } else { 0 };
        if i32::try_from(length + call.header.body_start).is_err() {
            return Err(CallError::FrameTooLarge(length));
        }
        let estimated_length = encoder.item_count().saturating_add(1).saturating_mul(2048);
        let mut buffer = Vec::with_capacity(estimated_length.min(ENCODER_BUFFER_BYTES + 16 * 1024));
        call.write_reply_header(MessageKind::Reply, length, &mut buffer);
        let state = EncoderState { encoder, buffer, buffer_count: 0, is_finished: false };
        Ok(Self { rest: Some(Source::Encoder(Box::new(state))), ..Self::default() })
    }

    /// `head` is the part of the reply that has already been read from `stream`.
    pub fn from_stream(head: Bytes, stream: Box<ReplyStream>) -> Self {
        Self { rest: Some(Source::Upstream(stream)), ..head.into() }
    }

    fn from_payload(call: &Message, kind: MessageKind, payload: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(call.header.body_start + payload.len());
        call.write_reply_header(kind, payload.len(), &mut bytes);
        bytes.extend_from_slice(payload);
        Bytes::from(bytes).into()
    }

    /// Returns the whole reply if it is buffered in one piece.
    pub fn as_message(&self) -> Option<Message> {
        let [bytes, tail] = &self.buffered;
        (self.rest.is_none() && tail.is_empty()).then(|| Message::parse(bytes.clone()))?
    }

    /// Replaces the reply with a rewritten one.
    pub fn replace_bytes(&mut self, bytes: Bytes) {
        *self = Self { has_overflowed: self.has_overflowed, ..bytes.into() };
    }

    /// Whether a reply that was being buffered for the cache has proved too large for it.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Returns the next bytes in two parts, for a vectored write, or `None` after the last.
    /// HMS is read no faster than this is called, except for a download.
    pub async fn read_chunk(&mut self) -> Result<Option<[&[u8]; 2]>, CallError> {
        self.current = take(&mut self.buffered);
        if self.current[0].is_empty() {
            match self.rest {
                None => return Ok(None),
                Some(Source::Encoder(ref mut state)) => {
                    return Ok(state.encode_chunk().await.map(|chunk| [chunk, &[]]));
                }
                // Boxed, so that an idle connection does not carry the state of a stream.
                Some(_) => match Box::pin(self.receive_chunk()).await? {
                    Some(chunk) => self.current[0] = chunk,
                    None => return Ok(None),
                },
            }
        }
        Ok(Some([&self.current[0], &self.current[1]]))
    }

    async fn receive_chunk(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        match &mut self.rest {
            Some(Source::Upstream(stream)) => stream.next().await,
            Some(Source::Download(reader)) => {
                if let Some(chunk) = reader.read_chunk().await {
                    return Ok(Some(chunk));
                }
                let DownloadEnd { bytes, overflow } = reader.wait_for_end().await?;
                self.has_overflowed = overflow.is_some();
                self.rest = overflow.map(Source::Upstream);
                Ok(Some(bytes))
            }
            Some(Source::Encoder(_)) | None => Ok(None),
        }
    }
}

impl EncoderState {
    async fn encode_chunk(&mut self) -> Option<&[u8]> {
        if self.is_finished {
            return None;
        }
        if self.buffer_count > 0 {
            self.buffer.clear();
            // A fast client would otherwise keep this thread from small calls for milliseconds.
            if self.buffer_count.is_multiple_of(BUFFERS_PER_YIELD) {
                tokio::task::yield_now().await;
            }
        }
        self.buffer_count += 1;
        self.is_finished = self.encoder.encode_into(&mut self.buffer, ENCODER_BUFFER_BYTES);
        Some(&self.buffer)
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self { buffered: [bytes, Bytes::new()], ..Self::default() }
    }
}

impl From<UpstreamReply> for Body {
    fn from(reply: UpstreamReply) -> Self {
        match reply {
            UpstreamReply::Buffered(message) => message.bytes.into(),
            UpstreamReply::Streaming(stream) => Self::from_stream(Bytes::new(), stream),
            UpstreamReply::None => Self::default(),
        }
    }
}

impl From<DownloadReader> for Body {
    fn from(reader: DownloadReader) -> Self {
        Self { rest: Some(Source::Download(Box::new(reader))), ..Self::default() }
    }
}
