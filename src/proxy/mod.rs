//! The tower layers that every call passes on its way to the backend, whatever its transport.

mod authorization;
mod dispatch;
mod hive4_compat;
mod input_limits;
mod instrumentation;
mod layer;
mod principal;
mod session;
mod stack;
#[cfg(test)]
mod test_support;

pub use authorization::HostAuthorizer;
pub use instrumentation::{Instrumentation, PendingResponse};
pub use principal::{Mechanism, Principal};
pub use session::{Peer, Session};
pub use stack::Proxy;
