//! Complete Thrift messages.

use bytes::Bytes;
use thrift::protocol::{TMessageIdentifier, TMessageType};

use super::header::{COMPACT_VERSION, FRAME_PREFIX_LENGTH};
use super::{Encoding, Header, MessageKind, Protocol, Value, View, with_output_protocol};

const UNKNOWN_METHOD: i64 = 1;

/// A complete message in its wire encoding.
#[derive(Clone, Debug)]
pub struct Message {
    pub header: Header,
    pub bytes: Bytes,
}

impl Message {
    pub fn new(
        encoding: Encoding,
        kind: MessageKind,
        name: &str,
        sequence: i32,
        body: &Value,
    ) -> Self {
        let mut encoded = Vec::new();
        body.encode(encoding.protocol, &mut encoded);
        Self::with_encoded_body(encoding, kind, name, sequence, &encoded)
    }

    pub fn new_call(encoding: Encoding, name: &str, arguments: &Value) -> Self {
        Self::new(encoding, MessageKind::Call, name, 0, arguments)
    }

    pub fn with_encoded_body(
        encoding: Encoding,
        kind: MessageKind,
        name: &str,
        sequence: i32,
        body: &[u8],
    ) -> Self {
        let message_type =
            TMessageType::try_from(kind as u8).expect("MessageKind has the values of TMessageType");
        let mut bytes = vec![0; if encoding.framed { FRAME_PREFIX_LENGTH } else { 0 }];
        with_output_protocol(encoding.protocol, &mut bytes, |out| {
            out.write_message_begin(&TMessageIdentifier::new(name, message_type, sequence))
        });
        bytes.extend_from_slice(body);
        if encoding.framed {
            let length = (bytes.len() - FRAME_PREFIX_LENGTH) as u32;
            bytes[..FRAME_PREFIX_LENGTH].copy_from_slice(&length.to_be_bytes());
        }
        Self::parse(bytes.into()).expect("the encoder writes a valid header")
    }

    /// Parses the header. The body is not scanned, so the caller must know that it is well-formed.
    pub fn parse(bytes: Bytes) -> Option<Self> {
        Some(Self { header: Header::parse(&bytes).ok()??, bytes })
    }

    /// Returns a message with the same encoding, kind and sequence number.
    pub fn with_name_and_body(&self, name: &str, body: &Value) -> Self {
        Self::new(self.header.encoding, self.header.kind, name, self.header.sequence, body)
    }

    /// Returns a copy that does not keep a larger read buffer alive.
    pub fn deep_copy(&self) -> Self {
        Self { header: self.header.clone(), bytes: Bytes::copy_from_slice(&self.bytes) }
    }

    pub fn name(&self) -> &str {
        str::from_utf8(&self.bytes[self.header.name.clone()]).unwrap_or_default()
    }

    pub fn body(&self) -> View<'_> {
        View::from_struct(self.header.encoding.protocol, &self.bytes[self.header.body_start..])
    }

    /// Returns the result of a reply, or `None` for an exception or a void result.
    pub fn get_return_value(&self) -> Option<View<'_>> {
        let (id, value) = self.body().get_single_field()?;
        (self.header.kind == MessageKind::Reply && id == 0).then_some(value)
    }

    /// Whether a reply reports success, with or without a value.
    pub fn is_success(&self) -> bool {
        self.header.kind == MessageKind::Reply
            && self.body().get_single_field().is_none_or(|(id, _)| id == 0)
    }

    /// Returns the message of the exception in a reply.
    pub fn get_exception_message(&self) -> Option<&str> {
        match self.header.kind {
            MessageKind::Exception => self.body().field(1)?.as_str(),
            _ if self.is_success() => None,
            _ => self.body().get_single_field()?.1.field(1)?.as_str(),
        }
    }

    pub fn is_unknown_method(&self) -> bool {
        self.header.kind == MessageKind::Exception
            && self.body().field(2).and_then(View::as_i64) == Some(UNKNOWN_METHOD)
    }

    /// Appends the header of a reply to this call. `body_length` is used only if framed.
    pub fn write_reply_header(&self, kind: MessageKind, body_length: usize, out: &mut Vec<u8>) {
        let mut header = &self.bytes[..self.header.body_start];
        if self.header.encoding.framed {
            header = &header[FRAME_PREFIX_LENGTH..];
            out.extend_from_slice(&((header.len() + body_length) as u32).to_be_bytes());
        }
        let start = out.len();
        out.extend_from_slice(header);
        match self.header.encoding.protocol {
            Protocol::Binary => out[start + 2..start + 4].copy_from_slice(&[0, kind as u8]),
            Protocol::Compact => out[start + 1] = (kind as u8) << 5 | COMPACT_VERSION,
        }
    }
}
