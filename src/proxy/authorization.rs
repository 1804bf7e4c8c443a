//! HMS grants some privileges by the caller's address, and sees only the proxy's. This layer keeps
//! those privileges from passing to clients.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use super::layer::{Call, CallService, Middleware, ResponseFuture};
use super::{Peer, Principal};
use crate::hms::{Class, ServerProfile, calls};
use crate::response::{CallError, Response};
use crate::thrift::{Message, MessageKind, View};
use crate::upstream::{CallKind, Identity, Pool, Request, UpstreamError, UpstreamReply};

const MAX_CACHED_USERS: u64 = 100_000;
const CACHED_USER_TTL: Duration = Duration::from_mins(10);

pub struct HostAuthorizer {
    pool: Arc<Pool>,
    /// Whether each user's `hadoop.proxyuser.USER.hosts` covers the proxy's address. Each probe
    /// leaves a stack trace in the metastore's log, so results are cached by membership epoch.
    is_trusted_by_user: moka::sync::Cache<(Arc<str>, u64), bool>,
}

impl Middleware for HostAuthorizer {
    fn handle<'a>(&'a self, call: Call<'a>, mut inner: impl CallService<'a>) -> ResponseFuture<'a> {
        Box::pin(async move {
            let result = match self.find_denial(&call).await {
                Ok(None) => inner.call(call.clone()).await,
                Ok(Some(response)) => Ok(response),
                Err(error) => Err(error.into()),
            };
            match result {
                Err(CallError::Upstream(UpstreamError::Denied(reason)))
                    if call.message.header.kind == MessageKind::Call =>
                {
                    Ok(Response::from_application_exception(
                        &call.message,
                        &format!("metafront: {reason}"),
                    ))
                }
                result => result,
            }
        })
    }
}

impl HostAuthorizer {
    pub fn new(pool: Arc<Pool>) -> Self {
        let builder = moka::sync::Cache::builder().max_capacity(MAX_CACHED_USERS);
        Self { pool, is_trusted_by_user: builder.time_to_live(CACHED_USER_TTL).build() }
    }

