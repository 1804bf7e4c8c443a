//! The client's TLS and SASL handshake. HMS verifies tokens and passwords, and the keytab verifies tickets.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::proxy::{HostAuthorizer, Mechanism, Peer, Principal};
use crate::security::{Accepted, Acceptor, RelayOutcome, SecurityError, Stream};
use crate::thrift::Transport;
use crate::upstream::{Link, PendingChallenge, Pool, UpstreamError};

/// For each step of the handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a relayed DIGEST-MD5 handshake. It is short, because the unauthenticated client occupies an
/// HMS worker thread.
const RELAY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum AuthenticatedStream<S> {
    /// The principal is missing where the listener has TLS alone.
    Readable(Stream<S>, Option<Principal>),
    /// The connection is signed or encrypted with a token's keys, which only HMS and the client have.
    Tunnel { client: Stream<S>, upstream: Stream<Box<dyn Link>>, principal: Principal },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HandshakeError {
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the password of {0:?} is not accepted: {1}")]
    Password(String, UpstreamError),
    #[error("a tunnel is not permitted for a token of {0:?}, since {1}")]
    TunnelDenied(String, &'static str),
    #[error("the client did not continue its handshake within {0:?}")]
    Timeout(Duration),
}

pub struct Authenticator {
    pub acceptor: Acceptor,
    pub pool: Arc<Pool>,
}

impl Authenticator {
    pub(super) async fn authenticate_client<S: Transport>(
        &self,
        stream: S,
        peer: Peer,
        authorizer: &HostAuthorizer,
    ) -> Result<AuthenticatedStream<S>, HandshakeError> {
        let (stream, principal) =
            match with_timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await? {
                Accepted::Anonymous(stream) => {
                    return Ok(AuthenticatedStream::Readable(stream, None));
                }
                Accepted::Kerberos { stream, principal } => {
                    (stream, Principal::new(Mechanism::Kerberos, &principal.name, &principal.user))
                }
                Accepted::Token(handshake) => {
                    let challenge =
                        timeout(self.pool.config().queue_wait, self.pool.request_token_challenge());
                    let PendingChallenge { challenge, permit } = challenge
                        .await
                        .map_err(|_| UpstreamError::Overloaded("upstream.queue_wait"))??;
                    let build_principal = |owner| {
                        Principal::new(
                            Mechanism::Token,
                            owner,
                            &self.acceptor.get_short_name(owner),
                        )
                    };
                    match with_timeout(RELAY_TIMEOUT, handshake.relay(challenge)).await? {
                        RelayOutcome::Unwrapped { token, client } => {
                            (client, build_principal(&token.owner))
                        }
                        RelayOutcome::Wrapped { token, client, upstream } => {
                            drop(permit);
                            let principal = build_principal(&token.owner);
                            return match authorizer.find_tunnel_denial(peer, &principal).await? {
                                Some(reason) => {
                                    Err(HandshakeError::TunnelDenied(token.owner, reason))
                                }
                                None => {
                                    Ok(AuthenticatedStream::Tunnel { client, upstream, principal })
                                }
                            };
                        }
                    }
                }
                Accepted::Password(handshake) => {
                    let (user, password) = (handshake.user.clone(), handshake.password.clone());
                    if let Err(error) = self.pool.authenticate_password(&user, &password).await {
                        // An outage must not look like a wrong password.
                        if matches!(error, UpstreamError::Denied(_)) {
                            handshake.fail_login("Error validating the login").await;
                        }
                        return Err(HandshakeError::Password(user, error));
                    }
                    let stream = with_timeout(HANDSHAKE_TIMEOUT, handshake.accept_login()).await?;
                    (stream, Principal::new(Mechanism::Password(password), &user, &user))
                }
            };
        Ok(AuthenticatedStream::Readable(stream, Some(principal)))
    }
}

async fn with_timeout<T>(
    limit: Duration,
    step: impl Future<Output = Result<T, SecurityError>>,
) -> Result<T, HandshakeError> {
    Ok(timeout(limit, step).await.map_err(|_| HandshakeError::Timeout(limit))??)
}
