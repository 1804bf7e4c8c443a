//! The client side of Kerberos.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

use super::credentials::{build_store_name, load_keytab, substitute_host, substitute_local_host};
use super::gss::{Context, Credentials, Name, Store, Usage};
use super::layer::SecurityLayerOffer;
use crate::blocking::run_blocking;
use crate::security::frames::SecurityLayer;
use crate::security::negotiation::{self, GSSAPI, Status};
use crate::security::{Protections, Result, SecurityError};
use crate::thrift::Transport;

/// If neither `keytab` nor `ticket_cache` is set, the default ticket cache (from `kinit`) is used.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KerberosLogin {
    /// The metastore's `hive.metastore.kerberos.principal`.
    pub service_principal: String,
    pub principal: Option<String>,
    pub keytab: Option<PathBuf>,
    pub ticket_cache: Option<PathBuf>,
    /// Replaces `_HOST` in `principal`. The default is the local host's fully qualified name.
    pub hostname: Option<String>,
}

impl Default for KerberosLogin {
    fn default() -> Self {
        Self {
            service_principal: "hive/_HOST".into(),
            principal: None,
            keytab: None,
            ticket_cache: None,
            hostname: None,
        }
    }
}

pub struct Login {
    service_principal: String,
    principal: Option<String>,
    /// The lock serializes logins, so that concurrent connections share one KDC request, and an
    /// unresponsive KDC blocks only one thread.
    store: Arc<Mutex<Store>>,
}

impl Login {
    pub fn new(settings: &KerberosLogin) -> Result<Self> {
        static NEXT_CACHE_ID: AtomicU64 = AtomicU64::new(0);
        let fail = |text: &str| Err(SecurityError::Settings(text.into()));
        let resolve = |principal| substitute_local_host(principal, settings.hostname.as_deref());
        let principal = settings.principal.as_deref().map(resolve).transpose()?;
        Name::new(&settings.service_principal)?;
        let store = match (&settings.keytab, &settings.ticket_cache, &principal) {
            (Some(_), Some(_), _) => {
                return fail("set kerberos.keytab or kerberos.ticket_cache, not both");
            }
            (Some(_), None, None) => return fail("kerberos.keytab requires kerberos.principal"),
            (Some(keytab), None, Some(principal)) => {
                load_keytab(principal, keytab, Store::new())?;
                let cache =
                    format!("MEMORY:metafront-{}", NEXT_CACHE_ID.fetch_add(1, Ordering::Relaxed));
                let cache = CString::new(cache).expect("the name contains no NUL byte");
                vec![(c"client_keytab", build_store_name("FILE", keytab)?), (c"ccache", cache)]
            }
            (None, Some(cache), _) => vec![(c"ccache", build_store_name("FILE", cache)?)],
            (None, None, _) => Store::new(),
        };
        let service_principal = settings.service_principal.clone();
        Ok(Self { service_principal, principal, store: Arc::new(Mutex::new(store)) })
    }

    pub async fn log_in(
        &self,
        transport: &mut impl Transport,
        host: &str,
        allowed_levels: &Protections,
    ) -> Result<SecurityLayer> {
        let server = substitute_host(&self.service_principal, || Ok(host.to_owned()))?;
        let (principal, store) = (self.principal.clone(), self.store.clone().lock_owned().await);
        let (mut context, credentials, server, ticket) = run_blocking(move || -> Result<_> {
            // With a keytab, this also obtains a new ticket after half of the ticket's lifetime.
            let credentials = Credentials::acquire(principal.as_deref(), Usage::Initiate, &store)?;
            let (mut context, server) = (Context::new(), Name::new(&server)?);
            let ticket = context.initiate(&credentials, &server, b"")?;
            Ok((context, credentials, server, ticket))
        })
        .await?;

        negotiation::send_start(transport, GSSAPI, Status::Ok, &ticket).await?;
        let (_, server_token) = negotiation::receive_message(transport).await?;
        let empty_token = context.initiate(&credentials, &server, &server_token)?;
        negotiation::send_message(transport, Status::Ok, &empty_token).await?;

        let (_, offer) = negotiation::receive_message(transport).await?;
        let (offer, _) = SecurityLayerOffer::unwrap(&mut context, offer)?;
        let protection = allowed_levels.select_level(|level| offer.contains(level))?;
        let selection = SecurityLayerOffer::new([protection].into_iter()).wrap(&mut context)?;
        negotiation::send_message(transport, Status::Complete, &selection).await?;
        negotiation::receive_final_status(transport).await?;
        offer.build_layer(context, protection)
    }
}
