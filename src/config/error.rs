use std::net::SocketAddr;
use std::path::PathBuf;

use super::address::Address;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, std::io::Error),
    #[error("{}: {}", .0.display(), .1)]
    Parse(PathBuf, String),
    #[error("no metastore is configured: pass --upstream thrift://HOST:9083, or set upstream.uris")]
    NoUpstream,
    #[error("{0} must not be zero or empty")]
    Empty(&'static str),
    #[error("cache.verify is {0}, but must be a fraction from 0 to 1, such as 0.01")]
    VerifyOutOfRange(f64),
    #[error("listen, lean_listen and admin must differ, but {0} is used twice")]
    DuplicateAddress(SocketAddr),
    #[error(
        "upstream {0} is the proxy's own address, so calls would loop: pass the metastore's URI \
         in --upstream, or change the proxy's address with --listen"
    )]
    UpstreamLoop(Address),
    #[error("methods.{0}: the method is built in, and its kind cannot be overridden")]
    BuiltInMethod(String),
    #[error(
        "{credential} would be usable by unauthenticated clients: enable client authentication \
         with {hint}"
    )]
    ExposedCredential { credential: &'static str, hint: &'static str },
    #[error("{setting} requires {dependency}")]
    MissingDependency { setting: &'static str, dependency: &'static str },
    /// A setting's name, and the reason why its value cannot be used.
    #[error("{0}: {1}")]
    InvalidSetting(&'static str, String),
}
