//! Describes the metastore's configuration and its effect on the proxy, with advice.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::config::{Config, Engine, Validation};
use crate::consistency::{DatabaseSource, DatabaseState, LogUnavailable, NotificationLog};
use crate::hms::{Dialect, ServerProfile, Sharing};
use crate::upstream::{Health, Pool};

const LOG_TIMEOUT: Duration = Duration::from_secs(5);
const LISTENER_CLASS: &str = "org.apache.hive.hcatalog.listener.DbNotificationListener";

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub topic: String,
    pub text: String,
    pub advice: Option<String>,
}

fn build_finding(topic: &str, text: impl Into<String>, advice: Option<String>) -> Finding {
    Finding { topic: topic.into(), text: text.into(), advice }
}

/// Returns advice to add `settings` to one of the metastore's files.
fn format_properties(file: &str, settings: &[(&str, &str)]) -> String {
    let properties = settings.iter().map(|(name, value)| {
        format!("\n<property>\n  <name>{name}</name>\n  <value>{value}</value>\n</property>")
    });
    format!("Set this in each member's {file}, and restart it:{}", properties.collect::<String>())
}

fn format_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

pub struct Diagnostics<'a> {
    pool: &'a Pool,
    log: &'a NotificationLog,
    database: Option<&'a DatabaseSource>,
    database_state: DatabaseState,
    config: Arc<Config>,
    has_polled_log: bool,
}

impl<'a> Diagnostics<'a> {
    pub fn new(backend: &'a Backend) -> Self {
        let log = &backend.validator.log;
        let has_polled_log = log.get_lag(backend.environment.clock.now()).is_some();
        Self {
            pool: &backend.pool,
            log,
            database: backend.validator.database.as_ref(),
            database_state: backend.validator.get_database_state(),
            config: backend.environment.config().clone(),
            has_polled_log,
        }
    }

    /// Returns once some member has been probed, and it is known whether its log and database can be read.
    pub async fn wait_until_probed(backend: &'a Backend) {
        let capabilities = loop {
            if let Ok(capabilities) = backend.pool.wait_for_capabilities().await {
                break capabilities;
            }
        };
        if capabilities.profile.has_notification_log {
            backend.validator.log.wait_until_applied(capabilities.since, LOG_TIMEOUT).await;
        }
        if let Some(database) = &backend.validator.database {
            database.wait_for_attempt().await;
        }
    }

    /// The first three are about the pool, freshness and authorization. Until a member has been
    /// probed, there is only the first.
    /// If nothing can be cached, the finding about freshness says so, and comes first.
    pub fn list_findings(&self) -> Vec<Finding> {
        let mut findings = vec![self.diagnose_pool()];
        if let Some(profile) = &self.pool.profile() {
            let index = if self.can_cache() { 1 } else { 0 };
            findings.insert(index, self.diagnose_freshness(profile));
            findings.extend([self.diagnose_authorization(profile), self.diagnose_limits(profile)]);
            findings.extend(
                [
                    self.diagnose_database(),
                    diagnose_partitions(profile),
                    self.diagnose_bridge(profile),
                    self.diagnose_tokens(profile),
                ]
                .into_iter()
                .flatten(),
            );
        }
        findings
    }

    /// `false` if no source and no explicit setting validates any cached answer.
    pub fn can_cache(&self) -> bool {
        self.pool.profile().is_none_or(|profile| self.uses_log(&profile))
            || self.database_state != DatabaseState::Inactive
            || !self.get_max_staleness().is_zero()
            || self.config.cache.partition_ttl.is_some()
    }

    fn uses_log(&self, profile: &ServerProfile) -> bool {
        self.log.is_active(profile) && self.config.cache.validation != Validation::Database
    }

