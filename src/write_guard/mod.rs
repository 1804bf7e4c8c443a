//! The write guard. Clients read an object, change it and send all of it back, so a stale copy
//! would undo another writer's change. The guard records what is served without validation, and
//! rejects an alter that may be based on a copy that proves stale. It fails closed: what it has
//! evicted counts as stale, and a writer that it cannot attribute counts as holding that copy.

mod conflict;
mod current;
mod guard;
mod history;
mod read_set;

pub use guard::{Rejection, WriteGuard};
pub use read_set::{Client, ReadSet};
