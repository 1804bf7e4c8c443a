//! Message headers and frames.

use std::ops::Range;

use super::error::MAX_METHOD_NAME_LENGTH;
use super::token::{Cursor, ParseError};
use super::{Encoding, Protocol, WireError};

pub(super) const FRAME_PREFIX_LENGTH: usize = 4;
const BINARY_MAGIC: [u8; 2] = [0x80, 0x01];
const COMPACT_MAGIC: u8 = 0x82;
pub(super) const COMPACT_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Call = 1,
    Reply = 2,
    /// A `TApplicationException`. Exceptions that a method declares arrive in a `Reply`.
    Exception = 3,
    Oneway = 4,
}

/// Offsets are from the start of the encoded message, including a frame's length prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub encoding: Encoding,
    pub kind: MessageKind,
    pub sequence: i32,
    pub name: Range<usize>,
    pub body_start: usize,
    pub frame_end: Option<usize>,
}

impl Header {
    /// Returns `None` if `bytes` ends inside the header.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, WireError> {
        match Self::read_header(bytes) {
            Ok(header) => Ok(Some(header)),
            Err(ParseError::Incomplete) => Ok(None),
            Err(ParseError::Invalid(error)) => Err(error),
        }
    }

    /// Whether the reply that starts with `prefix` is a declared or an application exception.
    pub fn is_exception_prefix(prefix: &[u8]) -> Option<bool> {
        let header = Self::read_header(prefix).ok()?;
        let body = &prefix[header.body_start..];
        // A result is field 0, which the compact protocol cannot encode as a field id delta.
        let is_result = match header.encoding.protocol {
            Protocol::Binary => matches!(body, [0, ..] | [_, 0, 0, ..]),
            Protocol::Compact => matches!(body, [0, ..] | [1..0x10, 0, ..]),
        };
        Some(header.kind == MessageKind::Exception || !is_result)
    }

    fn read_header(bytes: &[u8]) -> Result<Self, ParseError> {
        let encoding = detect_encoding(bytes)?;
        let mut cursor = Cursor { protocol: encoding.protocol, rest: bytes };
        let frame_end = if encoding.framed {
            Some(FRAME_PREFIX_LENGTH + u32::from_be_bytes(cursor.read_array()?) as usize)
        } else {
            None
        };
        let (kind, compact_sequence) = match encoding.protocol {
            Protocol::Binary => (cursor.read_array::<4>()?[3], None),
            Protocol::Compact => {
                (cursor.read_array::<2>()?[1] >> 5, Some(cursor.read_varint()? as i32))
            }
        };
        let kind = match kind {
            1 => MessageKind::Call,
            2 => MessageKind::Reply,
            3 => MessageKind::Exception,
            4 => MessageKind::Oneway,
            other => return Err(ParseError::Invalid(WireError::MessageKind(other))),
        };
        let length = cursor.read_length()?;
        if length > MAX_METHOD_NAME_LENGTH || str::from_utf8(cursor.take(length)?).is_err() {
            return Err(ParseError::Invalid(WireError::MethodName));
        }
        let name_end = bytes.len() - cursor.rest.len();
        let sequence = match compact_sequence {
            Some(sequence) => sequence,
            None => i32::from_be_bytes(cursor.read_array()?),
        };
        let body_start = bytes.len() - cursor.rest.len();
        if frame_end.is_some_and(|end| end <= body_start) {
            return Err(ParseError::Invalid(WireError::Frame));
        }
        let name = name_end - length..name_end;
        Ok(Self { encoding, kind, sequence, name, body_start, frame_end })
    }
}

/// A frame's length is positive, so its first byte differs from both protocols' magic numbers.
fn detect_encoding(bytes: &[u8]) -> Result<Encoding, ParseError> {
    let framed = *bytes.first().ok_or(ParseError::Incomplete)? < 0x80;
    let start = if framed { FRAME_PREFIX_LENGTH } else { 0 };
    let protocol = match bytes.get(start..start + 2).ok_or(ParseError::Incomplete)? {
        magic if magic == BINARY_MAGIC => Protocol::Binary,
        [COMPACT_MAGIC, version] if version & 0x1f == COMPACT_VERSION => Protocol::Compact,
        _ => return Err(ParseError::Invalid(detect_foreign_protocol(bytes))),
    };
    Ok(Encoding { protocol, framed })
}

fn detect_foreign_protocol(bytes: &[u8]) -> WireError {
    const HTTP_PREFIXES: [&[u8]; 9] = [
        b"GET ", b"POST ", b"PUT ", b"HEAD ", b"DELETE", b"OPTION", b"PATCH ", b"CONNEC", b"PRI *",
    ];
    match bytes {
        [0x16, 0x03, ..] => WireError::Tls,
        [0x01, 0, 0, 0, _, b'A'..=b'Z', ..] => WireError::Sasl,
        _ if HTTP_PREFIXES.iter().any(|prefix| bytes.starts_with(prefix)) => WireError::Http,
        _ => WireError::NotThrift,
    }
}
