//! A metastore's version and settings, and their consequences for the cache.

use std::collections::HashMap;

use super::partition_name::DEFAULT_VALUE;
use super::{Dialect, Subject};

/// Whether replies can be shared between users, from the least to the most restrictive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    /// HMS returns the same replies to every user.
    Unrestricted,
    /// HMS may deny a user, but returns the same partitions to every authorized user.
    Authorized,
    /// HMS may return different objects to each user.
    PerUser,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerProfile {
    /// In a pool of several versions, the oldest.
    pub dialect: Dialect,
    pub newest_dialect: Dialect,
    /// HMS lacks the methods that Hive 4.0.1 removed, such as `get_table`.
    pub lacks_legacy_methods: bool,
    pub sharing: Sharing,
    /// Each write is logged in its own transaction, and reads do not lag behind the log.
    pub has_notification_log: bool,
    /// Cloudera's listener is configured to omit most alters.
    pub omits_alter_events: bool,
    /// HMS does not read directly from its database, as with Hive's CachedStore.
    pub has_cached_store: bool,
    /// Every member accepts a delegation token that another member issued.
    pub shares_tokens: bool,
    /// HMS shows the log only to some users from some addresses.
    pub restricts_log: bool,
    /// The authorizer treats a user who connects from one of its proxy `hosts` as a superuser.
    pub trusts_hosts: bool,
    /// `set_ugi` sets the connection's user, once. Otherwise HMS only echoes it.
    pub sets_user: bool,
    pub default_catalog: String,
    /// Filters run as direct SQL, with the standard default partition name and order.
    pub has_standard_filters: bool,
    /// `limit.partition.request`.
    pub partition_limit: Option<usize>,
    /// The maximum number of names that HMS puts in one SQL statement.
    pub statement_batch_size: Option<usize>,
    /// The maximum number of connections that HMS serves concurrently.
    pub max_threads: Option<usize>,
}

const PRE_LISTENERS: &str = "hive.metastore.pre.event.listeners";
const FILTER_HOOK: &str = "hive.metastore.filter.hook";
const SERVER_FILTER: &str = "hive.metastore.server.filter.enabled";
const DIRECT_SQL: &str = "hive.metastore.try.direct.sql";
const DEFAULT_PARTITION: &str = "hive.exec.default.partition.name";
const ORDER: &str = "hive.metastore.partition.order.expr";
const LIMIT: &str = "hive.metastore.limit.partition.request";
const BATCH: &str = "hive.metastore.direct.sql.batch.size";
const LOG_LISTENERS: &str = "hive.metastore.transactional.event.listeners";
const BASIC_EVENTS: &str = "hive.metastore.alter.notifications.basic";
const LOG_AUTH: &str = "hive.metastore.event.db.notification.api.auth";
const RAW_STORE: &str = "hive.metastore.rawstore.impl";
const TOKEN_STORE: &str = "hive.cluster.delegation.token.store.class";
const THREADS: &str = "hive.metastore.server.max.threads";
const CATALOG: &str = "metastore.catalog.default";

impl ServerProfile {
    /// The settings to request from HMS, each with its default value.
    pub const SETTINGS: &[(&str, &str)] = &[
        (PRE_LISTENERS, ""),
        (FILTER_HOOK, ""),
        (SERVER_FILTER, "false"),
        (DIRECT_SQL, "true"),
        (DEFAULT_PARTITION, DEFAULT_VALUE),
        (ORDER, "\"PART_NAME\" asc"),
        (LIMIT, "-1"),
        (BATCH, "0"),
        (LOG_LISTENERS, ""),
        (BASIC_EVENTS, "false"),
        (LOG_AUTH, "true"),
        (RAW_STORE, "org.apache.hadoop.hive.metastore.ObjectStore"),
        (TOKEN_STORE, ""),
        (THREADS, "1000"),
        (CATALOG, "hive"),
    ];

