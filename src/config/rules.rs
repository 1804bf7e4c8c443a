//! Per-database and per-table settings.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::hms::TableName;

/// The first rule that matches a name applies.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(rename = "match")]
    pub pattern: NamePattern,
    #[serde(default = "get_default_cache")]
    pub cache: bool,
    #[serde(default, deserialize_with = "super::units::deserialize_optional_duration")]
    pub ttl: Option<Duration>,
}

fn get_default_cache() -> bool {
    true
}

/// `DB` or `DB.TABLE`, with `*` and `?`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern {
    database: WildMatch,
    table: WildMatch,
}

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().contains([',', ' ', '|']) {
            return Err(format!(
                "{text:?} is not a single pattern: put each pattern in its own rule"
            ));
        }
        let qualified = if text.contains('.') { text.clone() } else { format!("{text}.*") };
        let TablePath(name) =
            qualified.parse().map_err(|_| format!("{text:?} is not DB or DB.TABLE"))?;
        Ok(Self { database: WildMatch::new(&name.database), table: WildMatch::new(&name.table) })
    }
}

impl Rule {
    /// A database read has an empty table name, so it matches only a rule for all tables.
    pub(super) fn matches(&self, name: &TableName) -> bool {
        self.pattern.database.matches(&name.database) && self.pattern.table.matches(&name.table)
    }
}

/// `DB.TABLE`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct TablePath(pub TableName);

impl FromStr for TablePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unquoted = text.replace('`', "");
        let name =
            unquoted.split_once('.').map(|(database, table)| TableName::new(database, table));
        name.filter(|name| {
            !name.database.is_empty() && !name.table.is_empty() && !name.table.contains('.')
        })
        .map(Self)
        .ok_or_else(|| format!("{text:?} is not DB.TABLE"))
    }
}

/// Parses `DB.TABLE`, or `DB` with an empty table name.
pub fn parse_object_name(text: &str) -> Result<TableName, String> {
    let name = match text.contains('.') {
        true => text.parse().ok().map(|TablePath(name)| name),
        false => Some(TableName::new(&text.replace('`', ""), "")),
    };
    name.filter(|name| !name.database.is_empty() && !text.trim().contains(['*', '?', ',', ' ']))
        .ok_or_else(|| format!("{text:?} is not a single DB or DB.TABLE"))
}

impl TryFrom<String> for TablePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