    /// The proxy cannot see the calls in a tunnel, so a tunnel is only for a user to whom HMS grants
    /// nothing by the proxy's address. For any other user, this returns why it is denied.
    pub async fn find_tunnel_denial(
        &self,
        peer: Peer,
        principal: &Principal,
    ) -> Result<Option<&'static str>, UpstreamError> {
        if self.may_use_proxy_address(peer, |name| principal.is_named(name)) {
            return Ok(None);
        }
        let capabilities = self.pool.wait_for_capabilities().await?;
        let (profile, encoding) = (&capabilities.profile, capabilities.encoding);
        if !profile.restricts_log && !profile.trusts_hosts {
            return Ok(Some(
                "this metastore cannot show which privileges it grants by the proxy's address: use TLS, \
                 or see upstream.impersonators",
            ));
        }
        let identity =
            Arc::new(Identity::new(encoding, principal.to_login(&self.pool.config(), encoding)));
        Ok(self.is_proxy_trusted(&identity, profile).await?.then_some(
            "the metastore grants that user privileges by the proxy's address: see upstream.impersonators",
        ))
    }

    async fn find_denial(&self, call: &Call<'_>) -> Result<Option<Response>, UpstreamError> {
        let (session, profile) = (call.session, &call.caller.capabilities.profile);
        // Hive's authorizer for plugins such as Ranger allows everything to a user from its `hosts`.
        if profile.trusts_hosts
            && !matches!(call.get_class(), Some(Class::SetUser))
            && !self.may_use_proxy_address(session.peer, |name| session.is_named(name))
            && Box::pin(self.is_proxy_trusted(&call.caller.identity, profile)).await?
        {
            return Err(UpstreamError::Denied(
                "the metastore makes this user a superuser by the proxy's address, and cannot see \
                 yours: connect to it directly, or add the user to upstream.impersonators, where only \
                 \"*\" covers a client that names no user"
                    .into(),
            ));
        }
        Ok(match call.method {
            Some(method) if matches!(method.class, Class::LogRead) && !self.may_read_log(call) => {
                Some(Response::from_application_exception(
                    &call.message,
                    "The metastore shows its notification log only to some addresses, and cannot see yours \
                     through metafront. Connect to it directly, or add this user to upstream.log_readers.",
                ))
            }
            Some(method) if method.issues_token && !self.may_get_token(call) => {
                Some(Response::from_meta_exception(
                    &call.message,
                    1,
                    "The metastore lets this user act for others only from some addresses, and cannot see yours \
                 through metafront. Connect to it directly, or add this user to upstream.impersonators.",
                ))
            }
            _ => None,
        })
    }

    fn may_read_log(&self, Call { session, caller, .. }: &Call<'_>) -> bool {
        let config = self.pool.config();
        let claims_service_user =
            session.principal.is_none() && session.is_named(config.get_service_user());
        !caller.capabilities.profile.restricts_log
            || config.log_readers.iter().any(|reader| session.is_named(reader))
            || !claims_service_user
                && self.may_use_proxy_address(session.peer, |name| session.is_named(name))
    }

    fn may_get_token(&self, Call { session, message, .. }: &Call<'_>) -> bool {
        let owner = message.body().field(1).and_then(View::as_str).unwrap_or_default();
        session.principal.as_ref().is_none_or(|principal| {
            principal.is_named(owner)
                || self.may_use_proxy_address(session.peer, |name| principal.is_named(name))
        })
    }

    fn may_use_proxy_address(&self, peer: Peer, is_named: impl Fn(&str) -> bool) -> bool {
        // HMS would see the same address if such a client connected to it directly.
        const LOCAL: [IpAddr; 2] =
            [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        let config = self.pool.config();
        let covers_user =
            |name: &String| is_named(name) || name == "*" && !is_named(config.get_service_user());
        LOCAL.contains(&peer.address.ip().to_canonical())
            || config.impersonators.iter().any(covers_user)
    }

    /// Makes a call that HMS allows only from the user's `hosts`.
    async fn is_proxy_trusted(
        &self,
        identity: &Arc<Identity>,
        profile: &ServerProfile,
    ) -> Result<bool, UpstreamError> {
        let key = (identity.user().unwrap_or_default().into(), self.pool.membership_epoch());
        if let Some(is_trusted) = self.is_trusted_by_user.get(&key) {
            return Ok(is_trusted);
        }
        let build_probe =
            if profile.restricts_log { calls::get_log_position } else { calls::get_role_names };
        let is_allowed = async |call: Message| {
            let reply = self.pool.send(Request::new(identity, &call, CallKind::Read)).await?;
            Ok(!matches!(reply, UpstreamReply::Buffered(reply) if !reply.is_success()))
        };
        let mut is_trusted = is_allowed(build_probe(identity.encoding)).await?;
        if !is_trusted {
            // A denial looks like a database that is down, or that was down for a moment.
            if !is_allowed(calls::build_health_check(identity.encoding)).await? {
                return Err(UpstreamError::Unavailable);
            }
            is_trusted = is_allowed(build_probe(identity.encoding)).await?;
        }
        self.is_trusted_by_user.insert(key, is_trusted);
        Ok(is_trusted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::UpstreamConfig;
    use crate::hms::Dialect;
    use crate::proxy::test_support::{ENCODING, build_pool, build_session, send_call};
    use crate::proxy::{Mechanism, Session};
    use crate::record;

    fn open_session(user: &str, trusts_hosts: bool) -> Session {
        let profile = ServerProfile::new(Dialect::Hive3, true, &Default::default());
        build_session(ServerProfile { restricts_log: true, trusts_hosts, ..profile }, user)
    }

    /// Whether `call` reaches the inner service. HMS trusts the proxy's address for `hive` and
    /// `impersonator`, but not for `alice`.
    async fn is_forwarded(session: &Session, call: Message) -> bool {
        let (log_readers, impersonators) = (vec!["reader".into()], vec!["impersonator".into()]);
        let authorizer = HostAuthorizer::new(build_pool(UpstreamConfig {
            log_readers,
            impersonators,
            ..Default::default()
        }));
        let epoch = authorizer.pool.membership_epoch();
        for user in ["hive", "impersonator", "alice"] {
            authorizer.is_trusted_by_user.insert((user.into(), epoch), user != "alice");
        }
        let (response, inner_calls) =
            send_call(&authorizer, session, call, &record! {}).await.unwrap();
        assert_eq!(response.body.as_message().unwrap().is_success(), inner_calls.len() == 1);
        !inner_calls.is_empty()
    }

    #[tokio::test]
    async fn log_is_readable_only_by_listed_users_and_local_clients() {
        for (user, is_local, expected) in [
            ("alice", false, false),
            ("reader", false, true),
            ("impersonator", false, true),
            ("alice", true, true),
            // An unauthenticated client claims the name in `upstream.user`.
            ("metafront", true, false),
        ] {
            let mut session = open_session(user, false);
            if is_local {
                session.peer.address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            let actual = is_forwarded(&session, calls::get_log_position(ENCODING)).await;
            assert_eq!(actual, expected, "user={user}, is_local={is_local}");
        }
    }

    #[tokio::test]
    async fn only_an_impersonator_gets_a_token_for_another_owner() {
        for (user, owner, expected) in
            [("alice", "alice", true), ("alice", "bob", false), ("impersonator", "bob", true)]
        {
            let mut session = open_session(user, false);
            session.principal = Some(Principal::new(Mechanism::Kerberos, user, user));
            let actual = is_forwarded(&session, calls::get_delegation_token(ENCODING, owner)).await;
            assert_eq!(actual, expected, "user={user}, owner={owner}");
        }
    }

    #[tokio::test]
    async fn superuser_by_proxy_address_is_denied_unless_it_is_an_impersonator() {
        for (user, expected) in [("hive", false), ("impersonator", true), ("alice", true)] {
            let session = open_session(user, true);
            assert_eq!(
                is_forwarded(&session, calls::build_ping(ENCODING)).await,
                expected,
                "user={user}"
            );
            assert!(is_forwarded(&session, calls::set_ugi(ENCODING, user)).await, "user={user}");
        }
    }
}
