//! Partition reads that are answered from a per-table index.

mod authorization;
mod cache;
mod cost_model;
mod index_view;
mod loader;
mod lookup;
mod planner;
mod registry;

pub use cache::{IndexAnswer, PartitionCache, PartitionResult, WarmError};
pub use loader::{BATCH_SIZE, IndexLoader};
pub use registry::{IndexRegistry, TableIndex};
