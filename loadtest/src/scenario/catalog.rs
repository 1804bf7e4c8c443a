//! Discovers the databases, tables and partitions that a scenario's calls use.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use fastrand::Rng;
use metafront::hms::fields::{column, storage, table};
use metafront::hms::partition_name::DEFAULT_VALUE;
use metafront::hms::{PartitionRef, TableName};
use metafront::thrift::Value;
use wildmatch::WildMatch;

use super::{Scenario, Step};
use crate::Error;
use crate::client::calls::{self, get_parameter, iter_strings};
use crate::client::{Call, Connection, Endpoint, SeededDatabases};

/// The first partition value of every partition that a scenario adds.
pub const NEW_PARTITION_DATE: &str = "2099-01-01";
pub const METADATA_LOCATION: &str = "metadata_location";

/// Applies to tables that `seed` did not create, since they may be large and in production use.
const MAX_NAMES_READ: i16 = 10_000;
const MAX_NAMES_KEPT: usize = 10_000;
const MAX_NAMES_PER_GROUP: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub databases: Vec<String>,
    pub tables: Vec<Table>,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: TableName,
    pub object: Value,
    /// Each partition key's name and type.
    pub keys: Vec<(String, String)>,
    /// The partitions, grouped and sorted by the value of the first key.
    pub groups: Vec<Group>,
    pub partitions: usize,
    /// Whether HMS accepted a filter on the first key, which depends on its version and database.
    pub supports_filters: bool,
    /// The most frequent calls, prebuilt so that they are encoded once.
    pub get_table: Call,
    pub get_table_req: Call,
    pub get_database: Call,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub value: String,
    pub names: Vec<String>,
}

impl Catalog {
    pub async fn discover(endpoint: &Arc<Endpoint>, scenario: &Scenario) -> Result<Self, Error> {
        let pattern = scenario.tables.as_deref().unwrap_or("*.*").to_lowercase();
        let (databases, tables) = pattern.split_once('.').ok_or_else(|| {
            Error::Input(format!("{pattern:?} is not a DB.TABLE pattern, such as sales.*"))
        })?;
        let [databases, tables] = [databases, tables].map(WildMatch::new);
        let mut connection = endpoint.connect().await?;
        let all_databases = connection.fetch_value(&calls::get_all_databases()).await?;
        let mut names: Vec<_> = iter_strings(&all_databases)
            .filter(|name| databases.matches(name))
            .map(str::to_owned)
            .collect();
        let mut seeded = SeededDatabases::default();
        if scenario.tables.is_none() {
            seeded = SeededDatabases::discover(endpoint, &names).await?;
            names = seeded.names().map(str::to_owned).collect();
        }
        if names.is_empty() {
            let target = &endpoint.target.name;
            return Err(Error::Input(match scenario.tables {
                Some(_) => format!("no database on {target} matches {pattern:?}"),
                None => format!("{target} has no seeded database: run `seed`, or give --tables"),
            }));
        }

        let mut catalog = Self::default();
        let mut candidates = Vec::new();
        for database in sample(names, scenario.max_tables.max(1)) {
            // Databases that this user may not read are skipped.
            if connection.try_fetch_value(&calls::get_database(&database)).await?.is_ok()
                && let Ok(table_names) =
                    connection.try_fetch_value(&calls::get_all_tables(&database)).await?
            {
                let matching = iter_strings(&table_names).filter(|name| tables.matches(name));
                let matching = matching.map(|name| TableName::new(&database, name));
                candidates.extend(matching.filter(|name| !seeded.is_outside_directory(name)));
                catalog.databases.push(database);
            }
        }
        let mut steps = scenario.operations.iter().flat_map(|operation| &operation.steps);
        let uses_filters = steps.any(|step| *step == Step::GetPartitionsByFilter);
        let limit = if scenario.tables.is_none() { calls::NO_LIMIT } else { MAX_NAMES_READ };
        for name in sample(candidates, scenario.max_tables) {
            catalog.tables.extend(Table::read(&mut connection, name, limit, uses_filters).await?);
        }
        Ok(catalog)
    }
}

/// Returns a sorted, deterministic sample of at most `limit` items.
fn sample<T: Ord>(mut items: Vec<T>, limit: usize) -> Vec<T> {
    items.sort();
    Rng::with_seed(0).shuffle(&mut items);
    items.truncate(limit);
    items.sort();
    items
}

