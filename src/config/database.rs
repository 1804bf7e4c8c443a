//! The settings for reading the metastore's database, and the URLs that name it.

use std::fmt;

use serde::{Deserialize, Deserializer};
use url::Url;

use super::error::ConfigError;
use crate::security::Secret;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseConfig {
    /// A secret, because it may contain the password.
    pub url: Option<Secret>,
    /// Overrides the user in `url`.
    pub user: Option<String>,
    /// Overrides the password in `url`.
    pub password: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// MySQL or MariaDB.
    MySql,
}

/// A URL with only the parameters that the driver knows, and with its credentials moved out.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl {
    pub engine: Engine,
    pub url: Url,
    pub user: String,
    pub password: Option<Secret>,
}

impl DatabaseConfig {
    /// Returns `None` if no database is configured. No error message contains the URL.
    pub fn parse_url(&self) -> Result<Option<DatabaseUrl>, ConfigError> {
        let invalid = |message: &str| ConfigError::InvalidSetting("database.url", message.into());
        let Some(text) = self.url.as_ref().map(|url| url.expose().trim()) else { return Ok(None) };
        // A JDBC URL may have been copied from an XML file.
        let (is_jdbc, text) = text.strip_prefix("jdbc:").map_or((false, text), |rest| (true, rest));
        let (engine, scheme) =
            match text.split(':').next().unwrap_or_default().to_ascii_lowercase().as_str() {
                "postgres" | "postgresql" => (Engine::Postgres, "postgres"),
                "mysql" | "mariadb" => (Engine::MySql, "mysql"),
                _ => {
                    return Err(invalid(
                        "expected a postgres://, mysql:// or mariadb:// URL, or its jdbc: form",
                    ));
                }
            };
        let original = Url::parse(&text.replace("&amp;", "&")).map_err(|error| {
            invalid(&format!("{error}: expected {scheme}://USER@HOST:PORT/DATABASE with one host, and special characters percent-encoded"))
        })?;
        let (Some(host), 2..) = (original.host_str(), original.path().len()) else {
            return Err(invalid("the URL must name a host and a database"));
        };
        if original.fragment().is_some() || original.path().contains('@') {
            return Err(invalid(
                "percent-encode each # and / in the password, or set database.password",
            ));
        }
        // Connector/J also takes options there, and the host and path are logged.
        if original[url::Position::BeforeHost..url::Position::AfterPath]
            .contains(['=', ';', '&', '(', ','])
        {
            return Err(invalid("the URL must name one host, and have its parameters after a ?"));
        }
        let decode =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut user = Some(decode(original.username())).filter(|user| !user.is_empty());
        let mut password = original.password().map(|password| Secret::new(decode(password)));
        let port = original.port().map(|port| format!(":{port}")).unwrap_or_default();
        let mut url = Url::parse(&format!("{scheme}://{host}{port}{}", original.path()))
            .expect("parsed above");
        let is_set = |name, expected: &str| {
            original.query_pairs().any(|(key, value)| {
                key.eq_ignore_ascii_case(name) && value.eq_ignore_ascii_case(expected)
            })
        };
        // Older JDBC flags come first, so that an explicit `sslmode` overrides them.
        let implied_mode = match engine {
            Engine::Postgres if is_set("ssl", "true") => Some("verify-full"),
            Engine::MySql
                if is_set("ssl", "true") && !is_set("verifyServerCertificate", "true") =>
            {
                Some("required")
            }
            Engine::MySql if is_set("useSSL", "false") => Some("disabled"),
            Engine::MySql if is_set("verifyServerCertificate", "true") => Some("verify_ca"),
            Engine::MySql if is_set("requireSSL", "true") || is_set("useSSL", "true") => {
                Some("required")
            }
            _ => None,
        };
        let mut parameters = Vec::from_iter(implied_mode.map(|mode| ("sslmode", mode.to_owned())));
        for (key, value) in original.query_pairs() {
            match (key.to_ascii_lowercase().replace(['-', '_'], "").as_str(), engine) {
                ("user", _) => user = Some(value.into_owned()),
                ("password", _) => password = Some(Secret::new(value)),
                ("sslmode", Engine::Postgres) => parameters.push(("sslmode", value.into_owned())),
                ("sslmode", Engine::MySql) => {
                    // MariaDB's driver has its own names for the modes.
                    let mode = value.to_ascii_lowercase().replace('-', "_");
                    let aliases = [
                        ("disable", "disabled"),
                        ("trust", "required"),
                        ("verify_full", "verify_identity"),
                    ];
                    let alias = aliases.iter().find(|(name, _)| *name == mode);
                    parameters.push(("sslmode", alias.map_or(mode, |(_, mode)| mode.to_string())));
                }
                ("sslrootcert" | "sslca" | "serversslcert", _) => {
                    parameters.push(("ssl-ca", value.into_owned()))
                }
                ("sslcert", _) => parameters.push(("ssl-cert", value.into_owned())),
                ("sslkey", _) => parameters.push(("ssl-key", value.into_owned())),
                ("currentschema", Engine::Postgres) => {
                    parameters.push(("options[search_path]", value.into_owned()))
                }
                // JDBC URLs carry many options that concern only the Java driver.
                _ if is_jdbc => {}
                ("ssl" | "usessl" | "requiressl" | "verifyservercertificate", _) => {}
                _ => return Err(invalid("the URL has an unknown parameter: see docs/database.md")),
            }
        }
        // The driver trusts the system's authorities beside those in the file, so a certificate
        // proves nothing without its host name.
        let mode = parameters
            .iter()
            .rfind(|(key, _)| *key == "sslmode")
            .map(|(_, mode)| mode.to_ascii_lowercase());
        let (mode, has_authority) =
            (mode.unwrap_or_default(), parameters.iter().any(|(key, _)| *key == "ssl-ca"));
        if mode.ends_with("ca") || has_authority && !mode.starts_with("disable") {
            parameters.retain(|(key, _)| *key != "sslmode");
            let mode = if engine == Engine::Postgres { "verify-full" } else { "verify_identity" };
            parameters.push(("sslmode", mode.into()));
        }
        if !parameters.is_empty() {
            url.query_pairs_mut().extend_pairs(parameters);
        }
        let user =
            self.user.clone().or(user).ok_or_else(|| {
                invalid("no user is named: add one to the URL, or set database.user")
            })?;
        Ok(Some(DatabaseUrl { engine, url, user, password: self.password.clone().or(password) }))
    }
}

