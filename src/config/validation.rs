//! Rejects configurations whose values parse, but are unusable or unsafe.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::address::Address;
use super::error::ConfigError;
use super::settings::Config;
use super::settings::Validation;
use crate::hms::Method;

impl Config {
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.validate_values()?;
        self.validate_listeners()?;
        self.validate_security()
    }

    /// Validates the settings that apply even without listeners, as in `metafront doctor`.
    pub fn validate_values(&self) -> Result<(), ConfigError> {
        if self.upstream.uris.0.is_empty() {
            return Err(ConfigError::NoUpstream);
        }
        if !(0.0..=1.0).contains(&self.cache.verify) {
            return Err(ConfigError::VerifyOutOfRange(self.cache.verify));
        }
        if self.database.parse_url()?.is_none() && self.cache.validation == Validation::Database {
            let (setting, dependency) = ("cache.validation = \"database\"", "database.url");
            return Err(ConfigError::MissingDependency { setting, dependency });
        }
        let required_settings = [
            (
                "admin_token",
                self.admin_token.as_ref().is_some_and(|token| token.expose().is_empty()),
            ),
            ("upstream.user", self.upstream.user.is_empty()),
            ("upstream.max_connections", self.upstream.max_connections == 0),
            ("upstream.max_heavy_calls", self.upstream.max_heavy_calls == 0),
            ("upstream.max_queue", self.upstream.max_queue == 0),
            ("upstream.queue_wait", self.upstream.queue_wait.is_zero()),
            ("upstream.hang_timeout", self.upstream.hang_timeout.is_zero()),
            ("upstream.wait", self.upstream.wait.is_zero()),
            ("upstream.reply_timeout", self.upstream.reply_timeout.is_zero()),
            ("limits.max_call_size", self.limits.max_call_size.0 == 0),
            ("limits.max_filter_length", self.limits.max_filter_length.0 == 0),
            ("limits.max_connections", self.limits.max_connections == 0),
            ("limits.idle_timeout", self.limits.idle_timeout.is_zero()),
            ("limits.stall_timeout", self.limits.stall_timeout.is_zero()),
        ];
        if let Some((key, _)) = required_settings.into_iter().find(|(_, is_empty)| *is_empty) {
            return Err(ConfigError::Empty(key));
        }
        match self.methods.keys().find(|name| Method::from_name(name).is_some()) {
            Some(name) => Err(ConfigError::BuiltInMethod(name.clone())),
            None => Ok(()),
        }
    }

    fn validate_listeners(&self) -> Result<(), ConfigError> {
        let listeners = [self.listen, self.admin].into_iter().chain(self.lean_listen);
        let listeners: Vec<_> = listeners.filter(|address| address.port() != 0).collect();
        for &listener in &listeners {
            if listeners.iter().filter(|&&other| includes_address(listener, other)).count() > 1 {
                return Err(ConfigError::DuplicateAddress(listener));
            }
        }
        // A loop through any other address is detected when the proxy receives its own probe.
        for member in &self.upstream.uris.0 {
            if listeners.iter().any(|&listener| resolves_to_listener(member, listener)) {
                return Err(ConfigError::UpstreamLoop(member.clone()));
            }
        }
        Ok(())
    }

    fn validate_security(&self) -> Result<(), ConfigError> {
        let (clients, upstream) = (&self.clients, &self.upstream);
        let exposed = |credential, hint| Err(ConfigError::ExposedCredential { credential, hint });
        let missing =
            |setting, dependency| Err(ConfigError::MissingDependency { setting, dependency });
        let (has_kerberos, has_password) =
            (upstream.kerberos.is_some(), upstream.password.is_some());
        let has_certificate = upstream.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
        let has_client_ca = clients.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        if has_kerberos && !clients.uses_sasl() {
            exposed(
                "the login in upstream.kerberos",
                "[clients.kerberos] and a keytab that the proxy can read",
            )
        } else if has_password && !clients.uses_sasl() {
            exposed("upstream.password", "clients.passwords = true")
        } else if has_certificate && !has_client_ca && !clients.uses_sasl() {
            exposed("upstream.tls.certificate", "clients.tls.client_ca")
        } else if clients.tokens == Some(true) && !has_kerberos {
            missing("clients.tokens", "[upstream.kerberos]")
        } else if clients.kerberos.is_some() && has_password && !has_kerberos {
            missing(
                "[clients.kerberos]",
                "[upstream.kerberos], because HMS requires authentication",
            )
        } else if clients.passwords && !has_password && !has_kerberos {
            missing("clients.passwords", "upstream.password, for the service user's login")
        } else {
            Ok(())
        }
    }
}

/// Whether a socket bound to `listener` also occupies `other`.
fn includes_address(listener: SocketAddr, other: SocketAddr) -> bool {
    listener == other
        || listener.ip().is_unspecified()
            && (listener.port(), listener.is_ipv4()) == (other.port(), other.is_ipv4())
}

/// Whether `member` is known to be `listener` without a DNS lookup.
fn resolves_to_listener(member: &Address, listener: SocketAddr) -> bool {
    let member_ip: Option<IpAddr> = match member.host.as_str() {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        host => host.parse().ok(),
    };
    let listener_ip = listener.ip();
    listener.port() == member.port
        && member_ip.is_some_and(|ip| {
            ip == listener_ip
                || listener_ip.is_unspecified()
                    && ip.is_loopback()
                    && listener_ip.is_ipv4() == ip.is_ipv4()
        })
}