impl fmt::Display for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions: usize = self.tables.iter().map(|table| table.partitions).sum();
        let counts = [
            (self.databases.len(), "database"),
            (self.tables.len(), "table"),
            (partitions, "partition"),
        ];
        let format_quantity =
            |(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        f.write_str(&counts.map(format_quantity).join(", "))
    }
}

impl Table {
    async fn read(
        connection: &mut Connection,
        name: TableName,
        limit: i16,
        try_filter: bool,
    ) -> Result<Option<Self>, Error> {
        let result = connection.try_fetch_value(&calls::get_table_req(&name)).await?.ok();
        let Some(object) = result.and_then(|result| result.get_path(&[1]).cloned()) else {
            return Ok(None);
        };
        let text = |key: &Value, id| Some(key.get_path(&[id])?.as_str()?.to_lowercase());
        let keys = object.get_path(&[table::PARTITION_KEYS]).map_or(&[][..], Value::items).iter();
        let mut table = Self {
            keys: keys
                .filter_map(|key| text(key, column::NAME).zip(text(key, column::TYPE)))
                .collect(),
            object,
            groups: Vec::new(),
            partitions: 0,
            supports_filters: false,
            get_table: calls::build_table_call("get_table", &name, []),
            get_table_req: calls::get_table_req(&name),
            get_database: calls::get_database(&name.database),
            name,
        };
        let list = calls::get_partition_names(&table.name, limit);
        if !table.keys.is_empty()
            && let Ok(names) = connection.try_fetch_value(&list).await?
        {
            table.group_partitions(iter_strings(&names).collect());
        }
        if try_filter && !table.groups.is_empty() {
            let probe = table.build_filter_call(0, table.groups.len() - 1, 1);
            table.supports_filters = connection.try_fetch_value(&probe).await?.is_ok();
        }
        Ok(Some(table))
    }

    fn group_partitions(&mut self, names: BTreeSet<&str>) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            let value = parse_partition_values(name).into_iter().next().unwrap_or_default();
            let is_valid_literal = !value.is_empty() && !value.contains(['"', '\\']);
            // An interrupted run can leave a partition with `NEW_PARTITION_DATE` behind.
            if is_valid_literal && value != DEFAULT_VALUE && value != NEW_PARTITION_DATE {
                let number = value.parse::<i64>().ok().filter(|_| self.has_integer_key());
                groups.entry((number, value)).or_default().push(name);
                self.partitions += 1;
            }
        }
        let names_per_group = (MAX_NAMES_KEPT / groups.len().max(1)).clamp(1, MAX_NAMES_PER_GROUP);
        let groups = groups.into_iter().take(MAX_NAMES_KEPT).map(|((_, value), names)| Group {
            value,
            names: names.into_iter().take(names_per_group).map(str::to_owned).collect(),
        });
        self.groups = groups.collect();
    }

    fn has_integer_key(&self) -> bool {
        self.keys[0].1.ends_with("int")
    }

    /// Builds a filter call for the groups `first..=last`, in the syntax that Spark uses.
    pub fn build_filter_call(&self, first: usize, last: usize, limit: i16) -> Call {
        let (key, quote) = (&self.keys[0].0, if self.has_integer_key() { "" } else { "\"" });
        let [from, to] =
            [first, last].map(|index| format!("{quote}{}{quote}", self.groups[index].value));
        let filter = match first == last {
            true => format!("{key} = {from}"),
            false => format!("{key} >= {from} and {key} <= {to}"),
        };
        calls::build_table_call(
            "get_partitions_by_filter",
            &self.name,
            [filter.into(), limit.into()],
        )
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        let columns =
            self.object.get_path(&[table::STORAGE, storage::COLUMNS]).map_or(&[][..], Value::items);
        columns.iter().filter_map(|field| field.get_path(&[column::NAME])?.as_str())
    }

    pub fn is_iceberg(&self) -> bool {
        get_parameter(&self.object, table::PARAMETERS, METADATA_LOCATION).is_some()
    }
}

pub fn parse_partition_values(partition_name: &str) -> Vec<String> {
    PartitionRef::Name(partition_name.into()).to_values().unwrap_or_default()
}
