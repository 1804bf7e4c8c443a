//! A Hive 3 client that reaches Hive 4 through the bridge, with Hive 3.1 as the test oracle.

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::{
    build_database, build_partition, build_table, get_entry, get_partition_values, get_string,
    with_entry, with_field,
};
use metafront_test_support::{Client, Testbed};

const STRING_VALUES: [&str; 11] =
    ["a_b", "axb", "a.b", "a%b", "a/b", "aZZ2Fb", "a*b", "ab", "A_B", "a\\b", "b"];
const FILTERS: [&str; 15] = [
    r#"s like "a.*""#,
    r#"s like ".*_.*""#,
    r#"s like "a%.*""#,
    r#"s like "a.b.*""#,
    r#"s like "a\..*""#,
    r#"s like "a\b.*""#,
    r#"s like "a/.*" or s like "A.*""#,
    r#"s like "a*.*""#,
    r#"s != "a_b""#,
    r#"(s != "a/b" and "a%b" != s)"#,
    "n = 1",
    "(2 = n or n = 1) and s = 'ab'",
    "n != 1",
    r#"timestamp = "t""#,
    r#"s = "a_b""#,
];

async fn create_tables(testbed: &Testbed, client: &mut Client) {
    let keys = [("n", "int"), ("s", "string"), ("timestamp", "string")];
    client.call_ok("create_database", record! { 1: build_database("db") }).await;
    for (name, numbers) in [("plain", ["1", "2"]), ("padded", ["01", "2"])] {
        let table = build_table(&testbed.warehouse, "db", name, &keys);
        let partitions = STRING_VALUES
            .iter()
            .flat_map(|value| numbers.map(|n| build_partition(&table, &[n, value, "t"])));
        client.call_ok("create_table", record! { 1: table.clone() }).await;
        client.call_ok("add_partitions", record! { 1: Value::list(partitions) }).await;
    }
}

async fn collect_listings(client: &mut Client) -> Vec<String> {
    let mut listings = Vec::new();
    for name in ["plain", "padded"] {
        client.call_ok("get_table", record! { 1: "db", 2: name }).await;
        let filters = FILTERS.map(|filter| ("get_partitions_by_filter", Value::from(filter)));
        let specs = ["a_b", "a/b"].map(|value| ("get_partitions_ps", Value::list(["", value, ""])));
        for (method, selector) in filters.into_iter().chain(specs) {
            let partitions = client
                .call_ok(method, record! { 1: "db", 2: name, 3: selector.clone(), 4: -1i16 })
                .await;
            let mut rows: Vec<_> = partitions.items().iter().map(get_partition_values).collect();
            rows.sort();
            listings.push(format!("{name} {selector:?}: {rows:?}"));
        }
        let arguments = record! { 1: "db", 2: name, 3: Value::list(["2", "a_b", ""]), 4: 1i16 };
        let limited = client.call_ok("get_partitions_ps", arguments).await;
        listings.push(format!(
            "{:?}",
            Vec::from_iter(limited.items().iter().map(get_partition_values))
        ));
    }
    listings
}

async fn check_removed_methods_match_their_replacements(proxied: &mut Client, direct: &mut Client) {
    let plain = direct.get_table("db", "plain").await;
    assert_eq!(proxied.call_ok("get_table", record! { 1: "@hive#DB", 2: "plain" }).await, plain);
    let arguments = record! { 1: "db", 2: Value::list(["plain", "absent"]) };
    assert_eq!(proxied.call_ok("get_table_objects_by_name", arguments).await, Value::list([plain]));
    let not_found_reply = proxied.call("get_table", record! { 1: "db", 2: "absent" }).await;
    assert_eq!(not_found_reply.body().get_single_field().unwrap().0, 2);

    let connector = record! { 1: "other", 2: "postgres", 3: "jdbc:postgresql://127.0.0.1/none" };
    proxied.call_ok("create_dataconnector", record! { 1: connector.clone() }).await;
    proxied
        .call_ok(
            "alter_dataconnector",
            record! { 1: "other", 2: with_field(&connector, &[4], "new") },
        )
        .await;
    let stored =
        direct.call_ok("get_dataconnector_req", record! { 1: record! { 1: "other" } }).await;
    assert_eq!(get_string(&stored, &[4]), "new");
    proxied.call_ok("drop_dataconnector", record! { 1: "other", 2: false, 3: false }).await;
    assert_eq!(direct.call_ok("get_dataconnectors", record! {}).await.items(), []);
}

