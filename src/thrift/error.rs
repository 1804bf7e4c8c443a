//! Errors in Thrift input, and the limits that cause them.

/// The deepest nesting that Apache Thrift's own readers accept by default.
pub const MAX_DEPTH: usize = 64;
pub(super) const MAX_METHOD_NAME_LENGTH: usize = 256;

/// Why input is not an acceptable Thrift message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("received an HTTP request, but this port expects Thrift")]
    Http,
    #[error("received a TLS handshake, but this port expects Thrift without TLS")]
    Tls,
    #[error("received a SASL handshake, but this port expects Thrift without SASL")]
    Sasl,
    #[error("not a Thrift message: no binary or compact protocol header")]
    NotThrift,
    #[error("unknown Thrift message type {0}")]
    MessageKind(u8),
    #[error("the method name is not UTF-8, or is longer than {MAX_METHOD_NAME_LENGTH} bytes")]
    MethodName,
    #[error("unknown Thrift value type {0}")]
    ValueKind(u8),
    #[error("a Thrift length or varint is out of range")]
    Range,
    #[error("Thrift values are nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the message is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("a Thrift frame does not contain exactly one message")]
    Frame,
}
