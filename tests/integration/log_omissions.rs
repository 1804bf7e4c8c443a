//! Writes that real metastores log late, inexactly or not at all.

use std::cell::Cell;
use std::collections::BTreeSet;

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::Testbed;
use metafront_test_support::objects::{
    build_database, build_partition, build_skip_statistics_context, build_statistics, build_table,
    get_entry, get_partition_values, get_string, get_strings, with_entry, with_field,
};

#[tokio::test]
async fn early_truncate_event_and_unlogged_remote_database_drop_cause_no_stale_read() {
    let testbed = Testbed::start("--hive 4.2 --db postgres --log");
    let proxy = testbed.start_proxy("").await;
    let (mut direct, mut reader) = (testbed.connect_client().await, proxy.connect_client());
    direct.call_ok("create_database", record! { 1: build_database("db") }).await;
    for round in 0..20 {
        let name = &format!("t{round}");
        let table_with_row_count =
            with_entry(&build_table(&testbed.warehouse, "db", name, &[]), &[9], "numRows", "7");
        direct.call_ok("create_table", record! { 1: table_with_row_count.clone() }).await;
        assert!(direct.alter_table("db", name, table_with_row_count).await.is_success());
        assert_eq!(get_entry(&reader.get_table("db", name).await, &[9], "numRows"), Some("7"));
        let is_truncated = Cell::new(false);
        let truncate = async {
            direct.call_ok("truncate_table", record! { 1: "db", 2: name.as_str() }).await;
            is_truncated.set(true);
        };
        let poll = async {
            while !is_truncated.get() {
                reader.get_table("db", name).await;
            }
        };
        tokio::join!(truncate, poll);
        assert_eq!(
            get_entry(&reader.get_table("db", name).await, &[9], "numRows"),
            Some("0"),
            "{name}"
        );
    }

    let connector = record! { 1: "source", 2: "postgres", 3: "jdbc:postgresql://127.0.0.1:1" };
    direct.call_ok("create_dataconnector_req", record! { 1: record! { 1: connector } }).await;
    let remote = record! { 1: "remote", 11: 2, 12: "source", 13: "public" };
    direct.call_ok("create_database", record! { 1: remote }).await;
    for exists in [true, true, false] {
        if !exists {
            direct.call_ok("drop_database", record! { 1: "remote", 2: false, 3: false }).await;
        }
        let reply = reader.call("get_database", record! { 1: "remote" }).await;
        let names = reader.call_ok("get_all_databases", record! {}).await;
        assert_eq!([reply.is_success(), get_strings(&names).contains(&"remote")], [exists; 2]);
    }
    assert_eq!(proxy.get_metric("log_in_force"), 1);
}

#[tokio::test]
async fn event_with_a_lossy_latin_1_partition_value_invalidates_the_partition() {
    let testbed = Testbed::start("--hive 3.1 --db mysql --collation utf8_bin --log");
    let proxy = testbed.start_proxy("").await;
    let (mut direct, mut reader) = (testbed.connect_client().await, proxy.connect_client());
    let table = build_table(&testbed.warehouse, "db", "t", &[("city", "string")]);
    direct.call_ok("create_database", record! { 1: build_database("db") }).await;
    direct.call_ok("create_table", record! { 1: table.clone() }).await;
    let cities = (1..1200).map(|number| format!("city {number}")).chain(["Москва".into()]);
    let partitions = cities.map(|city| build_partition(&table, &[&city]));
    direct.call_ok("add_partitions", record! { 1: Value::list(partitions) }).await;
    assert_eq!(proxy.warm("db", "t").await, 1200);

    let location = format!("{}/moved", get_string(&table, &[7, 2]));
    let moved = with_field(&build_partition(&table, &["Москва"]), &[6, 2], location);
    let alter = record! { 1: "db", 2: "t", 3: moved, 4: build_skip_statistics_context() };
    direct.call_ok("alter_partition_with_environment_context", alter).await;
    let message =
        testbed.execute_sql("SELECT MESSAGE FROM NOTIFICATION_LOG ORDER BY EVENT_ID DESC LIMIT 1");
    assert!(message.contains("??????"), "{message}");
    let partitions = reader.get_partitions("db", "t").await;
    let served =
        partitions.iter().find(|partition| get_partition_values(partition) == ["Москва"]).unwrap();
    assert!(get_string(served, &[6, 2]).ends_with("/moved"), "{served:?}");
    assert!(partitions == direct.get_partitions("db", "t").await);
}

/// Splits the `COLUMN_STATS_ACCURATE` parameter into its column names and its remaining JSON.
fn parse_accuracy(table: &Value) -> (BTreeSet<String>, serde_json::Value) {
    let flag = get_entry(table, &[9], "COLUMN_STATS_ACCURATE").unwrap_or("{}");
    let mut flag: serde_json::Value = serde_json::from_str(flag).unwrap();
    let columns = flag.as_object_mut().unwrap().remove("COLUMN_STATS").unwrap_or_default();
    (columns.as_object().into_iter().flat_map(|map| map.keys().cloned()).collect(), flag)
}

#[tokio::test]
async fn cached_table_never_overstates_accuracy_after_unlogged_statistics_writes() {
    for hive in ["2.3", "3.1"] {
        let testbed = Testbed::start(&format!("--hive {hive} --db postgres --log"));
        let proxy = testbed.start_proxy("").await;
        let (mut direct, mut reader) = (testbed.connect_client().await, proxy.connect_client());
        let table = build_table(&testbed.warehouse, "db", "t", &[]);
        direct.call_ok("create_database", record! { 1: build_database("db") }).await;
        direct.call_ok("create_table", record! { 1: table.clone() }).await;
        let build_update_arguments =
            |count| record! { 1: build_statistics("db", "t", None, count) };
        let aggregate = record! { 1: Value::list([build_statistics("db", "t", None, 9)]) };
        let get_statistics = record! { 1: record! { 1: "db", 2: "t", 3: Value::list(["id"]) } };
        let mut has_listed_column = false;
        for (method, arguments) in [
            ("alter_table", record! { 1: "db", 2: "t", 3: table.clone() }),
            ("update_table_column_statistics", build_update_arguments(3)),
            ("set_aggr_stats_for", record! { 1: aggregate }),
            ("delete_table_column_statistics", record! { 1: "db", 2: "t", 3: "id" }),
            ("update_table_column_statistics", build_update_arguments(4)),
            ("alter_table", record! { 1: "db", 2: "t", 3: table.clone() }),
        ] {
            direct.call_ok(method, arguments).await;
            let served = parse_accuracy(&reader.get_table("db", "t").await);
            let stored = parse_accuracy(&direct.get_table("db", "t").await);
            assert!(served.0.is_subset(&stored.0) && served.1 == stored.1, "{hive}: {method}");
            has_listed_column |= stored.0.contains("id");
            assert_eq!(
                reader.call_ok("get_table_statistics_req", get_statistics.clone()).await,
                direct.call_ok("get_table_statistics_req", get_statistics.clone()).await,
            );
        }
        assert!(has_listed_column);
    }
}
