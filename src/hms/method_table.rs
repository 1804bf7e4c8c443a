//! The method table for Hive 2.3 to 4.2. `tests/integration/methods.rs` compares it with the jars.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::method::Class::{
    LogRead, Oneway, Passthrough, Read, SetConf, SetUser, Shutdown, UncachedRead, Write,
};
use super::method::EmptyListEffect::{ChangesAny, DropsSome, Nothing};
use super::method::PartitionOperation::{AddOrDrop, Alter, Rename, Update};
use super::method::SelectorField::{All, Filter, Name, Names, Spec, Values};
use super::method::{
    Class, Effect, EmptyListEffect, LegacyReturnType, Method, Output, PartitionOperation,
    PartitionReadSignature, SelectorField, Subject, TableFieldIds,
};
use crate::thrift::Path;

impl Method {
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Method>> = LazyLock::new(|| {
            ROWS.iter()
                .flat_map(|row| row.name.split_whitespace().map(move |name| (name, row)))
                .enumerate()
                .map(|(index, (name, row))| Method { index, name, ..*row })
                .collect()
        });
        &ALL
    }

    pub fn from_name(name: &str) -> Option<&'static Self> {
        static BY_NAME: LazyLock<HashMap<&str, &Method>> =
            LazyLock::new(|| Method::all().iter().map(|method| (method.name, method)).collect());
        BY_NAME.get(name).copied()
    }
}

/// Database and table as the first two arguments.
const POSITIONAL: TableFieldIds = TableFieldIds::new(&[], 1, 2);
/// A request struct that starts with catalog, database and table.
const REQUEST: TableFieldIds = TableFieldIds::new(&[1], 2, 3).with_catalog(1);
/// A request struct that starts with database and table.
const OLD_REQUEST: TableFieldIds = TableFieldIds::new(&[1], 1, 2);

const fn indexed(ids: TableFieldIds, signature: PartitionReadSignature) -> Class {
    Read(Subject::Partitions(ids, Some(signature)))
}

const fn unindexed(ids: TableFieldIds) -> Class {
    Read(Subject::Partitions(ids, None))
}

const fn list(selector_field: SelectorField) -> PartitionReadSignature {
    PartitionReadSignature::new(selector_field, Output::Partitions)
}

const fn names(selector_field: SelectorField) -> PartitionReadSignature {
    PartitionReadSignature::new(selector_field, Output::Names)
}

const fn single(selector_field: SelectorField) -> PartitionReadSignature {
    PartitionReadSignature::new(selector_field, Output::Partition)
}

const fn by_values(
    operation: PartitionOperation,
    ids: TableFieldIds,
    values: &'static [Path],
) -> Effect {
    Effect::Partitions { ids, values, names: &[], if_empty: Nothing, operation }
}

const fn by_names(
    operation: PartitionOperation,
    ids: TableFieldIds,
    names: &'static [Path],
    if_empty: EmptyListEffect,
) -> Effect {
    Effect::Partitions { ids, values: &[], names, if_empty, operation }
}

const fn alter_table(
    ids: TableFieldIds,
    table: i16,
    cascade: Option<i16>,
    context: Option<i16>,
) -> Effect {
    Effect::AlterTable { ids, table, cascade, context }
}

macro_rules! rows {
    ($(($names:literal, $class:expr $(, $field:ident: $value:expr)*),)*) => {
        &[$(Method { $($field: $value,)* ..Method::new($names, $class) }),*]
    };
}

