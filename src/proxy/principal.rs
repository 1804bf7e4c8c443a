//! The identity that a client has authenticated as, and its login to HMS.

use std::sync::Arc;

use crate::config::UpstreamConfig;
use crate::security::Secret;
use crate::thrift::Encoding;
use crate::upstream::Login;

#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Mechanism {
    Kerberos,
    Token,
    Password(Secret),
}

#[derive(Debug)]
pub struct Principal {
    pub mechanism: Mechanism,
    /// A Kerberos principal, a token's owner or a directory's user.
    pub name: Arc<str>,
    pub short_name: Box<str>,
}

impl Principal {
    pub fn new(mechanism: Mechanism, name: &str, short_name: &str) -> Self {
        Self { mechanism, name: name.into(), short_name: short_name.into() }
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        name == &*self.name || name == &*self.short_name
    }

    pub(super) fn to_login(&self, config: &UpstreamConfig, encoding: Encoding) -> Login {
        match &self.mechanism {
            Mechanism::Password(password) => Login::Password(self.name.clone(), password.clone()),
            // The whole name, so that HMS's own rules decide which user that is.
            _ if config.kerberos.is_some() => Login::Delegated(self.name.clone()),
            _ => Login::claimed(encoding, &self.short_name),
        }
    }
}