async fn check_renamed_spark_table_path_matches_its_location(
    warehouse: &str,
    proxied: &mut Client,
    direct: &mut Client,
) {
    let original = with_field(&build_table(warehouse, "db.db", "made", &[]), &[2], "db");
    let original = with_field(
        &with_field(&original, &[12], "MANAGED_TABLE"),
        &[9],
        Value::map([("spark.sql.create.version", "4.0.1")]),
    );
    proxied
        .call_ok(
            "create_table",
            record! { 1: with_entry(&original, &[7, 7, 3], "path", get_string(&original, &[7, 2])) },
        )
        .await;
    let returned_table = proxied.call_ok("get_table", record! { 1: "db", 2: "made" }).await;
    assert_eq!(
        (get_string(&returned_table, &[12]), get_entry(&returned_table, &[9], "EXTERNAL")),
        ("MANAGED_TABLE", None)
    );

    let renamed = with_entry(
        &with_field(&returned_table, &[1], "renamed"),
        &[7, 7, 3],
        "path",
        "file:/a/guess",
    );
    assert!(proxied.alter_table("db", "made", renamed).await.is_success());
    let stored = direct.get_table("db", "renamed").await;
    assert_eq!(
        (get_string(&stored, &[12]), get_entry(&stored, &[9], "EXTERNAL")),
        ("EXTERNAL_TABLE", Some("TRUE"))
    );
    assert_eq!(get_entry(&stored, &[7, 7, 3], "path"), Some(get_string(&stored, &[7, 2])));
    assert!(get_string(&stored, &[7, 2]).ends_with("/renamed"));

    let returned_table = proxied.call_ok("get_table", record! { 1: "db", 2: "renamed" }).await;
    let without_purge = with_entry(&returned_table, &[9], "external.table.purge", "false");
    assert!(proxied.alter_table("db", "renamed", without_purge).await.is_success());
    assert_eq!(get_string(&direct.get_table("db", "renamed").await, &[12]), "EXTERNAL_TABLE");
}

#[tokio::test]
async fn bridge_returns_the_same_results_on_hive_4_as_hive_3() {
    let oracle = Testbed::start("--hive 3.1 --db postgres");
    let mut oracle_client = oracle.connect_client().await;
    create_tables(&oracle, &mut oracle_client).await;
    let expected = collect_listings(&mut oracle_client).await;
    drop(oracle);

    for hive in ["4.0", "4.2"] {
        let testbed = Testbed::start(&format!("--hive {hive} --db postgres"));
        let mut direct = testbed.connect_client().await;
        create_tables(&testbed, &mut direct).await;
        for settings in ["cache.mode = 'off'", "cache.max_staleness = '10m'"] {
            let proxy = testbed.start_proxy(settings).await;
            proxy.warm("db", "plain").await;
            proxy.warm("db", "padded").await;
            for (actual, expected) in
                collect_listings(&mut proxy.connect_client()).await.iter().zip(&expected)
            {
                assert_eq!(actual, expected, "on {hive} with {settings}");
            }
            let hit_count = proxy.get_metric("calls_total get_partitions_by_filter hit");
            assert_eq!(hit_count > 0, settings.contains("staleness"));
        }
        let proxy = testbed.start_proxy("").await;
        let mut proxied = proxy.connect_client();
        check_removed_methods_match_their_replacements(&mut proxied, &mut direct).await;
        check_renamed_spark_table_path_matches_its_location(
            &testbed.warehouse,
            &mut proxied,
            &mut direct,
        )
        .await;
    }
}
