//! One client's connection. Its calls are answered one at a time and in order, as HMS does it.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;

use bytes::Buf;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::authentication::{AuthenticatedStream, Authenticator, HandshakeError};
use super::call_reader::{CallReadError, CallReader};
use super::timeout_stream::{TimeoutError, TimeoutStream};
use super::tunnel::run_tunnel;
use crate::backend::Backend;
use crate::cache::MemoryBudget;
use crate::proxy::{Peer, PendingResponse, Principal, Proxy, Session};
use crate::response::CallError;
use crate::security::SecurityError;
use crate::thrift::{Message, ReadError, Transport};

#[derive(Debug, thiserror::Error)]
enum ConnectionError {
    #[error(transparent)]
    Read(#[from] CallReadError),
    #[error("{0:?} failed: {1}")]
    Call(String, ReplyError),
}

#[derive(Debug, thiserror::Error)]
enum ReplyError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("cannot write to the client: {0}")]
    Write(#[from] io::Error),
}

pub struct ConnectionHandler {
    pub proxy: Proxy,
    pub authenticator: Authenticator,
    backend: Arc<Backend>,
    large_call_budget: MemoryBudget,
}

impl ConnectionHandler {
    pub fn new(proxy: Proxy, authenticator: Authenticator, backend: Arc<Backend>) -> Self {
        Self { proxy, authenticator, backend, large_call_budget: MemoryBudget::default() }
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Returns when the client leaves, when a call fails, or between calls once `stop` is cancelled.
    pub async fn serve_client(
        &self,
        stream: &mut dyn Transport,
        peer: Peer,
        stop: &CancellationToken,
    ) {
        match self.authenticator.acceptor.is_unsecured() {
            true => self.serve_calls(stream, peer, None, stop).await,
            false => Box::pin(self.serve_secured(stream, peer, stop)).await,
        }
    }

    async fn serve_secured(
        &self,
        stream: &mut dyn Transport,
        peer: Peer,
        stop: &CancellationToken,
    ) {
        let Proxy { instrumentation, authorizer, .. } = &self.proxy;
        let handshake = Box::pin(self.authenticator.authenticate_client(stream, peer, authorizer));
        match stop.run_until_cancelled(handshake).await {
            Some(Ok(AuthenticatedStream::Readable(mut stream, principal))) => {
                self.serve_calls(&mut stream, peer, principal, stop).await;
            }
            Some(Ok(AuthenticatedStream::Tunnel { client, upstream, principal })) => {
                instrumentation.record_unserved_login(peer, Ok(&principal)).await;
                Box::pin(run_tunnel(client, upstream, &self.backend, stop)).await;
            }
            // A load balancer's TCP probe closes without sending anything.
            None | Some(Err(HandshakeError::Security(SecurityError::ClosedBeforeHandshake))) => {}
            Some(Err(error)) => {
                warn!(client = %peer.address, "closing the connection: {error}");
                instrumentation.record_unserved_login(peer, Err(&error.to_string())).await;
            }
        }
    }

    async fn serve_calls(
        &self,
        stream: &mut dyn Transport,
        peer: Peer,
        principal: Option<Principal>,
        stop: &CancellationToken,
    ) {
        let mut reader = CallReader::default();
        let Err(error) = self.answer_calls(&mut reader, stream, peer, principal, stop).await else {
            return;
        };
        let (limit, is_bad_input) = match &error {
            ConnectionError::Read(CallReadError::Read(ReadError::Closed)) => return,
            ConnectionError::Read(CallReadError::Read(ReadError::Io(cause)))
            | ConnectionError::Call(_, ReplyError::Write(cause)) => {
                if matches!(cause.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) {
                    return debug!(client = %peer.address, "the client disconnected: {error}");
                }
                let timeout =
                    cause.get_ref().and_then(|source| source.downcast_ref::<TimeoutError>());
                (timeout.map(|timeout| timeout.setting), false)
            }
            ConnectionError::Read(error) => (error.get_limit(), true),
            ConnectionError::Call(_, ReplyError::Call(error)) => (
                None,
                matches!(
                    error,
                    CallError::ProtocolViolation(_) | CallError::EncodingChanged { .. }
                ),
            ),
        };
        let telemetry = &self.backend.environment.telemetry;
        if is_bad_input {
            telemetry.get_counter("metafront_client_errors_total", &[]).increment(1);
        }
        warn!(client = %peer.address, "closing the connection: {error}");
        if let Some(limit) = limit {
            telemetry.count_limit(limit);
            if let (ConnectionError::Read(error), true) = (&error, is_bad_input) {
                Box::pin(reader.reject_call(error, stream)).await;
            }
        }
    }

    async fn answer_calls(
        &self,
        reader: &mut CallReader,
        stream: &mut dyn Transport,
        peer: Peer,
        mut principal: Option<Principal>,
        stop: &CancellationToken,
    ) -> Result<(), ConnectionError> {
        let (environment, budget) = (&self.backend.environment, &self.large_call_budget);
        let (stream, mut session) = (&mut TimeoutStream::new(stream), None);
        let mut stopped = pin!(stop.cancelled());
        loop {
            let limits = environment.config().limits;
            let max_size = usize::try_from(limits.max_call_size.0).unwrap_or(usize::MAX);
            stream.expect_call(&limits, !reader.is_idle());
            let received = tokio::select! {
                biased;
                () = &mut stopped => None,
                call = reader.read_call(stream, budget, max_size) => Some(call?),
            };
            let is_last = received.is_none();
            let (call, _reservation) = match received {
                Some(call) => call,
                None if reader.is_idle() => return Ok(()),
                // A call that has begun to arrive is in flight too.
                None => Box::pin(reader.read_call(stream, budget, max_size)).await?,
            };
            let arrival = environment.clock.now();
            let answer = async {
                let session = match &mut session {
                    Some(session) => session,
                    none => none.insert(
                        Box::pin(self.open_session(stream, &call, peer, principal.take())).await?,
                    ),
                };
                let mut response =
                    stream.watch_client(self.proxy.handle_call(session, &call, arrival)).await?;
                let result = send_response(&mut response, stream).await;
                response.finish(result.is_ok()).await;
                result
            };
            answer.await.map_err(|error| ConnectionError::Call(call.name().to_owned(), error))?;
            if is_last {
                return Ok(());
            }
        }
    }

    async fn open_session(
        &self,
        stream: &mut TimeoutStream<'_>,
        first_call: &Message,
        peer: Peer,
        principal: Option<Principal>,
    ) -> Result<Session, ReplyError> {
        if let Some(reply) =
            self.proxy.detect_loop(first_call).and_then(|response| response.body.as_message())
        {
            write_chunk([&reply.bytes, &[]], stream).await?;
            return Err(CallError::ProtocolViolation(
                "the client is this proxy itself, named as its own upstream",
            )
            .into());
        }
        let opening = self.proxy.open_session(
            peer,
            principal,
            first_call.header.encoding,
            stream.disconnected(),
        );
        Ok(stream.watch_client(opening).await?)
    }
}

async fn send_response(
    response: &mut PendingResponse<'_>,
    stream: &mut TimeoutStream<'_>,
) -> Result<(), ReplyError> {
    while let Some(chunk) = response.read_chunk().await? {
        write_chunk(chunk, stream).await?;
    }
    Ok(())
}

async fn write_chunk([head, tail]: [&[u8]; 2], stream: &mut TimeoutStream<'_>) -> io::Result<()> {
    match tail {
        [] => stream.write_all(head).await?,
        _ => stream.write_all_buf(&mut Buf::chain(head, tail)).await?,
    }
    stream.flush().await
}
