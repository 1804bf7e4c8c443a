//! A reply's body, with the labels for its metrics.

use std::time::Duration;

use super::{Body, ForwardReason};
use crate::record;
use crate::telemetry::Outcome;
use crate::thrift::{Message, MessageKind, Value};

pub struct Response {
    pub body: Body,
    pub outcome: Outcome,
    /// Why the cache did not answer a read.
    pub reason: Option<ForwardReason>,
    /// For a hit, an estimate of the time that HMS would have taken.
    pub metastore_latency: Duration,
}

impl Response {
    pub fn new(body: impl Into<Body>, outcome: Outcome) -> Self {
        Self { body: body.into(), outcome, reason: None, metastore_latency: Duration::ZERO }
    }

    /// Rejects `call` with a `MetaException`, which its result struct has in `field_id`.
    pub fn from_meta_exception(call: &Message, field_id: i16, message: &str) -> Self {
        let result = Value::Struct([(field_id, record! { 1: message })].into());
        Self::new(Body::from_value(call, MessageKind::Reply, &result), Outcome::Rejected)
    }

    /// Rejects `call` with a `TApplicationException`, which every method can raise.
    pub fn from_application_exception(call: &Message, message: &str) -> Self {
        const INTERNAL_ERROR: i32 = 6;
        let exception = record! { 1: message, 2: INTERNAL_ERROR };
        Self::new(Body::from_value(call, MessageKind::Exception, &exception), Outcome::Rejected)
    }
}
