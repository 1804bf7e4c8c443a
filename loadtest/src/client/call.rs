//! A call that can be sent to any version, in any encoding.

use std::borrow::Cow;
use std::sync::OnceLock;

use metafront::record;
use metafront::thrift::{Encoding, Message, Value};

/// The properties of a target that determine how a call is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireFormat {
    pub encoding: Encoding,
    /// Hive 4.0.1 removed `get_table` and `get_table_objects_by_name`.
    pub has_get_table: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    method: Cow<'static, str>,
    arguments: Value,
    /// The first encoding of the call, cached so that a repeated call is encoded once.
    encoded: OnceLock<(WireFormat, Message)>,
}

impl Call {
    pub fn new(method: impl Into<Cow<'static, str>>, arguments: Value) -> Self {
        Self { method: method.into(), arguments, encoded: OnceLock::new() }
    }

    pub fn method(&self) -> &str {
        &self.method
    }

    pub(crate) fn to_message(&self, wire_format: WireFormat) -> Cow<'_, Message> {
        match self.encoded.get_or_init(|| (wire_format, self.encode(wire_format))) {
            (cached_format, message) if *cached_format == wire_format => Cow::Borrowed(message),
            _ => Cow::Owned(self.encode(wire_format)),
        }
    }

    fn encode(&self, wire_format: WireFormat) -> Message {
        match self.method() {
            // The `_req` methods take the same two fields, wrapped in a struct.
            method @ ("get_table" | "get_table_objects_by_name") if !wire_format.has_get_table => {
                let request = record! { 1: self.arguments.clone() };
                Message::new_call(wire_format.encoding, &format!("{method}_req"), &request)
            }
            method => Message::new_call(wire_format.encoding, method, &self.arguments),
        }
    }
}