    fn diagnose_database(&self) -> Option<Finding> {
        let url = &self.database?.url;
        let grant = match url.engine {
            Engine::Postgres => {
                let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
                let schema = url.url.query_pairs().find(|(key, _)| key == "options[search_path]");
                let (schema, user) =
                    (quote(&schema.map_or("public".into(), |(_, name)| name)), quote(&url.user));
                format!(
                    "GRANT USAGE ON SCHEMA {schema} TO {user};\nGRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {user};"
                )
            }
            Engine::MySql => format!(
                "GRANT SELECT ON `{}`.* TO `{}`;",
                url.url.path()[1..].replace('`', "``"),
                url.user.replace('`', "``")
            ),
        };
        let (text, advice) = match self.database_state {
            DatabaseState::Inactive => {
                let error = self.database?.get_error().unwrap_or_else(|| "no response yet".into());
                (
                    format!("{url} is not used: {error}."),
                    Some(format!("The login needs this privilege on the primary:\n{grant}")),
                )
            }
            DatabaseState::WithoutToken => (
                format!(
                    "{url} has no exact commit token, so it validates only single tables and databases."
                ),
                Some(
                    "On MySQL, set gtid_mode = ON, and enable the binary log without filters."
                        .into(),
                ),
            ),
            DatabaseState::WithToken(_) => {
                (format!("{url} is in use, with its commit token."), None)
            }
        };
        Some(build_finding("Database", text, advice))
    }

    fn get_max_staleness(&self) -> Duration {
        self.config.cache.max_staleness.unwrap_or_default()
    }

    fn diagnose_pool(&self) -> Finding {
        let (members, upstream) = (self.pool.report_members(), &self.config.upstream);
        let (up, unavailable): (Vec<_>, Vec<_>) =
            members.iter().partition(|member| member.health == Health::Up);
        let mut versions: Vec<_> =
            up.iter().filter_map(|member| member.version.as_deref()).collect();
        versions.sort_unstable();
        versions.dedup();
        let mut text = format!("{} of {} members available", up.len(), members.len());
        if !up.is_empty() {
            let tls = if upstream.tls.is_some() { " over TLS" } else { "" };
            let login = match (&upstream.kerberos, &upstream.password) {
                (Some(_), _) => format!(
                    "by Kerberos as {}, who must be a proxy user there",
                    upstream.get_service_user()
                ),
                (None, Some(_)) => "by password".into(),
                (None, None) => "without authentication".into(),
            };
            text += &format!(": Hive {}, reached{tls} {login}", versions.join(" and "));
        }
        let errors = unavailable.iter().map(|member| {
            let error = member.error.as_deref().unwrap_or("no response yet");
            format!("{}: {error}", member.uri)
        });
        build_finding("Metastore", text + ".", errors.reduce(|all, next| format!("{all}\n{next}")))
    }

