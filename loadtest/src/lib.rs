//! A load-test harness for the Hive Metastore and its proxies. See `docs/load-testing.md`.
//!
//! A benchmark runs a load in the background like this:
//!
//! ```no_run
//! # use metafront_load::{Load, Pacing, Plan, Scenario, Target, block_on, seed};
//! let target: Target = "thrift://127.0.0.1:9083".parse().unwrap();
//! block_on(seed::create_catalog(&target, &seed::CatalogSpec::TINY, seed::DATABASE, &|_| {}))?;
//! let scenario = Scenario::from_preset("mixed")?;
//! let plan = Plan { pacing: Pacing::fixed_rate(200.0), ..Plan::new(scenario, target) };
//! let load = Load::start(plan)?;
//! // Inject a fault here.
//! let outcome = load.stop().targets.remove(0);
//! println!("{} errors, slowest {} ms", outcome.total.errors, outcome.total.max_ms);
//! # Ok::<(), metafront_load::Error>(())
//! ```

pub mod check;
pub mod cli;
pub mod client;
mod control;
pub mod driver;
mod error;
pub mod recording;
pub mod report;
pub mod results;
mod runtime;
pub mod scenario;
mod schedule;
pub mod seed;
mod session;
mod statistics;

pub use client::{Call, CallTimer, Security, Target};
pub use control::{Control, Progress};
pub use driver::{Load, Plan, WorkloadSpec};
pub use error::Error;
pub use results::{Outcome, Results, Row};
pub use runtime::block_on;
pub use scenario::Scenario;
pub use schedule::Pacing;
pub use statistics::Latencies;
