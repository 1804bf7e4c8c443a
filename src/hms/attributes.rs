//! Detects whether writing an object back would revert a change that its writer has not read.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::ObjectKind;
use super::fields::{database, partition, serde, storage, table};
use crate::thrift::{Path, Value, View};

/// A hash of each field, parameter and column of an object, keyed by a name for error messages.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    hashes: BTreeMap<String, u64>,
    /// Hive 4's transformer has processed the object, and may have changed its buckets or location.
    is_transformed: bool,
}

const BUCKET_COUNT: &str = "bucket count";
const DIRECTORY: &str = "directory";
const ACCESS_TYPE: i16 = 22;

/// The attributes that an alter replaces and that every read method returns identically.
const STORAGE: &[(&str, Path)] = &[
    ("column", &[storage::COLUMNS]),
    ("location", &[storage::LOCATION]),
    ("input format", &[3]),
    ("output format", &[4]),
    ("serde", &[storage::SERDE, 2]),
    ("serde parameter", &[storage::SERDE, serde::PARAMETERS]),
    (BUCKET_COUNT, &[6]),
    ("bucket column", &[8]),
    ("sort column", &[9]),
    ("storage parameter", &[storage::PARAMETERS]),
    ("skewed column", &[storage::SKEW, 1]),
    ("use of subdirectories", &[12]),
];
const PARAMETER: &str = "parameter";
const TABLE: &[(&str, Path)] = &[
    ("owner", &[3]),
    ("owner type", &[18]),
    ("retention", &[6]),
    ("partition key", &[table::PARTITION_KEYS]),
    (PARAMETER, &[table::PARAMETERS]),
    ("view text", &[10]),
    ("expanded view text", &[11]),
    ("table type", &[table::TYPE]),
];
const PARTITION: &[(&str, Path)] = &[(PARAMETER, &[partition::PARAMETERS])];
const DATABASE: &[(&str, Path)] = &[
    ("description", &[2]),
    (DIRECTORY, &[3]),
    (PARAMETER, &[database::PARAMETERS]),
    ("owner", &[6]),
    ("owner type", &[7]),
];
const FUNCTION: &[(&str, Path)] = &[("class", &[3]), ("owner", &[4]), ("list of resources", &[8])];

impl Attributes {
    /// Whether the attribute with this name is an entry of the object's own parameter map.
    pub fn is_parameter(name: &str) -> bool {
        name.starts_with(PARAMETER)
    }

    pub fn parse(kind: ObjectKind, object: View<'_>) -> Self {
        let (attribute_paths, storage, hive4_field) = match kind {
            ObjectKind::Table => (TABLE, object.field(table::STORAGE), object.field(ACCESS_TYPE)),
            ObjectKind::Partition => (PARTITION, object.field(partition::STORAGE), None),
            ObjectKind::Database => (DATABASE, None, object.field(database::TYPE)),
            ObjectKind::Function => (FUNCTION, None, None),
        };
        let mut hashes = BTreeMap::new();
        let mut insert =
            |name, value: &Value| hashes.insert(name, FixedState::default().hash_one(value));
        for (parent, paths) in [(Some(object), attribute_paths), (storage, STORAGE)] {
            for &(label, path) in paths {
                match parent.and_then(|parent| Value::decode(parent.get_path(path)?)) {
                    Some(Value::Map(entries)) => {
                        for (key, value) in &entries {
                            insert(format!("{label} {key:?}"), value);
                        }
                    }
                    // Spark overwrites a function's resources regardless of what it has read.
                    Some(Value::List(items)) if kind != ObjectKind::Function => {
                        let get_name = |item: &Value| {
                            item.get_path(&[1])
                                .unwrap_or(item)
                                .as_str()
                                .unwrap_or_default()
                                .to_lowercase()
                        };
                        let order = Value::list(items.iter().map(get_name));
                        insert(format!("order of each {label}"), &order);
                        for item in &items {
                            insert(format!("{label} {:?}", get_name(item)), item);
                        }
                    }
                    Some(value) => drop(insert(label.into(), &value)),
                    None => {}
                }
            }
        }
        // Every alter overwrites this parameter.
        hashes.remove("parameter \"transient_lastDdlTime\"");
        Self { hashes, is_transformed: hive4_field.is_some() }
    }

    /// Returns a hash that is equal for two writes that change the same attributes of `current`.
    pub fn hash_changed_names(&self, current: &Self) -> u64 {
        FixedState::default().hash_one(self.list_differences(current))
    }

    fn list_differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let names = self.hashes.keys().chain(other.hashes.keys()).map(String::as_str);
        names.filter(|name| self.get_hash(name) != other.get_hash(name)).collect()
    }

    fn get_hash(&self, name: &str) -> Option<u64> {
        self.hashes.get(name).copied()
    }
}

/// The attributes in which a served copy differed from HMS, each with its value in that copy.
#[derive(Clone, Debug, Default)]
pub struct StaleAttributes(Vec<(String, Option<u64>)>);

impl StaleAttributes {
    pub fn between(copy: &Attributes, current: &Attributes) -> Self {
        let names = copy.list_differences(current).into_iter();
        let names =
            names.filter(|name| !(copy.is_transformed && [BUCKET_COUNT, DIRECTORY].contains(name)));
        Self(names.map(|name| (name.to_owned(), copy.get_hash(name))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a stale attribute that `written` changes in any way.
    pub fn find_overwritten(&self, written: &Attributes, current: &Attributes) -> Option<&str> {
        let mut names = self.0.iter().map(|(name, _)| name.as_str());
        names.find(|name| written.get_hash(name) != current.get_hash(name))
    }

    /// Returns the attributes that `written` sets back to their stale values.
    pub fn list_reverted(
        &self,
        written: &Attributes,
        current: &Attributes,
    ) -> impl Iterator<Item = &str> {
        let is_reverted = move |(name, stale): &&(String, Option<u64>)| {
            // Spark removes its statistics on purpose whenever it changes a table's data.
            let drops_statistic = stale.is_none() && name.contains("spark.sql.statistics.");
            written.get_hash(name) == *stale && current.get_hash(name) != *stale && !drops_statistic
        };
        self.0.iter().filter(is_reverted).map(|(name, _)| name.as_str())
    }
}
