//! The semantics of metastore calls: the method table, names, filters and dialects. No I/O.

mod attributes;
pub mod bridge;
mod call_cost;
pub mod calls;
mod change;
mod dialect;
mod event;
pub mod fields;
pub mod filter;
mod method;
mod method_table;
mod name;
pub mod partition_name;
mod query;
mod reply_status;
mod scope;
mod server_profile;
mod table_definition;
mod write_target;

pub use attributes::{Attributes, StaleAttributes};
pub use call_cost::is_heavy;
pub use change::{Change, PartitionRef, TableChange, WrittenPartition};
pub use dialect::Dialect;
pub use event::{DecodedEvent, Event};
pub use method::{
    Class, Effect, LegacyReturnType, Method, Output, PartitionOperation, PartitionReadSignature,
    SelectorField, Subject, TableFieldIds,
};
pub use name::TableName;
pub use partition_name::{KeyType, PartitionKey};
pub use query::{PartitionQuery, Selector};
pub use reply_status::{is_database_error, is_evaluator_failure, is_unfinished_reply};
pub use scope::{ReadTarget, Scope};
pub use server_profile::{ServerProfile, Sharing};
pub use table_definition::{
    TableDefinition, is_cacheable_table, is_remote_database, may_have_unlogged_writes,
};
pub use write_target::{ObjectKind, WriteTarget, visit_partitions};
