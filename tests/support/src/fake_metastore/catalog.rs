//! The fake metastore's state and methods: the subset of HMS that the tests need.

use std::collections::{BTreeMap, BTreeSet};

use metafront::hms::{Dialect, TableName};
use metafront::record;
use metafront::thrift::{MessageKind, Value};
use serde_json::json;

use super::EventLog;
use crate::objects::{
    build_partition_name, get_partition_values, get_string, get_strings, with_field,
};

#[derive(Debug)]
pub struct Catalog {
    pub dialect: Dialect,
    /// `None` marks a key for which `get_config_value` fails.
    pub settings: BTreeMap<&'static str, Option<String>>,
    /// Users who are denied every read of a table or partition.
    pub denied_users: BTreeSet<String>,
    /// Methods that fail for any arguments.
    pub failing_methods: BTreeSet<&'static str>,
    /// Methods that return the given value for any arguments.
    pub stubbed_results: BTreeMap<&'static str, Value>,
    pub databases: BTreeMap<String, Value>,
    pub tables: BTreeMap<TableName, Table>,
    pub log: EventLog,
    /// Members whose settings name no notification listener.
    pub unlogged_members: BTreeSet<usize>,
    /// Members that cannot connect to their database.
    pub database_error_members: BTreeSet<usize>,
    /// Members that run Hive 4.0.1, regardless of `dialect`.
    pub upgraded_members: BTreeSet<usize>,
    /// Members whose health check fails with a generic internal error.
    pub health_check_error_members: Vec<usize>,
    created_table_count: i32,
}

#[derive(Debug)]
pub struct Table {
    pub object: Value,
    pub partitions: BTreeMap<String, Value>,
}

/// The state that HMS keeps for a connection.
#[derive(Clone, Debug, Default)]
pub struct Session {
    pub member: usize,
    pub user: Option<String>,
    pub settings: BTreeMap<String, String>,
}

enum CallError {
    Declared(String),
    UnknownMethod,
    Internal,
}

type CallResult<T> = Result<T, CallError>;

impl Default for Catalog {
    fn default() -> Self {
        Self {
            dialect: Dialect::Hive3,
            settings: BTreeMap::new(),
            denied_users: BTreeSet::new(),
            failing_methods: BTreeSet::new(),
            stubbed_results: BTreeMap::new(),
            databases: BTreeMap::new(),
            tables: BTreeMap::new(),
            log: EventLog::default(),
            unlogged_members: BTreeSet::new(),
            database_error_members: BTreeSet::new(),
            upgraded_members: BTreeSet::new(),
            health_check_error_members: Vec::new(),
            created_table_count: 0,
        }
    }
}

const LISTENERS_KEY: &str = "hive.metastore.transactional.event.listeners";

impl Catalog {
    pub fn enable_notification_log(&mut self) {
        self.settings.insert(
            LISTENERS_KEY,
            Some("org.apache.hive.hcatalog.listener.DbNotificationListener".into()),
        );
    }

    pub(super) fn handle_call(
        &mut self,
        session: &mut Session,
        method: &str,
        arguments: &Value,
    ) -> (MessageKind, Value) {
        let outcome = match self.handle_read(session, method, arguments) {
            Err(CallError::UnknownMethod) => {
                self.handle_write(method, arguments).map(|()| record! {})
            }
            read => read.map(|value| record! { 0: value }),
        };
        match outcome {
            Ok(result) => (MessageKind::Reply, result),
            Err(CallError::Declared(message)) => {
                (MessageKind::Reply, record! { 1: record! { 1: message } })
            }
            Err(CallError::Internal) => (
                MessageKind::Exception,
                record! { 1: format!("Internal error processing {method}"), 2: 6 },
            ),
            Err(CallError::UnknownMethod) => (
                MessageKind::Exception,
                record! { 1: format!("Invalid method name: '{method}'"), 2: 1 },
            ),
        }
    }

