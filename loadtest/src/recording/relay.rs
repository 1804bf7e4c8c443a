//! A relay that forwards each client's bytes unchanged, and records its calls.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use metafront::hms::{Class, Method};
use metafront::thrift::{Message, MessageDecoder, MessageKind, ReadError};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::file::{Arguments, Entry, Writer};
use super::redact::redact_call;
use crate::client::{Endpoint, Target};
use crate::{Control, Error};

const MAX_CALL_SIZE: usize = 256 << 20;
/// A longer reply is streamed in chunks, and assumed to be a success.
const MAX_EXCEPTION_SIZE: usize = 64 << 10;
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
const MAX_DROP_REASONS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub calls: u64,
    pub masked: u64,
    /// The number of calls that were forwarded but not recorded, by method.
    pub unrecorded: BTreeMap<&'static str, u64>,
    /// The number of dropped connections, by error message.
    pub dropped: BTreeMap<String, u64>,
}

pub struct Recorder {
    listener: TcpListener,
    path: PathBuf,
    shared: Arc<Shared>,
}

struct Shared {
    endpoint: Arc<Endpoint>,
    state: Mutex<RecorderState>,
}

struct RecorderState {
    writer: Writer,
    first_call: Option<Instant>,
    summary: Summary,
    write_error: Option<io::Error>,
}

impl Recorder {
    pub async fn bind(listen: SocketAddr, target: &Target, path: &Path) -> Result<Self, Error> {
        if target.security.has_credentials() {
            return Err(Error::Input(
                "record does not accept a login or client certificate: unauthenticated clients of the relay could use it".into(),
            ));
        }
        let endpoint = target.probe_endpoint().await?;
        let listener = TcpListener::bind(listen).await;
        let listener = listener
            .map_err(|error| Error::Input(format!("cannot listen on {listen}: {error}")))?;
        let writer = Writer::create(path)?;
        let state = RecorderState {
            writer,
            first_call: None,
            summary: Summary::default(),
            write_error: None,
        };
        Ok(Self {
            listener,
            path: path.into(),
            shared: Arc::new(Shared { endpoint, state: state.into() }),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("the listener is bound")
    }

    /// Relays until `control` is stopped, even after a file error, since real clients depend on the
    /// relay. Calls `on_progress` every `FLUSH_INTERVAL`.
    pub async fn run(
        self,
        control: &Control,
        on_progress: impl Fn(&Summary),
    ) -> Result<Summary, Error> {
        let (mut clients, mut connections) = (JoinSet::new(), 0..);
        let mut ticks = tokio::time::interval(FLUSH_INTERVAL);
        let accepting = async {
            loop {
                tokio::select! {
                    accepted = self.listener.accept() => match accepted {
                        Ok((stream, _)) => {
                            let id = connections.next().unwrap_or_default();
                            clients.spawn(self.shared.clone().serve(id, stream, control.clone()));
                        }
                        // The likely cause is file descriptor exhaustion, so back off.
                        Err(_) => tokio::time::sleep(FLUSH_INTERVAL).await,
                    },
                    Some(_) = clients.join_next() => {}
                    _ = ticks.tick() => on_progress(&self.shared.state.lock().flush_and_summarize()),
                }
            }
        };
        control.run_until_stopped(accepting).await;
        drop(self.listener);
        control.run_until_aborted(clients.join_all()).await;
        let mut state = self.shared.state.lock();
        let summary = state.flush_and_summarize();
        state
            .write_error
            .take()
            .map_or(Ok(summary), |error| Err(Error::for_file(&self.path, error)))
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, connection: u64, stream: TcpStream, control: Control) {
        let result = self.relay(connection, stream, &control).await;
        let mut state = self.state.lock();
        state.write(&Entry::Closed { connection });
        if let Err(reason) = result
            && state.summary.dropped.len() < MAX_DROP_REASONS
        {
            *state.summary.dropped.entry(reason.to_string()).or_default() += 1;
        }
    }

    async fn relay(
        &self,
        id: u64,
        mut client: TcpStream,
        control: &Control,
    ) -> Result<(), ReadError> {
        client.set_nodelay(true)?;
        let mut upstream = self.endpoint.open().await?;
        let (mut calls, mut replies) = (MessageDecoder::default(), MessageDecoder::default());
        loop {
            let call = match control
                .run_until_stopped(calls.read_message(&mut client, MAX_CALL_SIZE))
                .await
            {
                None | Some(Err(ReadError::Closed)) => return Ok(()),
                Some(call) => call?,
            };
            let (method, redacted) = (Method::from_name(call.name()), redact_call(&call));
            let call_index = self.state.lock().record_call(id, method, redacted);
            upstream.write_all(&call.bytes).await?;
            upstream.flush().await?;
            if is_oneway(&call, method) {
                continue;
            }
            let reply = replies.read_message_within(&mut upstream, MAX_EXCEPTION_SIZE);
            let limit = self.endpoint.target.timeout;
            let timeout_error = |_| {
                io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("no reply within {limit:?} (--timeout)"),
                )
            };
            match timeout(limit, reply).await.map_err(timeout_error)?? {
                Some(reply) => {
                    if let Some(call) = call_index.filter(|_| !reply.is_success()) {
                        self.state.lock().write(&Entry::Exception { call });
                    }
                    client.write_all(&reply.bytes).await?;
                }
                None => loop {
                    let chunk = replies.read_chunk(&mut upstream).await?;
                    client.write_all(&chunk.bytes).await?;
                    if chunk.last {
                        break;
                    }
                },
            }
        }
    }
}

fn is_oneway(call: &Message, method: Option<&Method>) -> bool {
    call.header.kind == MessageKind::Oneway
        || method.is_some_and(|method| matches!(method.class, Class::Oneway | Class::Shutdown))
}

impl RecorderState {
    /// Returns the call's index in the recording, or `None` if it is not recorded.
    fn record_call(
        &mut self,
        connection: u64,
        method: Option<&'static Method>,
        redacted: Option<(metafront::thrift::Value, bool)>,
    ) -> Option<u64> {
        let name = method.map_or("(unknown)", |method| method.name);
        let Some((arguments, masked)) = redacted else {
            *self.summary.unrecorded.entry(name).or_default() += 1;
            return None;
        };
        let at_us = self.first_call.get_or_insert_with(Instant::now).elapsed().as_micros() as u64;
        let arguments = Arguments(arguments);
        self.write(&Entry::Call { at_us, connection, method: name.into(), arguments, masked });
        self.summary.masked += u64::from(masked);
        self.summary.calls += 1;
        Some(self.summary.calls - 1)
    }

    fn write(&mut self, entry: &Entry) {
        if self.write_error.is_none() {
            self.write_error = self.writer.write(entry).err();
        }
    }

    fn flush_and_summarize(&mut self) -> Summary {
        if self.write_error.is_none() {
            self.write_error = self.writer.flush().err();
        }
        self.summary.clone()
    }
}
