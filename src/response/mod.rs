//! The answer to one call, as a value. Handlers return it, and only a transport sends it.

mod body;
mod download;
mod message;
mod reason;

pub use body::{Body, CallError};
pub use download::{DownloadEnd, DownloadReader};
pub use message::Response;
pub use reason::ForwardReason;
