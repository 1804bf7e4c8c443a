//! A connection with its negotiated TLS and SASL layers.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::Protection;
use super::frames::Frames;
use crate::thrift::Transport;

/// A byte stream for Thrift messages. Flush after each message, or its end may remain buffered.
pub struct Stream<S> {
    transport: MaybeTlsStream<S>,
    sasl: Option<(Protection, Frames)>,
}

impl<S> Stream<S> {
    pub(super) fn new_unframed(transport: MaybeTlsStream<S>) -> Self {
        Self { transport, sasl: None }
    }

    pub(super) fn new_framed(
        transport: MaybeTlsStream<S>,
        protection: Protection,
        frames: Frames,
    ) -> Self {
        Self { transport, sasl: Some((protection, frames)) }
    }

    pub(super) fn new_authenticated(transport: MaybeTlsStream<S>) -> Self {
        Self::new_framed(transport, Protection::Authentication, Frames::new_unwrapped())
    }

    /// `None` without SASL.
    pub fn protection(&self) -> Option<Protection> {
        self.sasl.as_ref().map(|(protection, _)| *protection)
    }

    /// Returns the underlying stream. A healthy TLS 1.3 server writes unsolicited session tickets
    /// to it, which the first read consumes.
    pub fn get_mut(&mut self) -> &mut S {
        match &mut self.transport {
            MaybeTlsStream::Plaintext(stream) => stream,
            MaybeTlsStream::Tls(tls) => tls.get_mut().0,
        }
    }

    /// Whether data was received from the underlying stream that no read has returned yet.
    pub fn has_buffered_input(&self) -> bool {
        matches!(&self.transport, MaybeTlsStream::Tls(tls) if !tls.get_ref().1.wants_read())
            || self.sasl.as_ref().is_some_and(|(_, frames)| frames.has_buffered_input())
    }

    /// Limits the size of incoming wrapped frames, each of which is fully buffered.
    pub fn set_max_frame_size(&mut self, bytes: usize) {
        if let Some((_, Frames::Wrapped(wrapped))) = &mut self.sasl {
            wrapped.max_frame_size = bytes;
        }
    }
}

impl<S: Transport> AsyncRead for Stream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { transport, sasl } = self.get_mut();
        match sasl {
            None => Pin::new(transport).poll_read(cx, buf),
            Some((_, Frames::Unwrapped(unwrapped))) => unwrapped.poll_read(transport, cx, buf),
            Some((_, Frames::Wrapped(wrapped))) => wrapped.poll_read(transport, cx, buf),
        }
    }
}

impl<S: Transport> AsyncWrite for Stream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.sasl.is_none() {
            return Pin::new(&mut self.get_mut().transport).poll_write(cx, bytes);
        }
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { transport, sasl } = self.get_mut();
        match sasl {
            None => Pin::new(transport).poll_write_vectored(cx, slices),
            Some((_, Frames::Unwrapped(unwrapped))) => unwrapped.poll_write(transport, cx, slices),
            Some((_, Frames::Wrapped(wrapped))) => wrapped.poll_write(transport, cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.sasl.is_some() || self.transport.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { transport, sasl } = self.get_mut();
        if let Some((_, Frames::Wrapped(wrapped))) = sasl {
            ready!(wrapped.poll_drain(transport, cx))?;
        }
        Pin::new(transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}

/// The transport below SASL.
pub enum MaybeTlsStream<S> {
    Plaintext(S),
    Tls(Box<TlsStream<S>>),
}

impl<S: Transport> MaybeTlsStream<S> {
    fn as_pin_mut(self: Pin<&mut Self>) -> Pin<&mut (dyn Transport + '_)> {
        match self.get_mut() {
            Self::Plaintext(stream) => Pin::new(stream),
            Self::Tls(tls) => Pin::new(&mut **tls),
        }
    }
}

impl<S: Transport> AsyncRead for MaybeTlsStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match ready!(self.as_pin_mut().poll_read(cx, buf)) {
            // Many peers omit TLS's close_notify. The Thrift decoder detects truncated messages.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            result => Poll::Ready(result),
        }
    }
}

impl<S: Transport> AsyncWrite for MaybeTlsStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.as_pin_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.as_pin_mut().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        match self {
            Self::Plaintext(stream) => stream.is_write_vectored(),
            Self::Tls(tls) => tls.is_write_vectored(),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.as_pin_mut().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.as_pin_mut().poll_shutdown(cx)
    }
}
