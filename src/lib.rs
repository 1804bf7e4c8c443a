//! A caching Thrift proxy for the Hive Metastore. `docs/architecture.md` describes the modules.

pub mod admin;
pub mod app;
pub mod backend;
mod blocking;
pub mod cache;
pub mod cli;
pub mod clock;
pub mod config;
pub mod consistency;
pub mod database;
pub mod environment;
pub mod fetcher;
pub mod hms;
pub mod partition_cache;
pub mod partition_index;
pub mod proxy;
pub mod reply_cache;
pub mod response;
pub mod security;
pub mod server;
pub mod telemetry;
pub mod thrift;
pub mod upstream;
pub mod write_guard;
