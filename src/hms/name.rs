//! Normalizes database and table names.

use std::fmt;

/// The catalog is omitted. A write therefore also invalidates tables of the same name in other
/// catalogs, which costs a refill. Assuming the wrong default catalog would cause a stale reply.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: &str, table: &str) -> Self {
        Self { database: normalize_database(database), table: normalize_name(table) }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database.escape_debug(), self.table.escape_debug())
    }
}

pub(super) fn normalize_database(mut raw_name: &str) -> String {
    while let (Some(_), database) = split_catalog(trim(raw_name)) {
        raw_name = database;
    }
    normalize_name(raw_name)
}

/// From Hive 3, a database may be written `@catalog#database`.
pub(super) fn split_catalog(raw_name: &str) -> (Option<&str>, &str) {
    match raw_name.strip_prefix('@').and_then(|rest| rest.split_once('#')) {
        Some((catalog, database)) => (Some(catalog), database),
        None => (None, raw_name),
    }
}

fn normalize_name(raw_name: &str) -> String {
    trim(raw_name).to_lowercase()
}

/// Equivalent to Java's `String.trim`.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}
