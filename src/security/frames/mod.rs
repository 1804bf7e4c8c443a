//! The length-prefixed frames that follow a SASL handshake. Their payloads may be wrapped (signed
//! or encrypted). A Thrift message can span any number of frames.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::task::JoinHandle;

use super::qop::Protection;
use crate::thrift::Transport;

const HEADER_SIZE: usize = 4;
/// Java allocates one array per frame, and its garbage collector is slow from 512 KiB.
const MAX_OUTGOING_FRAME_SIZE: usize = 256 * 1024;
const SMALL_READ_SIZE: usize = 4096;
const LARGE_READ_SIZE: usize = 256 * 1024;
/// Larger frames are unwrapped on a blocking thread: Java wraps an entire reply as one frame,
/// which can take seconds to unwrap.
const MAX_INLINE_UNWRAP_SIZE: usize = 128 * 1024;
/// The receive buffer size of a SASL peer that does not specify one.
pub const DEFAULT_BUFFER_SIZE: usize = 65_536;

/// The negotiated protection level, and the framing that implements it.
pub type SecurityLayer = (Protection, Frames);

/// A mechanism's signing or encryption.
pub trait Layer: Send {
    /// The maximum input size of `wrap` whose output fits the peer's buffer.
    fn capacity(&self) -> usize;
    fn wrap(&mut self, plaintext: &[u8], output: &mut Vec<u8>) -> io::Result<()>;
    fn unwrap(&mut self, wrapped: BytesMut) -> io::Result<Bytes>;
}

pub enum Frames {
    Unwrapped(Unwrapped),
    Wrapped(Box<Wrapped>),
}

impl Frames {
    pub fn new_unwrapped() -> Self {
        Self::Unwrapped(Unwrapped::default())
    }

    pub fn new_wrapped(layer: impl Layer + 'static) -> Self {
        Self::Wrapped(Box::new(Wrapped {
            capacity: layer.capacity(),
            layer: Arc::new(Mutex::new(layer)),
            max_frame_size: i32::MAX as usize,
            input: BytesMut::new(),
            unwrap_task: None,
            plaintext: Bytes::new(),
            output: Bytes::new(),
        }))
    }

    pub fn has_buffered_input(&self) -> bool {
        match self {
            Self::Unwrapped(unwrapped) => {
                !unwrapped.input.is_empty() || unwrapped.unread_payload > 0
            }
            Self::Wrapped(wrapped) => {
                !wrapped.input.is_empty()
                    || !wrapped.plaintext.is_empty()
                    || wrapped.unwrap_task.is_some()
            }
        }
    }
}

/// Frames without signing or encryption. Large payloads bypass the internal buffer.
#[derive(Default)]
pub struct Unwrapped {
    input: BytesMut,
    /// Bytes of the incoming frame that no read has returned yet.
    unread_payload: usize,
    header: [u8; HEADER_SIZE],
    unsent_header: usize,
    /// Bytes of the outgoing frame's declared length that are not written yet.
    unsent_payload: usize,
}

impl Unwrapped {
    pub fn poll_read(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread_payload == 0 {
            if let Some(length) = parse_frame_length(&self.input)? {
                self.unread_payload = length;
                consume(&mut self.input, HEADER_SIZE);
            } else if ready!(poll_small_read(transport, cx, &mut self.input))? == 0 {
                return Poll::Ready(if self.input.is_empty() {
                    Ok(())
                } else {
                    Err(build_truncation_error())
                });
            }
        }
        let filled_before = buf.filled().len();
        if self.input.is_empty() {
            ready!(pin!(transport.take(self.unread_payload as u64)).poll_read(cx, buf))?;
            if buf.filled().len() == filled_before && buf.remaining() > 0 {
                return Poll::Ready(Err(build_truncation_error()));
            }
        } else {
            let count = self.unread_payload.min(self.input.len()).min(buf.remaining());
            buf.put_slice(&self.input[..count]);
            consume(&mut self.input, count);
        }
        self.unread_payload -= buf.filled().len() - filled_before;
        Poll::Ready(Ok(()))
    }

    pub fn poll_write(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total_length: usize = slices.iter().map(|slice| slice.len()).sum();
        if total_length == 0 {
            return Poll::Ready(Ok(0));
        }
        // The frame length can change until the first byte of the header is written.
        if self.unsent_payload == 0 || self.unsent_header == HEADER_SIZE {
            self.unsent_payload = total_length.min(MAX_OUTGOING_FRAME_SIZE);
            self.header = (self.unsent_payload as u32).to_be_bytes();
            self.unsent_header = HEADER_SIZE;
        }
        loop {
            let header = self.header;
            let mut frame = SmallVec::<IoSlice<'_>, 8>::new();
            frame.push(IoSlice::new(&header[HEADER_SIZE - self.unsent_header..]));
            frame.extend(take_prefix(slices, self.unsent_payload).map(IoSlice::new));
            let written = ready!(Pin::new(&mut *transport).poll_write_vectored(cx, &frame))?;
            let payload_written = written.saturating_sub(self.unsent_header);
            self.unsent_header -= written - payload_written;
            self.unsent_payload -= payload_written;
            if payload_written > 0 || written == 0 {
                return Poll::Ready(Ok(payload_written));
            }
        }
    }
}