/// Also accepts `database = "URL"`, which the usual error would print with its password.
pub(super) fn deserialize_database<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<DatabaseConfig, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(url) => {
            Ok(DatabaseConfig { url: Some(Secret::new(url)), ..Default::default() })
        }
        table => table.try_into().map_err(serde::de::Error::custom),
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url[..url::Position::AfterPath])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<DatabaseUrl, String> {
        let config = DatabaseConfig { url: Some(Secret::new(url)), ..Default::default() };
        config.parse_url().map(Option::unwrap).map_err(|error| error.to_string())
    }

    #[test]
    fn native_and_jdbc_urls_yield_the_same_login_and_keep_their_tls_mode() {
        for (text, expected) in [
            (" postgresql://ann:p%40ss@db:5433/hms\n", "postgres://db:5433/hms"),
            (
                "jdbc:postgresql://db/hms?user=ann&password=p%40ss&ssl=true&stringtype=unspecified",
                "postgres://db/hms?sslmode=verify-full",
            ),
            (
                "mariadb://ann:p@ss@[::1]/hms?sslMode=verify-full",
                "mysql://[::1]/hms?sslmode=verify_identity",
            ),
            (
                "jdbc:mysql://db:3306/hms?useSSL=true&user=ann&password=p@ss&createDatabaseIfNotExist=true",
                "mysql://db:3306/hms?sslmode=required",
            ),
            (
                "jdbc:mysql://ann:p@ss@db/hms?a=b&amp;sslMode=VERIFY_CA",
                "mysql://db/hms?sslmode=verify_identity",
            ),
            ("jdbc:mariadb://ann:p@ss@db/hms?useSsl=true", "mysql://db/hms?sslmode=required"),
            (
                "postgres://ann:p@ss@db/hms?sslmode=require&sslrootcert=ca",
                "postgres://db/hms?ssl-ca=ca&sslmode=verify-full",
            ),
        ] {
            let DatabaseUrl { url, user, password, .. } = parse(text).unwrap();
            assert_eq!(
                (url.as_str(), user.as_str(), password),
                (expected, "ann", Some(Secret::new("p@ss")))
            );
        }
    }

    #[test]
    fn database_setting_may_be_a_url_or_a_table() {
        let parse_config =
            |text| toml::from_str::<crate::config::Config>(text).map(|config| config.database);
        assert_eq!(
            parse_config("database = 'mysql://db/hms'"),
            parse_config("database.url = 'mysql://db/hms'")
        );
        assert!(
            parse_config("database.uri = ''")
                .unwrap_err()
                .to_string()
                .contains("unknown field `uri`")
        );
    }

    #[test]
    fn invalid_url_is_rejected_without_showing_its_password() {
        for text in [
            "jdbc:oracle:thin:ann/hunter2@db",
            "postgres://ann:hunter2@db",
            "postgres://ann:hunter2@db1,db2:x/hms",
            "postgres://ann:1/hunter2@db/hms",
            "mysql://ann@db/hms?hunter2=1",
            "mysql://ann@db/hms&password=hunter2",
            "jdbc:mysql://ann@db/hms;password=hunter2",
            "jdbc:mysql://ann@(host=db,password=hunter2)/hms",
            "mysql://db/hms?password=hunter2",
        ] {
            let message = parse(text).unwrap_err();
            assert!(
                message.starts_with("database.url: ") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
