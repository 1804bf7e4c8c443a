//! The server side of Kerberos.

use std::path::PathBuf;
use std::sync::Arc;

use super::credentials::{build_store_name, load_keytab, substitute_local_host};
use super::gss::{Context, Credentials, Name, Store};
use super::layer::SecurityLayerOffer;
use super::rules::NameRules;
use crate::blocking::run_blocking;
use crate::security::frames::SecurityLayer;
use crate::security::negotiation::{self, Status};
use crate::security::{Protections, Result, SecurityError};
use crate::thrift::Transport;

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KerberosService {
    /// The principal that clients configure as `hive.metastore.kerberos.principal`.
    pub principal: String,
    pub keytab: PathBuf,
    /// Replaces `_HOST` in `principal`. The default is the local host's fully qualified name.
    pub hostname: Option<String>,
    /// The cluster's `hadoop.security.auth_to_local`.
    pub auth_to_local: NameRules,
    /// The file that records used authenticators. MIT's default is in /var/tmp.
    pub replay_cache: Option<PathBuf>,
}

/// A client whose ticket was verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KerberosPrincipal {
    /// Such as `etl/host@EXAMPLE.COM`.
    pub name: String,
    /// The short name that `auth_to_local` maps it to, such as `etl`.
    pub user: String,
}

pub struct Service {
    credentials: Arc<Credentials>,
    rules: NameRules,
    default_realm: String,
}

impl Service {
    pub fn new(settings: &KerberosService) -> Result<Self> {
        if settings.principal.is_empty() || settings.keytab.as_os_str().is_empty() {
            return Err(SecurityError::Settings(
                "kerberos.principal and kerberos.keytab must both be set".into(),
            ));
        }
        let principal = substitute_local_host(&settings.principal, settings.hostname.as_deref())?;
        let mut store = Store::new();
        if let Some(path) = &settings.replay_cache {
            store.push((c"rcache", build_store_name("file2", path)?));
        }
        let credentials = Arc::new(load_keytab(&principal, &settings.keytab, store)?);
        // A service needs no krb5.conf. Without one, the realm of `principal` is the default.
        let in_default_realm =
            Name::new("anyone").and_then(|name| name.canonicalize()).unwrap_or(principal);
        let default_realm = in_default_realm.rsplit('@').next().unwrap_or_default().to_owned();
        Ok(Self { credentials, rules: settings.auth_to_local.clone(), default_realm })
    }

    pub fn get_short_name(&self, principal: &str) -> Result<String> {
        self.rules.get_short_name(principal, &self.default_realm)
    }

    pub async fn accept(
        &self,
        transport: &mut impl Transport,
        ticket: Vec<u8>,
        allowed_levels: &Protections,
    ) -> Result<(SecurityLayer, KerberosPrincipal)> {
        let credentials = self.credentials.clone();
        let (mut context, name, reply_token) =
            run_blocking(move || Context::accept(&credentials, &ticket)).await?;
        // Empty if the client did not request mutual authentication.
        if !reply_token.is_empty() {
            negotiation::send_message(transport, Status::Ok, &reply_token).await?;
            negotiation::receive_message(transport).await?;
        }

        let offer = SecurityLayerOffer::new(allowed_levels.iter()).wrap(&mut context)?;
        negotiation::send_message(transport, Status::Ok, &offer).await?;
        let (_, selection) = negotiation::receive_message(transport).await?;
        let (selection, authorization_id) = SecurityLayerOffer::unwrap(&mut context, selection)?;
        if selection.levels.count_ones() != 1 {
            return Err(SecurityError::from_handshake(
                "GSSAPI: the client must select exactly one protection level",
            ));
        }
        let protection = allowed_levels.select_level(|level| selection.contains(level))?;
        if !authorization_id.is_empty() && authorization_id != name.as_bytes() {
            return Err(SecurityError::from_handshake(format!(
                "GSSAPI: the authorization identity must equal the principal {name}"
            )));
        }
        let user = self.get_short_name(&name)?;
        let security_layer = selection.build_layer(context, protection)?;
        negotiation::send_message(transport, Status::Complete, b"").await?;
        Ok((security_layer, KerberosPrincipal { name, user }))
    }
}
