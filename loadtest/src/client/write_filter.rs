//! The allow-list that every outgoing call must pass. By default it allows only reads.

use std::collections::BTreeSet;

use metafront::hms::fields::{database, partition, storage};
use metafront::hms::{Change, Class, Method, TableName};
use metafront::thrift::{Kind, Message, View};
use parking_lot::Mutex;

use super::{SEEDED_MARKER, SeededDatabases};

const OUTSIDE_SEEDED_DATABASES: &str = "the call writes outside the seeded databases";
const LOCATION_OUTSIDE_DIRECTORY: &str =
    "the call names a location outside the database's directory";
const TABLE_OUTSIDE_DIRECTORY: &str =
    "the call affects a table that is stored outside the database's directory";
const UNKNOWN_EFFECTS: &str = "the effects of the call cannot be determined";

/// Writes that can affect a table or directory other than the one that the method table names.
const MULTI_TABLE_WRITES: [&str; 4] =
    ["add_index", "add_foreign_key", "create_table_with_constraints", "add_partitions_pspec"];

#[derive(Debug, Default)]
pub struct WriteFilter {
    seeded: SeededDatabases,
    scope: WriteScope,
    /// Lock IDs are sequential, and releasing another client's lock could make its commit fail.
    acquired_locks: Mutex<BTreeSet<i64>>,
}

#[derive(Debug, Default, PartialEq)]
enum WriteScope {
    #[default]
    Tables,
    /// Also allows creating and dropping marked databases.
    Databases,
    Unrestricted,
}

impl WriteFilter {
    /// Allows writes to the tables and partitions of the databases in `seeded`.
    pub fn for_seeded(seeded: SeededDatabases) -> Self {
        Self { seeded, ..Self::default() }
    }

    pub(crate) fn for_seeding(seeded: SeededDatabases) -> Self {
        Self { scope: WriteScope::Databases, ..Self::for_seeded(seeded) }
    }

    /// Allows every write to the catalog.
    pub fn allow_all() -> Self {
        Self { scope: WriteScope::Unrestricted, ..Self::default() }
    }

