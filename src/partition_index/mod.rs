//! Stores a table's partitions compactly, and prunes, encodes and updates them. No I/O.

mod collation;
mod index;
mod key_dictionary;
mod names;
mod page;
mod pattern;
mod prune;
mod ranges;
mod recent_names;
mod reply_encoder;
mod selection;
mod served_versions;
mod snapshot;
mod template;
mod unsupported;

pub use index::{MinTimestamps, PartitionIndex};
pub use names::PartitionNames;
pub use reply_encoder::{ReplyEncoder, ReplyOptions};
pub use selection::Selection;
pub use served_versions::{ServedState, ServedVersion};
pub use snapshot::{RowFreshness, Snapshot};
pub use template::ColumnListInterner;
pub use unsupported::UnsupportedReason;
