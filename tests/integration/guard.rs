//! The write guard on alter calls that differ between Hive versions or resemble a lost update.

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::{
    build_database, build_partition, build_table, get_entry, get_string, with_entry, with_field,
};
use metafront_test_support::{Client, InProcessProxy, Testbed, decode_body};

#[tokio::test]
async fn write_guard_rejects_stale_alters_and_allows_function_replacement() {
    for hive in ["2.3", "4.2"] {
        let testbed = Testbed::start(&format!("--hive {hive} --db postgres"));
        let proxy = testbed.start_proxy("cache.max_staleness = '10m'").await;
        let (mut direct, mut proxied) = (testbed.connect_client().await, proxy.connect_client());
        let function =
            record! { 1: "f", 2: "db", 3: "a.Old", 4: "ann", 5: 1, 7: 1, 8: Value::List(vec![]) };
        direct.call_ok("create_database", record! { 1: build_database("db") }).await;
        direct.call_ok("create_function", record! { 1: function.clone() }).await;
        let (database_key, function_key) = (|| record! { 1: "db" }, || record! { 1: "db", 2: "f" });
        let original = proxied.call_ok("get_database", database_key()).await;
        proxied.call_ok("get_function", function_key()).await;
        direct
            .call_ok(
                "alter_database",
                with_field(&database_key(), &[2], with_entry(&original, &[4], "a", "1")),
            )
            .await;
        direct
            .call_ok(
                "alter_function",
                with_field(&function_key(), &[3], with_field(&function, &[3], "a.New")),
            )
            .await;

        for is_stale in [true, false] {
            let changed =
                with_entry(&proxied.call_ok("get_database", database_key()).await, &[4], "b", "2");
            let reply =
                proxied.call("alter_database", with_field(&database_key(), &[2], changed)).await;
            assert_eq!(
                reply.is_success(),
                !is_stale,
                "{hive}: {:?}",
                reply.get_exception_message()
            );
            assert!(
                !is_stale
                    || get_string(&decode_body(&reply), &[1, 1]).contains("db: its parameter")
            );

            let changed =
                with_field(&proxied.call_ok("get_function", function_key()).await, &[4], "bob");
            let reply =
                proxied.call("alter_function", with_field(&function_key(), &[3], changed)).await;
            assert_eq!(
                reply.is_success(),
                !is_stale,
                "{hive}: {:?}",
                reply.get_exception_message()
            );
            assert!(
                !is_stale || get_string(&decode_body(&reply), &[2, 1]).contains("db.f: its class")
            );
        }
        let stored = direct.call_ok("get_database", database_key()).await;
        assert_eq!(["a", "b"].map(|key| get_entry(&stored, &[4], key)), [Some("1"), Some("2")]);
        assert_eq!(
            get_string(&direct.call_ok("get_function", function_key()).await, &[3]),
            "a.New"
        );

        check_increments_with_a_connection_per_call(&testbed, &proxy).await;
        check_function_replacement_is_allowed(&mut direct, &mut proxied).await;
        check_stale_alter_is_rejected_after_two_renames(&testbed, &mut direct, &mut proxied).await;
    }
}

/// A direct writer adds 100 to a table parameter. A client that opens a connection for each call,
/// as Trino does, then adds 1, and retries once if the write guard rejects the write.
async fn check_increments_with_a_connection_per_call(testbed: &Testbed, proxy: &InProcessProxy) {
    let mut direct = testbed.connect_client().await;
    for key in ["numRows", "counter"] {
        let counter_table =
            with_entry(&build_table(&testbed.warehouse, "db", key, &[]), &[9], key, "0");
        direct.call_ok("create_table", record! { 1: counter_table.clone() }).await;
        assert!(direct.alter_table("db", key, counter_table).await.is_success());
        let get_count =
            |table: &Value| get_entry(table, &[9], key).unwrap().parse::<u32>().unwrap();
        let add_to_count = |table: Value, amount: u32| {
            with_entry(&table, &[9], key, &(get_count(&table) + amount).to_string())
        };
        for _ in 0..10 {
            proxy.connect_client().get_table("db", key).await;
            let current = direct.get_table("db", key).await;
            assert!(direct.alter_table("db", key, add_to_count(current, 100)).await.is_success());
            let mut retries = 0..1;
            loop {
                let returned_table = proxy.connect_client().get_table("db", key).await;
                let reply = proxy
                    .connect_client()
                    .alter_table("db", key, add_to_count(returned_table, 1))
                    .await;
                let Some(message) = reply.get_exception_message() else { break };
                assert!(message.contains(key) && retries.next().is_some(), "{message}");
            }
        }
        assert_eq!(get_count(&direct.get_table("db", key).await), 1010, "{key}");
    }
}

async fn check_function_replacement_is_allowed(direct: &mut Client, proxied: &mut Client) {
    let build_function = |jar: &str| {
        let resources = Value::list([record! { 1: 1, 2: jar }]);
        record! { 1: "g", 2: "db", 3: "a.G", 5: 1, 7: 1, 8: resources }
    };
    let function_key = record! { 1: "db", 2: "g" };
    direct.call_ok("create_function", record! { 1: build_function("v1.jar") }).await;
    proxied.call_ok("get_function", function_key.clone()).await;
    proxied.call_ok("get_function", function_key.clone()).await;
    direct
        .call_ok("alter_function", with_field(&function_key, &[3], build_function("v2.jar")))
        .await;
    // A write to any function invalidates the cached replies of all functions.
    proxied.call_ok("drop_function", record! { 1: "db", 2: "f" }).await;
    proxied.call_ok("get_function", function_key.clone()).await;
    proxied
        .call_ok("alter_function", with_field(&function_key, &[3], build_function("v3.jar")))
        .await;
}

async fn check_stale_alter_is_rejected_after_two_renames(
    testbed: &Testbed,
    direct: &mut Client,
    proxied: &mut Client,
) {
    let table = build_table(&testbed.warehouse, "db", "t", &[("n", "int")]);
    proxied.call_ok("create_table", record! { 1: table.clone() }).await;
    proxied.call_ok("add_partition", record! { 1: build_partition(&table, &["1"]) }).await;
    let build_alter_arguments = |partition| record! { 1: "db", 2: "t", 3: partition };
    let original = proxied.get_partitions("db", "t").await.remove(0);
    direct
        .call_ok(
            "alter_partition",
            build_alter_arguments(with_entry(&original, &[7], "other", "1")),
        )
        .await;
    let stale = proxied.get_partitions("db", "t").await.remove(0);
    for (from, to) in [("t", "renamed"), ("renamed", "t")] {
        let renamed = with_field(&proxied.get_table("db", from).await, &[1], to);
        assert!(proxied.alter_table("db", from, renamed).await.is_success());
    }
    assert_eq!(get_entry(&stale, &[7], "other"), None);
    let reply = proxied.call("alter_partition", build_alter_arguments(stale)).await;
    let message = reply
        .get_exception_message()
        .expect("the write guard must reject the stale alter_partition");
    assert!(message.contains("was changed by another writer"), "{message}");
    let stored = direct.get_partitions("db", "t").await.remove(0);
    assert_eq!(get_entry(&stored, &[7], "other"), Some("1"));
}
