//! Decodes the changes that a notification log event reports. Only names are taken from its body.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::Read;

use base64::Engine;
use serde::Deserialize;
use serde_json::Value as Json;

use super::fields::{partition, storage, table};
use super::{Change, PartitionRef, TableChange, TableName, WrittenPartition};
use crate::thrift::View;

/// A body that decompresses to more bytes than this is treated as malformed.
const MAX_BODY_LENGTH: u64 = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub id: i64,
    view: View<'a>,
}

#[derive(Debug)]
pub struct DecodedEvent {
    pub changes: Vec<Change>,
    /// The table of a `truncate_table` on an unpartitioned table, or of an alter with a malformed
    /// body. Hive 4.1 and 4.2 commit the event before the truncation, and log nothing after it.
    pub truncated_table: Option<TableName>,
}

/// The fields of a body that identify objects. Each event type has a subset of them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    db: Option<String>,
    table: Option<String>,
    table_obj_before_json: Option<String>,
    table_obj_after_json: Option<String>,
    partitions: Option<Vec<BTreeMap<String, String>>>,
    key_values: Option<BTreeMap<String, String>>,
    partition_obj_after_json: Option<String>,
    part_vals: Option<Vec<String>>,
    part_name: Option<String>,
    is_truncate_op: Option<String>,
}

impl<'a> Event<'a> {
    pub fn from_view(view: View<'a>) -> Option<Self> {
        Some(Self { id: view.field(1)?.as_i64()?, view })
    }

    /// Returns a hash that distinguishes two events with the same id.
    pub fn fingerprint(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self.view.raw)
    }

    pub fn decode(&self) -> DecodedEvent {
        let event_type = self.get_string(3).unwrap_or_default();
        let (database, table) = (self.get_string(4), self.get_string(5));
        let altered = database.zip(table).filter(|_| event_type == "ALTER_TABLE");
        let alter_body = altered.and_then(|_| self.decode_body());
        let is_truncate = |body: &Body| body.is_truncate_op.as_deref() == Some("true");
        let truncated_table = altered
            .filter(|_| alter_body.as_ref().is_none_or(is_truncate))
            .map(|(database, table)| TableName::new(database, table));
        let changes = self.list_changes(event_type, database, table, alter_body);
        DecodedEvent { changes, truncated_table }
    }

    /// For an unknown or malformed event, returns every change that its header allows.
    fn list_changes(
        &self,
        event_type: &str,
        database: Option<&str>,
        table: Option<&str>,
        alter_body: Option<Body>,
    ) -> Vec<Change> {
        match event_type {
            "OPEN_TXN"
            | "COMMIT_TXN"
            | "ABORT_TXN"
            | "ALLOC_WRITE_ID_EVENT"
            | "ACID_WRITE_EVENT"
            | "INSERT"
            | "COMMIT_COMPACTION_EVENT" => return Vec::new(),
            "CREATE_FUNCTION" | "DROP_FUNCTION" => return vec![Change::Functions],
            _ => {}
        }
        if [database, table].into_iter().flatten().any(may_be_lossy) {
            return vec![Change::Everything];
        }
        let name = match (database, table) {
            (Some(database), Some(table)) => TableName::new(database, table),
            (Some(database), None) => {
                return vec![Change::from_database(database, event_type != "ALTER_DATABASE")];
            }
            (None, _) => return vec![Change::AllExceptPartitions],
        };
        let table_change = match event_type {
            "ALTER_TABLE" => {
                return alter_body.and_then(|body| body.parse_table_alter(&name)).unwrap_or(vec![
                    Change::AllExceptPartitions,
                    Change::Table(name, TableChange::Whole),
                ]);
            }
            "ADD_PARTITION"
            | "DROP_PARTITION"
            | "ALTER_PARTITION"
            | "ALTER_PARTITIONS"
            | "UPDATE_PART_COL_STAT_EVENT"
            | "DELETE_PART_COL_STAT_EVENT" => self
                .decode_body()
                .and_then(|body| body.parse_partitions(event_type != "ADD_PARTITION"))
                .map_or(TableChange::AnyPartition, TableChange::Partitions),
            "ADD_PRIMARYKEY"
            | "ADD_FOREIGNKEY"
            | "ADD_UNIQUECONSTRAINT"
            | "ADD_NOTNULLCONSTRAINT"
            | "ADD_DEFAULTCONSTRAINT"
            | "ADD_CHECKCONSTRAINT"
            | "DROP_CONSTRAINT"
            | "RELOAD"
            | "UPDATE_TBL_COL_STAT_EVENT"
            | "DELETE_TBL_COL_STAT_EVENT" => TableChange::Object,
            _ => TableChange::Whole,
        };
        vec![Change::Table(name, table_change)]
    }

    fn decode_body(&self) -> Option<Body> {
        let message = self.view.field(6)?.as_bytes()?;
        if !self.get_string(7).is_some_and(|format| format.starts_with("gzip")) {
            return serde_json::from_slice(message).ok();
        }
        let compressed = base64::engine::general_purpose::STANDARD.decode(message).ok()?;
        let mut json = Vec::new();
        flate2::read::GzDecoder::new(&compressed[..])
            .take(MAX_BODY_LENGTH)
            .read_to_end(&mut json)
            .ok()?;
        serde_json::from_slice(&json).ok()
    }

    fn get_string(&self, id: i16) -> Option<&'a str> {
        self.view.field(id)?.as_str().filter(|text| !text.is_empty())
    }
}

