//! SASL PLAIN (RFC 4616), which Hive 4 uses for LDAP and other password authentication.

use zeroize::Zeroizing;

use super::negotiation::{self, PLAIN, Status};
use super::stream::MaybeTlsStream;
use super::{Result, Secret, SecurityError, Stream};
use crate::thrift::Transport;

const MAX_USER_LENGTH: usize = 256;

/// A PLAIN handshake whose client is waiting for the authentication result.
pub struct PasswordHandshake<S> {
    pub user: String,
    pub password: Secret,
    transport: MaybeTlsStream<S>,
}

impl<S: Transport> PasswordHandshake<S> {
    pub(super) fn new(transport: MaybeTlsStream<S>, user: String, password: Secret) -> Self {
        Self { user, password, transport }
    }

    pub async fn accept_login(mut self) -> Result<Stream<S>> {
        negotiation::send_message(&mut self.transport, Status::Complete, b"").await?;
        Ok(Stream::new_authenticated(self.transport))
    }

    pub async fn fail_login(mut self, reason: &str) {
        let _ =
            negotiation::send_message(&mut self.transport, Status::Bad, reason.as_bytes()).await;
    }
}

/// Like Hive, ignores the authorization identity and allows it to be omitted.
pub fn parse_credentials(message: Vec<u8>) -> Result<(String, Secret)> {
    let message = Zeroizing::new(message);
    let parts: Vec<_> = str::from_utf8(&message).unwrap_or_default().splitn(4, '\0').collect();
    match parts[..] {
        [.., user, _] if user.len() > MAX_USER_LENGTH => Err(SecurityError::from_handshake(
            format!("the user name exceeds {MAX_USER_LENGTH} bytes"),
        )),
        [_, user, password] | [user, password] if !user.is_empty() && !password.is_empty() => {
            Ok((user.to_owned(), Secret::new(password)))
        }
        _ => Err(SecurityError::from_handshake("the PLAIN message lacks a user or a password")),
    }
}

pub async fn log_in(transport: &mut impl Transport, user: &str, password: &Secret) -> Result<()> {
    if user.contains('\0') || password.expose().contains('\0') {
        return Err(SecurityError::Settings(
            "a user or password must not contain a NUL byte".into(),
        ));
    }
    let message = Zeroizing::new(["", user, password.expose()].join("\0"));
    negotiation::send_start(transport, PLAIN, Status::Complete, message.as_bytes()).await?;
    negotiation::receive_final_status(transport).await.map(drop)
}
