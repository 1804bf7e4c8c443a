//! Scenario tests against the fake metastore, on paused tokio time. The clock advances only when
//! every task is blocked, so `wait_until_idle` is a deterministic synchronization point and
//! `advance_seconds` takes no real time.

mod bridge;
mod caching;
mod catalogs;
mod failover;
mod fixture;
mod guard;
mod identity;
mod index;
mod invalidation;
mod limits;
mod log;
mod log_omissions;
mod outage;
mod queue;
mod reload;
mod reuse;
mod shadow;
mod staleness;
mod transparency;
