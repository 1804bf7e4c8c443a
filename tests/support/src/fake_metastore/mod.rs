//! An in-memory metastore, for races and faults that cannot be triggered reliably in a real one.

mod breakpoint;
mod catalog;
mod log;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use metafront::config::Address;
use metafront::record;
use metafront::thrift::{Message, MessageDecoder, MessageKind, Transport, Value, View};
use metafront::upstream::{Link, Network};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::Notify;

pub use breakpoint::{Breakpoint, Stage};
pub use catalog::Catalog;
pub use log::{Event, EventLog};

use crate::{BINARY, Client, decode_body};

/// The members of one pool. Member N has port N + 1.
#[derive(Clone)]
pub struct FakeMetastore(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    member_state_changed: Notify,
}

#[derive(Default)]
struct State {
    catalog: Catalog,
    members: Vec<MemberState>,
    database_ids: BTreeMap<usize, DatabaseId>,
    fault_injector: Option<Box<FaultInjector>>,
    calls: Vec<ReceivedCall>,
    connection_count: usize,
    open_count: usize,
    peak_open_count: usize,
    /// Connections with an id up to this one are reset on their next call.
    last_dropped_connection: usize,
    /// The member that the URI with each port resolves to, where that is not the default.
    repointed_ports: BTreeMap<u16, usize>,
    triggers: Vec<breakpoint::Trigger>,
}

/// Maps a member, a method and a stage to the delay of the call, or to `None` to close its
/// connection.
pub type FaultInjector = dyn FnMut(usize, &str, Stage) -> Option<Duration> + Send;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Up,
    /// The member's connections are closed, and new ones are refused.
    Down,
    /// The member accepts connections but sends no replies.
    Unresponsive,
}

/// The values that identify a metastore database.
#[derive(Clone, Copy, Debug)]
pub struct DatabaseId {
    pub uuid: &'static str,
    pub default_location: &'static str,
}

/// A call that a member received.
#[derive(Clone, Debug)]
pub struct ReceivedCall {
    pub call: Message,
    pub member: usize,
    pub session: catalog::Session,
}

impl FakeMetastore {
    pub fn new(member_count: usize) -> Self {
        let state = State { members: vec![MemberState::Up; member_count], ..State::default() };
        Self(Arc::new(Shared { state: Mutex::new(state), member_state_changed: Notify::new() }))
    }

    pub fn uris(&self) -> String {
        (1..=self.0.state.lock().members.len())
            .map(|port| format!("thrift://hms:{port},"))
            .collect()
    }

