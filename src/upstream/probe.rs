//! Queries a metastore's version and configuration.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;

use super::connection::{Connection, LoginError, with_timeout};
use super::identity::Identity;
use crate::hms::{Dialect, ServerProfile};
use crate::record;
use crate::security::Token;
use crate::thrift::{Encoding, Message, ReadError, Value, View};

/// The first call needs no database, but a server that uses another encoding may never answer it.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_mins(1);
/// HMS expires a delegation token after a day by default.
const TOKEN_TTL: Duration = Duration::from_hours(1);
const MAX_TOKEN_OWNERS: u64 = 100_000;

/// Locked while its token is fetched, so that concurrent logins share one fetch.
type TokenSlot = tokio::sync::Mutex<Option<Arc<Token>>>;

/// What a member reported when the health checker last connected to it.
#[derive(Debug)]
pub(super) struct ProbeResult {
    pub endpoint: SocketAddr,
    pub encoding: Encoding,
    pub profile: ServerProfile,
    pub version: String,
    /// The delegation tokens that the member has issued, by owner. Others may not accept them.
    pub tokens: Cache<Arc<str>, Arc<TokenSlot>>,
}

/// Leaves `connection` logged in as `identity`. The proxy recognizes its own probe by `instance_id`.
pub(super) async fn probe_member(
    connection: &mut Connection,
    endpoint: SocketAddr,
    identity: &Identity,
    instance_id: &str,
) -> Result<ProbeResult, LoginError> {
    let encoding = identity.encoding;
    let arguments =
        record! { 1: identity.user().unwrap_or_default(), 2: Value::list([instance_id]) };
    let set_ugi = Message::new_call(encoding, "set_ugi", &arguments);
    let reply =
        with_timeout(FIRST_CALL_TIMEOUT, "set_ugi timeout", connection.send_call(&set_ugi)).await?;
    if reply.get_exception_message() == Some(instance_id) {
        return Err(LoginError::Denied(format!(
            "{endpoint} leads back to the proxy itself: set --upstream to the metastore's address"
        )));
    }
    // A server that ignores the user returns the user's name along with the groups.
    let sets_user = reply.get_return_value().and_then(View::list_len) != Some(2);
    let queries = async {
        let profile = fetch_profile(connection, encoding, sets_user).await?;
        let version = fetch_version(connection, encoding, profile.dialect).await?;
        let tokens =
            Cache::builder().max_capacity(MAX_TOKEN_OWNERS).time_to_live(TOKEN_TTL).build();
        Ok(ProbeResult { endpoint, encoding, profile, version, tokens })
    };
    Ok(with_timeout(PROBE_TIMEOUT, "probe timeout", queries).await?)
}

async fn fetch_version(
    connection: &mut Connection,
    encoding: Encoding,
    dialect: Dialect,
) -> Result<String, ReadError> {
    Ok(match dialect {
        Dialect::Hive2 => "2.x".into(),
        Dialect::Hive3 => "3.x".into(),
        Dialect::Hive4 => {
            let call = Message::new_call(encoding, "getVersion", &record! {});
            let reply = connection.send_call(&call).await?;
            let version = reply
                .get_return_value()
                .and_then(View::as_str)
                .filter(|text| text.starts_with(['4', '5']));
            version.unwrap_or("4.x").escape_debug().take(40).collect()
        }
    })
}

async fn fetch_profile(
    connection: &mut Connection,
    encoding: Encoding,
    sets_user: bool,
) -> Result<ServerProfile, ReadError> {
    // Hive 2.3 and 3.1 report the same version, so their methods distinguish them.
    let mut dialect = Dialect::Hive2;
    for (method, introduced_in) in
        [("get_catalogs", Dialect::Hive3), ("get_dataconnectors", Dialect::Hive4)]
    {
        let call = Message::new_call(encoding, method, &record! {});
        if !connection.send_call(&call).await?.is_unknown_method() {
            dialect = introduced_in;
        }
    }

    let mut settings = HashMap::new();
    for &(key, default) in ServerProfile::SETTINGS {
        if dialect == Dialect::Hive2 && !key.starts_with("hive.") {
            continue;
        }
        let call = Message::new_call(encoding, "get_config_value", &record! { 1: key, 2: default });
        if let Some(value) =
            connection.send_call(&call).await?.get_return_value().and_then(View::as_str)
        {
            settings.insert(key, value.to_owned());
        }
    }
    let no_tables = record! { 1: "default", 2: Value::List(Vec::new()) };
    let legacy_call = Message::new_call(encoding, "get_table_objects_by_name", &no_tables);
    let lacks_legacy_methods =
        dialect == Dialect::Hive4 && connection.send_call(&legacy_call).await?.is_unknown_method();
    Ok(ServerProfile { lacks_legacy_methods, ..ServerProfile::new(dialect, sets_user, &settings) })
}