pub struct Wrapped {
    layer: Arc<Mutex<dyn Layer>>,
    capacity: usize,
    /// Limits incoming frames, which must be fully buffered before their MAC can be verified.
    pub max_frame_size: usize,
    input: BytesMut,
    unwrap_task: Option<JoinHandle<io::Result<Bytes>>>,
    plaintext: Bytes,
    output: Bytes,
}

impl Wrapped {
    pub fn poll_read(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.plaintext.is_empty() {
            if let Some(task) = &mut self.unwrap_task {
                let result = ready!(Pin::new(task).poll(cx));
                self.unwrap_task = None;
                self.plaintext = result??;
                continue;
            }
            let count = match parse_frame_length(&self.input)? {
                None => ready!(poll_small_read(transport, cx, &mut self.input))?,
                Some(length) if length > self.max_frame_size => {
                    let limit = self.max_frame_size;
                    let message = format!(
                        "a SASL frame of {length} bytes is over the limit of {limit} bytes"
                    );
                    return Poll::Ready(Err(build_invalid_data_error(message)));
                }
                Some(length) if self.input.len() >= HEADER_SIZE + length => {
                    self.unwrap_frame(length)?;
                    continue;
                }
                Some(length) => {
                    self.input
                        .reserve((HEADER_SIZE + length - self.input.len()).min(LARGE_READ_SIZE));
                    ready!(pin!(transport.read_buf(&mut self.input)).poll(cx))?
                }
            };
            if count == 0 {
                return Poll::Ready(if self.input.is_empty() {
                    Ok(())
                } else {
                    Err(build_truncation_error())
                });
            }
        }
        let count = self.plaintext.len().min(buf.remaining());
        buf.put_slice(&self.plaintext[..count]);
        consume(&mut self.plaintext, count);
        Poll::Ready(Ok(()))
    }

    fn unwrap_frame(&mut self, length: usize) -> io::Result<()> {
        let frame = self.input.split_to(HEADER_SIZE + length).split_off(HEADER_SIZE);
        // Copying the few remaining bytes allows the frame's allocation to be freed.
        self.input = BytesMut::from(&self.input[..]);
        if length > MAX_INLINE_UNWRAP_SIZE {
            let layer = self.layer.clone();
            self.unwrap_task =
                Some(tokio::task::spawn_blocking(move || layer.lock().unwrap(frame)));
        } else if length > 0 {
            self.plaintext = self.layer.lock().unwrap(frame)?;
        }
        Ok(())
    }

    pub fn poll_write(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(transport, cx))?;
        let plaintext = take_prefix(slices, self.capacity).collect::<Vec<_>>().concat();
        if !plaintext.is_empty() {
            let mut frame = vec![0; HEADER_SIZE];
            self.layer.lock().wrap(&plaintext, &mut frame)?;
            let length = (frame.len() - HEADER_SIZE) as u32;
            frame[..HEADER_SIZE].copy_from_slice(&length.to_be_bytes());
            self.output = frame.into();
            // The next write or flush sends any remainder.
            let _ = self.poll_drain(transport, cx)?;
        }
        Poll::Ready(Ok(plaintext.len()))
    }

    pub fn poll_drain(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut *transport).poll_write(cx, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => consume(&mut self.output, written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Reads into a stack buffer, so that an idle connection holds no heap buffer.
fn poll_small_read(
    transport: &mut impl Transport,
    cx: &mut Context<'_>,
    input: &mut BytesMut,
) -> Poll<io::Result<usize>> {
    let mut storage = [std::mem::MaybeUninit::uninit(); SMALL_READ_SIZE];
    let mut buf = ReadBuf::uninit(&mut storage);
    ready!(Pin::new(transport).poll_read(cx, &mut buf))?;
    input.extend_from_slice(buf.filled());
    Poll::Ready(Ok(buf.filled().len()))
}

/// Advances `buffer` by `count` bytes, and frees it if it is then empty.
fn consume<B: Buf + Default>(buffer: &mut B, count: usize) {
    buffer.advance(count);
    if !buffer.has_remaining() {
        *buffer = B::default();
    }
}

fn parse_frame_length(input: &[u8]) -> io::Result<Option<usize>> {
    let length = input.first_chunk().map(|&header| usize::try_from(i32::from_be_bytes(header)));
    length.transpose().map_err(|_| build_invalid_data_error("a SASL frame has a negative length"))
}

fn take_prefix<'a>(slices: &'a [IoSlice<'_>], mut count: usize) -> impl Iterator<Item = &'a [u8]> {
    slices.iter().filter(|slice| !slice.is_empty()).map_while(move |slice| {
        let length = slice.len().min(count);
        count -= length;
        (length > 0).then(|| &slice[..length])
    })
}

pub fn build_invalid_data_error(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

fn build_truncation_error() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed inside a SASL frame")
}

#[cfg(test)]
mod tests;