    pub fn check_call(&self, call: &Message) -> Result<(), &'static str> {
        let method = Method::from_name(call.name()).ok_or(UNKNOWN_EFFECTS)?;
        match method.class {
            Class::Read(_)
            | Class::UncachedRead
            | Class::LogRead
            | Class::SetUser
            | Class::SetConf => Ok(()),
            Class::Oneway | Class::Shutdown => Err(UNKNOWN_EFFECTS),
            Class::Passthrough => self.check_lock_call(method.name, call.body()),
            // A recorded transaction ID may now belong to another client.
            Class::Write(_) if method.name == "commit_txn" => Err(UNKNOWN_EFFECTS),
            Class::Write(_) if self.scope == WriteScope::Unrestricted => Ok(()),
            Class::Write(effects) => {
                let changes = Change::from_call(effects, call.body());
                if changes.is_empty() || affects_other_tables(method.name, call.body()) {
                    return Err(UNKNOWN_EFFECTS);
                }
                changes.iter().try_for_each(|change| self.check_change(change, call))?;
                self.check_objects(call.body())
            }
        }
    }

    fn check_change(&self, change: &Change, call: &Message) -> Result<(), &'static str> {
        let is_allowed = match change {
            Change::Table(name, _) if self.seeded.is_outside_directory(name) => {
                return Err(TABLE_OUTSIDE_DIRECTORY);
            }
            Change::Database { name, .. }
                if self
                    .seeded
                    .tables_outside_directory
                    .iter()
                    .any(|table| table.database == *name) =>
            {
                return Err(TABLE_OUTSIDE_DIRECTORY);
            }
            Change::Table(name, _) => self.seeded.contains(&name.database),
            Change::Database { name, .. } if self.scope == WriteScope::Databases => {
                match call.name() {
                    "create_database" => {
                        let parameters = call.body().get_path(&[1, database::PARAMETERS]);
                        parameters.and_then(|map| map.get_map_value(SEEDED_MARKER)) == Some(name)
                    }
                    method => method == "drop_database" && self.seeded.contains(name),
                }
            }
            Change::Database { .. }
            | Change::Everything
            | Change::AllExceptPartitions
            | Change::Functions
            | Change::Privileges => false,
        };
        is_allowed.then_some(()).ok_or(OUTSIDE_SEEDED_DATABASES)
    }

    /// Checks every nested storage descriptor and partition, because HMS creates, moves and deletes
    /// directories at whatever location they name.
    fn check_objects(&self, value: View<'_>) -> Result<(), &'static str> {
        let has = |id, kind| value.field(id).is_some_and(|field| field.kind == kind);
        // In both structs, field 1 is an optional list. Field 2 is the location of a storage
        // descriptor, or the database name of a partition.
        if value.field(1).is_none_or(|first| first.kind == Kind::List)
            && let Some(location_or_database) =
                value.field(storage::LOCATION).and_then(View::as_str)
        {
            let is_storage = location_or_database.contains('/')
                || has(1, Kind::List) && (has(storage::SERDE, Kind::Struct) || has(5, Kind::Bool));
            if is_storage
                && !location_or_database.is_empty()
                && !self.seeded.contains_location(location_or_database)
            {
                return Err(LOCATION_OUTSIDE_DIRECTORY);
            }
            if has(partition::STORAGE, Kind::Struct) && !self.has_database(location_or_database) {
                return Err(OUTSIDE_SEEDED_DATABASES);
            }
        }
        let inner = value.fields().map(|field| field.value).chain(value.items());
        inner
            .filter(|inner| matches!(inner.kind, Kind::Struct | Kind::List))
            .try_for_each(|inner| self.check_objects(inner))
    }

    fn check_lock_call(&self, method: &str, arguments: View<'_>) -> Result<(), &'static str> {
        let first = arguments.get_path(&[1, 1]).ok_or(UNKNOWN_EFFECTS)?;
        let is_seeded = |component: View<'_>| {
            component.field(3).and_then(View::as_str).is_some_and(|name| self.has_database(name))
        };
        let is_allowed = match (method, first.as_i64()) {
            ("lock", _) => arguments.get_path(&[1, 2]).is_none() && first.items().all(is_seeded),
            ("check_lock", Some(id)) => self.acquired_locks.lock().contains(&id),
            ("unlock", Some(id)) => self.acquired_locks.lock().remove(&id),
            _ => false,
        };
        is_allowed.then_some(()).ok_or(OUTSIDE_SEEDED_DATABASES)
    }

    fn has_database(&self, name: &str) -> bool {
        self.seeded.contains(&TableName::new(name, "").database)
    }

    pub(super) fn record_reply(&self, reply: &Message) {
        if reply.name() == "lock" {
            self.acquired_locks
                .lock()
                .extend(reply.get_return_value().and_then(|lock| lock.field(1)?.as_i64()));
        }
    }
}

fn affects_other_tables(method: &str, arguments: View<'_>) -> bool {
    let has_constraints =
        || (3..=8).any(|id| arguments.get_path(&[1, id]).and_then(View::list_len) > Some(0));
    MULTI_TABLE_WRITES.contains(&method) || method == "create_table_req" && has_constraints()
}

#[cfg(test)]
mod tests {
    use metafront::record;
    use metafront::thrift::{Encoding, Value};
    use metafront_test_support::objects::{
        build_database, build_partition, build_table, with_field,
    };

    use super::*;

    fn is_allowed(write_filter: &WriteFilter, method: &str, arguments: Value) -> bool {
        write_filter.check_call(&Message::new_call(Encoding::ALL[0], method, &arguments)).is_ok()
    }

