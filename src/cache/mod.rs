//! The parts of a cache that know nothing of Hive.

mod invalidation_table;
mod memory_budget;
mod single_flight;
mod store;

pub use invalidation_table::{InvalidationTable, Slots};
pub use memory_budget::{MemoryBudget, Reservation, attach_guard};
pub use single_flight::{FetchPermit, Role, SingleFlight};
pub use store::{CacheKey, Entry, Store};