    fn handle_read(
        &mut self,
        session: &mut Session,
        method: &str,
        arguments: &Value,
    ) -> CallResult<Value> {
        let get_argument = |id| get_string(arguments, &[id]);
        let parse_table_name = || TableName::new(get_argument(1), get_argument(2));
        let is_denied = session.user.as_ref().is_some_and(|user| self.denied_users.contains(user));
        let is_upgraded = self.upgraded_members.contains(&session.member);
        let dialect = if is_upgraded { Dialect::Hive4 } else { self.dialect };
        Ok(match method {
            "get_table" | "get_table_objects_by_name" if is_upgraded => {
                return Err(CallError::UnknownMethod);
            }
            "get_databases" | "get_database" | "get_table_req"
                if self.database_error_members.contains(&session.member) =>
            {
                // For a failed database query, Hive 3.1 returns the second message, which names no
                // exception class.
                return Err(build_declared_error(match session.member {
                    0 => "sales: javax.jdo.JDODataStoreException: connection refused",
                    _ => "sales: Exception thrown when executing query : SELECT 1",
                }));
            }
            "get_databases" if self.health_check_error_members.contains(&session.member) => {
                return Err(CallError::Internal);
            }
            _ if self.failing_methods.contains(method) => {
                return Err(build_declared_error("injected failure"));
            }
            _ if self.stubbed_results.contains_key(method) => self.stubbed_results[method].clone(),
            "set_ugi" => {
                session.user = Some(get_argument(1).into());
                arguments.get_path(&[2]).unwrap().clone()
            }
            "setMetaConf" => {
                session.settings.insert(get_argument(1).into(), get_argument(2).into());
                record! {}
            }
            "get_catalogs" if dialect >= Dialect::Hive3 => record! {},
            "get_dataconnectors" if dialect >= Dialect::Hive4 => Value::List(vec![]),
            "get_current_notificationEventId" | "get_next_notification"
                if self.log.is_access_denied =>
            {
                return Err(CallError::Internal);
            }
            "get_current_notificationEventId" => record! { 1: self.log.position },
            "get_next_notification" => {
                match (arguments.get_path(&[1, 1]), arguments.get_path(&[1, 2])) {
                    (Some(&Value::I64(after)), Some(&Value::I32(max_count))) => {
                        self.log.read_events(after, max_count as usize)
                    }
                    _ => return Err(CallError::Internal),
                }
            }
            "get_config_value"
                if get_argument(1) == LISTENERS_KEY
                    && self.unlogged_members.contains(&session.member) =>
            {
                "".into()
            }
            "get_config_value" => match self.settings.get(get_argument(1)) {
                Some(value) => {
                    value.clone().ok_or(build_declared_error("the key cannot be accessed"))?.into()
                }
                None => get_argument(2).into(),
            },
            "get_databases" => Value::List(vec![]),
            "get_all_databases" => Value::list(self.databases.keys().cloned()),
            "get_database" => {
                let name = TableName::new(get_argument(1), "").database;
                self.databases.get(&name).ok_or(build_declared_error("no such database"))?.clone()
            }
            "get_all_tables" => {
                let database = TableName::new(get_argument(1), "").database;
                Value::list(
                    self.tables
                        .keys()
                        .filter(|name| name.database == database)
                        .map(|name| name.table.clone()),
                )
            }
            _ if is_denied
                && (method.starts_with("get_table") || method.starts_with("get_partition")) =>
            {
                return Err(build_declared_error("permission denied"));
            }
            "get_table" => self.get_table(&parse_table_name())?.object.clone(),
            "get_table_req" => {
                let name =
                    TableName::new(get_string(arguments, &[1, 1]), get_string(arguments, &[1, 2]));
                record! { 1: self.get_table(&name)?.object.clone() }
            }
            "get_table_objects_by_name" => {
                let names = get_strings(arguments.get_path(&[2]).unwrap())
                    .into_iter()
                    .map(|table| TableName::new(get_argument(1), table));
                Value::list(names.filter_map(|name| Some(self.tables.get(&name)?.object.clone())))
            }
            "get_partition_names" => {
                Value::list(self.get_table(&parse_table_name())?.partitions.keys().cloned())
            }
            "get_partitions" => {
                let max = if let Some(Value::I16(max)) = arguments.get_path(&[3]) {
                    *max as usize
                } else {
                    usize::MAX
                };
                Value::list(
                    self.get_table(&parse_table_name())?.partitions.values().take(max).cloned(),
                )
            }
            "get_partition" => {
                let table = self.get_table(&parse_table_name())?;
                let name = build_partition_name(
                    &table.object,
                    &get_strings(arguments.get_path(&[3]).unwrap()),
                );
                table
                    .partitions
                    .get(&name)
                    .ok_or(build_declared_error("no such partition"))?
                    .clone()
            }
            "get_partitions_by_names" => {
                let (table, names) = (
                    self.get_table(&parse_table_name())?,
                    BTreeSet::from_iter(get_strings(arguments.get_path(&[3]).unwrap())),
                );
                Value::list(
                    names.into_iter().filter_map(|name| table.partitions.get(name).cloned()),
                )
            }
            "get_partitions_ps_with_auth" => {
                let spec = get_strings(arguments.get_path(&[3]).unwrap());
                self.filter_partitions(&parse_table_name(), |values| {
                    spec.iter()
                        .zip(values)
                        .all(|(expected, actual)| expected.is_empty() || expected == actual)
                })?
            }
            // Supports only `key >= "value"` on the first partition key.
            "get_partitions_by_filter" => {
                let lower_bound = get_argument(3).split('"').nth(1).unwrap_or_default();
                self.filter_partitions(&parse_table_name(), |values| values[0] >= lower_bound)?
            }
            _ => return Err(CallError::UnknownMethod),
        })
    }