    fn build_filter() -> WriteFilter {
        WriteFilter::for_seeded(SeededDatabases {
            directories: [("seeded".into(), vec!["file:/w/seeded".into()])].into(),
            tables_outside_directory: [TableName::new("seeded", "external")].into(),
        })
    }

    #[test]
    fn default_filter_allows_only_read_only_methods() {
        for method in Method::all() {
            let is_read_only = matches!(
                method.class,
                Class::Read(_)
                    | Class::UncachedRead
                    | Class::LogRead
                    | Class::SetUser
                    | Class::SetConf
            );
            for arguments in [record! {}, record! { 1: "db", 2: "t" }] {
                assert_eq!(
                    is_allowed(&WriteFilter::default(), method.name, arguments),
                    is_read_only
                );
            }
        }
        assert!(!is_allowed(&WriteFilter::allow_all(), "get_something_new", record! {}));
    }

    #[test]
    fn writes_are_limited_to_seeded_databases_and_their_directories() {
        let write_filter = build_filter();
        let [seeded_table, other_table] =
            ["seeded", "other"].map(|db| build_table("file:///w", db, "t", &[("k", "int")]));
        let alter = |db: &str, new: &Value| {
            is_allowed(&write_filter, "alter_table", record! { 1: db, 2: "t", 3: new.clone() })
        };
        assert!(alter("seeded", &seeded_table) && alter("@hive#SEEDED", &seeded_table));
        assert!(!alter("other", &other_table) && !alter("other", &seeded_table));
        assert!(!alter("seeded", &with_field(&seeded_table, &[2], "other")));
        for location in ["file:/w/other/t", "file:/w/seeded2/t", "file:/w/seeded/../other"] {
            assert!(!alter("seeded", &with_field(&seeded_table, &[7, 2], location)), "{location}");
        }

        let seeded_partition = build_partition(&seeded_table, &["1"]);
        let foreign_partition = with_field(&seeded_partition, &[2], "other");
        assert!(is_allowed(
            &write_filter,
            "add_partitions",
            record! { 1: Value::list([seeded_partition.clone()]) }
        ));
        assert!(!is_allowed(
            &write_filter,
            "add_partitions",
            record! { 1: Value::list([seeded_partition, foreign_partition.clone()]) }
        ));
        assert!(!is_allowed(
            &write_filter,
            "alter_partition",
            record! { 1: "seeded", 2: "t", 3: foreign_partition }
        ));
        let external_partition = with_field(
            &build_partition(&seeded_table, &["1"]),
            &[6],
            record! { 2: "file:/elsewhere" },
        );
        assert!(!is_allowed(&write_filter, "add_partition", record! { 1: external_partition }));
        assert!(is_allowed(&write_filter, "drop_table", record! { 1: "seeded", 2: "t", 3: true }));
        assert!(!is_allowed(
            &write_filter,
            "drop_table",
            record! { 1: "seeded", 2: "external", 3: true }
        ));
        assert!(!is_allowed(&write_filter, "drop_database", record! { 1: "seeded" }));
        assert!(!is_allowed(
            &write_filter,
            "create_database",
            record! { 1: build_database("seeded") }
        ));
    }

    #[test]
    fn only_acquired_locks_can_be_released() {
        let write_filter = build_filter();
        let lock = |db: &str| record! { 1: record! { 1: Value::list([record! { 3: db }]) } };
        assert!(
            is_allowed(&write_filter, "lock", lock("seeded"))
                && !is_allowed(&write_filter, "lock", lock("other"))
        );
        let lock_response = record! { 0: record! { 1: 7i64, 2: 1 } };
        let kind = metafront::thrift::MessageKind::Reply;
        write_filter.record_reply(&Message::new(Encoding::ALL[0], kind, "lock", 0, &lock_response));
        assert!(!is_allowed(&write_filter, "unlock", record! { 1: record! { 1: 8i64 } }));
        assert!(is_allowed(&write_filter, "unlock", record! { 1: record! { 1: 7i64 } }));
    }
}
