//! SASL GSSAPI (RFC 4752). The realm configuration comes from krb5.conf or `KRB5_CONFIG`.

mod credentials;
mod gss;
mod layer;
mod login;
mod rules;
mod service;

pub use login::{KerberosLogin, Login};
pub use rules::NameRules;
pub use service::{KerberosPrincipal, KerberosService, Service};