    fn handle_write(&mut self, method: &str, arguments: &Value) -> CallResult<()> {
        let get_argument = |id| arguments.get_path(&[id]).unwrap();
        let parse_table_name = |field_id: i16| {
            TableName::new(
                get_string(arguments, &[field_id]),
                get_string(arguments, &[field_id + 1]),
            )
        };
        match method {
            "create_database" | "alter_database" => {
                let object = get_argument(if method == "create_database" { 1 } else { 2 });
                self.databases.insert(get_string(object, &[1]).into(), object.clone());
                self.log.add_event(
                    &method.to_uppercase(),
                    Some(get_string(object, &[1])),
                    None,
                    "{}".into(),
                );
            }
            "drop_database" => {
                let database = TableName::new(get_string(arguments, &[1]), "").database;
                self.databases.remove(&database);
                self.tables.retain(|name, _| name.database != database);
                self.log.add_event("DROP_DATABASE", Some(&database), None, "{}".into());
            }
            "create_table" => {
                self.created_table_count += 1;
                let object = with_field(get_argument(1), &[4], self.created_table_count);
                self.log.add_table_event("CREATE_TABLE", &get_table_name(&object), json!({}));
                self.tables
                    .insert(get_table_name(&object), Table { object, partitions: BTreeMap::new() });
            }
            "drop_table" => {
                self.tables
                    .remove(&parse_table_name(1))
                    .ok_or(build_declared_error("no such table"))?;
                self.log.add_table_event("DROP_TABLE", &parse_table_name(1), json!({}));
            }
            // The first name simulates a method of a future HMS version.
            "alter_table_in_a_new_way"
            | "alter_table"
            | "alter_table_with_cascade"
            | "alter_table_with_environment_context" => {
                let mut table = self
                    .tables
                    .remove(&parse_table_name(1))
                    .ok_or(build_declared_error("no such table"))?;
                let after =
                    with_field(get_argument(3), &[4], table.object.get_path(&[4]).unwrap().clone());
                let name = get_table_name(&after);
                self.log.add_alter_table_event(&table.object, &after, &name);
                table.object = after;
                for partition in table.partitions.values_mut() {
                    partition.set_path(&[3], name.table.as_str());
                    if arguments.get_path(&[4]) == Some(&Value::Bool(true)) {
                        partition
                            .set_path(&[6, 1], table.object.get_path(&[7, 1]).unwrap().clone());
                    }
                }
                self.tables.insert(name, table);
            }
            "add_partition" | "add_partitions" => {
                let partitions = if method == "add_partition" {
                    std::slice::from_ref(get_argument(1))
                } else {
                    get_argument(1).items()
                };
                for partition in partitions {
                    self.put_partition(
                        &TableName::new(get_string(partition, &[2]), get_string(partition, &[3])),
                        partition,
                        false,
                    )?;
                }
            }
            "alter_partition" => self.put_partition(&parse_table_name(1), get_argument(3), true)?,
            "drop_partition" => {
                drop(self.remove_partition(&parse_table_name(1), &get_strings(get_argument(3)))?)
            }
            "rename_partition" => {
                self.remove_partition(&parse_table_name(1), &get_strings(get_argument(3)))?;
                self.put_partition(&parse_table_name(1), get_argument(4), false)?;
            }
            "exchange_partition" => {
                let Value::Map(spec) = get_argument(1) else {
                    panic!("the partition spec is not a map")
                };
                let moved = self.remove_partition(
                    &parse_table_name(2),
                    &spec.values().map(|value| value.as_str().unwrap()).collect::<Vec<_>>(),
                )?;
                self.put_partition(
                    &parse_table_name(4),
                    &with_field(&moved, &[3], get_argument(5).clone()),
                    false,
                )?;
            }
            _ => return Err(CallError::UnknownMethod),
        }
        Ok(())
    }

