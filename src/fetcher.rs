//! Reads from HMS into memory, within the budget for replies that are outside the store.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use crate::cache::{MemoryBudget, Reservation, attach_guard};
use crate::consistency::ReadContext;
use crate::environment::Environment;
use crate::response::{Body, CallError, DownloadEnd, DownloadReader};
use crate::thrift::Message;
use crate::upstream::{Pool, ReplyStream, UpstreamError, UpstreamReply};

/// The client gets nothing until this much has arrived, so that the read can still be retried.
const RETRYABLE_BYTES: usize = 1 << 20;
/// How often a read is sent again after its reply was interrupted.
const MAX_RETRIES: usize = 1;
/// The unit in which `collect_body` takes permits. A body below one unit needs none.
const PERMIT_BYTES: usize = 256 * 1024;

/// Who waits for a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    /// The reply can stream to the client if it does not fit in memory.
    Client,
    /// The proxy needs the whole reply for itself. Such reads are few.
    Proxy,
}

pub enum Fetched {
    Complete(Message),
    /// A large reply for a client, which is still arriving.
    Partial(Download),
    /// The reply will not be buffered.
    Streaming(Body, Overflow),
}

/// Why a reply is not buffered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// It exceeds the budget by itself.
    TooLarge,
    /// It exceeds the budget together with the other replies in memory.
    BudgetInUse,
    /// The caller did not request buffering.
    NotRequested,
}

pub struct Fetcher {
    environment: Arc<Environment>,
    pool: Arc<Pool>,
    /// A quarter of `cache.size`, for replies while they arrive.
    arriving_budget: MemoryBudget,
    /// 1.5 times `cache.size`, for large replies as long as they live: a slow client keeps one
    /// after its eviction.
    live_budget: MemoryBudget,
    /// A quarter of `cache.size`, for bodies that are collected to be rewritten or compared.
    collect_permits: Arc<Semaphore>,
    cache_size: usize,
}

impl Fetcher {
    pub fn new(environment: Arc<Environment>, pool: Arc<Pool>, cache_size: usize) -> Self {
        Self {
            environment,
            pool,
            arriving_budget: MemoryBudget::default(),
            live_budget: MemoryBudget::default(),
            collect_permits: Arc::new(Semaphore::new(count_permits(cache_size / 4))),
            cache_size,
        }
    }

    /// `should_buffer` is consulted when a reply turns out to be large.
    pub async fn fetch_reply(
        &self,
        context: &ReadContext,
        call: &Message,
        consumer: Consumer,
        should_buffer: impl Fn() -> bool,
    ) -> Result<Fetched, UpstreamError> {
        let mut retries = 0..MAX_RETRIES;
        loop {
            let request = context.build_request(call, &self.environment.clock);
            let stream = match self.pool.send(request).await? {
                UpstreamReply::Buffered(reply) => return Ok(Fetched::Complete(reply.deep_copy())),
                UpstreamReply::Streaming(stream) if should_buffer() => stream,
                reply => return Ok(Fetched::Streaming(reply.into(), Overflow::NotRequested)),
            };
            let mut download = Download {
                stream,
                buffer: watch::Sender::default(),
                arriving: self.arriving_budget.reserve(self.cache_size / 4),
                live: self.live_budget.reserve(self.cache_size.saturating_mul(3) / 2),
                consumer,
            };
            let pause_length =
                if consumer == Consumer::Client { RETRYABLE_BYTES } else { usize::MAX };
            return match download.receive_until(pause_length).await {
                Ok(Progress::Paused) => Ok(Fetched::Partial(download)),
                Ok(Progress::Complete) => Ok(Fetched::Complete(parse_reply(download.finish().0))),
                Ok(Progress::Overflowed(overflow)) => {
                    let (head, stream) = download.finish();
                    Ok(Fetched::Streaming(Body::from_stream(head, stream), overflow))
                }
                Err(_) if retries.next().is_some() => continue,
                Err(error) => Err(error),
            };
        }
    }

    /// An internal read that bypasses the cache. Returns `None` if the reply is too large.
    pub async fn fetch_uncached(
        &self,
        context: &ReadContext,
        call: Message,
    ) -> Result<Option<Message>, UpstreamError> {
        Ok(match self.fetch_reply(context, &call, Consumer::Proxy, || true).await? {
            Fetched::Complete(reply) => Some(reply),
            Fetched::Partial(_) | Fetched::Streaming(..) => None,
        })
    }

