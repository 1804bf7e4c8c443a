//! Builders for the calls that several commands send, in forms that every Hive version supports.

use metafront::hms::TableName;
use metafront::hms::calls::INSERT_ONLY_TABLES;
use metafront::hms::fields::{partition, storage, table};
use metafront::record;
use metafront::thrift::Value;

use super::Call;

/// The value of `max_parts` that requests all partitions.
pub const NO_LIMIT: i16 = -1;

/// Builds a call whose arguments are the database name, the table name and then `rest`.
pub fn build_table_call<const N: usize>(
    method: &'static str,
    name: &TableName,
    rest: [Value; N],
) -> Call {
    let names = [name.database.as_str().into(), name.table.as_str().into()];
    Call::new(method, Value::Struct((1..).zip(names.into_iter().chain(rest)).collect()))
}

pub fn get_all_databases() -> Call {
    Call::new("get_all_databases", record! {})
}

pub fn get_database(name: &str) -> Call {
    Call::new("get_database", record! { 1: name })
}

pub fn get_all_tables(database: &str) -> Call {
    Call::new("get_all_tables", record! { 1: database })
}

/// The table is field 1 of the result.
pub fn get_table_req(name: &TableName) -> Call {
    let capabilities = record! { 1: Value::list([INSERT_ONLY_TABLES]) };
    let request = record! { 1: name.database.as_str(), 2: name.table.as_str(), 3: capabilities };
    Call::new("get_table_req", record! { 1: request })
}

pub fn get_partition_names(name: &TableName, max_parts: i16) -> Call {
    build_table_call("get_partition_names", name, [max_parts.into()])
}

pub fn alter_table(name: &TableName, new: Value) -> Call {
    // This prevents HMS from listing the table's files.
    let context = record! { 1: Value::map([("DO_NOT_UPDATE_STATS", "true")]) };
    build_table_call("alter_table_with_environment_context", name, [new, context])
}

pub fn add_partitions(partitions: Vec<Value>) -> Call {
    Call::new("add_partitions", record! { 1: Value::List(partitions) })
}

/// Deletes no data.
pub fn drop_partition(name: &TableName, values: Value) -> Call {
    build_table_call("drop_partition", name, [values, false.into()])
}

/// Builds a partition without a location, so HMS uses the default one under the table.
pub fn build_partition(name: &TableName, object: &Value, values: Value, size: u64) -> Value {
    let mut storage = object.get_path(&[table::STORAGE]).cloned().unwrap_or(record! {});
    if let Value::Struct(fields) = &mut storage {
        fields.remove(&storage::LOCATION);
    }
    let mut new = record! { 1: values, 2: name.database.as_str(), 3: name.table.as_str() };
    new.set_path(&[partition::STORAGE], storage);
    let files = (size % 12 + 1).to_string();
    let statistics = [("numFiles", files), ("totalSize", (1_000_000 + size).to_string())];
    new.set_path(&[partition::PARAMETERS], Value::map(statistics));
    new
}

/// Returns the value of `key` in the map that is field `id` of `object`.
pub fn get_parameter<'a>(object: &'a Value, id: i16, key: &str) -> Option<&'a str> {
    let Value::Map(entries) = object.get_path(&[id])? else { return None };
    entries.get(&key.into())?.as_str()
}

pub fn set_parameter(object: &mut Value, id: i16, key: &str, value: impl ToString) {
    let mut entries = match object.get_path(&[id]) {
        Some(Value::Map(entries)) => entries.clone(),
        _ => Default::default(),
    };
    entries.insert(key.into(), value.to_string().into());
    object.set_path(&[id], Value::Map(entries));
}

pub fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    list.items().iter().filter_map(Value::as_str)
}
