//! The state that HMS keeps for a connection.

use std::sync::Arc;

use crate::hms::calls;
use crate::security::{Credential, Secret};
use crate::thrift::{Encoding, Message, View};

/// Two clients with equal identities can use each other's upstream connections.
#[derive(Clone, Debug)]
pub struct Identity {
    pub encoding: Encoding,
    pub login: Login,
    /// The `setMetaConf` calls in effect, oldest first.
    settings: Vec<Message>,
}

/// How a connection identifies its user to HMS.
#[derive(Clone, Debug)]
pub enum Login {
    Anonymous,
    /// An unauthenticated user name, and the `set_ugi` call that set it.
    /// HMS ignores the groups in that call.
    Claimed(Arc<str>, Message),
    /// The proxy's Kerberos login, which is never used for a client's call.
    Service(Arc<str>),
    /// A login with a delegation token that the proxy fetches for this owner.
    Delegated(Arc<str>),
    Password(Arc<str>, Secret),
}

impl Login {
    pub fn claimed(encoding: Encoding, user: &str) -> Self {
        Self::Claimed(user.into(), calls::set_ugi(encoding, user))
    }

    /// Distinguishes users who have the same name but different authentication methods.
    pub fn kind(&self) -> u8 {
        match self {
            Self::Anonymous => 0,
            Self::Claimed(..) => 1,
            Self::Service(_) => 2,
            Self::Delegated(_) => 3,
            Self::Password(..) => 4,
        }
    }

    /// A delegated login has no credential until the connector fetches its token.
    pub(super) fn as_credential(&self) -> Credential<'_> {
        match self {
            Self::Service(_) => Credential::Kerberos,
            Self::Password(user, password) => Credential::Password { user, password },
            Self::Anonymous | Self::Claimed(..) | Self::Delegated(_) => Credential::None,
        }
    }

    pub(super) fn user(&self) -> Option<&Arc<str>> {
        match self {
            Self::Anonymous => None,
            Self::Claimed(user, _)
            | Self::Service(user)
            | Self::Delegated(user)
            | Self::Password(user, _) => Some(user),
        }
    }
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        (self.kind(), self.user()) == (other.kind(), other.user())
            && !matches!((self, other), (Self::Password(_, left), Self::Password(_, right)) if left != right)
    }
}

impl Identity {
    pub fn new(encoding: Encoding, login: Login) -> Self {
        Self { encoding, login, settings: Vec::new() }
    }

    pub fn with_user(&self, user: &str, set_ugi: &Message) -> Self {
        Self { login: Login::Claimed(user.into(), set_ugi.deep_copy()), ..self.clone() }
    }

    pub fn with_setting(&self, set_meta_conf: &Message) -> Self {
        fn get_key(call: &Message) -> Option<&[u8]> {
            call.body().field(1).and_then(View::as_bytes)
        }
        let others =
            self.settings.iter().filter(|call| get_key(call) != get_key(set_meta_conf)).cloned();
        Self { settings: others.chain([set_meta_conf.deep_copy()]).collect(), ..self.clone() }
    }

    pub fn without_settings(&self) -> Self {
        Self { settings: Vec::new(), ..self.clone() }
    }

    pub fn user(&self) -> Option<&str> {
        self.login.user().map(|user| &**user)
    }

    pub fn has_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    /// The calls that apply this identity to a connection after its login.
    pub(super) fn iter_setup_calls(&self) -> impl Iterator<Item = &Message> {
        let set_ugi = match &self.login {
            Login::Claimed(_, call) => Some(call),
            _ => None,
        };
        set_ugi.into_iter().chain(&self.settings)
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.encoding == other.encoding
            && self.login == other.login
            && self.settings.iter().map(Message::body).eq(other.settings.iter().map(Message::body))
    }
}
