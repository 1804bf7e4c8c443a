//! Who sent a call, and the upstream request that forwards it.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::clock::{Clock, Timestamp};
use crate::consistency::Caller;
use crate::thrift::Message;
use crate::upstream::{CallKind, Request};
use crate::write_guard::ReadSet;

pub struct CallOrigin<'a> {
    pub caller: Arc<Caller>,
    pub arrival: Timestamp,
    pub address: SocketAddr,
    pub read_set: &'a ReadSet,
    /// Cancelled when the client disconnects, which drops a call that has not been sent yet. The
    /// client has seen it fail, and a write that ran late could undo the client's next one.
    pub cancellation: Option<&'a CancellationToken>,
}

impl CallOrigin<'_> {
    /// However many steps a call takes, its wait for a member counts from its arrival.
    pub fn build_request(&self, call: &Message, kind: CallKind, clock: &Clock) -> Request {
        Request {
            waiting_since: Some(clock.to_instant(self.arrival)),
            // The client of a oneway call has no reason to stay connected.
            cancellation: self.cancellation.filter(|_| kind != CallKind::Oneway).cloned(),
            ..Request::new(&self.caller.identity, call, kind)
        }
    }
}
