//! The properties of a table that the cache depends on.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

use super::fields::{column, database, serde, storage, table};
use super::partition_name::escape;
use super::{Dialect, KeyType, PartitionKey};
use crate::thrift::View;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableDefinition {
    pub keys: Vec<PartitionKey>,
    /// The creation time and id, which distinguish this table from an earlier one of the same name.
    pub identity: (Option<i64>, Option<i64>),
    pub layout_hash: u64,
    /// A hash of the encoded column list.
    pub columns_hash: Option<u64>,
    pub columns_length: usize,
    pub location: Option<String>,
    /// Replies about the table's partitions depend only on the request.
    pub cacheable_partitions: bool,
    /// HMS groups the table's `PartitionSpec`s by storage descriptor.
    pub groups_specs: bool,
    pub is_orm_equivalent: bool,
}

impl TableDefinition {
    pub fn parse(view: View<'_>, dialect: Dialect) -> Option<Self> {
        let is_set = |key| {
            let value = view.field(table::PARAMETERS).and_then(|map| map.get_map_value(key));
            value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        let parse_key = |column: View<'_>| {
            let name = escape(&column.field(column::NAME)?.as_str()?.to_lowercase()).into_owned();
            Some(PartitionKey {
                name,
                kind: parse_key_type(column.field(column::TYPE)?.as_str()?, dialect),
            })
        };
        let keys = view.field(table::PARTITION_KEYS).into_iter().flat_map(View::items);
        let get_integer = |id| view.field(id).and_then(View::as_i64);
        let descriptor = view.field(table::STORAGE)?;
        Some(Self {
            keys: keys.map(parse_key).collect::<Option<_>>()?,
            identity: (get_integer(table::CREATE_TIME), get_integer(table::ID)),
            layout_hash: hash_layout(view),
            columns_hash: descriptor.field(storage::COLUMNS).map(Self::hash_columns),
            columns_length: descriptor.field(storage::COLUMNS).map_or(0, |list| list.raw.len()),
            location: descriptor.field(storage::LOCATION).and_then(View::as_str).map(str::to_owned),
            cacheable_partitions: is_cacheable_table(view, false)
                && !may_have_unlogged_writes(view.field(table::PARAMETERS))
                && !["TRANSACTIONAL", "PARTITION_LEVEL_PRIVILEGE"].into_iter().any(is_set),
            groups_specs: is_set("hive.hcatalog.partition.spec.grouping.enabled"),
            is_orm_equivalent: Self::is_storage_orm_equivalent(descriptor),
        })
    }

    pub fn hash_columns(columns: View<'_>) -> u64 {
        FixedState::default().hash_one(columns.raw)
    }

    /// Whether HMS returns the same storage descriptor by direct SQL and through its ORM. They
    /// differ in the serde's optional fields and in the layout of skew information.
    pub fn is_storage_orm_equivalent(descriptor: View<'_>) -> bool {
        let is_skewed = descriptor
            .get_path(&[storage::SKEW, 1])
            .and_then(View::list_len)
            .is_some_and(|size| size > 0);
        let has_plain_serde = descriptor
            .field(storage::SERDE)
            .is_some_and(|serde| serde.fields().all(|field| field.id <= serde::PARAMETERS));
        has_plain_serde && !is_skewed
    }

    /// Whether partitions that were read under `earlier` still belong to this table.
    pub fn is_compatible_with(&self, earlier: &Self) -> bool {
        self.identity == earlier.identity && self.layout_hash == earlier.layout_hash
    }
}

pub fn is_cacheable_table(view: View<'_>, allows_iceberg: bool) -> bool {
    view.fields().all(|field| match field.id {
        // Iceberg commits by comparing a parameter on the client: a stale copy loses a commit.
        table::PARAMETERS => allows_iceberg || !is_iceberg(field.value),
        // A materialized view embeds the state of its source tables.
        table::CREATION_METADATA => false,
        // An index table is dropped with its base table, by a call that does not name it.
        table::TYPE => field.value.as_str() != Some("INDEX_TABLE"),
        _ => true,
    })
}

/// A table that is being created or migrated has its type before its first `metadata_location`.
fn is_iceberg(parameters: View<'_>) -> bool {
    let names_iceberg = |value: &str| value.to_ascii_lowercase().contains("iceberg");
    parameters.entries().any(|(key, value)| match key.as_str() {
        Some("metadata_location") => true,
        Some("table_type" | "storage_handler") => value.as_str().is_some_and(names_iceberg),
        _ => false,
    })
}

/// Whether `commit_txn`, whose event names no object, may write to one with these `parameters`.
pub fn may_have_unlogged_writes(parameters: Option<View<'_>>) -> bool {
    let get_parameter = |key| parameters.and_then(|map| map.get_map_value(key));
    get_parameter("repl.last.id").is_some()
        || get_parameter("transactional").is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether a database's tables are read from another system. Dropping it logs no event.
pub fn is_remote_database(view: View<'_>) -> bool {
    view.field(database::TYPE).and_then(View::as_i64) == Some(database::REMOTE)
}

/// Hashes the columns, keys and location, which HMS may propagate to partitions.
pub(super) fn hash_layout(view: View<'_>) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    for list in
        [view.get_path(&[table::STORAGE, storage::COLUMNS]), view.field(table::PARTITION_KEYS)]
    {
        list.and_then(View::list_len).unwrap_or(0).hash(&mut hasher);
        for column in list.into_iter().flat_map(View::items) {
            let get_string = |id| column.field(id).and_then(View::as_str);
            get_string(column::NAME).map(str::to_lowercase).hash(&mut hasher);
            (get_string(column::TYPE), get_string(column::COMMENT)).hash(&mut hasher);
        }
    }
    view.get_path(&[table::STORAGE, storage::LOCATION]).and_then(View::as_bytes).hash(&mut hasher);
    hasher.finish()
}

fn parse_key_type(name: &str, dialect: Dialect) -> KeyType {
    match name {
        "string" => KeyType::Text,
        "tinyint" | "smallint" | "int" | "bigint" => KeyType::Integer,
        "date" => KeyType::Date,
        _ if dialect == Dialect::Hive4
            && (name.starts_with("char(") || name.starts_with("varchar(")) =>
        {
            KeyType::Text
        }
        _ => KeyType::Other,
    }
}
