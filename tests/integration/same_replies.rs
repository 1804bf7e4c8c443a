//! After each kind of write, every cached read returns the same reply from the proxy as from HMS.

use metafront::hms::{Class, Dialect, Method};
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::{
    build_database, build_partition, build_statistics, build_table, with_entry, with_field,
};
use metafront_test_support::{Client, Testbed, decode_body};

pub fn build_reads() -> Vec<(&'static str, Value)> {
    let wrap_request = |fields| record! { 1: fields };
    let build_catalog_request = || wrap_request(record! { 1: "hive", 2: "db", 3: "t" });
    let (column_names, partition_names) = (|| Value::list(["id"]), || Value::list(["k=1"]));
    vec![
        ("get_all_databases", record! {}),
        ("get_databases", record! { 1: "d*" }),
        ("get_database", record! { 1: "DB" }),
        ("get_database_req", wrap_request(record! { 1: "db", 2: "hive" })),
        ("get_all_tables", record! { 1: "db" }),
        ("get_tables", record! { 1: "db", 2: "*" }),
        ("get_tables_by_type", record! { 1: "db", 2: ".*", 3: "EXTERNAL_TABLE" }),
        ("get_table_meta", record! { 1: "*", 2: "t", 3: Value::List(vec![]) }),
        (
            "get_table_names_by_filter",
            record! { 1: "db", 2: "hive_filter_field_owner__ = \"owner\"", 3: -1i16 },
        ),
        ("get_table", record! { 1: "db", 2: "T" }),
        ("get_table_req", wrap_request(record! { 1: "db", 2: "t" })),
        ("get_table_req", wrap_request(record! { 1: "db", 2: "renamed" })),
        ("get_table_objects_by_name_req", wrap_request(record! { 1: "db", 2: Value::list(["t"]) })),
        ("get_all_functions", record! {}),
        ("get_functions", record! { 1: "db", 2: "*" }),
        ("get_function", record! { 1: "db", 2: "f" }),
        ("get_primary_keys", wrap_request(record! { 1: "db", 2: "t" })),
        ("get_foreign_keys", wrap_request(record! { 1: "db", 2: "t", 3: "db", 4: "child" })),
        ("get_not_null_constraints", build_catalog_request()),
        (
            "get_table_statistics_req",
            wrap_request(record! { 1: "db", 2: "child", 3: column_names(), 6: "hive" }),
        ),
        (
            "get_partitions_statistics_req",
            wrap_request(
                record! { 1: "db", 2: "t", 3: column_names(), 4: partition_names(), 7: "hive" },
            ),
        ),
        ("get_partitions", record! { 1: "db", 2: "t", 3: -1i16 }),
        ("get_partitions", record! { 1: "db", 2: "exchange_target", 3: -1i16 }),
        ("get_partition_names", record! { 1: "db", 2: "t", 3: -1i16 }),
        ("get_partition", record! { 1: "db", 2: "t", 3: Value::list(["1"]) }),
        ("get_partitions_by_filter", record! { 1: "db", 2: "t", 3: "k > \"0\"", 4: -1i16 }),
        ("get_partitions_by_filter", record! { 1: "db", 2: "t", 3: "k > \"_\"", 4: -1i16 }),
    ]
}

