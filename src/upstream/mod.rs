//! The pool of metastores. [`Pool`] is a facade over these components, each of which uses only
//! those above it:
//!
//! | Component | Responsibility |
//! |---|---|
//! | `MemberSet` | The members, their common capabilities, and waiting for either to change |
//! | `Scheduler` | Permits, the fair queue and dispatch |
//! | `Connector` | Opening connections and logging in |
//! | `HealthChecker` | Probes, health checks, ejection and admission |
//! | `CallSender` | One attempt of a call on one member |
//!
//! The lock order is: the scheduler's state, a member's idle connections, a member's status.
//! Nothing here spawns a task. Health checks stop when [`Pool::run_health_checks`] is dropped.

mod balance;
mod capabilities;
mod catalog;
mod connection;
mod connector;
mod election;
mod error;
mod fair_queue;
mod health_check;
mod identity;
mod member;
mod member_set;
mod network;
mod pool;
mod probe;
mod request;
mod retry;
mod reuse;
mod scheduler;
mod sender;
mod timeout;
mod unpooled;

pub use capabilities::PoolCapabilities;
pub use error::UpstreamError;
pub use identity::{Identity, Login};
pub use member::{Health, MemberReport};
pub use network::{Link, Network, Tcp};
pub use pool::Pool;
pub use request::{CallKind, Request};
pub use sender::{ReplyStream, UpstreamReply};
pub use unpooled::{PendingChallenge, UnpooledConnection};
