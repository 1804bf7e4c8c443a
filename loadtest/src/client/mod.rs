//! The metastore client: targets, connections, and the write filter that every call passes.

mod call;
mod call_timer;
pub mod calls;
mod connection;
mod discard;
mod error;
mod layout_cache;
mod security;
mod seeded;
mod seeded_discovery;
mod target;
mod write_filter;

pub use call::Call;
pub use call_timer::CallTimer;
pub use connection::Connection;
pub(crate) use connection::decode_result;
pub use error::CallError;
pub use security::Security;
pub use seeded::{SEEDED_MARKER, SeededDatabases};
pub use target::{Endpoint, Target, open_stream};
pub use write_filter::WriteFilter;