/// Each row has one or more method names, their class, and any other fields of `Method` that apply.
#[rustfmt::skip]
static ROWS: &[Method] = rows![
    ("set_ugi", SetUser),
    ("setMetaConf", SetConf),
    ("shutdown", Shutdown),
    ("reinitialize", Oneway),
    ("get_current_notificationEventId get_next_notification get_notification_events_count", LogRead),

    ("get_all_databases get_databases get_databases_req", Read(Subject::Databases)),
    ("get_database", Read(Subject::Database(&[1])), clean_not_found_field: Some(1), meta_exception_field: Some(2)),
    ("get_database_req", Read(Subject::Database(&[1, 1])), clean_not_found_field: Some(1)),
    ("get_all_tables get_tables get_tables_by_type get_table_names_by_filter", Read(Subject::TableNames(&[1]))),
    ("get_table_meta", Read(Subject::AllTables)),
    ("get_table_objects_by_name", Read(Subject::Tables { database: &[1], catalog: None, tables: &[] }),
        legacy: Some(LegacyReturnType::TableList)),
    ("get_table_objects_by_name_req",
        Read(Subject::Tables { database: &[1, 1], catalog: Some(&[1, 4]), tables: &[1] })),
    ("get_table", Read(Subject::Table(POSITIONAL, &[])),
        clean_not_found_field: Some(2), legacy: Some(LegacyReturnType::Table)),
    ("get_table_req", Read(Subject::Table(OLD_REQUEST.with_catalog(4).with_write_ids(6), &[1])),
        clean_not_found_field: Some(2), meta_exception_field: Some(1)),
    ("get_all_functions get_functions get_functions_req", Read(Subject::Functions)),
    ("get_function", Read(Subject::Functions),
        clean_not_found_field: Some(2), meta_exception_field: Some(1), function_name: Some(POSITIONAL)),
    ("get_table_column_statistics get_partition_column_statistics", Read(Subject::Statistics(POSITIONAL))),
    ("get_table_statistics_req", Read(Subject::Statistics(OLD_REQUEST.with_catalog(4).with_write_ids(5)))),
    ("get_partitions_statistics_req get_aggr_stats_for",
        Read(Subject::Statistics(OLD_REQUEST.with_catalog(5).with_write_ids(6)))),
    ("get_primary_keys", Read(Subject::Constraints(OLD_REQUEST.with_catalog(3).with_write_ids(4)))),
    ("get_unique_constraints get_not_null_constraints get_default_constraints get_check_constraints",
        Read(Subject::Constraints(REQUEST.with_write_ids(4)))),
    ("get_foreign_keys", Read(Subject::Relations(TableFieldIds::new(&[1], 3, 4).with_catalog(5).with_write_ids(6)))),
    ("get_all_table_constraints", Read(Subject::Relations(OLD_REQUEST.with_catalog(3).with_write_ids(4)))),

    ("get_partitions", indexed(POSITIONAL, list(All).with_max(3))),
    ("get_partitions_with_auth", indexed(POSITIONAL, list(All).with_max(3).with_auth(&[4, 5]))),
    ("get_partitions_req",
        indexed(REQUEST.with_write_ids(5), list(All).with_max(4).with_wrapper().with_skip_columns(7)
            .with_ignored_fields(&[6]))),
    ("get_partitions_pspec", indexed(POSITIONAL, PartitionReadSignature::new(All, Output::Specs).with_max(3))),
    ("get_partitions_by_filter", indexed(POSITIONAL, list(Filter(3)).with_max(4))),
    ("get_partitions_by_filter_req",
        indexed(REQUEST, list(Filter(4)).with_max(5).with_skip_columns(6).with_required_catalog())),
    ("get_part_specs_by_filter",
        indexed(POSITIONAL, PartitionReadSignature::new(Filter(3), Output::Specs).with_max(4))),
    ("get_num_partitions_by_filter", indexed(POSITIONAL, PartitionReadSignature::new(Filter(3), Output::Count))),
    ("get_partitions_by_names", indexed(POSITIONAL, list(Names(3))), meta_exception_field: Some(1)),
    ("get_partitions_by_names_req",
        indexed(OLD_REQUEST.with_write_ids(8), list(Names(3)).with_wrapper().with_skip_columns(11)
            .with_ignored_fields(&[6, 7, 10]).with_ignored_if_empty(&[4, 5, 9]))),
    ("get_partitions_ps", indexed(POSITIONAL, list(Spec(3)).with_max(4))),
    ("get_partitions_ps_with_auth", indexed(POSITIONAL, list(Spec(3)).with_max(4).with_auth(&[5, 6]))),
    ("get_partitions_ps_with_auth_req",
        indexed(REQUEST.with_write_ids(8), list(Spec(4)).with_max(5).with_wrapper().with_skip_columns(10)
            .with_auth(&[6, 7, 9]))),
    ("get_partition_names", indexed(POSITIONAL, names(All).with_max(3))),
    ("fetch_partition_names_req",
        indexed(REQUEST.with_write_ids(5), names(All).with_max(4).with_ignored_fields(&[6, 7, 8, 9]).with_required_catalog())),
    ("get_partition_names_ps", indexed(POSITIONAL, names(Spec(3)).with_max(4))),
    ("get_partition_names_ps_req",
        indexed(REQUEST.with_write_ids(6), names(Spec(4)).with_max(5).with_wrapper().with_ignored_fields(&[7]))),
    ("get_partition", indexed(POSITIONAL, single(Values(3))), clean_not_found_field: Some(2)),
    ("get_partition_with_auth", indexed(POSITIONAL, single(Values(3)).with_auth(&[4, 5])),
        clean_not_found_field: Some(2)),
    ("get_partition_req",
        indexed(REQUEST.with_write_ids(5), single(Values(4)).with_wrapper().with_ignored_fields(&[6])),
        clean_not_found_field: Some(2)),
    ("get_partition_by_name", indexed(POSITIONAL, single(Name(3))), clean_not_found_field: Some(2)),
    ("get_partitions_by_expr get_partitions_spec_by_expr", unindexed(OLD_REQUEST.with_catalog(6).with_write_ids(8))),
    ("get_partition_names_req", unindexed(OLD_REQUEST.with_catalog(6).with_write_ids(8)), is_names_only: true),
    ("get_partitions_with_specs", unindexed(REQUEST.with_write_ids(11))),
    ("get_partition_values", unindexed(OLD_REQUEST.with_catalog(9).with_write_ids(10)), is_names_only: true),

    // Dropping an index drops a table that the call does not name.
    ("create_catalog alter_catalog drop_catalog drop_index_by_name", Write(&[Effect::Everything])),
    // Replication and streaming ingest write parameters as they commit.
    ("commit_txn", Write(&[Effect::EverythingIf(&[1, 4]), Effect::EverythingIf(&[1, 5])])),
    ("create_database create_database_req", Write(&[Effect::WholeDatabase(&[1, 1])])),
    ("drop_database_req", Write(&[Effect::WholeDatabase(&[1, 1])]), async_drop_field: Some(10)),
    ("drop_database", Write(&[Effect::WholeDatabase(&[1])])),
    ("alter_database", Write(&[Effect::Database(&[1])])),
    ("alter_database_req", Write(&[Effect::Database(&[1, 1])])),
    ("create_function", Write(&[Effect::Functions]), function_name: Some(TableFieldIds::new(&[1], 2, 1))),
    ("alter_function", Write(&[Effect::Functions]), function_name: Some(POSITIONAL), new_function_field: Some(3)),
    ("drop_function", Write(&[Effect::Functions]), function_name: Some(POSITIONAL)),
    ("create_role drop_role grant_role revoke_role grant_revoke_role grant_privileges revoke_privileges
      grant_revoke_privileges refresh_privileges", Write(&[Effect::Privileges])),

    ("create_table create_table_with_environment_context", Write(&[Effect::WholeTable(TableFieldIds::new(&[1], 2, 1))]),
        is_always_logged: true, creates_table: true),
    ("create_table_with_constraints", Write(&[Effect::WholeTable(TableFieldIds::new(&[1], 2, 1))]),
        creates_table: true),
    ("create_table_req", Write(&[Effect::WholeTable(TableFieldIds::new(&[1, 1], 2, 1))]),
        is_always_logged: true, creates_table: true),
    // `add_index` swallows the exceptions of a lookup that does not roll back.
    ("add_index", Write(&[Effect::WholeTable(TableFieldIds::new(&[2], 2, 1))]), may_leave_transaction_open: true),
    ("drop_table drop_table_with_environment_context", Write(&[Effect::WholeTable(POSITIONAL)]),
        is_always_logged: true),
    ("drop_table_req", Write(&[Effect::WholeTable(REQUEST)]), is_always_logged: true, async_drop_field: Some(8)),
    ("alter_table", Write(&[alter_table(POSITIONAL, 3, None, None)]), is_always_logged: true),
    ("alter_table_with_cascade", Write(&[alter_table(POSITIONAL, 3, Some(4), None)]), is_always_logged: true),
    ("alter_table_with_environment_context", Write(&[alter_table(POSITIONAL, 3, None, Some(4))]),
        is_always_logged: true),
    ("alter_table_req", Write(&[alter_table(REQUEST, 4, None, Some(5))]), is_always_logged: true),
    ("update_creation_metadata", Write(&[Effect::Table(TableFieldIds::new(&[], 2, 3))])),
    ("truncate_table", Write(&[Effect::Table(POSITIONAL), by_names(Update, POSITIONAL, &[&[3]], ChangesAny)])),
    ("truncate_table_req", Write(&[Effect::Table(OLD_REQUEST), by_names(Update, OLD_REQUEST, &[&[3]], ChangesAny)])),

    ("add_primary_key", Write(&[Effect::Table(TableFieldIds::new(&[1, 1], 1, 2))])),
    ("add_foreign_key", Write(&[Effect::Table(TableFieldIds::new(&[1, 1], 4, 5))])),
    ("add_unique_constraint add_not_null_constraint add_default_constraint add_check_constraint",
        Write(&[Effect::Table(TableFieldIds::new(&[1, 1], 2, 3))])),
    ("drop_constraint", Write(&[Effect::Table(OLD_REQUEST)])),

    // Statistics also set a flag in their object's parameters.
    ("update_table_column_statistics", Write(&[Effect::Table(TableFieldIds::new(&[1, 1], 2, 3))])),
    ("update_table_column_statistics_req", Write(&[Effect::Table(TableFieldIds::new(&[1, 1, 1], 2, 3))])),
    ("update_partition_column_statistics",
        Write(&[by_names(Update, TableFieldIds::new(&[1, 1], 2, 3), &[&[4]], Nothing)])),
    ("update_partition_column_statistics_req",
        Write(&[by_names(Update, TableFieldIds::new(&[1, 1, 1], 2, 3), &[&[4]], Nothing)])),
    ("set_aggr_stats_for",
        Write(&[Effect::Table(TableFieldIds::new(&[1, 1, 1], 2, 3)),
            by_names(Update, TableFieldIds::new(&[1, 1, 1], 2, 3), &[&[4]], Nothing)])),
    ("delete_table_column_statistics", Write(&[Effect::Table(POSITIONAL)])),
    ("delete_partition_column_statistics", Write(&[by_names(Update, POSITIONAL, &[&[3]], ChangesAny)])),
    ("delete_column_statistics_req", Write(&[Effect::Table(REQUEST), by_names(Update, REQUEST, &[&[4]], ChangesAny)])),

    ("add_partition add_partition_with_environment_context",
        Write(&[by_values(AddOrDrop, TableFieldIds::new(&[1], 2, 3).with_catalog(9), &[&[1]])]),
        is_always_logged: true),
    ("add_partitions", Write(&[by_values(AddOrDrop, TableFieldIds::new(&[1], 2, 3).with_catalog(9), &[&[1]])])),
    ("add_partitions_pspec", Write(&[by_values(AddOrDrop, OLD_REQUEST.with_catalog(6), &[&[4, 1, 1], &[5, 1, 1]])])),
    ("add_partitions_req", Write(&[by_values(AddOrDrop, OLD_REQUEST.with_catalog(6), &[&[3, 1]])])),
    ("append_partition drop_partition drop_partition_with_environment_context",
        Write(&[by_values(AddOrDrop, POSITIONAL, &[&[3]])]), is_always_logged: true),
    ("append_partition_with_environment_context", Write(&[by_values(AddOrDrop, POSITIONAL, &[&[3]])])),
    ("append_partition_by_name append_partition_by_name_with_environment_context drop_partition_by_name
      drop_partition_by_name_with_environment_context", Write(&[by_names(AddOrDrop, POSITIONAL, &[&[3]], ChangesAny)])),
    ("append_partition_req drop_partition_req",
        Write(&[Effect::Partitions { ids: REQUEST, values: &[&[5]], names: &[&[4]], if_empty: ChangesAny,
            operation: AddOrDrop }])),
    ("drop_partitions_req", Write(&[by_names(AddOrDrop, OLD_REQUEST, &[&[3, 1]], DropsSome)])),
    ("alter_partition alter_partition_with_environment_context", Write(&[by_values(Alter, POSITIONAL, &[&[3, 1]])]),
        is_always_logged: true),
    ("alter_partitions alter_partitions_with_environment_context", Write(&[by_values(Alter, POSITIONAL, &[&[3, 1]])])),
    ("alter_partitions_req", Write(&[by_values(Alter, REQUEST, &[&[4, 1]])])),
    ("rename_partition", Write(&[by_values(Rename, POSITIONAL, &[&[3], &[4, 1]])]), is_always_logged: true),
    ("rename_partition_req", Write(&[by_values(Rename, REQUEST, &[&[4], &[5, 1]])])),
    ("exchange_partition exchange_partitions",
        Write(&[by_names(AddOrDrop, TableFieldIds::new(&[], 2, 3), &[], DropsSome),
            by_names(AddOrDrop, TableFieldIds::new(&[], 4, 5), &[], ChangesAny)])),

    // These call a table's serde or the transformer, which may read files that change without a
    // write.
    ("get_fields get_fields_req get_fields_with_environment_context get_schema get_schema_req
      get_schema_with_environment_context get_tables_ext translate_table_dryrun", UncachedRead),
    ("aliveSince find_columns_with_stats find_package flushCache getCounter getCounters getCpuProfile getMetaConf
      getName getOption getOptions getStatus getStatusDetails getVersion get_active_resource_plan
      get_all_materialized_view_objects_for_rewriting get_all_packages get_all_resource_plans
      get_all_stored_procedures get_all_token_identifiers get_all_write_event_info get_catalog get_catalogs
      get_config_value get_dataconnector_req get_dataconnectors get_file_metadata get_file_metadata_by_expr
      get_index_by_name get_index_names get_indexes get_ischema get_latest_committed_compaction_info
      get_latest_txnid_in_conflict get_master_keys get_materialization_invalidation_info
      get_materialized_views_for_rewriting get_max_allocated_table_write_id get_metastore_db_uuid get_open_txns
      get_open_txns_info get_open_txns_req get_principals_in_role get_privilege_set get_properties
      get_replayed_txns_for_policy get_replication_metrics get_resource_plan get_role_grants_for_principal
      get_role_names get_runtime_stats get_scheduled_query get_schema_all_versions get_schema_latest_version
      get_schema_version get_schemas_by_cols get_serde get_stored_procedure get_token get_triggers_for_resourceplan
      get_type get_type_all get_valid_write_ids isPartitionMarkedForEvent list_privileges list_roles
      partition_name_has_valid_characters partition_name_to_spec partition_name_to_vals show_compact show_locks
      validate_resource_plan", UncachedRead),
    ("abort_Compactions abort_txn abort_txns add_dynamic_partitions add_master_key add_package
      add_replication_metrics add_runtime_stats add_schema_version add_serde add_token add_write_ids_to_min_history
      add_write_notification_log add_write_notification_log_in_batch allocate_table_write_ids
      alter_dataconnector_req alter_index alter_ischema alter_resource_plan alter_wm_pool alter_wm_trigger
      cache_file_metadata check_lock clear_file_metadata cm_recycle compact compact2 create_dataconnector_req
      create_ischema create_or_drop_wm_trigger_to_pool_mapping create_or_update_wm_mapping create_resource_plan
      create_stored_procedure create_type create_wm_pool create_wm_trigger drop_dataconnector_req drop_ischema
      drop_package drop_resource_plan drop_schema_version drop_stored_procedure drop_type drop_wm_mapping
      drop_wm_pool drop_wm_trigger find_next_compact find_next_compact2 fire_listener_event
      get_lock_materialization_rebuild heartbeat heartbeat_lock_materialization_rebuild heartbeat_txn_range lock
      map_schema_version_to_serde markPartitionForEvent mark_cleaned mark_compacted mark_failed mark_refused
      open_txns put_file_metadata remove_compaction_metrics_data remove_master_key remove_token
      repl_tbl_writeid_state scheduled_query_maintenance scheduled_query_poll scheduled_query_progress seed_txn_id
      seed_write_id setOption set_hadoop_jobid set_properties set_schema_version_state submit_for_cleanup unlock
      update_compaction_metrics_data update_compactor_state update_master_key update_transaction_statistics",
        Passthrough),
    ("alter_dataconnector create_dataconnector drop_dataconnector", Passthrough, legacy: Some(LegacyReturnType::Void)),
    ("cancel_delegation_token renew_delegation_token", Passthrough, uses_token_store: true),
    ("get_delegation_token", Passthrough, issues_token: true, uses_token_store: true),
];