    pub fn lock_catalog(&self) -> MappedMutexGuard<'_, Catalog> {
        MutexGuard::map(self.0.state.lock(), |state| &mut state.catalog)
    }

    /// Connects directly to the first member, bypassing the proxy.
    pub fn connect_client(&self) -> Client {
        Client::from_stream(self.accept(0), BINARY)
    }

    /// Also serves the first member on a TCP port, and returns its address.
    pub async fn listen(&self) -> SocketAddr {
        self.listen_on(0, TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn listen_on(&self, member: usize, listener: TcpListener) -> SocketAddr {
        let (address, metastore) = (listener.local_addr().unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(metastore.clone().serve(member, stream));
            }
        });
        address
    }

    pub fn set_member_state(&self, member: usize, member_state: MemberState) {
        self.0.state.lock().members[member] = member_state;
        self.0.member_state_changed.notify_waiters();
    }

    /// Makes the member identify itself as a server of this database. Its tables stay shared.
    pub fn set_database_id(&self, member: usize, id: DatabaseId) {
        self.0.state.lock().database_ids.insert(member, id);
    }

    fn handle_identification(&self, member: usize, call: &Message) -> Option<(MessageKind, Value)> {
        let id = *self.0.state.lock().database_ids.get(&member)?;
        let result = match (call.name(), call.body().field(1).and_then(View::as_str)) {
            (method, _) if self.lock_catalog().failing_methods.contains(method) => return None,
            ("get_metastore_db_uuid", _) => id.uuid.into(),
            ("get_database", Some("default")) => record! { 1: "default", 3: id.default_location },
            _ => return None,
        };
        Some((MessageKind::Reply, record! { 0: result }))
    }

    pub fn set_fault_injector(
        &self,
        fault_injector: impl FnMut(usize, &str, Stage) -> Option<Duration> + Send + 'static,
    ) {
        self.0.state.lock().fault_injector = Some(Box::new(fault_injector));
    }

    async fn wait_for_member_state(&self, member: usize, expected: MemberState) {
        loop {
            let changed = self.0.member_state_changed.notified();
            if self.0.state.lock().members[member] == expected {
                return;
            }
            changed.await;
        }
    }

    /// Pauses the next call of `method` at `stage`.
    pub fn set_breakpoint(&self, method: &str, stage: Stage) -> Breakpoint {
        let (breakpoint, trigger) = breakpoint::create_pair(method, stage);
        self.0.state.lock().triggers.push(trigger);
        breakpoint
    }

    pub fn get_calls(&self, method: &str) -> Vec<ReceivedCall> {
        self.0
            .state
            .lock()
            .calls
            .iter()
            .filter(|received| received.call.name() == method)
            .cloned()
            .collect()
    }

    pub fn count_calls(&self, method: &str) -> usize {
        self.get_calls(method).len()
    }

    /// Counts the `get_partitions` calls that have no maximum.
    pub fn count_full_listings(&self) -> usize {
        let has_no_max = |received: &&ReceivedCall| {
            received.call.body().field(3).and_then(|max| max.as_i64()) == Some(-1)
        };
        self.get_calls("get_partitions").iter().filter(has_no_max).count()
    }

    pub fn clear_calls(&self) {
        self.0.state.lock().calls.clear();
    }

    /// Counts all connections that were opened, including closed ones.
    pub fn count_connections(&self) -> usize {
        self.0.state.lock().connection_count
    }

    /// Returns the current and the peak number of open connections.
    pub fn count_open_connections(&self) -> (usize, usize) {
        let state = self.0.state.lock();
        (state.open_count, state.peak_open_count)
    }

    /// Simulates a firewall that drops its state: the open connections fail only when next used.
    pub fn drop_connections_silently(&self) {
        let mut state = self.0.state.lock();
        state.last_dropped_connection = state.connection_count;
    }

    /// Makes the host name of `member` resolve to `target_member`, at an IPv6 address.
    pub fn repoint_host_name(&self, member: usize, target_member: usize) {
        self.0.state.lock().repointed_ports.insert(member as u16 + 1, target_member);
    }

    fn accept(&self, member: usize) -> DuplexStream {
        let (client_stream, server_stream) = tokio::io::duplex(64 * 1024);
        tokio::spawn(self.clone().serve(member, server_stream));
        client_stream
    }

    async fn serve(self, member: usize, mut stream: impl Transport) {
        let connection_id = {
            let mut state = self.0.state.lock();
            state.open_count += 1;
            state.peak_open_count = state.peak_open_count.max(state.open_count);
            state.connection_count += 1;
            state.connection_count
        };
        tokio::select! {
            biased;
            () = self.wait_for_member_state(member, MemberState::Down) => {}
            _ = self.handle_calls(member, connection_id, &mut stream) => {}
        }
        self.0.state.lock().open_count -= 1;
    }

    async fn handle_calls(
        &self,
        member: usize,
        connection_id: usize,
        stream: &mut impl Transport,
    ) -> Option<()> {
        let (mut decoder, mut session) =
            (MessageDecoder::default(), catalog::Session { member, ..Default::default() });
        loop {
            let call = decoder.read_message(stream, usize::MAX).await.ok()?;
            if connection_id <= self.0.state.lock().last_dropped_connection {
                return None;
            }
            self.0.state.lock().calls.push(ReceivedCall {
                call: call.clone(),
                member,
                session: session.clone(),
            });
            self.inject_faults(member, call.name(), Stage::Received).await?;
            let result = self.handle_identification(member, &call).unwrap_or_else(|| {
                self.lock_catalog().handle_call(&mut session, call.name(), &decode_body(&call))
            });
            self.inject_faults(member, call.name(), Stage::Applied).await?;
            if call.header.kind != MessageKind::Oneway {
                let (kind, body) = result;
                let reply = Message::new(
                    call.header.encoding,
                    kind,
                    call.name(),
                    call.header.sequence,
                    &body,
                );
                stream.write_all(&reply.bytes).await.ok()?;
            }
        }
    }

    /// Applies delays, the member state and breakpoints. Returns `None` to close the connection.
    async fn inject_faults(&self, member: usize, method: &str, stage: Stage) -> Option<()> {
        let delay = self
            .0
            .state
            .lock()
            .fault_injector
            .as_mut()
            .map_or(Some(Duration::ZERO), |fault_injector| fault_injector(member, method, stage))?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.wait_for_member_state(member, MemberState::Up).await;
        let trigger = {
            let triggers = &mut self.0.state.lock().triggers;
            triggers
                .iter()
                .position(|trigger| trigger.matches(method, stage))
                .map(|index| triggers.remove(index))
        };
        match trigger {
            Some(trigger) => trigger.wait_for_release().await,
            None => Some(()),
        }
    }
}

impl Network for FakeMetastore {
    fn resolve<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        let endpoint = match self.0.state.lock().repointed_ports.get(&address.port) {
            Some(&member) => (std::net::Ipv6Addr::LOCALHOST, member as u16 + 1).into(),
            None => ([127, 0, 0, 1], address.port).into(),
        };
        Box::pin(async move { Ok(vec![endpoint]) })
    }

    fn connect(&self, endpoint: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Link>>> {
        let member = usize::from(endpoint.port()) - 1;
        Box::pin(async move {
            if self.0.state.lock().members[member] == MemberState::Down {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Ok(Box::new(self.accept(member)) as Box<dyn Link>)
        })
    }
}
