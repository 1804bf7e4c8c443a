//! The server side: the TLS handshake and then the SASL handshake, each if configured.

use super::error::sanitize_message;
use super::frames::SecurityLayer;
use super::negotiation::{self, DIGEST_MD5, GSSAPI, PLAIN};
use super::stream::MaybeTlsStream;
use super::{
    KerberosPrincipal, KerberosService, PasswordHandshake, Protections, Result, SecurityError,
    Stream, TlsServer, TokenHandshake, kerberos, plain, tls,
};
use crate::thrift::Transport;

/// Slightly above the metastore's default maximum message size of 100 MiB.
const MAX_FRAME_SIZE: usize = 128 * 1024 * 1024;

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AcceptorSettings {
    pub tls: Option<TlsServer>,
    pub kerberos: Option<KerberosService>,
    /// Whether to accept delegation tokens. As in Hive, Kerberos enables them by default.
    pub tokens: Option<bool>,
    /// Whether to accept SASL PLAIN, to which `protection` does not apply.
    pub passwords: bool,
    pub protection: Protections,
}

impl AcceptorSettings {
    pub fn accepts_tokens(&self) -> bool {
        self.tokens.unwrap_or(self.kerberos.is_some())
    }

    pub fn uses_sasl(&self) -> bool {
        self.kerberos.is_some() || self.accepts_tokens() || self.passwords
    }
}

pub enum Accepted<S> {
    /// The listener has no SASL. If it requires a client certificate, that was verified.
    Anonymous(Stream<S>),
    Kerberos {
        stream: Stream<S>,
        principal: KerberosPrincipal,
    },
    /// The handshake is incomplete, because only a metastore can authenticate a token.
    Token(TokenHandshake<S>),
    /// The handshake is incomplete, because only a metastore can authenticate a password.
    Password(PasswordHandshake<S>),
}

pub struct Acceptor {
    settings: AcceptorSettings,
    tls: Option<tls::Server>,
    kerberos: Option<kerberos::Service>,
    protection: Protections,
}

enum Negotiated {
    Kerberos(SecurityLayer, KerberosPrincipal),
    Token,
    Password(String, super::Secret),
}

impl Acceptor {
    /// Loads and validates every file in `settings`.
    pub fn new(settings: &AcceptorSettings) -> Result<Self> {
        Ok(Self {
            tls: settings.tls.as_ref().map(tls::Server::new).transpose()?,
            kerberos: settings.kerberos.as_ref().map(kerberos::Service::new).transpose()?,
            protection: settings.protection.with_tls(settings.tls.is_some()),
            settings: settings.clone(),
        })
    }

    /// Reloads the TLS files, keeping the previous ones on an error. Keytabs need no reload.
    pub fn reload(&self) -> Result<()> {
        self.tls.as_ref().map_or(Ok(()), tls::Server::reload)
    }

    /// Whether the listener uses neither TLS nor SASL.
    pub fn is_unsecured(&self) -> bool {
        self.tls.is_none() && !self.settings.uses_sasl()
    }

    /// Applies `auth_to_local`. Returns `principal` unchanged if no rule matches.
    pub fn get_short_name(&self, principal: &str) -> String {
        let short_name =
            self.kerberos.as_ref().and_then(|service| service.get_short_name(principal).ok());
        short_name.unwrap_or_else(|| principal.to_owned())
    }

    pub async fn accept<S: Transport>(&self, stream: S) -> Result<Accepted<S>> {
        // Boxing the handshake futures keeps their size out of the long-lived connection task.
        let mut transport = match &self.tls {
            Some(tls) => Box::pin(tls.accept(stream)).await?,
            None => MaybeTlsStream::Plaintext(stream),
        };
        if !self.settings.uses_sasl() {
            return Ok(Accepted::Anonymous(Stream::new_unframed(transport)));
        }
        let negotiated = Box::pin(self.negotiate(&mut transport)).await;
        Ok(match negotiation::report_failure(&mut transport, negotiated).await? {
            Negotiated::Kerberos((protection, frames), principal) => {
                let mut stream = Stream::new_framed(transport, protection, frames);
                stream.set_max_frame_size(MAX_FRAME_SIZE);
                Accepted::Kerberos { stream, principal }
            }
            Negotiated::Token => {
                Accepted::Token(TokenHandshake::new(transport, self.protection.clone()))
            }
            Negotiated::Password(user, password) => {
                Accepted::Password(PasswordHandshake::new(transport, user, password))
            }
        })
    }

    async fn negotiate(&self, transport: &mut impl Transport) -> Result<Negotiated> {
        let mechanism = negotiation::receive_start(transport).await?;
        let (_, initial_response) = negotiation::receive_message(transport).await?;
        match (&mechanism[..], &self.kerberos) {
            (GSSAPI, Some(service)) => {
                let (security_layer, principal) =
                    service.accept(transport, initial_response, &self.protection).await?;
                Ok(Negotiated::Kerberos(security_layer, principal))
            }
            (DIGEST_MD5, _) if self.settings.accepts_tokens() => Ok(Negotiated::Token),
            (PLAIN, _) if self.settings.passwords => plain::parse_credentials(initial_response)
                .map(|(user, password)| Negotiated::Password(user, password)),
            _ => Err(SecurityError::from_handshake(format!(
                "Unsupported mechanism type {}",
                sanitize_message(&mechanism)
            ))),
        }
    }
}
