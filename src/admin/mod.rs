//! The admin port, and the status and diagnostics that it reports.

mod access;
mod diagnostics;
mod routes;
mod status;

pub use diagnostics::{Diagnostics, Finding};
pub use routes::{DrainRequest, ModeSetting, PurgeRequest, WarmRequest, WarmResponse, serve_admin};
pub use status::{IndexedTable, Status};
