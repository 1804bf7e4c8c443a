//! Builds the call of each read step.

use std::borrow::Cow;

use fastrand::Rng;
use metafront::record;
use metafront::thrift::Value;

use super::catalog::{Catalog, Table, parse_partition_values};
use super::{Operation, Step};
use crate::client::{Call, calls};

/// The batch sizes that Trino and Spark use.
const NAME_BATCH_SIZE: usize = 100;
const TABLE_BATCH_SIZE: usize = 20;

/// The randomly selected inputs of one operation.
pub struct Selection<'a> {
    pub catalog: &'a Catalog,
    pub database: &'a str,
    pub table: Option<&'a Table>,
    /// `first..=last` is the selected range of `table.groups`.
    pub first: usize,
    pub last: usize,
    pub limit: i16,
    pub rng: Rng,
}

impl Step {
    pub(crate) fn needs_table(self) -> bool {
        use Step::{GetAllDatabases, GetAllTables, GetDatabase, GetFunctions, GetTableMeta};
        !matches!(self, GetAllDatabases | GetDatabase | GetAllTables | GetTableMeta | GetFunctions)
    }

    pub(crate) fn supports(self, table: &Table) -> bool {
        let has_seeded_keys = || matches!(&table.keys[..], [(_, first), (_, second)] if first == "date" && second == "string");
        match self {
            Self::GetPartitionsByFilter => table.supports_filters,
            Self::GetPartitionNames
            | Self::GetPartitionNamesPs
            | Self::GetPartitions
            | Self::GetPartitionsByNames
            | Self::GetPartitionsPsWithAuth
            | Self::GetPartition => !table.groups.is_empty(),
            Self::GetNewPartition | Self::AddPartition => has_seeded_keys(),
            // An alter without the lock could overwrite a commit.
            Self::AlterTable => !table.is_iceberg(),
            Self::IcebergCommit => table.is_iceberg(),
            _ => true,
        }
    }
}

impl Operation {
    pub(crate) fn supports(&self, table: &Table) -> bool {
        self.steps.iter().all(|step| step.supports(table))
    }
}

impl<'a> Selection<'a> {
    /// Returns `None` unless `step` is a single read that is expected to succeed.
    pub fn build_read(&mut self, step: Step) -> Option<Cow<'a, Call>> {
        let database = self.database;
        Some(Cow::Owned(match (step, self.table) {
            (Step::GetTable, Some(table)) => return Some(Cow::Borrowed(&table.get_table)),
            (Step::GetTableReq, Some(table)) => return Some(Cow::Borrowed(&table.get_table_req)),
            (Step::GetDatabase, Some(table)) => return Some(Cow::Borrowed(&table.get_database)),
            (Step::GetDatabase, None) => calls::get_database(database),
            (Step::GetAllDatabases, _) => calls::get_all_databases(),
            (Step::GetAllTables, _) => calls::get_all_tables(database),
            (Step::GetFunctions, _) => Call::new("get_functions", record! { 1: database, 2: "*" }),
            (Step::GetTableMeta, _) => {
                Call::new("get_table_meta", record! { 1: database, 2: "*", 3: Value::List(vec![]) })
            }
            (_, table) => self.build_table_read(step, table?)?,
        }))
    }

    fn build_table_read(&mut self, step: Step, table: &Table) -> Option<Call> {
        let (name, limit) = (&table.name, Value::from(self.limit));
        // The specification fixes the first key and matches any value of the others.
        let spec = || {
            let wildcards = std::iter::repeat_n("", table.keys.len() - 1);
            Value::list([table.groups[self.last].value.as_str()].into_iter().chain(wildcards))
        };
        Some(match step {
            Step::GetTableObjectsByName => {
                let following = self
                    .catalog
                    .tables
                    .iter()
                    .map(|other| &other.name)
                    .filter(|other| *other >= name);
                let same_database = following.take_while(|other| other.database == name.database);
                let names = Value::list(
                    same_database.take(TABLE_BATCH_SIZE).map(|other| other.table.as_str()),
                );
                Call::new("get_table_objects_by_name", record! { 1: self.database, 2: names })
            }
            Step::GetTableStatisticsReq => {
                let columns = Value::list(table.columns());
                // Hive 4 requires the engine field, and older versions ignore it.
                let request =
                    record! { 1: self.database, 2: name.table.as_str(), 3: columns, 6: "hive" };
                Call::new("get_table_statistics_req", record! { 1: request })
            }
            Step::GetPartitionNames => calls::get_partition_names(name, self.limit),
            Step::GetPartitionNamesPs => {
                calls::build_table_call("get_partition_names_ps", name, [spec(), limit])
            }
            Step::GetPartitions => calls::build_table_call("get_partitions", name, [limit]),
            Step::GetPartitionsByFilter => {
                table.build_filter_call(self.first, self.last, self.limit)
            }
            Step::GetPartitionsByNames => {
                let names =
                    table.groups[self.first..=self.last].iter().flat_map(|group| &group.names);
                let limit = usize::try_from(self.limit).unwrap_or(NAME_BATCH_SIZE);
                let names = Value::list(names.take(limit).map(String::as_str));
                calls::build_table_call("get_partitions_by_names", name, [names])
            }
            Step::GetPartitionsPsWithAuth => {
                let rest = [spec(), limit, "metafront-load".into(), Value::List(vec![])];
                calls::build_table_call("get_partitions_ps_with_auth", name, rest)
            }
            Step::GetPartition => {
                let chosen = self.rng.choice(&table.groups[self.last].names)?;
                calls::build_table_call(
                    "get_partition",
                    name,
                    [Value::list(parse_partition_values(chosen))],
                )
            }
            _ => return None,
        })
    }
}
