//! Opens connections to members and logs in: TLS, SASL and delegation tokens.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Connection, LoginError, build_io_error, with_timeout};
use super::identity::{Identity, Login};
use super::member::Member;
use super::member_set::MemberSet;
use super::network::{Link, Network};
use super::probe::ProbeResult;
use crate::hms::{calls, is_database_error};
use crate::security::{Credential, SecurityConnector, Token, TokenChallenge};
use crate::thrift::{Encoding, ReadError, View};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Connector {
    members: Arc<MemberSet>,
    network: Arc<dyn Network>,
    security: SecurityConnector,
}

impl Connector {
    pub fn new(
        members: &Arc<MemberSet>,
        network: Arc<dyn Network>,
        security: SecurityConnector,
    ) -> Self {
        Self { members: members.clone(), network, security }
    }

    pub fn security(&self) -> &SecurityConnector {
        &self.security
    }

    pub fn build_service_identity(&self, encoding: Encoding) -> Identity {
        let config = self.members.config();
        let user = config.get_service_user();
        let login = match (&config.kerberos, &config.password) {
            (Some(_), _) => Login::Service(user.into()),
            (None, Some(password)) => Login::Password(user.into(), password.clone()),
            (None, None) => Login::claimed(encoding, user),
        };
        Identity::new(encoding, login)
    }

    pub async fn resolve_endpoints(&self, member: &Member) -> io::Result<Vec<SocketAddr>> {
        self.network.resolve(&member.address).await
    }

    /// Opens a connection on which calls run as `identity`.
    pub async fn log_in(
        &self,
        member: &Member,
        probe: &ProbeResult,
        identity: &Identity,
    ) -> Result<Connection, LoginError> {
        let mut connection = match &identity.login {
            Login::Delegated(owner) => self.connect_with_token(member, probe, owner).await?,
            login => self.connect(member, probe.endpoint, login.as_credential()).await?,
        };
        connection.apply_identity(identity).await?;
        Ok(connection)
    }

    /// Opens a connection and completes its TLS and SASL handshakes.
    pub async fn connect(
        &self,
        member: &Member,
        endpoint: SocketAddr,
        credential: Credential<'_>,
    ) -> Result<Connection, LoginError> {
        let link = self.open_link(endpoint).await.map_err(LoginError::Unreachable)?;
        let handshake = self.security.connect(link, &member.address.host, credential);
        Ok(Connection::new(Box::pin(handshake).await?))
    }

    pub async fn start_token_handshake(
        &self,
        member: &Member,
    ) -> Result<TokenChallenge<Box<dyn Link>>, ReadError> {
        let link = self.open_link(member.get_probe_result().endpoint).await?;
        let challenge = self.security.fetch_challenge(link, &member.address.host).await;
        challenge.map_err(|error| build_io_error(error.to_string()))
    }

    async fn open_link(&self, endpoint: SocketAddr) -> Result<Box<dyn Link>, ReadError> {
        let connect = async { Ok(self.network.connect(endpoint).await?) };
        with_timeout(CONNECT_TIMEOUT, "connect timeout", connect).await
    }

    /// HMS can cancel or lose a token, so a denied token is replaced once.
    async fn connect_with_token(
        &self,
        member: &Member,
        probe: &ProbeResult,
        owner: &Arc<str>,
    ) -> Result<Connection, LoginError> {
        let mut denied_token = None;
        loop {
            let token =
                self.get_or_fetch_token(member, probe, owner, denied_token.as_ref()).await?;
            match self.connect(member, probe.endpoint, Credential::Token(&token)).await {
                Err(LoginError::Denied(_)) if denied_token.is_none() => denied_token = Some(token),
                Err(LoginError::Denied(reason)) => {
                    let message =
                        format!("a new delegation token for {owner} was denied: {reason}");
                    return Err(build_io_error(message).into());
                }
                result => return result,
            }
        }
    }

    async fn get_or_fetch_token(
        &self,
        member: &Member,
        probe: &ProbeResult,
        owner: &Arc<str>,
        denied_token: Option<&Arc<Token>>,
    ) -> Result<Arc<Token>, LoginError> {
        let slot = probe.tokens.get_with_by_ref(owner, Arc::default);
        let mut cached_token = slot.lock().await;
        if let Some(token) = &*cached_token
            && !denied_token.is_some_and(|denied| Arc::ptr_eq(token, denied))
        {
            return Ok(token.clone());
        }
        let mut connection = match self.connect(member, probe.endpoint, Credential::Kerberos).await
        {
            Err(LoginError::Denied(reason)) => return Err(build_io_error(reason).into()),
            result => result?,
        };
        let reply =
            connection.send_call(&calls::get_delegation_token(probe.encoding, owner)).await?;
        let Some(encoded_token) = reply.get_return_value().and_then(View::as_str) else {
            let reason =
                reply.get_exception_message().unwrap_or("get_delegation_token returned no token");
            return Err(match is_database_error(&reply) {
                true => build_io_error(reason).into(),
                false => LoginError::Denied(format!(
                    "the proxy may not impersonate {owner} on {member} ({reason}): see \
                     hadoop.proxyuser.{}.* in the metastore's core-site.xml",
                    self.members.config().get_service_user()
                )),
            });
        };
        Ok(cached_token.insert(Arc::new(Token::parse(encoded_token)?)).clone())
    }
}
