use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use rustls::{CertificateError, InvalidMessage};

const MAX_MESSAGE_LENGTH: usize = 500;

pub type Result<T, E = SecurityError> = std::result::Result<T, E>;

/// No variant contains a password, a key or a token's secret.
#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error("{0}")]
    Settings(String),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// The peer closed the connection without sending data, as a TCP health check does.
    #[error("the connection closed before the handshake began")]
    ClosedBeforeHandshake,
    #[error("the connection closed during the handshake")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
    #[error("TLS: {0}")]
    Tls(String),
    #[error("Kerberos: {0}")]
    Kerberos(String),
    /// The peer violated the protocol, or requested an option that is not allowed.
    #[error("{0}")]
    Handshake(String),
    /// The peer failed the authentication with this message.
    #[error("authentication failed: {0}")]
    AuthenticationFailed(String),
}

impl SecurityError {
    pub(super) fn from_file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn from_handshake(cause: impl Into<String>) -> Self {
        Self::Handshake(cause.into())
    }
}

impl From<io::Error> for SecurityError {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(cause) => Self::Tls(describe_tls_error(cause)),
            None if error.kind() == io::ErrorKind::UnexpectedEof => Self::Closed,
            None => Self::Io(error),
        }
    }
}

/// Truncates a peer's message and replaces its control characters, for use in a log line.
pub(super) fn sanitize_message(message: &[u8]) -> String {
    let message = String::from_utf8_lossy(message);
    message.chars().take(MAX_MESSAGE_LENGTH).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn describe_tls_error(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the peer does not use TLS (see hive.metastore.use.SSL)".into()
        }
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the peer's certificate is not from a trusted authority".into()
        }
        other => sanitize_message(other.to_string().as_bytes()),
    }
}
