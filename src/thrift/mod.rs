//! Scans, reads and writes Thrift messages. This module does not depend on Hive.

mod decoder;
mod encoding;
mod error;
mod header;
mod message;
mod scan;
mod token;
mod value;
mod view;

use tokio::io::{AsyncRead, AsyncWrite};

pub use decoder::{Chunk, MessageDecoder, ReadError};
pub use encoding::{Encoding, Protocol};
pub use error::{MAX_DEPTH, WireError};
pub use header::{Header, MessageKind};
pub use message::Message;
pub use scan::{Progress, Scanner};
pub use token::Kind;
pub use value::{Value, with_output_protocol, write_field_header};
pub use view::{Field, Path, View};

/// A byte stream to a client or to a metastore.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}
