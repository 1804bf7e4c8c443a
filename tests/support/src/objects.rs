//! Builders and accessors for metastore objects. The builders set the fields that HMS requires.

use metafront::record;
use metafront::thrift::Value;

pub fn build_empty_parameters() -> Value {
    Value::map::<&str, &str>([])
}

/// Builds an environment context that stops HMS from listing files to update statistics.
pub fn build_skip_statistics_context() -> Value {
    record! { 1: Value::map([("DO_NOT_UPDATE_STATS", "true")]) }
}

pub fn build_database(name: &str) -> Value {
    record! { 1: name, 4: build_empty_parameters() }
}

pub fn build_columns(columns: &[(&str, &str)]) -> Value {
    Value::list(columns.iter().map(|&(name, kind)| record! { 1: name, 2: kind }))
}

pub fn build_storage_descriptor(location: &str) -> Value {
    record! {
        1: build_columns(&[("id", "bigint"), ("note", "string")]),
        2: location,
        3: "org.apache.hadoop.mapred.TextInputFormat",
        4: "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
        5: false,
        6: -1,
        7: record! { 2: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe", 3: Value::map([("serialization.format", "1")]) },
        8: Value::List(vec![]),
        9: Value::List(vec![]),
        10: build_empty_parameters(),
    }
}

/// Builds an external table located under `warehouse`.
pub fn build_table(warehouse: &str, database: &str, name: &str, keys: &[(&str, &str)]) -> Value {
    record! {
        1: name,
        2: database,
        3: "owner",
        7: build_storage_descriptor(&format!("{warehouse}/{database}/{name}")),
        8: build_columns(keys),
        9: Value::map([("EXTERNAL", "TRUE")]),
        12: "EXTERNAL_TABLE",
    }
}

/// Builds a partition at its default location under `table`.
pub fn build_partition(table: &Value, values: &[&str]) -> Value {
    let mut storage = table.get_path(&[7]).unwrap().clone();
    storage.set_path(
        &[2],
        format!("{}/{}", get_string(table, &[7, 2]), build_partition_name(table, values)),
    );
    record! { 1: Value::list(values.iter().copied()), 2: get_string(table, &[2]), 3: get_string(table, &[1]), 6: storage, 7: build_empty_parameters() }
}

pub fn build_partition_name(table: &Value, values: &[&str]) -> String {
    let keys = table.get_path(&[8]).unwrap().items().iter().map(|key| get_string(key, &[1]));
    let pairs = keys
        .zip(values)
        .map(|(key, value)| format!("{key}={}", metafront::hms::partition_name::escape(value)));
    pairs.collect::<Vec<_>>().join("/")
}

pub fn get_partition_values(partition: &Value) -> Vec<&str> {
    get_strings(partition.get_path(&[1]).unwrap())
}

pub fn get_strings(list: &Value) -> Vec<&str> {
    list.items().iter().map(|item| item.as_str().unwrap()).collect()
}

pub fn get_string<'a>(object: &'a Value, path: &[i16]) -> &'a str {
    object
        .get_path(path)
        .and_then(Value::as_str)
        .unwrap_or_else(|| panic!("no string at {path:?} in {object:?}"))
}

/// Returns a copy of `object` with the field at `path` set to `value`.
pub fn with_field(object: &Value, path: &[i16], value: impl Into<Value>) -> Value {
    let mut copy = object.clone();
    copy.set_path(path, value);
    copy
}

/// Returns a copy of `object` with `key` set to `value` in the map at `path`.
pub fn with_entry(object: &Value, path: &[i16], key: &str, value: &str) -> Value {
    let Some(Value::Map(mut entries)) = object.get_path(path).cloned() else {
        panic!("no map at {path:?}")
    };
    entries.insert(key.into(), value.into());
    with_field(object, path, Value::Map(entries))
}

pub fn get_entry<'a>(object: &'a Value, path: &[i16], key: &str) -> Option<&'a str> {
    let Value::Map(entries) = object.get_path(path)? else { return None };
    entries.get(&key.into())?.as_str()
}

/// Builds statistics of the column `id`, for `table` or for one of its partitions.
pub fn build_statistics(
    database: &str,
    table: &str,
    partition: Option<&str>,
    distinct_count: i64,
) -> Value {
    let mut descriptor = record! { 1: partition.is_none(), 2: database, 3: table };
    if let Some(name) = partition {
        descriptor.set_path(&[4], name);
    }
    let column =
        record! { 1: "id", 2: "bigint", 3: record! { 2: record! { 3: 0i64, 4: distinct_count } } };
    record! { 1: descriptor, 2: Value::list([column]), 4: "hive" }
}
