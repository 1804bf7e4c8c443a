//! The state that HMS would keep for a client's connection.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Principal;
use crate::consistency::Caller;
use crate::upstream::{Identity, Pool};
use crate::write_guard::ReadSet;

/// Where a client's connection came from.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// It came through the lean listener.
    pub is_lean: bool,
}

/// What a connection's reads of tables have shown of its client.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ClientVersion {
    #[default]
    Unknown,
    /// It has called a method that Hive 4.0.1 removed, so it expects an older metastore throughout.
    Legacy,
    Current,
}

pub struct Session {
    pub(super) peer: Peer,
    pub(super) principal: Option<Principal>,
    pub(super) read_set: ReadSet,
    pub(super) disconnected: CancellationToken,
    pub(super) client_version: Mutex<ClientVersion>,
    caller: Mutex<Arc<Caller>>,
    pub(super) call_count: u64,
}

impl Session {
    pub(super) fn new(
        peer: Peer,
        principal: Option<Principal>,
        caller: Caller,
        disconnected: CancellationToken,
    ) -> Self {
        let (read_set, caller) = (ReadSet::new(peer.address.ip()), Mutex::new(Arc::new(caller)));
        let (client_version, call_count) = Default::default();
        Self { peer, principal, read_set, disconnected, client_version, caller, call_count }
    }

    /// Returns the caller, with the pool's current capabilities.
    pub(super) fn begin_call(&mut self, pool: &Pool) -> Arc<Caller> {
        self.call_count += 1;
        let caller = self.caller.get_mut();
        pool.refresh_capabilities(&mut Arc::make_mut(caller).capabilities);
        caller.clone()
    }

    pub(super) fn get_caller(&self) -> Arc<Caller> {
        self.caller.lock().clone()
    }

    pub(super) fn set_identity(&self, identity: Identity) {
        Arc::make_mut(&mut self.caller.lock()).identity = Arc::new(identity);
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        match &self.principal {
            Some(principal) => principal.is_named(name),
            // HMS shortens a name that has a host or a realm.
            None => (self.get_caller().identity.user())
                .is_some_and(|user| user == name || user.split(['/', '@']).next() == Some(name)),
        }
    }
}
