//! The databases that `seed` created, and their directories.

use std::collections::{BTreeMap, BTreeSet};

use metafront::hms::TableName;

/// The database parameter that `seed` sets. Its value is the database's name, so that copying the
/// parameters does not mark another database.
pub const SEEDED_MARKER: &str = "metafront.load.seeded";

#[derive(Clone, Debug, Default)]
pub struct SeededDatabases {
    pub(super) directories: BTreeMap<String, Vec<String>>,
    /// Tables in these databases whose location is outside `directories`.
    pub(super) tables_outside_directory: BTreeSet<TableName>,
}

impl SeededDatabases {
    pub fn is_outside_directory(&self, name: &TableName) -> bool {
        self.tables_outside_directory.contains(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.directories.keys().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.directories.contains_key(name)
    }

    pub fn get_directory(&self, name: &str) -> Option<&str> {
        self.directories.get(name)?.first().map(String::as_str)
    }

    pub(super) fn contains_location(&self, location: &str) -> bool {
        let normalize =
            |uri: &str| uri.replacen(":///", ":/", 1).trim_end_matches('/').to_owned() + "/";
        let mut roots = self.directories.values().flatten();
        !location.split('/').any(|part| part == "..")
            && roots.any(|root| normalize(location).starts_with(&normalize(root)))
    }
}
