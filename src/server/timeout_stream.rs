//! Detects a client that is idle, has stalled or has disconnected.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;

use crate::config::Limits;
use crate::thrift::Transport;

/// Holds the `shutdown` that Hive's client sends before it closes.
const MAX_PEEK_BYTES: usize = 256;

/// The timeout that a client exceeded, as the source of an `io::Error`.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("timed out after {timeout:?} without traffic ({setting})")]
pub(super) struct TimeoutError {
    pub setting: &'static str,
    timeout: Duration,
}

/// Fails a read or write that has made no progress for too long. Time that the proxy spends
/// on the call does not count.
pub(super) struct TimeoutStream<'a> {
    stream: &'a mut dyn Transport,
    timer: Pin<Box<Sleep>>,
    is_timer_set: bool,
    /// What was read to detect a disconnect.
    peeked: Vec<u8>,
    disconnected: CancellationToken,
    /// Applies until the next byte is transferred.
    current: TimeoutError,
    stall: TimeoutError,
}

impl<'a> TimeoutStream<'a> {
    pub fn new(stream: &'a mut dyn Transport) -> Self {
        let unset = TimeoutError { setting: "", timeout: Duration::ZERO };
        let timer = Box::pin(sleep(Duration::ZERO));
        Self {
            stream,
            timer,
            is_timer_set: false,
            peeked: Vec::new(),
            disconnected: CancellationToken::new(),
            current: unset,
            stall: unset,
        }
    }

    /// Call before each call is read.
    pub fn expect_call(&mut self, limits: &Limits, is_call_started: bool) {
        self.stall =
            TimeoutError { setting: "limits.stall_timeout", timeout: limits.stall_timeout };
        let idle = TimeoutError { setting: "limits.idle_timeout", timeout: limits.idle_timeout };
        self.current = if is_call_started { self.stall } else { idle };
    }

    /// Returns the token that `watch_client` cancels.
    pub fn disconnected(&self) -> CancellationToken {
        self.disconnected.clone()
    }

    /// Runs `future` to its end, and meanwhile cancels the token if the client disconnects.
    pub async fn watch_client<T>(&mut self, future: impl Future<Output = T>) -> T {
        let (mut future, mut has_waited) = (pin!(future), false);
        poll_fn(|context| {
            // A hit ends at its first poll, without a read. After a wait the client comes first, so
            // that a call is not sent late.
            if !std::mem::replace(&mut has_waited, true)
                && let Poll::Ready(output) = future.as_mut().poll(context)
            {
                return Poll::Ready(output);
            }
            if self.poll_disconnected(context).is_ready() {
                self.disconnected.cancel();
            }
            future.as_mut().poll(context)
        })
        .await
    }

    fn poll_disconnected(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while self.peeked.len() < MAX_PEEK_BYTES {
            let mut bytes = [0; MAX_PEEK_BYTES];
            let mut buffer = ReadBuf::new(&mut bytes);
            let _ = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer));
            if buffer.filled().is_empty() {
                return Poll::Ready(());
            }
            self.peeked.extend_from_slice(buffer.filled());
        }
        Poll::Pending
    }

    fn apply_timeout<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            (self.is_timer_set, self.current) = (false, self.stall);
            return poll;
        }
        if !std::mem::replace(&mut self.is_timer_set, true) {
            self.timer.as_mut().reset(Instant::now() + self.current.timeout);
        }
        ready!(self.timer.as_mut().poll(context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, self.current)))
    }
}

impl AsyncRead for TimeoutStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.peeked.is_empty() {
            let count = self.peeked.len().min(buffer.remaining());
            buffer.put_slice(self.peeked.drain(..count).as_slice());
            return self.apply_timeout(context, Poll::Ready(Ok(())));
        }
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.apply_timeout(context, poll)
    }
}

impl AsyncWrite for TimeoutStream<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.apply_timeout(context, poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.apply_timeout(context, poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(context);
        self.apply_timeout(context, poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_shutdown(context);
        self.apply_timeout(context, poll)
    }
}