    fn diagnose_freshness(&self, profile: &ServerProfile) -> Finding {
        let config = &self.config;
        let within = match self.get_max_staleness() {
            Duration::ZERO => "by the very next read".to_owned(),
            duration => format!("within {}", format_duration(duration)),
        };
        let prefers_log = config.cache.validation == Validation::Log && self.uses_log(profile);
        let validated = match (self.database_state, profile.sharing) {
            _ if prefers_log => None,
            (DatabaseState::WithToken(_), Sharing::Unrestricted) => Some("cached answers"),
            (DatabaseState::WithToken(_), Sharing::Authorized) => Some("cached partitions"),
            // The finding below states the staleness of long lists.
            (DatabaseState::WithoutToken, Sharing::Unrestricted)
                if config.cache.partition_ttl.is_none() =>
            {
                Some("cached tables and databases")
            }
            _ => None,
        };
        if let Some(validated) = validated {
            let text = format!(
                "The database validates {validated}, so any change to them is seen {within}."
            );
            return build_finding("Freshness", text, None);
        }
        let (cause, advice) = match self.log.get_unavailable_reason() {
            _ if config.cache.validation == Validation::Database => (
                "The database is not in use, and cache.validation excludes the log".to_owned(),
                "See the finding about the database.".to_owned(),
            ),
            _ if profile.has_cached_store => (
                "HMS answers from a cache of its own, which lags behind any log".to_owned(),
                format_properties(
                    "hive-site.xml",
                    &[(
                        "hive.metastore.rawstore.impl",
                        "org.apache.hadoop.hive.metastore.ObjectStore",
                    )],
                ),
            ),
            _ if profile.omits_alter_events => (
                "HMS is set to leave most alters out of its notification log".to_owned(),
                format_properties(
                    "hive-site.xml",
                    &[("hive.metastore.alter.notifications.basic", "false")],
                ),
            ),
            _ if !profile.has_notification_log => (
                "Not every member writes a notification log".to_owned(),
                self.format_log_advice(profile),
            ),
            Some(LogUnavailable::Denied(message)) => (
                format!(
                    "HMS denies access to its notification log ({:?})",
                    message.lines().next().unwrap_or_default()
                ),
                self.format_log_access_advice(),
            ),
            Some(LogUnavailable::MissingEvent(table)) => (
                format!("A write to {table} left no event in the notification log"),
                self.format_log_advice(profile),
            ),
            None if !self.has_polled_log => {
                let text = "HMS writes a notification log, but the proxy has not read it yet. Until it has, reads are forwarded.";
                return build_finding("Freshness", text, None);
            }
            None => {
                let others = match self.get_max_staleness() {
                    Duration::ZERO => " What HMS does not log, such as functions, is not cached.",
                    _ => "",
                };
                let text = format!(
                    "The notification log is followed, and a write that bypasses the proxy is seen {within}.{others}"
                );
                return build_finding("Freshness", text, None);
            }
        };
        if !self.can_cache() {
            let text = format!(
                "Nothing can be cached, so every read goes to HMS. {cause}. To turn caching on, \
                 pass --database-url, enable the notification log, or accept stale answers with --max-staleness."
            );
            let advice = format!(
                "{advice}\nOr set --max-staleness, for example to 30s. A write that bypasses the \
                 proxy is then seen within that time."
            );
            return build_finding("Freshness", text, Some(advice));
        }
        let long_lists = config.cache.partition_ttl.map_or_else(String::new, |ttl| {
            let limit = format_duration(ttl.min(config.cache.ttl).max(self.get_max_staleness()));
            format!(", and a change to a partition in a list of over 100 within {limit}")
        });
        let text =
            format!("{cause}, so a write that bypasses the proxy is seen {within}{long_lists}.");
        build_finding("Freshness", text, Some(advice))
    }

    fn format_log_advice(&self, profile: &ServerProfile) -> String {
        let mut advice = format!(
            "With a notification log, cached answers are never stale. Put hive-hcatalog-server-extensions on \
             the class path.\n{}",
            format_properties(
                "hive-site.xml",
                &[("hive.metastore.transactional.event.listeners", LISTENER_CLASS)]
            )
        );
        if profile.restricts_log {
            advice = format!("{advice}\n{}", self.format_log_access_advice());
        }
        advice
    }

    fn format_log_access_advice(&self) -> String {
        let name = format!("hadoop.proxyuser.{}.hosts", self.config.upstream.get_service_user());
        let host = dns_lookup::get_hostname().unwrap_or_else(|_| "PROXY_HOST".into());
        let setting = format_properties("core-site.xml", &[(&name, &host)]);
        format!(
            "Let the proxy read the log, from every replica's address as HMS sees it.\n{setting}"
        )
    }

