//! The schema of the TOML configuration file, and its defaults.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::address::Addresses;
use super::database::{DatabaseConfig, deserialize_database};
use super::error::ConfigError;
use super::file::read_toml;
use super::rules::{Rule, TablePath};
use super::units;
use crate::hms::TableName;
use crate::security::{
    AcceptorSettings, ConnectorSettings, KerberosLogin, Protections, Secret, TlsClient,
};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "units::deserialize_socket_address")]
    pub listen: SocketAddr,
    /// A second listener, whose partitions omit the columns that they share with their table.
    #[serde(deserialize_with = "units::deserialize_optional_socket_address")]
    pub lean_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "units::deserialize_socket_address")]
    pub admin: SocketAddr,
    /// Required for the admin port's actions and status, unless `admin` is a loopback address.
    pub admin_token: Option<Secret>,
    /// Supplies the metastore URIs and security settings that are not set elsewhere.
    pub hive_site: Option<PathBuf>,
    /// TLS and authentication of client connections.
    pub clients: AcceptorSettings,
    pub log: LogConfig,
    /// Tables whose partitions are loaded at startup.
    pub warm: Vec<TablePath>,
    pub upstream: UpstreamConfig,
    #[serde(deserialize_with = "deserialize_database")]
    pub database: DatabaseConfig,
    pub cache: CacheConfig,
    pub limits: Limits,
    /// The kinds of methods that are not in the built-in method table.
    pub methods: BTreeMap<String, MethodKind>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamConfig {
    pub uris: Addresses,
    /// The service user, as whom the proxy makes its internal calls.
    pub user: String,
    /// Users who may read a restricted notification log through the proxy, from any address.
    pub log_readers: Vec<String>,
    /// Users who may use, from any address, the privileges that HMS grants to the proxy's address.
    pub impersonators: Vec<String>,
    pub tls: Option<TlsClient>,
    pub kerberos: Option<KerberosLogin>,
    pub protection: Protections,
    /// The password of `user`, if HMS uses password authentication.
    pub password: Option<Secret>,
    /// Whether to translate older clients' calls that Hive 4 removed or interprets differently.
    pub hive4_bridge: bool,
    pub balance: Balance,
    /// The limit for each member.
    pub max_connections: u16,
    /// The limit for each member.
    pub max_heavy_calls: u16,
    pub max_queue: usize,
    /// How long a call may be queued until a member has capacity.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub queue_wait: Duration,
    /// How long a call waits while every member is unavailable.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub wait: Duration,
    /// How long a member may respond to neither calls nor health checks before it is ejected.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub hang_timeout: Duration,
    /// How long a recovered member takes to reach its full share of the calls.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub slow_start: Duration,
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub reply_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheConfig {
    pub mode: Mode,
    pub validation: Validation,
    /// The fraction of hits that are verified against HMS after they are served.
    pub verify: f64,
    #[serde(deserialize_with = "units::deserialize_size")]
    pub size: ByteSize,
    /// Unset means 0, and also that HMS's authorization results are never cached.
    #[serde(deserialize_with = "units::deserialize_optional_duration")]
    pub max_staleness: Option<Duration>,
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub ttl: Duration,
    /// Without a notification log, how long the partitions of a large listing stay valid while
    /// the table's partition names are unchanged.
    #[serde(deserialize_with = "units::deserialize_optional_duration")]
    pub partition_ttl: Option<Duration>,
    /// How long the target of a write stays uncached if its outcome is unknown.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub quarantine: Duration,
    /// How long an expired reply may still be served while every member is unavailable.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub stale_if_error: Duration,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "units::deserialize_size")]
    pub max_call_size: ByteSize,
    #[serde(deserialize_with = "units::deserialize_size")]
    pub max_filter_length: ByteSize,
    pub max_connections: usize,
    /// The maximum idle time between two calls.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub idle_timeout: Duration,
    /// The maximum time without progress while a call is read or a reply is written.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub stall_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    pub format: LogFormat,
    /// The latency from which a call is logged. Zero disables the slow-call log.
    #[serde(deserialize_with = "units::deserialize_duration")]
    pub slow_call: Duration,
    pub audit: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// Which validation source is used where both the database and the log are available.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Validation {
    /// The database, and the log for what the database cannot validate.
    Auto,
    /// Only the database.
    Database,
    /// The log, and the database for what the log omits.
    Log,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Balance {
    LeastLoaded,
    /// The first healthy member in the list receives every call.
    Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MethodKind {
    /// Has no side effects, so it may be retried.
    Read,
    /// Modifies nothing that is cached.
    #[serde(rename = "pass")]
    Passthrough,
    /// May modify anything.
    Write,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Serve reads from the cache
    On,
    /// Forward every call
    Off,
    /// Forward every call, and verify the cached reply against the metastore's
    Shadow,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 9083).into(),
            lean_listen: None,
            admin: ([127, 0, 0, 1], 9084).into(),
            admin_token: None,
            hive_site: None,
            clients: AcceptorSettings::default(),
            log: LogConfig::default(),
            warm: Vec::new(),
            upstream: UpstreamConfig::default(),
            database: DatabaseConfig::default(),
            cache: CacheConfig::default(),
            limits: Limits::default(),
            methods: BTreeMap::new(),
        }
    }
}