    fn get_table(&mut self, name: &TableName) -> CallResult<&mut Table> {
        self.tables.get_mut(name).ok_or(build_declared_error("no such table"))
    }

    fn filter_partitions(
        &mut self,
        name: &TableName,
        matches: impl Fn(&[&str]) -> bool,
    ) -> CallResult<Value> {
        Ok(Value::list(
            self.get_table(name)?
                .partitions
                .values()
                .filter(|partition| matches(&get_partition_values(partition)))
                .cloned(),
        ))
    }

    fn put_partition(
        &mut self,
        name: &TableName,
        partition: &Value,
        must_exist: bool,
    ) -> CallResult<()> {
        let table = self.tables.get_mut(name).ok_or(build_declared_error("no such table"))?;
        let partition_name = build_partition_name(&table.object, &get_partition_values(partition));
        if table.partitions.contains_key(&partition_name) != must_exist {
            return Err(build_declared_error(if must_exist {
                "no such partition"
            } else {
                "the partition exists"
            }));
        }
        table.partitions.insert(partition_name, partition.clone());
        self.log.add_partition_event(
            if must_exist { "ALTER_PARTITION" } else { "ADD_PARTITION" },
            name,
            &table.object,
            partition,
        );
        Ok(())
    }

    fn remove_partition(&mut self, name: &TableName, values: &[&str]) -> CallResult<Value> {
        let table = self.tables.get_mut(name).ok_or(build_declared_error("no such table"))?;
        let removed = table
            .partitions
            .remove(&build_partition_name(&table.object, values))
            .ok_or(build_declared_error("no such partition"))?;
        self.log.add_partition_event("DROP_PARTITION", name, &table.object, &removed);
        Ok(removed)
    }
}

fn get_table_name(table: &Value) -> TableName {
    TableName::new(get_string(table, &[2]), get_string(table, &[1]))
}

fn build_declared_error(message: &str) -> CallError {
    CallError::Declared(message.into())
}
