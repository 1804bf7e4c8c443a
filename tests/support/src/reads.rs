//! A sample call for every method that the proxy caches.

use metafront::hms::{Class, Method};
use metafront::record;
use metafront::thrift::Value;

use crate::objects::build_columns;

/// The partitioned table and the partition that the sample calls read.
#[derive(Clone, Copy)]
pub struct ReadArguments<'a> {
    pub database: &'a str,
    pub table: &'a str,
    pub column: &'a str,
    /// The partition, as pairs of key and value.
    pub partition: &'a [(&'a str, &'a str)],
    /// Also sent as an expression, which only `MsckPartitionExpressionProxy` can parse.
    pub filter: &'a str,
}

impl ReadArguments<'_> {
    /// Returns pairs of method name and arguments. Each call succeeds on the HMS versions that have
    /// its method, provided that the database has a function `f`.
    pub fn build_read_calls(self) -> Vec<(&'static str, Value)> {
        let Self { database: db, table: t, column, partition, filter } = self;
        let pairs: Vec<_> = partition.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let name = pairs.join("/");
        let values = || Value::list(partition.iter().map(|(_, value)| *value));
        let partial_spec = || Value::list([if partition.len() > 1 { partition[0].1 } else { "" }]);
        let (names, column_names) = (|| Value::list([&*name]), || Value::list([column]));
        let (empty_list, request) = (|| Value::List(vec![]), |fields| record! { 1: fields });
        let catalog_request = || request(record! { 1: "hive", 2: db, 3: t });
        let expression_request =
            || request(record! { 1: db, 2: t, 3: filter, 5: -1i16, 6: "hive" });
        let reads = vec![
            ("get_all_databases", record! {}),
            ("get_databases", record! { 1: "*" }),
            ("get_databases_req", request(record! { 1: "hive", 2: "*" })),
            ("get_database", record! { 1: db }),
            ("get_database_req", request(record! { 1: db, 2: "hive" })),
            ("get_all_tables", record! { 1: db }),
            ("get_tables", record! { 1: db, 2: "*" }),
            ("get_tables_by_type", record! { 1: db, 2: ".*", 3: "EXTERNAL_TABLE" }),
            (
                "get_table_names_by_filter",
                record! { 1: db, 2: "hive_filter_field_owner__ <> \"x\"", 3: -1i16 },
            ),
            ("get_table_meta", record! { 1: db, 2: t, 3: empty_list() }),
            ("get_table_objects_by_name", record! { 1: db, 2: Value::list([t]) }),
            ("get_table_objects_by_name_req", request(record! { 1: db, 2: Value::list([t]) })),
            ("get_table", record! { 1: db, 2: t }),
            ("get_table_req", request(record! { 1: db, 2: t })),
            ("get_all_functions", record! {}),
            ("get_function", record! { 1: db, 2: "f" }),
            ("get_functions", record! { 1: db, 2: "*" }),
            ("get_functions_req", request(record! { 1: db, 2: "hive", 3: "*" })),
            ("get_table_column_statistics", record! { 1: db, 2: t, 3: column }),
            ("get_partition_column_statistics", record! { 1: db, 2: t, 3: &*name, 4: column }),
            (
                "get_table_statistics_req",
                request(record! { 1: db, 2: t, 3: column_names(), 6: "hive" }),
            ),
            (
                "get_partitions_statistics_req",
                request(record! { 1: db, 2: t, 3: column_names(), 4: names(), 7: "hive" }),
            ),
            (
                "get_aggr_stats_for",
                request(record! { 1: db, 2: t, 3: column_names(), 4: names(), 7: "hive" }),
            ),
            ("get_primary_keys", request(record! { 1: db, 2: t })),
            ("get_unique_constraints", catalog_request()),
            ("get_not_null_constraints", catalog_request()),
            ("get_default_constraints", catalog_request()),
            ("get_check_constraints", catalog_request()),
            ("get_foreign_keys", request(record! { 1: db, 2: t, 3: db, 4: t })),
            ("get_all_table_constraints", request(record! { 1: db, 2: t, 3: "hive" })),
            ("get_partitions", record! { 1: db, 2: t, 3: -1i16 }),
            (
                "get_partitions_with_auth",
                record! { 1: db, 2: t, 3: -1i16, 4: "u", 5: empty_list() },
            ),
            ("get_partitions_req", catalog_request()),
            ("get_partitions_pspec", record! { 1: db, 2: t, 3: -1 }),
            ("get_partitions_by_filter", record! { 1: db, 2: t, 3: filter, 4: -1i16 }),
            (
                "get_partitions_by_filter_req",
                request(record! { 1: "hive", 2: db, 3: t, 4: filter }),
            ),
            ("get_part_specs_by_filter", record! { 1: db, 2: t, 3: filter, 4: -1 }),
            ("get_num_partitions_by_filter", record! { 1: db, 2: t, 3: filter }),
            ("get_partitions_by_names", record! { 1: db, 2: t, 3: names() }),
            ("get_partitions_by_names_req", request(record! { 1: db, 2: t, 3: names() })),
            ("get_partitions_ps", record! { 1: db, 2: t, 3: partial_spec(), 4: -1i16 }),
            (
                "get_partitions_ps_with_auth",
                record! { 1: db, 2: t, 3: partial_spec(), 4: -1i16, 5: "u", 6: empty_list() },
            ),
            (
                "get_partitions_ps_with_auth_req",
                request(record! { 1: "hive", 2: db, 3: t, 4: partial_spec() }),
            ),
            ("get_partition_names", record! { 1: db, 2: t, 3: -1i16 }),
            ("fetch_partition_names_req", catalog_request()),
            ("get_partition_names_ps", record! { 1: db, 2: t, 3: partial_spec(), 4: -1i16 }),
            (
                "get_partition_names_ps_req",
                request(record! { 1: "hive", 2: db, 3: t, 4: partial_spec() }),
            ),
            ("get_partition", record! { 1: db, 2: t, 3: values() }),
            (
                "get_partition_with_auth",
                record! { 1: db, 2: t, 3: values(), 4: "u", 5: empty_list() },
            ),
            ("get_partition_req", request(record! { 1: "hive", 2: db, 3: t, 4: values() })),
            ("get_partition_by_name", record! { 1: db, 2: t, 3: &*name }),
            ("get_partitions_by_expr", expression_request()),
            ("get_partitions_spec_by_expr", expression_request()),
            ("get_partition_names_req", expression_request()),
            (
                "get_partitions_with_specs",
                request(record! {
                    1: "hive", 2: db, 3: t,
                    7: record! { 1: Value::list(["values", "sd.location"]) },
                    8: record! { 7: 0, 8: names() },
                }),
            ),
            (
                "get_partition_values",
                request(record! { 1: db, 2: t, 3: build_columns(&[(partition[0].0, "string")]) }),
            ),
        ];
        for method in Method::all().iter().filter(|method| matches!(method.class, Class::Read(_))) {
            assert!(
                reads.iter().any(|(name, _)| *name == method.name),
                "no sample call for the read method {}",
                method.name
            );
        }
        reads
    }
}