impl Default for UpstreamConfig {
    fn default() -> Self {
        Self {
            uris: Addresses::default(),
            user: "metafront".into(),
            log_readers: Vec::new(),
            impersonators: Vec::new(),
            tls: None,
            kerberos: None,
            protection: Protections::default(),
            password: None,
            hive4_bridge: true,
            balance: Balance::LeastLoaded,
            max_connections: 200,
            // HMS has ten database connections by default. Two remain for light calls.
            max_heavy_calls: 8,
            max_queue: 10_000,
            queue_wait: Duration::from_mins(5),
            hang_timeout: Duration::from_secs(3),
            slow_start: Duration::from_secs(10),
            wait: Duration::from_secs(30),
            reply_timeout: Duration::from_hours(1),
        }
    }
}

impl Default for CacheConfig {
    fn default() -> Self {
        Self {
            mode: Mode::On,
            validation: Validation::Auto,
            verify: 0.0,
            size: ByteSize::gib(1),
            max_staleness: None,
            ttl: Duration::from_mins(15),
            partition_ttl: None,
            quarantine: Duration::from_mins(1),
            stale_if_error: Duration::ZERO,
            rules: Vec::new(),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_call_size: ByteSize::gib(1),
            max_filter_length: ByteSize::mib(4),
            max_connections: 50_000,
            idle_timeout: Duration::from_hours(24),
            stall_timeout: Duration::from_mins(5),
        }
    }
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { format: LogFormat::Text, slow_call: Duration::from_secs(1), audit: None }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        read_toml(path)
    }

    /// Enables delegation tokens only with `upstream.kerberos`, because HMS must issue them.
    pub fn to_acceptor_settings(&self) -> AcceptorSettings {
        let tokens = self.clients.accepts_tokens() && self.upstream.kerberos.is_some();
        AcceptorSettings { tokens: Some(tokens), ..self.clients.clone() }
    }
}

impl UpstreamConfig {
    /// Returns the user to whom HMS attributes the proxy's internal calls.
    pub fn get_service_user(&self) -> &str {
        let principal = self.kerberos.as_ref().and_then(|login| login.principal.as_deref());
        principal.and_then(|name| name.split(['/', '@']).next()).unwrap_or(&self.user)
    }

    pub fn to_connector_settings(&self) -> ConnectorSettings {
        let Self { tls, kerberos, protection, .. } = self.clone();
        ConnectorSettings { tls, kerberos, protection }
    }
}

impl CacheConfig {
    /// Returns the TTL of cache entries for `name`, or `None` if a rule excludes it.
    pub fn get_ttl(&self, name: &TableName) -> Option<Duration> {
        match self.rules.iter().find(|rule| rule.matches(name)) {
            Some(rule) => rule.cache.then(|| rule.ttl.unwrap_or(self.ttl)),
            None => Some(self.ttl),
        }
    }
}
