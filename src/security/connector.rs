//! The client side: the TLS handshake if configured, then SASL if there is a credential.

use super::stream::MaybeTlsStream;
use super::{
    KerberosLogin, Protections, Result, Secret, SecurityError, Stream, TlsClient, Token,
    TokenChallenge, digest, kerberos, negotiation, plain, tls,
};
use crate::thrift::Transport;

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectorSettings {
    pub tls: Option<TlsClient>,
    pub kerberos: Option<KerberosLogin>,
    pub protection: Protections,
}

#[derive(Clone, Copy, Debug)]
pub enum Credential<'a> {
    /// No SASL.
    None,
    /// The login in the connector's settings.
    Kerberos,
    Token(&'a Token),
    Password {
        user: &'a str,
        password: &'a Secret,
    },
}

pub struct SecurityConnector {
    tls: Option<tls::Client>,
    kerberos: Option<kerberos::Login>,
    protection: Protections,
}

impl SecurityConnector {
    /// Loads and validates every file in `settings`. Does not contact the KDC.
    pub fn new(settings: &ConnectorSettings) -> Result<Self> {
        Ok(Self {
            tls: settings.tls.as_ref().map(tls::Client::new).transpose()?,
            kerberos: settings.kerberos.as_ref().map(kerberos::Login::new).transpose()?,
            protection: settings.protection.with_tls(settings.tls.is_some()),
        })
    }

    /// Reloads the TLS files, keeping the previous ones on an error. Keytabs need no reload.
    pub fn reload(&self) -> Result<()> {
        self.tls.as_ref().map_or(Ok(()), tls::Client::reload)
    }

    /// `host` must match the server's certificate, and replaces `_HOST` in its principal.
    pub async fn connect<S: Transport>(
        &self,
        stream: S,
        host: &str,
        credential: Credential<'_>,
    ) -> Result<Stream<S>> {
        let mut transport = self.connect_tls(stream, host).await?;
        let security_layer = match credential {
            Credential::None => return Ok(Stream::new_unframed(transport)),
            Credential::Password { user, password } => {
                plain::log_in(&mut transport, user, password).await?;
                return Ok(Stream::new_authenticated(transport));
            }
            Credential::Token(token) => {
                Box::pin(digest::log_in(&mut transport, token, &self.protection)).await
            }
            Credential::Kerberos => {
                let login = self.kerberos.as_ref().ok_or_else(|| {
                    SecurityError::Settings("no Kerberos login is configured".into())
                })?;
                Box::pin(login.log_in(&mut transport, host, &self.protection)).await
            }
        };
        let (protection, frames) =
            negotiation::report_failure(&mut transport, security_layer).await?;
        Ok(Stream::new_framed(transport, protection, frames))
    }

    /// Fetches the challenge that [`super::TokenHandshake::relay`] forwards to a client.
    /// Nothing is sent to the client yet, so a failure can be retried on another member.
    pub async fn fetch_challenge<S: Transport>(
        &self,
        stream: S,
        host: &str,
    ) -> Result<TokenChallenge<S>> {
        TokenChallenge::fetch(self.connect_tls(stream, host).await?, self.protection.clone()).await
    }

    async fn connect_tls<S: Transport>(&self, stream: S, host: &str) -> Result<MaybeTlsStream<S>> {
        match &self.tls {
            Some(tls) => Box::pin(tls.connect(stream, host)).await,
            None => Ok(MaybeTlsStream::Plaintext(stream)),
        }
    }
}
