//! The configuration: its TOML schema, its validation, and the import of hive-site.xml.
//! `cli` applies the flags and environment variables that override it.

mod address;
mod database;
mod error;
mod file;
mod hadoop_xml;
mod hive_site;
mod rules;
mod settings;
mod units;
mod validation;

pub use address::{Address, Addresses};
pub use database::{DatabaseConfig, DatabaseUrl, Engine};
pub use error::ConfigError;
pub use file::{parse_toml, read_text, read_toml};
pub use rules::{Rule, TablePath, parse_object_name};
pub use settings::{
    Balance, CacheConfig, Config, Limits, LogConfig, LogFormat, MethodKind, Mode, UpstreamConfig,
    Validation,
};
pub use units::{parse_duration, parse_size, parse_socket_address};