/// Returns every kind of write, each with the first Hive version that logs it. In this order, every
/// write succeeds and the last one restores the initial state.
pub fn build_writes(warehouse: &str) -> Vec<(&'static str, Value, Option<Dialect>)> {
    use Dialect::{Hive2, Hive3, Hive4};
    let build_managed_table = |name| {
        with_field(
            &with_field(
                &build_table(warehouse, "db", name, &[("k", "string")]),
                &[12],
                "MANAGED_TABLE",
            ),
            &[9],
            Value::map([("a", "b")]),
        )
    };
    let (base_table, exchange_target, child) = (
        build_managed_table("t"),
        build_managed_table("exchange_target"),
        build_table(warehouse, "db", "child", &[]),
    );
    let build_function = |class: &str| record! { 1: "f", 2: "db", 3: class, 4: "owner", 5: 1, 7: 1, 8: Value::List(vec![]) };
    let build_constraint_request = |mut key: Value, first_flag_id: i16| {
        (first_flag_id..first_flag_id + 3).for_each(|id| key.set_path(&[id], false));
        record! { 1: record! { 1: Value::list([key]) } }
    };
    let build_arguments = |value: Value| record! { 1: "db", 2: "t", 3: value };
    let build_context = metafront_test_support::objects::build_skip_statistics_context;
    let with_extra_column = with_field(
        &base_table,
        &[7, 1],
        metafront_test_support::objects::build_columns(&[
            ("id", "bigint"),
            ("note", "string"),
            ("more", "int"),
        ]),
    );
    let build_moved_partition = |value| {
        with_field(
            &build_partition(&base_table, &[value]),
            &[6, 2],
            format!("{warehouse}/moved/{value}"),
        )
    };
    vec![
        ("create_database", record! { 1: build_database("db") }, Some(Hive2)),
        (
            "alter_database",
            record! { 1: "db", 2: with_entry(&with_field(&build_database("db"), &[3], format!("{warehouse}/db.db")), &[4], "a", "b") },
            Some(Hive3),
        ),
        ("create_table", record! { 1: base_table.clone() }, Some(Hive2)),
        ("create_table", record! { 1: exchange_target }, Some(Hive2)),
        ("create_table", record! { 1: child.clone() }, Some(Hive2)),
        ("add_partition", record! { 1: build_partition(&base_table, &["1"]) }, Some(Hive2)),
        (
            "add_partitions",
            record! { 1: Value::list(["2", "3", "4"].map(|value| build_partition(&base_table, &[value]))) },
            Some(Hive2),
        ),
        (
            "add_partitions_req",
            record! { 1: record! { 1: "db", 2: "t", 3: Value::list([build_partition(&base_table, &["5"])]), 4: true } },
            Some(Hive2),
        ),
        ("append_partition", build_arguments(Value::list(["6"])), Some(Hive2)),
        (
            "alter_partition_with_environment_context",
            with_field(&build_arguments(build_moved_partition("1")), &[4], build_context()),
            Some(Hive2),
        ),
        (
            "alter_partitions_with_environment_context",
            with_field(
                &build_arguments(Value::list([
                    build_moved_partition("2"),
                    build_moved_partition("3"),
                ])),
                &[4],
                build_context(),
            ),
            Some(Hive2),
        ),
        (
            "rename_partition",
            with_field(
                &build_arguments(Value::list(["4"])),
                &[4],
                with_field(&build_partition(&base_table, &["4"]), &[1], Value::list(["7"])),
            ),
            Some(Hive2),
        ),
        (
            "exchange_partition",
            record! { 1: Value::map([("k", "5")]), 2: "db", 3: "t", 4: "db", 5: "exchange_target" },
            Some(Hive2),
        ),
        (
            "drop_partition",
            with_field(&build_arguments(Value::list(["2"])), &[4], true),
            Some(Hive2),
        ),
        (
            "drop_partitions_req",
            record! { 1: build_arguments(record! { 1: Value::list(["k=3"]) }) },
            Some(Hive2),
        ),
        ("alter_table", build_arguments(with_field(&base_table, &[3], "another")), Some(Hive2)),
        (
            "alter_table_with_cascade",
            with_field(&build_arguments(with_extra_column.clone()), &[4], true),
            Some(Hive2),
        ),
        (
            "update_partition_column_statistics",
            record! { 1: build_statistics("db", "t", Some("k=1"), 3) },
            Some(Hive4),
        ),
        (
            "update_table_column_statistics",
            record! { 1: build_statistics("db", "child", None, 4) },
            Some(Hive4),
        ),
        (
            "delete_partition_column_statistics",
            record! { 1: "db", 2: "t", 3: "k=1", 4: "id", 5: "hive" },
            Some(Hive4),
        ),
        (
            "add_primary_key",
            build_constraint_request(record! { 1: "db", 2: "t", 3: "id", 4: 1, 5: "pk" }, 6),
            Some(Hive4),
        ),
        (
            "add_foreign_key",
            build_constraint_request(
                record! { 1: "db", 2: "t", 3: "id", 4: "db", 5: "child", 6: "id", 7: 1, 8: 0, 9: 0, 10: "fk", 11: "pk" },
                12,
            ),
            Some(Hive4),
        ),
        ("drop_constraint", record! { 1: record! { 1: "db", 2: "child", 3: "fk" } }, Some(Hive4)),
        ("drop_constraint", record! { 1: build_arguments("pk".into()) }, Some(Hive4)),
        ("create_function", record! { 1: build_function("a.F") }, None),
        ("alter_function", record! { 1: "db", 2: "f", 3: build_function("a.G") }, None),
        ("drop_function", record! { 1: "db", 2: "f" }, None),
        (
            "alter_table",
            record! { 1: "db", 2: "child", 3: with_field(&child, &[1], "renamed") },
            Some(Hive2),
        ),
        ("drop_table", record! { 1: "db", 2: "t", 3: true }, Some(Hive2)),
        ("drop_database", record! { 1: "db", 2: true, 3: true }, Some(Hive2)),
    ]
}

