//! A read that starts after a write through the proxy was acknowledged observes that write.

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::fake_metastore::Stage;
use metafront_test_support::objects::{build_database, build_partition, get_strings, with_field};

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn write_invalidates_every_spelling_of_table_name() {
    let spellings = [
        ("sales", "orders"),
        ("SALES", "Orders"),
        ("@hive#sales", "orders"),
        (" sales\t", "orders "),
    ];
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    for (round, (database, table)) in spellings.into_iter().enumerate() {
        let owner = Value::from(format!("owner {round}"));
        fixture.client
            .call_ok(
                "alter_table",
                record! { 1: database, 2: table, 3: with_field(&build_orders_table(), &[3], owner.clone()) },
            )
            .await;
        for (database, table) in spellings {
            assert_eq!(
                fixture.client.get_table(database, table).await.get_path(&[3]),
                Some(&owner)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn write_leaves_other_tables_cached() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.client.call_ok("create_table", record! { 1: build_sales_table("other") }).await;
    fixture.get_owner().await;
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1);
}

#[tokio::test(start_paused = true)]
async fn rename_invalidates_both_names_and_both_databases() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    for database in ["sales", "archive"] {
        fixture.client.call_ok("get_all_tables", record! { 1: database }).await;
    }
    fixture.get_owner().await;
    fixture.client
        .call_ok(
            "alter_table",
            record! { 1: "sales", 2: "orders", 3: with_field(&build_sales_table("old"), &[2], "archive") },
        )
        .await;
    assert!(!fixture.client.has_table("sales", "orders").await);
    assert_eq!(
        get_strings(&fixture.client.call_ok("get_all_tables", record! { 1: "sales" }).await),
        [""; 0]
    );
    assert_eq!(
        get_strings(&fixture.client.call_ok("get_all_tables", record! { 1: "archive" }).await),
        ["old"]
    );
}

#[tokio::test(start_paused = true)]
async fn recreated_table_has_no_old_partitions() {
    for (method, arguments) in [
        ("drop_table", record! { 1: "sales", 2: "orders" }),
        ("drop_database", record! { 1: "SALES", 3: true }),
    ] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(3).await;
        fixture.proxy.warm("sales", "orders").await;
        fixture.client.call_ok(method, arguments).await;
        assert!(!fixture.client.has_table("sales", "orders").await);
        assert!(
            !fixture.client.call("get_partitions", build_list_partitions_args()).await.is_success()
        );

        fixture.direct_client.call_ok("create_table", record! { 1: build_orders_table() }).await;
        fixture
            .direct_client
            .call_ok(
                "add_partition",
                record! { 1: with_field(&build_day_partition(1), &[6, 2], "file:/new") },
            )
            .await;
        fixture.assert_partitions_match().await;
    }
}

#[tokio::test(start_paused = true)]
async fn database_write_invalidates_database_and_database_list() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.client.call_ok("get_all_databases", record! {}).await;
    fixture.client.call_ok("get_database", record! { 1: "sales" }).await;
    let with_description = with_field(&build_database("sales"), &[2], "described");
    fixture
        .client
        .call_ok("alter_database", record! { 1: "sales", 2: with_description.clone() })
        .await;
    fixture.client.call_ok("create_database", record! { 1: build_database("hr") }).await;
    assert_eq!(
        fixture.client.call_ok("get_database", record! { 1: "sales" }).await,
        with_description
    );
    assert_eq!(
        get_strings(&fixture.client.call_ok("get_all_databases", record! {}).await),
        ["hr", "sales"]
    );
}

#[tokio::test(start_paused = true)]
async fn cascade_invalidates_every_partition() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.add_partitions(3).await;
    fixture.proxy.warm("sales", "orders").await;
    let with_new_columns = with_field(
        &build_orders_table(),
        &[7, 1],
        metafront_test_support::objects::build_columns(&[("only", "int")]),
    );
    fixture
        .client
        .call_ok(
            "alter_table_with_cascade",
            record! { 1: "sales", 2: "orders", 3: with_new_columns, 4: true },
        )
        .await;
    fixture.assert_partitions_match().await;
}

