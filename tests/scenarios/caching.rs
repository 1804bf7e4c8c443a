//! Which replies are cached, for how long, and which are uncacheable.

use metafront::hms::Dialect;
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::fake_metastore::Stage;
use metafront_test_support::objects::{build_database, with_entry, with_field};

use crate::fixture::*;

/// Sends the same call twice, and returns how many of the two reach the metastore.
async fn count_misses_of_two_calls(fixture: &mut Fixture, method: &str, arguments: Value) -> usize {
    let initial_count = fixture.hms.count_calls(method);
    for _ in 0..2 {
        fixture.client.call(method, arguments.clone()).await;
        wait_until_idle().await;
    }
    fixture.hms.count_calls(method) - initial_count
}

#[tokio::test(start_paused = true)]
async fn concurrent_identical_misses_send_one_upstream_call() {
    let fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    let breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Received);
    let reads: Vec<_> =
        (0..100).map(|_| fixture.spawn_call("get_table_req", build_get_table_args())).collect();
    wait_until_idle().await;
    breakpoint.release();
    for read in reads {
        assert!(read.await.unwrap().unwrap().is_success());
    }
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1);
}

#[tokio::test(start_paused = true)]
async fn stalled_client_does_not_block_other_readers_of_its_fill() {
    let mut fixture = Fixture::with_members(1, SHORT_STALENESS_CONFIG, |hms| {
        drop(hms.stubbed_results.insert("get_all_functions", Value::Bytes(vec![1; 4 << 20])))
    })
    .await;
    let mut stalled_client = fixture.proxy.connect_client();
    let call = stalled_client.build_call("get_all_functions", &record! {});
    stalled_client.send(&call.bytes).await.unwrap();
    wait_until_idle().await;
    let shared_reply = fixture.client.call("get_all_functions", record! {}).await;
    assert_eq!(fixture.hms.count_calls("get_all_functions"), 1);
    assert!(stalled_client.receive().await.unwrap().bytes == shared_reply.bytes);
}

#[tokio::test(start_paused = true)]
async fn direct_write_is_visible_within_max_staleness() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    advance_seconds(1).await;
    assert_eq!(fixture.get_owner().await, "owner");
    advance_seconds(1).await;
    assert_eq!(fixture.get_owner().await, "etl");
}

#[tokio::test(start_paused = true)]
async fn entry_age_is_measured_from_fetch_start() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    let mut breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Applied);
    let slow_read = fixture.spawn_call("get_table_req", build_get_table_args());
    breakpoint.wait_until_reached().await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    advance_seconds(2).await;
    breakpoint.release();
    slow_read.await.unwrap();
    assert_eq!(fixture.get_owner().await, "etl");
}

#[tokio::test(start_paused = true)]
async fn not_found_is_not_cached() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    assert!(!fixture.client.has_table("sales", "new").await);
    let by_names_args = record! { 1: "sales", 2: Value::list(["orders", "new"]) };
    assert_eq!(
        count_misses_of_two_calls(&mut fixture, "get_table_objects_by_name", by_names_args).await,
        2
    );
    fixture.direct_client.call_ok("create_table", record! { 1: build_sales_table("new") }).await;
    assert!(fixture.client.has_table("sales", "new").await);
}

#[tokio::test(start_paused = true)]
async fn iceberg_tables_are_never_cached() {
    for (key, value) in [
        ("metadata_location", "s3://m0.json"),
        ("table_type", "ICEBERG"),
        ("table_type", "iceberg-view"),
        ("storage_handler", "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler"),
    ] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        let iceberg = with_entry(&build_orders_table(), &[9], key, value);
        fixture
            .direct_client
            .call_ok("alter_table", record! { 1: "sales", 2: "orders", 3: iceberg })
            .await;
        let by_names_args = record! { 1: "sales", 2: Value::list(["orders"]) };
        assert_eq!(
            count_misses_of_two_calls(&mut fixture, "get_table_req", build_get_table_args()).await,
            2
        );
        assert_eq!(
            count_misses_of_two_calls(
                &mut fixture,
                "get_table",
                record! { 1: "sales", 2: "orders" }
            )
            .await,
            2
        );
        assert_eq!(
            count_misses_of_two_calls(&mut fixture, "get_table_objects_by_name", by_names_args)
                .await,
            2
        );
    }
}

#[tokio::test(start_paused = true)]
async fn iceberg_read_does_not_join_earlier_fill() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    let build_commit_args = |metadata_location| record! { 1: "sales", 2: "orders", 3: with_entry(&with_field(&build_orders_table(), &[3], metadata_location), &[9], "metadata_location", metadata_location) };
    fixture.direct_client.call_ok("alter_table", build_commit_args("m0")).await;
    let mut breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Applied);
    fixture.spawn_call("get_table_req", build_get_table_args());
    breakpoint.wait_until_reached().await;

    fixture.direct_client.call_ok("alter_table", build_commit_args("m1")).await;
    let (owner, ()) = tokio::join!(fixture.get_owner(), async {
        wait_until_idle().await;
        breakpoint.release();
    });
    assert_eq!(owner, "m1");
}

