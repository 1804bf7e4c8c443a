//! The capabilities common to all members.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::clock::Timestamp;
use crate::hms::{Method, ServerProfile};
use crate::thrift::Encoding;

/// What holds for every member that has been admitted, whether or not it is up now.
#[derive(Debug)]
pub struct PoolCapabilities {
    pub profile: ServerProfile,
    pub encoding: Encoding,
    /// Entries cached before this are invalid, because other capabilities may have applied.
    pub since: Timestamp,
    answered_methods: Box<[AtomicBool]>,
}

impl PoolCapabilities {
    pub(crate) fn new(profile: ServerProfile, encoding: Encoding, since: Timestamp) -> Self {
        let answered_methods = Method::all().iter().map(|_| AtomicBool::new(false)).collect();
        Self { profile, encoding, since, answered_methods }
    }

    /// Whether HMS has answered `method`, which proves that HMS implements it.
    pub fn has_answered(&self, method: &Method) -> bool {
        self.answered_methods[method.index].load(Relaxed)
    }

    pub fn record_answered(&self, method: &Method) {
        self.answered_methods[method.index].store(true, Relaxed);
    }
}
