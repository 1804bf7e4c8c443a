//! Reads and discards a reply with a small buffer, nearly as fast as counting its bytes.

use std::io;

use metafront::thrift::{Header, Kind, Message, MessageKind, Protocol, ReadError, Scanner, View};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::error::{CallError, expect_reply};
use super::layout_cache::LayoutCache;

const MIN_BUFFER_SIZE: usize = 4096;
const MAX_BUFFER_SIZE: usize = 256 * 1024;
/// The number of leading bytes of a reply that are buffered, to read its exception or find its
/// list.
const PREFIX_SIZE: usize = 32 * 1024;

#[derive(Default)]
pub struct ReplyDiscarder {
    buffer: Vec<u8>,
    /// `buffer[start..end]` is the unconsumed input.
    start: usize,
    end: usize,
    received: usize,
    layout_cache: LayoutCache,
}

impl ReplyDiscarder {
    /// Returns the length of the next reply. An exception is returned as an error.
    pub async fn discard_reply(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Result<usize, CallError> {
        (self.start, self.end, self.received) = (0, 0, 0);
        let (header, is_complete) = self.read_prefix(stream).await?;
        expect_reply(header.kind)?;
        let body = self.get_body(&header);
        let succeeded = header.kind == MessageKind::Reply
            && body.get_single_field().is_none_or(|(id, _)| id == 0);
        let exception = (!succeeded).then(|| Message {
            header: header.clone(),
            bytes: self.buffer[..self.end].to_vec().into(),
        });
        if !is_complete {
            self.skip_remainder(stream, &header).await?;
        }
        if self.start < self.end {
            return Err(ReadError::Io(io::Error::other(
                "the target sent data after the end of the reply",
            ))
            .into());
        }
        exception.map_or(Ok(self.received), |reply| {
            Err(CallError::from_exception(&reply, self.received))
        })
    }

    fn get_body(&self, header: &Header) -> View<'_> {
        View::from_struct(header.encoding.protocol, &self.buffer[header.body_start..self.end])
    }

