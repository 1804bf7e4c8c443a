//! The client's view of a large reply that a background task is buffering. The client can start to
//! decode it at once, and cannot delay other reads that wait for the same reply.

use bytes::Bytes;
use tokio::sync::{oneshot, watch};

use crate::upstream::{ReplyStream, UpstreamError};

const MAX_CHUNK_BYTES: usize = 256 * 1024;

pub struct DownloadEnd {
    pub bytes: Bytes,
    /// The rest of a reply that proved too large to buffer.
    pub overflow: Option<Box<ReplyStream>>,
}

pub struct DownloadReader {
    buffer: watch::Receiver<Vec<u8>>,
    end: oneshot::Receiver<Result<DownloadEnd, UpstreamError>>,
    read_length: usize,
}

impl DownloadReader {
    /// The task appends to `buffer`, then drops its sender, and then sends all bytes to `end`.
    pub fn new(
        buffer: watch::Receiver<Vec<u8>>,
        end: oneshot::Receiver<Result<DownloadEnd, UpstreamError>>,
    ) -> Self {
        Self { buffer, end, read_length: 0 }
    }

    /// Returns `None` once the task has stopped appending.
    pub(super) async fn read_chunk(&mut self) -> Option<Bytes> {
        // The last byte waits for the end, by which time the client's next call finds the reply.
        let start = self.read_length;
        let buffer = self.buffer.wait_for(|buffer| buffer.len() > start + 1).await.ok()?;
        self.read_length = (buffer.len() - 1).min(start + MAX_CHUNK_BYTES);
        Some(Bytes::copy_from_slice(&buffer[start..self.read_length]))
    }

    /// Returns the bytes that `read_chunk` has not.
    pub(super) async fn wait_for_end(&mut self) -> Result<DownloadEnd, UpstreamError> {
        let end = (&mut self.end).await.map_err(|_| UpstreamError::Unavailable)??;
        Ok(DownloadEnd { bytes: end.bytes.slice(self.read_length..), ..end })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn reader_gets_bytes_as_they_arrive_and_the_last_one_only_at_the_end() {
        let (buffer, (end_sender, end)) = (watch::Sender::new(b"abc".to_vec()), oneshot::channel());
        let mut reader = DownloadReader::new(buffer.subscribe(), end);
        assert_eq!(reader.read_chunk().await.unwrap(), "ab");
        assert!(reader.read_chunk().now_or_never().is_none());

        buffer.send_modify(|buffer| buffer.extend(b"de"));
        let bytes = buffer.send_replace(Vec::new()).into();
        drop(buffer);
        assert!(end_sender.send(Ok(DownloadEnd { bytes, overflow: None })).is_ok());

        assert_eq!(reader.read_chunk().await, None);
        assert_eq!(reader.wait_for_end().await.unwrap().bytes, "cde");
    }
}