/// Sends each read on both connections, and describes each pair of replies that differ.
pub async fn find_differences(
    proxied: &mut Client,
    direct: &mut Client,
    reads: &[(&'static str, Value)],
) -> Vec<String> {
    let mut differences = Vec::new();
    for (method, arguments) in reads {
        let actual = decode_body(&proxied.call(method, arguments.clone()).await);
        let reply = direct.call(method, arguments.clone()).await;
        let mut expected = decode_body(&reply);
        // Where Hive 4 lacks `get_table`, the bridge must return the result of `get_table_req`.
        if *method == "get_table" && reply.is_unknown_method() {
            expected =
                decode_body(&direct.call("get_table_req", record! { 1: arguments.clone() }).await);
            if let Some(table) = expected.get_path(&[0, 1]).cloned() {
                expected.set_path(&[0], table);
            }
        }
        if actual != expected {
            differences.push(format!("{method}: proxy {actual:?}, HMS {expected:?}"));
        }
    }
    differences
}

async fn compare_replies_after_writes(hive: &str) {
    let testbed = Testbed::start(&format!("--hive {hive} --db postgres"));
    let proxy = testbed.start_proxy("cache.max_staleness = '10m'").await;
    let (mut proxied, mut direct) = (
        proxy.connect_client().with_user("ann").await,
        testbed.connect_client().await.with_user("ann").await,
    );
    for (method, arguments, _) in build_writes(&testbed.warehouse) {
        proxied.call_ok(method, arguments).await;
        for _ in 0..2 {
            assert_eq!(
                find_differences(&mut proxied, &mut direct, &build_reads()).await,
                [""; 0],
                "after {method}"
            );
        }
    }
    assert_eq!(proxy.get_metric("flushes_total"), 0);
    for (method, _) in build_reads() {
        assert!(matches!(Method::from_name(method).unwrap().class, Class::Read(_)));
        let is_unknown_method = direct
            .call(method, build_reads().into_iter().find(|read| read.0 == method).unwrap().1)
            .await
            .is_unknown_method();
        assert!(
            is_unknown_method || proxy.get_metric(&format!("calls_total {method} hit")) > 0,
            "{method} had no cache hit"
        );
    }
}

#[tokio::test]
async fn replies_match_hms_on_hive_2_3() {
    compare_replies_after_writes("2.3").await;
}

#[tokio::test]
async fn replies_match_hms_on_hive_3_1() {
    compare_replies_after_writes("3.1").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn replies_match_hms_on_hive_4_0() {
    compare_replies_after_writes("4.0").await;
}

#[tokio::test]
async fn replies_match_hms_on_hive_4_2() {
    compare_replies_after_writes("4.2").await;
}

#[tokio::test]
async fn user_denied_by_storage_based_authorization_gets_no_cached_data() {
    const SECURITY: &str = "org.apache.hadoop.hive.ql.security";
    let testbed = Testbed::start(&format!(
        "--hive 2.3 --db postgres --set \
         hive.metastore.pre.event.listeners={SECURITY}.authorization.AuthorizationPreEventListener \
         hive.security.metastore.authorization.manager={SECURITY}.authorization.StorageBasedAuthorizationProvider \
         hive.security.metastore.authenticator.manager={SECURITY}.HadoopDefaultMetastoreAuthenticator"
    ));
    let (mut owner, base_table) = (
        testbed.connect_client().await,
        build_table(&testbed.warehouse, "db", "t", &[("k", "string")]),
    );
    owner.call_ok("create_database", record! { 1: build_database("db") }).await;
    owner.call_ok("create_table", record! { 1: base_table.clone() }).await;
    owner.call_ok("add_partitions", record! { 1: Value::list((0..120).map(|number| build_partition(&base_table, &[&number.to_string()]))) }).await;
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    std::fs::set_permissions(
        format!("{}/db/t", testbed.warehouse.trim_start_matches("file://")),
        owner_only,
    )
    .unwrap();

    for settings in ["", "cache.max_staleness = '10m'"] {
        let proxy = testbed.start_proxy(settings).await;
        let (mut proxied, mut direct) = (
            proxy.connect_client().with_user("eve").await,
            testbed.connect_client().await.with_user("eve").await,
        );
        assert!(!direct.has_table("db", "t").await);
        for _ in 0..3 {
            assert_eq!(
                find_differences(&mut proxy.connect_client(), &mut owner, &build_reads()).await,
                [""; 0]
            );
            assert_eq!(find_differences(&mut proxied, &mut direct, &build_reads()).await, [""; 0]);
        }
        assert!(settings.is_empty() || proxy.get_metric("calls_total get_partitions hit") > 0);
    }
}
