//! The calls that the reply cache answers, and the entries that it stores.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::cache::{Entry, Slots};
use crate::clock::Timestamp;
use crate::consistency::{ComparedObject, Coverage};
use crate::hms::{Class, Method, ReadTarget, Subject};
use crate::partition_index::ServedState;
use crate::thrift::Message;

/// The lifetime of an entry that says that something cannot be cached.
pub const NEGATIVE_LIFETIME: Duration = Duration::from_mins(1);

/// A call that changes nothing, with its row of the method table.
#[derive(Clone, Copy)]
pub struct ReadCall<'a> {
    pub message: &'a Message,
    pub method: &'static Method,
    pub subject: Subject,
    /// The call as the partition index must read it. It differs from `message` where the Hive 4
    /// bridge has rewritten a filter for HMS.
    pub index_message: &'a Message,
}

impl<'a> ReadCall<'a> {
    /// Panics unless the method table lists `message` as a read.
    pub fn new(message: &'a Message) -> Self {
        match Method::from_name(message.name()) {
            Some(method @ &Method { class: Class::Read(subject), .. }) => {
                Self { message, method, subject, index_message: message }
            }
            _ => unreachable!("{} is not a read in the method table", message.name()),
        }
    }
}

/// A reply from HMS, and what decides whether it may be used again.
#[derive(Debug)]
pub struct CachedReply {
    pub message: Message,
    pub target: ReadTarget,
    /// Taken before the call was sent.
    pub as_of: Timestamp,
    /// How long HMS took to send it.
    pub latency: Duration,
    pub served: Arc<ServedState>,
    pub(super) depends_on: Slots,
    pub(super) ttl: Duration,
    pub(super) lifetime: Duration,
    pub(super) coverage: Coverage,
    /// Present if the reply is one object that the database can be asked about.
    pub(super) object: Option<Box<ComparedObject>>,
    /// It holds an Iceberg table, so a stale copy would lose a commit.
    pub(super) requires_database: bool,
    pub(super) is_refresh_scheduled: AtomicBool,
}

impl Entry for CachedReply {
    fn weight(&self) -> usize {
        size_of::<(Self, ComparedObject)>() + self.message.bytes.len()
    }

    fn lifetime(&self) -> Duration {
        self.lifetime
    }
}

/// Stored in place of a call's last reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NegativeEntry {
    /// The reply could not be shared, so callers do not wait for each other.
    Uncacheable,
    Oversized,
}

impl Entry for NegativeEntry {
    fn weight(&self) -> usize {
        0
    }

    fn lifetime(&self) -> Duration {
        NEGATIVE_LIFETIME
    }
}