    /// A setting that HMS did not return is absent from `settings`, and is assumed to have its most
    /// restrictive value.
    pub fn new(dialect: Dialect, sets_user: bool, settings: &HashMap<&str, String>) -> Self {
        let get_setting = |key| settings.get(key).map(|value| value.trim());
        let is_default = |key| {
            let default =
                Self::SETTINGS.iter().find(|(name, _)| *name == key).map(|(_, default)| *default);
            get_setting(key)
                .zip(default)
                .is_some_and(|(value, default)| value.eq_ignore_ascii_case(default))
        };
        let get_number = |key| get_setting(key).and_then(|value| value.parse::<i64>().ok());
        let has_custom_hook = get_setting(FILTER_HOOK).is_some_and(|hook| {
            !hook.is_empty()
                && hook != "org.apache.hadoop.hive.metastore.DefaultMetaStoreFilterHookImpl"
        });
        let sharing = if has_custom_hook {
            Sharing::PerUser
        } else if is_default(PRE_LISTENERS)
            && is_default(SERVER_FILTER)
            && get_setting(FILTER_HOOK).is_some()
        {
            Sharing::Unrestricted
        } else {
            Sharing::Authorized
        };
        let restricts_log = dialect > Dialect::Hive2
            && !get_setting(LOG_AUTH).is_some_and(|enabled| enabled.eq_ignore_ascii_case("false"));
        Self {
            dialect,
            newest_dialect: dialect,
            lacks_legacy_methods: false,
            sharing,
            // With Hive's CachedStore, a refill after an event could still be stale.
            has_notification_log: get_setting(LOG_LISTENERS)
                .is_some_and(|names| names.contains("DbNotificationListener"))
                && is_default(RAW_STORE)
                && is_default(BASIC_EVENTS),
            omits_alter_events: !is_default(BASIC_EVENTS),
            has_cached_store: !is_default(RAW_STORE),
            shares_tokens: get_setting(TOKEN_STORE).is_some_and(|class| {
                class.ends_with("DBTokenStore") || class.ends_with("ZooKeeperTokenStore")
            }),
            max_threads: get_number(THREADS).and_then(|threads| usize::try_from(threads).ok()),
            restricts_log,
            trusts_hosts: get_setting(PRE_LISTENERS)
                .map_or(restricts_log, |names| names.contains("HiveMetaStoreAuthorizer")),
            sets_user,
            default_catalog: get_setting(CATALOG).unwrap_or("hive").to_lowercase(),
            has_standard_filters: [DIRECT_SQL, DEFAULT_PARTITION, ORDER]
                .into_iter()
                .all(is_default),
            partition_limit: usize::try_from(get_number(LIMIT).unwrap_or(0)).ok(),
            statement_batch_size: get_number(BATCH)
                .and_then(|size| usize::try_from(size).ok())
                .filter(|&size| size > 0),
        }
    }

    /// Returns the guarantees that hold for both members.
    pub fn intersect(self, other: &Self) -> Self {
        let min_limit = |a: Option<usize>, b: Option<usize>| a.into_iter().chain(b).min();
        Self {
            dialect: self.dialect.min(other.dialect),
            newest_dialect: self.newest_dialect.max(other.newest_dialect),
            lacks_legacy_methods: self.lacks_legacy_methods || other.lacks_legacy_methods,
            sharing: self.sharing.max(other.sharing),
            has_notification_log: self.has_notification_log && other.has_notification_log,
            omits_alter_events: self.omits_alter_events || other.omits_alter_events,
            has_cached_store: self.has_cached_store || other.has_cached_store,
            shares_tokens: self.shares_tokens && other.shares_tokens,
            max_threads: min_limit(self.max_threads, other.max_threads),
            restricts_log: self.restricts_log || other.restricts_log,
            trusts_hosts: self.trusts_hosts || other.trusts_hosts,
            sets_user: self.sets_user || other.sets_user,
            has_standard_filters: self.has_standard_filters && other.has_standard_filters,
            partition_limit: min_limit(self.partition_limit, other.partition_limit),
            statement_batch_size: min_limit(self.statement_batch_size, other.statement_batch_size),
            default_catalog: self.default_catalog,
        }
    }

    /// Whether every member logs every write that changes replies about `subject`.
    pub fn logs_writes_to(&self, subject: Subject) -> bool {
        // Hive 4 logs nothing when it drops a REMOTE database, and a list of names shows no type.
        let may_list_remote_database =
            matches!(subject, Subject::Databases) && self.newest_dialect >= Dialect::Hive4;
        subject.is_logged(self.dialect) && !may_list_remote_database
    }

    /// Whether all users can share loaded partitions, and all members return the same replies.
    pub fn allows_index(&self) -> bool {
        self.sharing != Sharing::PerUser
            && self.dialect == self.newest_dialect
            && self.partition_limit != Some(0)
    }
}
