//! One metastore behind its caches: `read`, `write` and `forward`.

mod forward;
mod metastore;
mod read;
mod resolver;
mod restore_columns;
mod verifier;
mod write;

pub use forward::CallOrigin;
pub use metastore::Backend;
