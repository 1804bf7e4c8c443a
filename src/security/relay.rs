//! Relays a client's DIGEST-MD5 handshake to a metastore, because only HMS has the token's secret.

use super::negotiation::{self, Status};
use super::stream::MaybeTlsStream;
use super::{Protection, Protections, Result, SecurityError, Stream, TokenIdentifier, digest};
use crate::thrift::Transport;

/// A DIGEST-MD5 handshake whose client is waiting for a challenge.
pub struct TokenHandshake<S> {
    transport: MaybeTlsStream<S>,
    allowed_levels: Protections,
}

/// A DIGEST-MD5 handshake whose metastore has sent a challenge and is waiting for the response.
pub struct TokenChallenge<U> {
    transport: MaybeTlsStream<U>,
    allowed_levels: Protections,
    challenge: Vec<u8>,
}

/// A completed handshake: the metastore accepted the token, and the client was notified.
pub enum RelayOutcome<S, U> {
    /// At protection level `authentication`, the proxy can read the Thrift messages.
    Unwrapped { token: TokenIdentifier, client: Stream<S> },
    /// Only the client and the metastore have the frames' keys, so the caller must tunnel them.
    Wrapped { token: TokenIdentifier, client: Stream<S>, upstream: Stream<U> },
}

impl<U: Transport> TokenChallenge<U> {
    pub(super) async fn fetch(
        mut transport: MaybeTlsStream<U>,
        allowed_levels: Protections,
    ) -> Result<Self> {
        let challenge = digest::fetch_challenge(&mut transport).await?;
        Ok(Self { transport, allowed_levels, challenge })
    }
}

impl<S: Transport> TokenHandshake<S> {
    pub(super) fn new(transport: MaybeTlsStream<S>, allowed_levels: Protections) -> Self {
        Self { transport, allowed_levels }
    }

    /// If the metastore does not accept the token, forwards its message to the client and returns
    /// `AuthenticationFailed`.
    pub async fn relay<U: Transport>(
        mut self,
        mut upstream: TokenChallenge<U>,
    ) -> Result<RelayOutcome<S, U>> {
        let result = self.relay_messages(&mut upstream).await;
        let (token, protection) = negotiation::report_failure(&mut self.transport, result).await?;
        Ok(if protection == Protection::Authentication {
            let client = Stream::new_authenticated(self.transport);
            RelayOutcome::Unwrapped { token, client }
        } else {
            let (client, upstream) =
                (Stream::new_unframed(self.transport), Stream::new_unframed(upstream.transport));
            RelayOutcome::Wrapped { token, client, upstream }
        })
    }

    async fn relay_messages<U: Transport>(
        &mut self,
        upstream: &mut TokenChallenge<U>,
    ) -> Result<(TokenIdentifier, Protection)> {
        negotiation::send_message(&mut self.transport, Status::Ok, &upstream.challenge).await?;
        let (_, response) = negotiation::receive_message(&mut self.transport).await.map_err(
            |error| match error {
                SecurityError::AuthenticationFailed(message) => SecurityError::from_handshake(
                    format!("the client aborted the handshake: {message}"),
                ),
                other => other,
            },
        )?;
        let (token, protection) = digest::parse_response(&response)?;
        for allowed_levels in [&self.allowed_levels, &upstream.allowed_levels] {
            allowed_levels.select_level(|level| level == protection)?;
        }
        negotiation::send_message(&mut upstream.transport, Status::Ok, &response).await?;
        let final_status = negotiation::receive_final_status(&mut upstream.transport).await;
        if let Err(SecurityError::AuthenticationFailed(message)) = &final_status {
            let _ = negotiation::send_message(&mut self.transport, Status::Bad, message.as_bytes())
                .await;
        }
        negotiation::send_message(&mut self.transport, Status::Complete, &final_status?).await?;
        Ok((token, protection))
    }
}
