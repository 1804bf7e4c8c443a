//! Shared code for metafront's tests and benchmarks.

mod client;
pub mod fake_metastore;
pub mod fuzzing;
mod in_process_proxy;
pub mod objects;
mod process;
pub mod reads;
mod secured;
mod testbed;

pub use client::{BINARY, Client, decode_body};
pub use in_process_proxy::{InProcessProxy, sum_metric};
pub use process::ProxyProcess;
pub use testbed::{Testbed, run_testbed_command};