    /// Reads until the reply ends or exceeds `PREFIX_SIZE`. Also returns whether it is complete.
    async fn read_prefix(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Result<(Header, bool), ReadError> {
        let mut scan = None;
        loop {
            self.fill_buffer(stream).await?;
            let Some(header) = Header::parse(&self.buffer[..self.end])? else { continue };
            let (protocol, body) =
                (header.encoding.protocol, &self.buffer[header.body_start..self.end]);
            let reply_end = if let Some(frame_end) = header.frame_end {
                Some(frame_end).filter(|&frame_end| frame_end <= self.end)
            } else if self.end >= PREFIX_SIZE {
                None
            } else if let Some(length) = self.layout_cache.find_length(body) {
                Some(header.body_start + length)
            } else {
                let (scanner, scanned) =
                    scan.get_or_insert_with(|| (Scanner::new(protocol, Kind::Struct), 0));
                let progress = scanner.feed(&body[*scanned..])?;
                *scanned += progress.consumed;
                progress.done.then(|| {
                    self.layout_cache.record_miss(protocol, &body[..*scanned]);
                    header.body_start + *scanned
                })
            };
            if reply_end.is_some() || self.end >= PREFIX_SIZE {
                self.start = reply_end.unwrap_or(0);
                return Ok((header, reply_end.is_some()));
            }
        }
    }

    async fn skip_remainder(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        header: &Header,
    ) -> Result<(), ReadError> {
        if let Some(frame_end) = header.frame_end {
            while self.received < frame_end {
                self.start = self.end;
                self.fill_buffer(stream).await?;
            }
            self.start = self.end - (self.received - frame_end);
            return Ok(());
        }
        let (protocol, body) = (header.encoding.protocol, self.get_body(header));
        let mut scanner = Scanner::new(protocol, Kind::Struct);
        let (list_offset, count) = find_leading_list(body).unwrap_or((0, 0));
        scanner.feed(&body.raw[..list_offset])?;
        self.start = header.body_start + list_offset;
        for _ in 0..count {
            match self.layout_cache.find_length(&self.buffer[self.start..self.end]) {
                Some(length) => self.start += length,
                None => self.skip_element(stream, protocol).await?,
            }
            // The element is consumed, so the reply's scanner receives an empty struct instead.
            scanner.feed(&[0])?;
        }
        self.scan_to_end(stream, &mut scanner).await
    }

    async fn skip_element(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        protocol: Protocol,
    ) -> Result<(), ReadError> {
        let (start, received) = (self.start, self.received);
        self.scan_to_end(stream, &mut Scanner::new(protocol, Kind::Struct)).await?;
        if self.received == received && self.start - start <= PREFIX_SIZE {
            self.layout_cache.record_miss(protocol, &self.buffer[start..self.start]);
        }
        Ok(())
    }

    async fn scan_to_end(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        scanner: &mut Scanner,
    ) -> Result<(), ReadError> {
        loop {
            let progress = scanner.feed(&self.buffer[self.start..self.end])?;
            self.start += progress.consumed;
            if progress.done {
                return Ok(());
            }
            self.fill_buffer(stream).await?;
        }
    }

    async fn fill_buffer(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Result<(), ReadError> {
        if self.end == self.buffer.len() {
            self.buffer.resize((self.end * 4).clamp(MIN_BUFFER_SIZE, MAX_BUFFER_SIZE), 0);
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        match stream.read(&mut self.buffer[self.end..]).await? {
            0 if self.received == 0 => Err(ReadError::Closed),
            0 => Err(ReadError::UnexpectedEof),
            count => {
                self.end += count;
                self.received += count;
                Ok(())
            }
        }
    }
}

/// If `body` starts with a list of structs, possibly wrapped in a struct, returns the offset of the
/// first element and the element count.
fn find_leading_list(body: View<'_>) -> Option<(usize, usize)> {
    let (_, mut value) = body.get_single_field()?;
    if value.kind == Kind::Struct {
        (_, value) = value.get_single_field()?;
    }
    let first = value.items().next().filter(|first| first.kind == Kind::Struct)?;
    Some((body.get_range(first.raw).start, value.list_len()?))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use metafront::record;
    use metafront::thrift::{Encoding, Value};
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Generates few distinct layouts, with contents that resemble field headers and stop bytes.
    fn generate_element(rng: &mut Rng) -> Value {
        let text = Value::Bytes((0..rng.usize(149..152)).map(|_| rng.u8(..16)).collect());
        let inner = Value::list((0..rng.usize(..2)).map(|_| record! { 1: rng.bool() }));
        record! { 1: text, 2: rng.i64(..200).max(-200), 3: inner, 5: Value::map([("k", rng.i32(..99))]) }
    }

    fn generate_body(rng: &mut Rng) -> Value {
        let count = [0, 1, 1, 150, 4000][rng.usize(..5)];
        let list = Value::list((0..count).map(|_| generate_element(rng)));
        match rng.u8(..6) {
            0 => record! {},
            1 => record! { 0: record! { 1: list, 2: "after the list" } },
            2 => record! { 0: Value::list((0..count * 9).map(|n| n.to_string())) },
            3 => record! { 2: record! { 1: "no".repeat(count * 9) } },
            _ => record! { 0: list },
        }
    }

    #[tokio::test]
    async fn finds_the_end_of_every_reply_for_any_chunk_size() {
        let mut rng = Rng::with_seed(1);
        for encoding in Encoding::ALL {
            let mut discarder = ReplyDiscarder::default();
            for _ in 0..150 {
                let reply =
                    Message::new(encoding, MessageKind::Reply, "m", 0, &generate_body(&mut rng));
                let (mut reader, mut writer) = tokio::io::duplex(rng.usize(1..40) << rng.u32(..15));
                let (result, written) =
                    tokio::join!(discarder.discard_reply(&mut reader), async move {
                        writer.write_all(&reply.bytes).await.map(|()| reply)
                    });
                let reply = written.unwrap();
                match result {
                    Ok(bytes) => assert!(reply.is_success() && bytes == reply.bytes.len()),
                    Err(CallError::Exception { bytes, .. }) => {
                        assert!(!reply.is_success() && bytes == reply.bytes.len());
                    }
                    Err(error) => panic!("{encoding}: {error}"),
                }
            }
        }
    }
}
