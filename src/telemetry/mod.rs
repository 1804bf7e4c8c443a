//! Metrics, per-table usage statistics and the audit log.
//!
//! Every metric label comes from a fixed set or from the configuration, never from a client, so
//! the number of series is bounded.

mod audit;
mod descriptions;
mod history;
mod outcome;
mod registry;
mod usage;

pub use audit::{AuditLog, AuditRecord};
pub use history::Sample;
pub use outcome::Outcome;
pub use registry::{MetricsSnapshot, Telemetry, get_method_label};
pub use usage::{FullScanUsage, TableRead, TableUsage, Usage};
