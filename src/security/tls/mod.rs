//! TLS 1.2 and 1.3, with certificates that can be reloaded without closing connections.

mod files;
mod verifier;

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
use serde::Deserialize;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::files::build_crypto_provider;
use self::verifier::Verifier;
use super::stream::MaybeTlsStream;
use super::{Result, Secret, SecurityError};
use crate::thrift::Transport;

/// Sends a large reply in a quarter of the system calls that the default size needs.
const SEND_BUFFER_SIZE: usize = 256 * 1024;

/// Each file is PEM or PKCS#12.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsServer {
    /// The certificate chain. The file also contains the private key, unless `key` is set.
    pub certificate: PathBuf,
    pub key: Option<PathBuf>,
    pub password: Option<Secret>,
    /// If set, every client must present a certificate issued by one of these CAs.
    pub client_ca: Option<PathBuf>,
    pub client_ca_password: Option<Secret>,
}

/// Each file is PEM or PKCS#12.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsClient {
    /// Trusted CAs or pinned server certificates. The default is the system trust store.
    pub ca: Option<PathBuf>,
    pub ca_password: Option<Secret>,
    /// The name expected in the server's certificate. The default is the host name.
    pub server_name: Option<String>,
    /// The client certificate chain. The file also contains the private key, unless `key` is set.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub password: Option<Secret>,
}

pub trait Settings: Clone {
    type Config;

    fn load(&self) -> Result<Self::Config>;
}

pub struct Reloadable<S: Settings> {
    settings: S,
    config: ArcSwap<S::Config>,
}

pub type Server = Reloadable<TlsServer>;
pub type Client = Reloadable<TlsClient>;

impl<S: Settings> Reloadable<S> {
    pub fn new(settings: &S) -> Result<Self> {
        Ok(Self { config: ArcSwap::from_pointee(settings.load()?), settings: settings.clone() })
    }

    pub fn reload(&self) -> Result<()> {
        self.config.store(Arc::new(self.settings.load()?));
        Ok(())
    }
}

impl Settings for TlsServer {
    type Config = ServerConfig;

    fn load(&self) -> Result<ServerConfig> {
        let identity =
            files::load_identity(&self.certificate, self.key.as_deref(), self.password.as_ref())?;
        let client_verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let (roots, _) = files::load_trust_store(path, self.client_ca_password.as_ref())?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), build_crypto_provider())
                    .build()
                    .map_err(|error| SecurityError::from_file(path, error))?
            }
        };
        Ok(ServerConfig::builder_with_provider(build_crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_client_cert_verifier(client_verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
    }
}

impl Settings for TlsClient {
    type Config = ClientConfig;

    fn load(&self) -> Result<ClientConfig> {
        self.server_name.as_deref().map(parse_server_name).transpose()?;
        let (roots, pinned) = match &self.ca {
            Some(path) => files::load_trust_store(path, self.ca_password.as_ref())?,
            None => (files::load_system_roots()?, Vec::new()),
        };
        let builder = ClientConfig::builder_with_provider(build_crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(roots, pinned)?));
        match (&self.certificate, &self.key) {
            (Some(chain), key) => {
                let identity = files::load_identity(chain, key.as_deref(), self.password.as_ref())?;
                Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
            }
            (None, Some(key)) => {
                Err(SecurityError::from_file(key, "tls.key requires tls.certificate"))
            }
            (None, None) => Ok(builder.with_no_client_auth()),
        }
    }
}

impl Server {
    pub async fn accept<S: Transport>(&self, stream: S) -> Result<MaybeTlsStream<S>> {
        let accepted = TlsAcceptor::from(self.config.load_full()).accept(stream).await;
        // A client that aborts the handshake sends an alert, so EOF indicates a TCP health check.
        let mut tls = accepted.map_err(|error| match error.into() {
            SecurityError::Closed => SecurityError::ClosedBeforeHandshake,
            other => other,
        })?;
        tls.get_mut().1.set_buffer_limit(Some(SEND_BUFFER_SIZE));
        Ok(MaybeTlsStream::Tls(Box::new(tls.into())))
    }
}

impl Client {
    pub async fn connect<S: Transport>(&self, stream: S, host: &str) -> Result<MaybeTlsStream<S>> {
        let name = parse_server_name(self.settings.server_name.as_deref().unwrap_or(host))?;
        let tls = TlsConnector::from(self.config.load_full()).connect(name, stream).await?;
        Ok(MaybeTlsStream::Tls(Box::new(tls.into())))
    }
}

fn parse_server_name(host: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| SecurityError::Tls(format!("{host:?} is not a host name or an address")))
}