    fn diagnose_authorization(&self, profile: &ServerProfile) -> Finding {
        let cache_time = self.config.cache.max_staleness.filter(|duration| !duration.is_zero());
        let delay = cache_time
            .map_or("at once".into(), |duration| format!("within {}", format_duration(duration)));
        let text = match (profile.sharing, cache_time) {
            (Sharing::Unrestricted, _) => "HMS gives every user the same answers, so the cache is shared.".to_owned(),
            (Sharing::Authorized, _) => format!(
                "HMS authorizes each user, and remains authoritative: partitions are shared among those whom \
                 it allows, and a revocation takes effect {delay}."
            ),
            (Sharing::PerUser, Some(_)) => format!(
                "HMS has a filter hook, so each user's replies are cached separately, and a revocation takes effect {delay}."
            ),
            (Sharing::PerUser, None) => {
                "HMS has a filter hook, which may show each user something else, so every read is forwarded.".to_owned()
            }
        };
        let advice = "To have small reads cached too, set --max-staleness. An authorization result is \
                      then cached for that long.";
        let has_advice = profile.sharing != Sharing::Unrestricted && cache_time.is_none();
        build_finding("Authorization", text, has_advice.then(|| advice.into()))
    }

    fn diagnose_limits(&self, profile: &ServerProfile) -> Finding {
        let connection_count = usize::from(self.config.upstream.max_connections) + 2;
        let partitions = profile
            .partition_limit
            .map_or("any number of".into(), |limit| format!("at most {limit}"));
        let threads =
            profile.max_threads.map_or("an unknown number".into(), |limit| limit.to_string());
        let text = format!(
            "HMS returns {partitions} partitions in one call. Each proxy opens up to {connection_count} connections \
             to a member, which serves {threads}."
        );
        let advice = "Lower upstream.max_connections, or raise hive.metastore.server.max.threads.";
        let lacks_threads =
            profile.max_threads.is_some_and(|threads| threads < 2 * connection_count);
        build_finding("Limits", text, lacks_threads.then(|| advice.into()))
    }

    fn diagnose_bridge(&self, profile: &ServerProfile) -> Option<Finding> {
        let (text, advice) = match self.config.upstream.hive4_bridge {
            true => ("Calls of older clients, such as Spark, are translated for Hive 4.", None),
            false => (
                "The bridge is off, so Spark fails on Hive 4.0.1 and later, and its LIKE finds nothing on any 4.x.",
                Some("Remove upstream.hive4_bridge = false.".into()),
            ),
        };
        (profile.newest_dialect == Dialect::Hive4).then(|| build_finding("Hive 4", text, advice))
    }

    fn diagnose_tokens(&self, profile: &ServerProfile) -> Option<Finding> {
        let upstream = &self.config.upstream;
        upstream.kerberos.as_ref()?;
        let user = upstream.get_service_user();
        let text = format!(
            "Calls run as their client, by a token that HMS issues if hadoop.proxyuser.{user}.hosts \
             covers this machine, and .users or .groups the client."
        );
        let advice = (!profile.shares_tokens).then(|| {
            let class = match profile.dialect {
                Dialect::Hive2 => "org.apache.hadoop.hive.thrift.DBTokenStore",
                _ => "org.apache.hadoop.hive.metastore.security.DBTokenStore",
            };
            let setting = format_properties(
                "hive-site.xml",
                &[("hive.cluster.delegation.token.store.class", class)],
            );
            format!(
                "Clients' own tokens are known to one member only, until it restarts.\n{setting}"
            )
        });
        Some(build_finding("Tokens", text, advice))
    }
}

fn diagnose_partitions(profile: &ServerProfile) -> Option<Finding> {
    if profile.dialect != profile.newest_dialect {
        let text = "The members' major versions differ, so partitions are cached only by request.";
        return Some(build_finding("Partitions", text, Some("Finish the upgrade.".into())));
    }
    let text = "HMS does not run filters in its usual way, so the proxy leaves them to it.";
    let advice = "Leave hive.metastore.try.direct.sql, hive.exec.default.partition.name and \
                  hive.metastore.partition.order.expr at their defaults.";
    (!profile.has_standard_filters).then(|| build_finding("Partitions", text, Some(advice.into())))
}
