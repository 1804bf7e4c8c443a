//! Tests of the proxy against real metastores, which `tests/testbed` starts.

mod bridge;
mod catalogs;
mod collation;
mod database;
mod differential;
mod failover;
mod freshness;
mod guard;
mod log_omissions;
mod methods;
mod same_replies;
mod spark_filters;
mod staleness;
mod transactions;
