//! Flags and environment variables, which override the configuration file.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use crate::config::{
    Addresses, Config, ConfigError, LogFormat, Mode, parse_duration, parse_size,
    parse_socket_address, read_text,
};
use crate::security::Secret;

/// The options that specify the metastores and how to connect to them.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct UpstreamOptions {
    /// Comma-separated metastore URIs, as in hive.metastore.uris
    #[arg(long, value_name = "URIS", env = "METAFRONT_UPSTREAM")]
    upstream: Option<Addresses>,
    /// TOML configuration file. Flags and environment variables override it
    #[arg(long, value_name = "FILE", env = "METAFRONT_CONFIG")]
    config: Option<PathBuf>,
    /// hive-site.xml that supplies the metastore URIs and security settings not set elsewhere
    #[arg(long, value_name = "FILE", env = "METAFRONT_HIVE_SITE")]
    hive_site: Option<PathBuf>,
    /// The metastore's database, with a read-only login: postgres://USER@HOST:PORT/DB or
    /// mysql://USER@HOST:PORT/DB. Pass a password in the variable, not in the flag
    #[arg(long, value_name = "URL", env = "METAFRONT_DATABASE_URL", hide_env_values = true, value_parser = parse_secret)]
    database_url: Option<Secret>,
    /// Maximum staleness of a cached reply. At 0s, only replies that the database or HMS's
    /// notification log validates are cached [default: 0s]
    #[arg(long, value_name = "DURATION", env = "METAFRONT_MAX_STALENESS", value_parser = parse_duration)]
    max_staleness: Option<Duration>,
}

#[derive(Clone, Debug, clap::Args)]
pub(super) struct ServeOptions {
    #[command(flatten)]
    upstream: UpstreamOptions,
    /// Listen address for clients [default: 127.0.0.1:9083]
    #[arg(long, value_name = "ADDR", env = "METAFRONT_LISTEN", value_parser = parse_socket_address)]
    listen: Option<SocketAddr>,
    /// Second listen address, for Spark: partitions omit the columns shared with their table
    #[arg(long, value_name = "ADDR", env = "METAFRONT_LEAN_LISTEN", value_parser = parse_socket_address)]
    lean_listen: Option<SocketAddr>,
    /// Listen address for the status page, /healthz, /readyz and /metrics [default: 127.0.0.1:9084]
    #[arg(long, value_name = "ADDR", env = "METAFRONT_ADMIN", value_parser = parse_socket_address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    admin_token: AdminToken,
    /// Memory budget for cached replies and partitions [default: 1GiB]
    #[arg(long, value_name = "SIZE", env = "METAFRONT_CACHE_SIZE", value_parser = parse_size)]
    cache_size: Option<ByteSize>,
    /// Cache mode at startup [default: on]
    #[arg(long, env = "METAFRONT_MODE", ignore_case = true)]
    mode: Option<Mode>,
    /// Format of the log on standard error [default: text]
    #[arg(long, value_name = "FORMAT", env = "METAFRONT_LOG_FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
}

/// No flag takes the token itself, because every local user can read a process's command line.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct AdminToken {
    /// File that contains the admin token. Alternatively, set METAFRONT_ADMIN_TOKEN to the token
    #[arg(long, value_name = "FILE", env = "METAFRONT_ADMIN_TOKEN_FILE")]
    admin_token_file: Option<PathBuf>,
}

/// Never fails, because clap would print the value.
fn parse_secret(text: &str) -> Result<Secret, Infallible> {
    Ok(Secret::new(text))
}

impl AdminToken {
    pub fn read(&self) -> Result<Option<Secret>, ConfigError> {
        let file_token = self.admin_token_file.as_deref().map(read_text).transpose()?;
        let read_variable =
            || std::env::var("METAFRONT_ADMIN_TOKEN").ok().filter(|token| !token.is_empty());
        Ok(file_token.or_else(read_variable).map(|token| Secret::new(token.trim())))
    }
}

impl UpstreamOptions {
    fn load_config(self) -> Result<Config, ConfigError> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.upstream.uris = self.upstream.unwrap_or(config.upstream.uris);
        config.hive_site = self.hive_site.or(config.hive_site);
        config.database.url = self.database_url.or(config.database.url);
        config.cache.max_staleness = self.max_staleness.or(config.cache.max_staleness);
        Ok(config)
    }

    /// Builds the configuration of a proxy without listeners, for `metafront doctor`.
    pub fn into_config(self) -> Result<Config, ConfigError> {
        let Config { upstream, database, cache, hive_site, .. } = self.load_config()?;
        let mut config = Config { upstream, database, cache, hive_site, ..Config::default() };
        config.apply_hive_site()?;
        config.clients = Default::default();
        config.validate_values()?;
        Ok(config)
    }
}

impl ServeOptions {
    pub fn into_config(self) -> Result<Config, ConfigError> {
        let mut config = self.upstream.load_config()?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.lean_listen = self.lean_listen.or(config.lean_listen);
        config.admin = self.admin.unwrap_or(config.admin);
        config.admin_token = self.admin_token.read()?.or(config.admin_token);
        config.cache.size = self.cache_size.unwrap_or(config.cache.size);
        config.cache.mode = self.mode.unwrap_or(config.cache.mode);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        config.apply_hive_site()?;
        config.validate()?;
        Ok(config)
    }
}
