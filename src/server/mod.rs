//! The TCP transport: listeners, client authentication, and reading calls and writing replies.

mod authentication;
mod call_reader;
mod connection;
mod listener;
mod timeout_stream;
mod tunnel;

pub use authentication::Authenticator;
pub use connection::ConnectionHandler;
pub use listener::{BindError, accept_clients, bind_listener};
