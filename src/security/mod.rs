//! TLS and Thrift's SASL transport, for both the server and the client side.
//! This module implements the metastore's authentication, and does not interpret its calls.
//!
//! No function here has a timeout: the caller must apply one to each handshake.

mod acceptor;
mod connector;
mod digest;
mod error;
mod frames;
mod kerberos;
mod negotiation;
mod plain;
mod qop;
mod relay;
mod secret;
mod stream;
mod tls;
mod token;

pub use acceptor::{Accepted, Acceptor, AcceptorSettings};
pub use connector::{ConnectorSettings, Credential, SecurityConnector};
pub use error::{Result, SecurityError};
pub use kerberos::{KerberosLogin, KerberosPrincipal, KerberosService, NameRules};
pub use plain::PasswordHandshake;
pub use qop::{Protection, Protections};
pub use relay::{RelayOutcome, TokenChallenge, TokenHandshake};
pub use secret::Secret;
pub use stream::Stream;
pub use tls::{TlsClient, TlsServer};
pub use token::{Token, TokenIdentifier};