#[tokio::test(start_paused = true)]
async fn partition_exchange_invalidates_both_tables() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture
        .direct_client
        .call_ok("create_table", record! { 1: build_sales_table("staging") })
        .await;
    fixture
        .direct_client
        .call_ok(
            "add_partition",
            record! { 1: build_partition(&build_sales_table("staging"), &["7"]) },
        )
        .await;
    for name in ["orders", "staging"] {
        fixture.proxy.warm("sales", name).await;
    }
    let exchange = record! { 1: Value::map([("day", "7")]), 2: "sales", 3: "staging", 4: "sales", 5: "orders" };
    fixture.client.call_ok("exchange_partition", exchange).await;
    assert_eq!(fixture.client.get_partitions("sales", "staging").await.len(), 0);
    assert_eq!(fixture.client.get_partitions("sales", "orders").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn failed_write_invalidates_its_target() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.add_partitions(1).await;
    fixture.proxy.warm("sales", "orders").await;
    let partially_applied = fixture
        .client
        .call(
            "add_partitions",
            record! { 1: Value::list([build_day_partition(5), build_day_partition(0)]) },
        )
        .await;
    assert!(!partially_applied.is_success());
    assert_eq!(fixture.client.get_partitions("sales", "orders").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn write_during_fill_is_visible_to_next_read() {
    for reads_during_fill in [true, false] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        let mut breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Applied);
        let earlier_read = fixture.spawn_call("get_table_req", build_get_table_args());
        breakpoint.wait_until_reached().await;

        fixture.client.call_ok("alter_table", build_alter_owner_args("etl")).await;
        if reads_during_fill {
            assert_eq!(fixture.get_owner().await, "etl");
        }
        breakpoint.release();
        earlier_read.await.unwrap();
        assert_eq!(fixture.get_owner().await, "etl");
    }
}

#[tokio::test(start_paused = true)]
async fn write_completes_after_client_disconnects() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    let mut breakpoint = fixture.hms.set_breakpoint("alter_table", Stage::Received);
    let writer = fixture.spawn_call("alter_table", build_alter_owner_args("etl"));
    breakpoint.wait_until_reached().await;
    writer.abort();
    assert_eq!(fixture.get_owner().await, "owner");
    breakpoint.release();
    wait_until_idle().await;
    assert_eq!(fixture.get_owner().await, "etl");
}

#[tokio::test(start_paused = true)]
async fn target_of_unacknowledged_write_is_not_cached_during_quarantine() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.hms.set_breakpoint("alter_table", Stage::Received).close_connection();
    assert!(
        fixture.spawn_call("alter_table", build_alter_owner_args("late")).await.unwrap().is_none()
    );
    assert_eq!(fixture.get_owner().await, "owner");

    // Simulates HMS applying the write late.
    advance_seconds(30).await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("late")).await;
    assert_eq!(fixture.get_owner().await, "late");

    advance_seconds(31).await;
    fixture.hms.clear_calls();
    fixture.get_owner().await;
    fixture.get_owner().await;
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1);
}

#[tokio::test(start_paused = true)]
async fn unknown_method_flushes_cache_unless_it_cannot_have_written() {
    let known_to_hms = ["get_unknown_object", "classified", "unknown_write"];
    let config_toml = format!("{LONG_STALENESS_CONFIG}\nmethods.classified = 'pass'");
    let mut fixture = Fixture::with_members(1, &config_toml, |hms| {
        hms.stubbed_results.extend(known_to_hms.map(|name| (name, record! {})))
    })
    .await;
    fixture.get_owner().await;
    for (method, expected_flushes) in
        [("get_unknown_object", 0), ("classified", 0), ("unknown_to_hms", 0), ("unknown_write", 1)]
    {
        assert_eq!(
            fixture.client.call(method, record! {}).await.is_unknown_method(),
            method == "unknown_to_hms"
        );
        fixture.get_owner().await;
        assert_eq!(fixture.hms.count_calls("get_table_req"), 1 + expected_flushes, "{method}");
        assert_eq!(
            fixture.proxy.get_metric("flushes_total unknown_method"),
            expected_flushes as u64
        );
    }
}
