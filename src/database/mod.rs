//! Read-only SQL to the metastore's database.

mod connection;
mod mapping;
mod mysql;
mod object;
mod pool;
mod postgres;
mod syntax;

pub use connection::DatabaseError;
pub use object::StoredObject;
pub use pool::{Database, DatabaseIdentity};
