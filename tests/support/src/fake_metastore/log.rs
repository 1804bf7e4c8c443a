//! The fake metastore's notification log, in the format that Hive writes.

use metafront::hms::TableName;
use metafront::record;
use metafront::thrift::Value as ThriftValue;
use serde_json::{Value, json};

use crate::objects::{get_partition_values, get_string};

#[derive(Debug, Default)]
pub struct EventLog {
    pub events: Vec<Event>,
    /// The last event id that was issued.
    pub position: i64,
    /// Every read of the log fails, for all users.
    pub is_access_denied: bool,
    /// Writes add no event, even if the settings name the listener.
    pub omits_events: bool,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub id: i64,
    pub kind: String,
    pub database: Option<String>,
    pub table: Option<String>,
    pub message: String,
}

impl EventLog {
    pub fn add_event(
        &mut self,
        kind: &str,
        database: Option<&str>,
        table: Option<&str>,
        message: String,
    ) {
        if !self.omits_events {
            self.position += 1;
            let (database, table) = (database.map(str::to_owned), table.map(str::to_owned));
            self.events.push(Event {
                id: self.position,
                kind: kind.into(),
                database,
                table,
                message,
            });
        }
    }

    pub(super) fn add_table_event(&mut self, kind: &str, name: &TableName, mut body: Value) {
        body["position"] = self.position.into();
        self.add_event(kind, Some(&name.database), Some(&name.table), body.to_string());
    }

    pub(super) fn add_alter_table_event(
        &mut self,
        before: &ThriftValue,
        after: &ThriftValue,
        name: &TableName,
    ) {
        let to_thrift_json = |table: &ThriftValue| {
            let format_field = |path| format!("{:?}", table.get_path(path));
            json!({ "7": { "rec": { "1": format_field(&[7, 1]), "2": format_field(&[7, 2]) } }, "8": format_field(&[8]) })
                .to_string()
        };
        let (db, table) = (get_string(before, &[2]), get_string(before, &[1]));
        let body = json!({ "db": db, "table": table, "tableObjBeforeJson": to_thrift_json(before), "tableObjAfterJson": to_thrift_json(after) });
        self.add_table_event("ALTER_TABLE", name, body);
    }

    pub(super) fn add_partition_event(
        &mut self,
        kind: &str,
        name: &TableName,
        table: &ThriftValue,
        partition: &ThriftValue,
    ) {
        let keys = table
            .get_path(&[8])
            .unwrap()
            .items()
            .iter()
            .map(|key| get_string(key, &[1]).to_owned());
        let spec = Value::Object(
            keys.zip(get_partition_values(partition).into_iter().map(Value::from)).collect(),
        );
        let thrift_json_values: Vec<Value> =
            [json!("str"), json!(get_partition_values(partition).len())]
                .into_iter()
                .chain(get_partition_values(partition).into_iter().map(Value::from))
                .collect();
        let body = match kind {
            "ALTER_PARTITION" => {
                json!({ "keyValues": spec, "partitionObjAfterJson": json!({ "1": { "lst": thrift_json_values } }).to_string() })
            }
            _ => json!({ "partitions": [spec] }),
        };
        self.add_table_event(kind, name, body);
    }

    pub(super) fn read_events(&self, after_id: i64, max_count: usize) -> ThriftValue {
        let mut events: Vec<_> = self.events.iter().filter(|event| event.id > after_id).collect();
        events.sort_by_key(|event| event.id);
        let encode = |event: &Event| {
            let mut encoded = record! { 1: event.id, 2: 0, 3: event.kind.as_str(), 6: event.message.as_str(), 7: "json-0.2" };
            for (id, name) in [(4, &event.database), (5, &event.table)] {
                name.iter().for_each(|name| encoded.set_path(&[id], name.as_str()));
            }
            encoded
        };
        record! { 1: ThriftValue::list(events.into_iter().take(max_count).map(encode)) }
    }
}
