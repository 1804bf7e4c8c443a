//! Whether cached data may answer a read: invalidation, the freshness policy and its sources.

mod barrier;
mod context;
mod cursor;
mod database_source;
mod invalidator;
mod log;
mod policy;
mod poller;
mod refresher;
mod validator;

pub use barrier::Barrier;
pub use context::{Caller, ReadContext};
pub use database_source::{ComparedObject, DatabaseSource};
pub use invalidator::{InvalidationCause, Invalidator, TableListener, get_slots};
pub use log::{LogUnavailable, NotificationLog};
pub use policy::{
    AgeLimits, BarrierState, Coverage, DatabaseState, Evidence, Freshness, FreshnessPolicy,
    ValidationSource,
};
pub use poller::LogPoller;
pub use refresher::Refresher;
pub use validator::Validator;