#[tokio::test(start_paused = true)]
async fn caller_dependent_partitions_are_never_cached() {
    for parameter in ["transactional", "PARTITION_LEVEL_PRIVILEGE", "repl.last.id"] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(1500).await;
        fixture.direct_client.call_ok("alter_table", record! { 1: "sales", 2: "orders", 3: with_entry(&build_orders_table(), &[9], parameter, "TRUE") }).await;
        count_misses_of_two_calls(&mut fixture, "get_partitions", build_list_partitions_args())
            .await;
        assert_eq!(fixture.hms.count_full_listings(), 2);
        assert_eq!(
            count_misses_of_two_calls(&mut fixture, "get_partition", build_partition_args(1)).await,
            2
        );
    }
}

#[tokio::test(start_paused = true)]
async fn requests_with_write_ids_are_never_cached() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    assert_eq!(
        count_misses_of_two_calls(
            &mut fixture,
            "get_table_req",
            with_field(&build_get_table_args(), &[1, 6], "sales.orders:5:5::")
        )
        .await,
        2
    );
}

#[tokio::test(start_paused = true)]
async fn tables_of_remote_database_are_never_cached() {
    let mut fixture =
        Fixture::with_members(1, LONG_STALENESS_CONFIG, |hms| hms.dialect = Dialect::Hive4).await;
    assert_eq!(
        count_misses_of_two_calls(&mut fixture, "get_table_req", build_get_table_args()).await,
        1
    );

    fixture
        .direct_client
        .call_ok("create_database", record! { 1: with_field(&build_database("mysql"), &[11], 2) })
        .await;
    fixture
        .direct_client
        .call_ok("create_table", record! { 1: with_field(&build_orders_table(), &[2], "mysql") })
        .await;
    assert_eq!(
        count_misses_of_two_calls(
            &mut fixture,
            "get_table_req",
            with_field(&build_get_table_args(), &[1, 1], "mysql")
        )
        .await,
        2
    );
    assert_eq!(
        count_misses_of_two_calls(&mut fixture, "get_all_tables", record! { 1: "mysql" }).await,
        2
    );
}

#[tokio::test(start_paused = true)]
async fn first_matching_cache_rule_applies() {
    let rules = "rules = [{ match = 'Sales.hot_*', ttl = '5s' }, { match = 'sales.orders' }, { match = '*', cache = false }]";
    let mut fixture = Fixture::new(&format!("[cache]\nmax_staleness = '10m'\n{rules}")).await;
    for name in ["hot_1", "other"] {
        fixture.direct_client.call_ok("create_table", record! { 1: build_sales_table(name) }).await;
    }
    let build_args = |name| record! { 1: "sales", 2: name };
    assert_eq!(count_misses_of_two_calls(&mut fixture, "get_table", build_args("other")).await, 2);
    assert_eq!(count_misses_of_two_calls(&mut fixture, "get_table", build_args("orders")).await, 1);
    assert_eq!(count_misses_of_two_calls(&mut fixture, "get_table", build_args("hot_1")).await, 1);
    advance_seconds(5).await;
    assert_eq!(count_misses_of_two_calls(&mut fixture, "get_table", build_args("orders")).await, 0);
    assert_eq!(count_misses_of_two_calls(&mut fixture, "get_table", build_args("hot_1")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn excluded_table_is_not_cached_in_multi_table_reply() {
    let mut fixture = Fixture::new(&format!(
        "{LONG_STALENESS_CONFIG}\ncache.rules = [{{ match = 'sales.orders', cache = false }}]"
    ))
    .await;
    let by_names_args = record! { 1: "sales", 2: Value::list(["orders"]) };
    assert_eq!(
        count_misses_of_two_calls(&mut fixture, "get_table_objects_by_name", by_names_args).await,
        2
    );
    assert_eq!(
        count_misses_of_two_calls(&mut fixture, "get_all_tables", record! { 1: "sales" }).await,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn cache_stays_within_budget_and_forwards_oversized_replies() {
    let mut fixture = Fixture::new("[cache]\nsize = '256KiB'\nmax_staleness = '10m'").await;
    for index in 0..600 {
        fixture
            .client
            .call_ok(
                "get_table_req",
                with_field(&build_get_table_args(), &[1, 11], i64::from(index)),
            )
            .await;
    }
    assert!((200_000..=256 << 10).contains(&fixture.proxy.get_metric("cache_bytes")));

    fixture.add_partitions(4000).await;
    for _ in 0..2 {
        fixture.assert_partitions_match().await;
    }
    assert_eq!(fixture.hms.count_full_listings(), 2);
    assert!(fixture.proxy.get_metric("cache_bytes") <= 256 << 10);
}