    /// Returns the client's body at once. `on_buffered` runs before the body ends, with the whole
    /// reply if it fits in memory. It is dropped if the reply is interrupted.
    pub fn stream_reply(
        &self,
        fetched: Fetched,
        on_buffered: impl FnOnce(Result<Message, Overflow>) + Send + 'static,
    ) -> Body {
        let (body, result) = match fetched {
            Fetched::Complete(reply) => (reply.bytes.clone().into(), Ok(reply)),
            Fetched::Streaming(body, overflow) => (body, Err(overflow)),
            Fetched::Partial(download) => {
                let (sender, receiver) = oneshot::channel();
                let reader = DownloadReader::new(download.buffer.subscribe(), receiver);
                self.environment.spawn_task(async move {
                    let _ = sender.send(download.run(on_buffered).await);
                });
                return reader.into();
            }
        };
        on_buffered(result);
        body
    }

    /// Reads a body of any size into one message. A large one may wait for memory, which stays
    /// reserved as long as the message lives.
    pub async fn collect_body(&self, body: &mut Body) -> Result<Message, CallError> {
        if let Some(reply) = body.as_message() {
            return Ok(reply);
        }
        let (semaphore, total_count) = (&self.collect_permits, count_permits(self.cache_size / 4));
        let (mut bytes, mut permits) = (Vec::new(), Vec::new());
        while let Some(chunk) = body.read_chunk().await? {
            chunk.iter().for_each(|part| bytes.extend_from_slice(part));
            let held_count: usize = permits.iter().map(OwnedSemaphorePermit::num_permits).sum();
            let missing_count =
                (bytes.len() / PERMIT_BYTES).min(total_count).saturating_sub(held_count);
            match semaphore.clone().try_acquire_many_owned(missing_count as u32) {
                Ok(permit) if missing_count > 0 => permits.push(permit),
                Ok(_) => {}
                // The final size is unknown, and waiting with permits in hand could deadlock.
                Err(_) => {
                    permits.clear();
                    permits.extend(semaphore.clone().acquire_many_owned(total_count as u32).await);
                }
            }
        }
        if let Some(permit) = permits.first_mut() {
            drop(permit.split(permit.num_permits().saturating_sub(bytes.len() / PERMIT_BYTES)));
        }
        Ok(parse_reply(attach_guard(bytes, permits)))
    }
}

fn count_permits(bytes: usize) -> usize {
    bytes.div_ceil(PERMIT_BYTES).min(1 << 24)
}

fn parse_reply(bytes: Bytes) -> Message {
    Message::parse(bytes).expect("a reply starts with a header that has been parsed before")
}

/// A large reply that is being buffered.
pub struct Download {
    stream: Box<ReplyStream>,
    buffer: watch::Sender<Vec<u8>>,
    arriving: Reservation,
    live: Reservation,
    consumer: Consumer,
}

enum Progress {
    Paused,
    Complete,
    Overflowed(Overflow),
}

impl Download {
    async fn receive_until(&mut self, pause_length: usize) -> Result<Progress, UpstreamError> {
        while let Some(chunk) = self.stream.next().await? {
            self.buffer.send_modify(|buffer| buffer.extend_from_slice(&chunk));
            let has_capacity = self.arriving.grow(chunk.len()) & self.live.grow(chunk.len());
            if !self.arriving.fits_alone() {
                return Ok(Progress::Overflowed(Overflow::TooLarge));
            } else if !has_capacity && self.consumer == Consumer::Client {
                return Ok(Progress::Overflowed(Overflow::BudgetInUse));
            } else if self.buffer.borrow().len() > pause_length {
                return Ok(Progress::Paused);
            }
        }
        Ok(Progress::Complete)
    }

    async fn run(
        mut self,
        on_buffered: impl FnOnce(Result<Message, Overflow>),
    ) -> Result<DownloadEnd, UpstreamError> {
        let progress = self.receive_until(usize::MAX).await;
        let (bytes, stream) = self.finish();
        if let Progress::Overflowed(overflow) = progress? {
            on_buffered(Err(overflow));
            return Ok(DownloadEnd { bytes, overflow: Some(stream) });
        }
        on_buffered(Ok(parse_reply(bytes.clone())));
        Ok(DownloadEnd { bytes, overflow: None })
    }

    fn finish(self) -> (Bytes, Box<ReplyStream>) {
        let bytes = self.buffer.send_replace(Vec::new()).into_boxed_slice();
        (attach_guard(bytes, self.live), self.stream)
    }
}
