//! Metastore URIs in the format of `hive.metastore.uris`. The scheme and the port are optional.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error};

const DEFAULT_PORT: u16 = 9083;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(uri: &str) -> Result<Self, String> {
        let build_error = |reason: &str| format!("{uri:?} {reason}: expected thrift://HOST:PORT");
        let authority = match uri.trim().split_once("://") {
            None => uri.trim(),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("thrift") => rest,
            Some(_) => return Err(build_error("is not a Thrift URI")),
        };
        let authority = authority.trim_end_matches('/');
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)),
            None => (authority, Some(DEFAULT_PORT)),
        };
        let is_host_name = |host: &&str| {
            !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) => Some(inner).filter(|inner| inner.parse::<Ipv6Addr>().is_ok()),
            None => Some(host).filter(is_host_name),
        };
        Ok(Self {
            host: host.ok_or_else(|| build_error("has no valid host"))?.to_lowercase(),
            port: port.ok_or_else(|| build_error("has no valid port"))?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "thrift://[{}]:{}", self.host, self.port),
            false => write!(f, "thrift://{}:{}", self.host, self.port),
        }
    }
}

/// Addresses in their configured order, without duplicates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses(pub Vec<Address>);

impl FromStr for Addresses {
    type Err = String;

    fn from_str(uris: &str) -> Result<Self, String> {
        let mut addresses = Vec::new();
        for uri in uris.split(|c: char| c == ',' || c.is_whitespace()).filter(|uri| !uri.is_empty())
        {
            let address = uri.parse()?;
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        Ok(Self(addresses))
    }
}

impl<'de> Deserialize<'de> for Addresses {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(
            untagged,
            expecting = "expected an array of URIs, or a string of comma-separated URIs"
        )]
        enum UriList {
            CommaSeparated(String),
            Array(Vec<String>),
        }
        match UriList::deserialize(deserializer)? {
            UriList::CommaSeparated(uris) => uris.parse(),
            UriList::Array(uris) => uris.join(",").parse(),
        }
        .map_err(Error::custom)
    }
}