impl Body {
    /// The header has only the new name, and a cascade logs nothing for its partitions.
    fn parse_table_alter(self, new_name: &TableName) -> Option<Vec<Change>> {
        let [database, table] =
            [self.db, self.table].map(|name| name.filter(|name| !may_be_lossy(name)));
        let old_name = TableName::new(&database?, &table?);
        if old_name != *new_name {
            return Some(
                [old_name, new_name.clone()]
                    .map(|name| Change::Table(name, TableChange::Whole))
                    .into(),
            );
        }
        let parse_layout = |json: Option<String>| {
            let object: Json = serde_json::from_str(&json?).ok()?;
            let descriptor = get_json_field(&object, table::STORAGE)?.get("rec")?;
            Some(
                [
                    get_json_field(descriptor, storage::COLUMNS),
                    get_json_field(descriptor, storage::LOCATION),
                    get_json_field(&object, table::PARTITION_KEYS),
                ]
                .map(|part| part.cloned()),
            )
        };
        // Comments that differ can be equal once their characters are replaced. A single `?` is
        // common in prose, and the index also compares the layout that it reads from HMS.
        let is_exact = |layout: &[Option<Json>; 3]| {
            layout.iter().flatten().all(|part| !part.to_string().contains("??"))
        };
        let before = parse_layout(self.table_obj_before_json).filter(is_exact);
        let keeps_layout = before.is_some() && before == parse_layout(self.table_obj_after_json);
        Some(vec![Change::Table(
            old_name,
            if keeps_layout { TableChange::Object } else { TableChange::Whole },
        )])
    }

    /// Returns `None` if the body does not identify the partitions exactly.
    fn parse_partitions(self, must_exist: bool) -> Option<Vec<WrittenPartition>> {
        let to_written = |reference| WrittenPartition { reference, must_exist };
        let written = if let Some(listed) = self.partitions {
            listed.into_iter().map(PartitionRef::Spec).map(to_written).collect()
        } else if let Some(before) = self.key_values {
            // A rename gives the new values only inside the object: type, size, then elements.
            let after: Json = serde_json::from_str(&self.partition_obj_after_json?).ok()?;
            let values =
                get_json_field(&after, partition::VALUES)?.get("lst")?.as_array()?.get(2..)?;
            let values = values
                .iter()
                .map(|value| value.as_str().map(str::to_owned))
                .collect::<Option<_>>()?;
            vec![
                to_written(PartitionRef::Spec(before)),
                WrittenPartition { reference: PartitionRef::Values(values), must_exist: false },
            ]
        } else {
            let by_values = self.part_vals.map(PartitionRef::Values);
            vec![to_written(by_values.or(self.part_name.map(PartitionRef::Name))?)]
        };
        let is_lossy = |partition: &WrittenPartition| match &partition.reference {
            PartitionRef::Values(values) => values.iter().any(|value| may_be_lossy(value)),
            PartitionRef::Spec(spec) => spec.values().any(|value| may_be_lossy(value)),
            PartitionRef::Name(name) => may_be_lossy(name),
        };
        (!written.iter().any(is_lossy)).then_some(written)
    }
}

/// A log table with a narrower character set than the catalog's replaces what it cannot store.
fn may_be_lossy(text: &str) -> bool {
    text.contains(['?', char::REPLACEMENT_CHARACTER])
}

/// Thrift's JSON protocol keys a struct's fields by their ids.
fn get_json_field(object: &Json, id: i16) -> Option<&Json> {
    object.get(id.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record;
    use crate::thrift::{Encoding, Message};

    #[test]
    fn reports_a_truncation_for_a_flagged_or_malformed_alter() {
        let name = TableName::new("db", "t");
        for (event_type, body, is_truncated) in [
            ("ALTER_TABLE", r#"{"db":"db","table":"t","isTruncateOp":"true"}"#, true),
            ("ALTER_TABLE", r#"{"db":"db","table":"t","isTruncateOp":"false"}"#, false),
            ("ALTER_TABLE", "malformed", true),
            ("DROP_TABLE", "malformed", false),
        ] {
            let event = record! { 1: 1i64, 3: event_type, 4: "db", 5: "t", 6: body };
            let message = Message::new_call(Encoding::ALL[0], "", &event);
            let decoded = Event::from_view(message.body()).unwrap().decode();
            assert_eq!(decoded.truncated_table, is_truncated.then(|| name.clone()), "{body}");
            assert!(decoded.changes.contains(&Change::Table(name.clone(), TableChange::Whole)));
        }
    }
}
