//! Reads messages from a byte stream, either complete or in chunks.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Header, Kind, Message, Scanner, WireError};

/// The initial read size. It fits most calls, and bounds the buffer of an idle connection.
const MIN_READ_SIZE: usize = 2048;
const MAX_READ_SIZE: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the connection was closed")]
    Closed,
    #[error("the connection was closed in the middle of a message")]
    UnexpectedEof,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
}

/// Consecutive bytes of one message.
#[derive(Debug)]
pub struct Chunk {
    pub bytes: Bytes,
    pub last: bool,
}

/// An incremental message reader. All of its methods are cancel safe.
#[derive(Debug, Default)]
pub struct MessageDecoder {
    buffer: BytesMut,
    current: Option<PartialMessage>,
    read_size: usize,
}

#[derive(Debug)]
struct PartialMessage {
    header: Header,
    scanner: Scanner,
    /// The number of bytes of the message that were returned as chunks.
    returned_length: usize,
    /// The number of bytes at the start of the buffer that the scanner has consumed.
    scanned_length: usize,
    is_complete: bool,
}

impl PartialMessage {
    fn get_min_length(&self) -> usize {
        self.header.frame_end.unwrap_or(
            self.returned_length + self.scanned_length + self.scanner.get_min_remaining(),
        )
    }
}

impl MessageDecoder {
    /// Whether nothing has been read beyond the last complete message.
    pub fn is_idle(&self) -> bool {
        self.buffer.is_empty() && self.current.is_none()
    }

    /// Reads the next complete message, of at most `limit` bytes. Memory grows with the bytes
    /// received, never with a declared length.
    pub async fn read_message<R>(
        &mut self,
        reader: &mut R,
        limit: usize,
    ) -> Result<Message, ReadError>
    where
        R: AsyncRead + Unpin + ?Sized,
    {
        self.read_message_within(reader, limit).await?.ok_or(WireError::TooLarge(limit).into())
    }

    /// Reads the next complete message, or returns `None` as soon as it is known to exceed `limit`
    /// bytes. `read_chunk` can then read it.
    pub async fn read_message_within<R>(
        &mut self,
        reader: &mut R,
        limit: usize,
    ) -> Result<Option<Message>, ReadError>
    where
        R: AsyncRead + Unpin + ?Sized,
    {
        loop {
            if let Some(current) = self.scan_buffer()? {
                if current.get_min_length() > limit {
                    return Ok(None);
                }
                if current.is_complete {
                    let header = current.header.clone();
                    return Ok(Some(Message { header, bytes: self.split_chunk().bytes }));
                }
            }
            self.fill_buffer(reader).await?;
        }
    }

    /// The header of the message that is being read.
    pub fn header(&self) -> Option<&Header> {
        self.current.as_ref().map(|current| &current.header)
    }

    /// Returns the current message without its body, or `None` once a chunk has been read.
    pub fn copy_header(&self) -> Option<Message> {
        let header =
            self.current.as_ref().filter(|current| current.returned_length == 0)?.header.clone();
        Some(Message { bytes: Bytes::copy_from_slice(&self.buffer[..header.body_start]), header })
    }

    /// Returns a lower bound of the current message's length, from its declared lengths.
    pub fn get_min_length(&self) -> usize {
        self.current.as_ref().map_or(0, PartialMessage::get_min_length)
    }

    /// Reads the next bytes of the current message, starting with its header.
    pub async fn read_chunk<R>(&mut self, reader: &mut R) -> Result<Chunk, ReadError>
    where
        R: AsyncRead + Unpin + ?Sized,
    {
        while self.scan_buffer()?.is_none_or(|current| current.scanned_length == 0) {
            self.fill_buffer(reader).await?;
        }
        Ok(self.split_chunk())
    }

    fn scan_buffer(&mut self) -> Result<Option<&PartialMessage>, WireError> {
        if self.current.is_none() {
            self.current = Header::parse(&self.buffer)?.map(|header| PartialMessage {
                scanner: Scanner::new(header.encoding.protocol, Kind::Struct),
                returned_length: 0,
                scanned_length: header.body_start,
                is_complete: false,
                header,
            });
        }
        let Some(current) = &mut self.current else { return Ok(None) };
        if !current.is_complete {
            let frame_end = current.header.frame_end.map(|end| end - current.returned_length);
            let end = frame_end.map_or(self.buffer.len(), |end| end.min(self.buffer.len()));
            let progress = current.scanner.feed(&self.buffer[current.scanned_length..end])?;
            current.scanned_length += progress.consumed;
            current.is_complete = progress.done;
            // A second message in the frame would reach the metastore uninspected.
            let is_within_frame = |frame_end| {
                if current.is_complete {
                    current.scanned_length == frame_end
                } else {
                    end < frame_end
                }
            };
            if !frame_end.is_none_or(is_within_frame) {
                return Err(WireError::Frame);
            }
        }
        Ok(Some(current))
    }

    fn split_chunk(&mut self) -> Chunk {
        let current = self.current.as_mut().expect("scan_buffer has parsed a header");
        let length = std::mem::take(&mut current.scanned_length);
        current.returned_length += length;
        let chunk =
            Chunk { bytes: self.buffer.split_to(length).freeze(), last: current.is_complete };
        if chunk.last {
            self.current = None;
            if self.read_size > MIN_READ_SIZE && self.buffer.is_empty() {
                *self = Self::default();
            }
        }
        chunk
    }

    async fn fill_buffer<R>(&mut self, reader: &mut R) -> Result<(), ReadError>
    where
        R: AsyncRead + Unpin + ?Sized,
    {
        self.read_size = self.read_size.max(MIN_READ_SIZE);
        self.buffer.reserve(self.read_size);
        match reader.read_buf(&mut self.buffer).await? {
            0 if self.is_idle() => Err(ReadError::Closed),
            0 => Err(ReadError::UnexpectedEof),
            byte_count => {
                if byte_count >= self.read_size {
                    self.read_size = (self.read_size * 8).min(MAX_READ_SIZE);
                }
                Ok(())
            }
        }
    }
}
