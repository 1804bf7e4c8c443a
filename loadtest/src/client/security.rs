//! TLS and SASL settings of one target. The handshakes use the proxy's implementation.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use metafront::security::{
    ConnectorSettings, Credential, KerberosLogin, Protections, Secret, SecurityConnector,
    TlsClient, Token,
};
use metafront::thrift::Transport;
use tokio::net::TcpStream;

use crate::Error;

/// The default is plain TCP. Clones share one Kerberos login.
#[derive(Clone, Default)]
pub struct Security {
    connector: Option<Arc<SecurityConnector>>,
    tls: Option<TlsClient>,
    login: Option<Login>,
}

#[derive(Clone, strum::Display)]
enum Login {
    Kerberos,
    #[strum(to_string = "delegation token")]
    Token(Token),
    #[strum(to_string = "password")]
    Password(String, Secret),
}

/// The file that `--security` names.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    tls: Option<TlsClient>,
    kerberos: Option<KerberosLogin>,
    protection: Protections,
    token: Option<Secret>,
    user: Option<String>,
    password: Option<Secret>,
}

impl Security {
    /// Enables TLS and Kerberos if `settings` configures them.
    pub fn new(settings: &ConnectorSettings) -> Result<Self, Error> {
        let connector =
            SecurityConnector::new(settings).map_err(|error| Error::Input(error.to_string()))?;
        Ok(Self {
            connector: Some(connector.into()),
            tls: settings.tls.clone(),
            login: settings.kerberos.is_some().then_some(Login::Kerberos),
        })
    }

    /// Logs in with a delegation token instead of Kerberos.
    pub fn with_token(settings: &ConnectorSettings, token: Token) -> Result<Self, Error> {
        Ok(Self { login: Some(Login::Token(token)), ..Self::new(settings)? })
    }

    /// Logs in with SASL PLAIN instead of Kerberos.
    pub fn with_password(
        settings: &ConnectorSettings,
        user: &str,
        password: Secret,
    ) -> Result<Self, Error> {
        Ok(Self { login: Some(Login::Password(user.into(), password)), ..Self::new(settings)? })
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let Settings { tls, kerberos, protection, token, user, password } =
            metafront::config::read_toml(path)?;
        let settings = ConnectorSettings { tls, kerberos, protection };
        let build_error = |reason: &str| Err(Error::Input(reason.into()));
        let security = match (&settings.kerberos, token, user, password) {
            (None, None, None, None) if settings.tls.is_none() => {
                build_error("the file sets none of tls, kerberos, token and password")
            }
            (_, None, None, None) => Self::new(&settings),
            (None, Some(token), None, None) => Token::parse(token.expose())
                .map_err(|error| Error::Input(error.to_string()))
                .and_then(|token| Self::with_token(&settings, token)),
            (None, None, Some(user), Some(password)) => {
                Self::with_password(&settings, &user, password)
            }
            _ => build_error("set exactly one login: kerberos, a token, or a user with a password"),
        };
        security.map_err(|error| Error::for_file(path, error))
    }

    pub(crate) fn uses_sasl(&self) -> bool {
        self.login.is_some()
    }

    /// Returns whether connections authenticate, by SASL or with a client certificate.
    pub(crate) fn has_credentials(&self) -> bool {
        self.uses_sasl() || self.tls.as_ref().is_some_and(|tls| tls.certificate.is_some())
    }

    pub(super) async fn handshake(
        &self,
        stream: TcpStream,
        host: &str,
    ) -> io::Result<Box<dyn Transport + Sync>> {
        let Some(connector) = &self.connector else { return Ok(Box::new(stream)) };
        let credential = match &self.login {
            None => Credential::None,
            Some(Login::Kerberos) => Credential::Kerberos,
            Some(Login::Token(token)) => Credential::Token(token),
            Some(Login::Password(user, password)) => Credential::Password { user, password },
        };
        Ok(Box::new(connector.connect(stream, host, credential).await.map_err(io::Error::other)?))
    }
}

/// Prints only the mechanisms and no secrets, since this text is saved in the results.
impl fmt::Display for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.login, self.tls.is_some()) {
            (None, false) => f.write_str("plain"),
            (None, true) => f.write_str("TLS"),
            (Some(login), false) => write!(f, "{login}"),
            (Some(login), true) => write!(f, "{login} over TLS"),
        }
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
