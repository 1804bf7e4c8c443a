//! The write guard rejects a write that is based on a stale cached copy and would lose an update.

use metafront::hms::TableName;
use metafront::record;
use metafront::thrift::{Message, Value};
use metafront_test_support::fake_metastore::{Catalog, Stage};
use metafront_test_support::objects::{
    build_columns, get_entry, get_string, with_entry, with_field,
};
use metafront_test_support::{Client, decode_body};

use crate::fixture::*;

/// Adds a column directly in the metastore, and returns the stale table from the cache.
async fn read_stale_table(fixture: &mut Fixture) -> Value {
    fixture.get_owner().await;
    let with_added_column = with_field(
        &build_orders_table(),
        &[7, 1],
        build_columns(&[("id", "bigint"), ("note", "string"), ("added", "int")]),
    );
    fixture.direct_client.alter_table("sales", "orders", with_added_column).await;
    let stale = fixture.client.get_table("sales", "orders").await;
    assert_eq!(stale.get_path(&[7, 1]).unwrap().items().len(), 2);
    stale
}

async fn set_property(client: &mut Client, table: &Value, key: &str) -> Message {
    client.alter_table("sales", "orders", with_entry(table, &[9], key, "1")).await
}

#[track_caller]
fn assert_rejected(reply: &Message, expected_reason: &str) {
    let result = decode_body(reply);
    let message = get_string(&result, &[2, 1]);
    assert!(
        message.contains(expected_reason)
            && message.contains("Only this metadata change was rejected"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn stale_alter_is_rejected_until_writer_rereads() {
    for (config_toml, configure) in [
        (SHORT_STALENESS_CONFIG, (|_| {}) as fn(&mut Catalog)),
        (LONG_STALENESS_CONFIG, Catalog::enable_notification_log),
    ] {
        let mut fixture = Fixture::with_members(1, config_toml, configure).await;
        let stale = read_stale_table(&mut fixture).await;
        for _ in 0..2 {
            assert_rejected(
                &set_property(&mut fixture.client, &stale, "a").await,
                "column \"added\"",
            );
        }
        let fresh = fixture.client.get_table("sales", "orders").await;
        assert!(set_property(&mut fixture.client, &fresh, "a").await.is_success());
        assert_eq!(
            fixture
                .direct_client
                .get_table("sales", "orders")
                .await
                .get_path(&[7, 1])
                .unwrap()
                .items()
                .len(),
            3
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stale_alter_is_rejected_after_intervening_reads_and_writes() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    let stale = read_stale_table(&mut fixture).await;
    advance_seconds(120).await;
    let mut other_client = fixture.proxy.connect_client();
    let fresh = other_client.get_table("sales", "orders").await;
    assert!(set_property(&mut other_client, &fresh, "b").await.is_success());
    // Spark reads the table again just before it writes an object built from the first copy.
    fixture.get_owner().await;
    assert_rejected(&set_property(&mut fixture.client, &stale, "a").await, "added");
}

#[tokio::test(start_paused = true)]
async fn stale_alter_is_rejected_with_connection_per_call() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    let stale = read_stale_table(&mut fixture).await;
    assert_rejected(&set_property(&mut fixture.proxy.connect_client(), &stale, "a").await, "added");
    let fresh = fixture.proxy.connect_client().get_table("sales", "orders").await;
    assert!(set_property(&mut fixture.proxy.connect_client(), &fresh, "a").await.is_success());
}

#[tokio::test(start_paused = true)]
async fn stale_alter_is_rejected_regardless_of_age_and_other_reads() {
    for (table_count, seconds) in [(48, 65), (1100, 65), (0, 7200)] {
        for uses_new_connection in [false, true] {
            let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
            let stale = read_stale_table(&mut fixture).await;
            for index in 0..table_count {
                let name = format!("other_{index}");
                fixture
                    .direct_client
                    .call_ok("create_table", record! { 1: build_sales_table(&name) })
                    .await;
                fixture.client.get_table("sales", &name).await;
            }
            advance_seconds(seconds).await;
            let mut new_client = fixture.proxy.connect_client();
            let writer = if uses_new_connection { &mut new_client } else { &mut fixture.client };
            assert_rejected(&set_property(writer, &stale, "a").await, "added");
            let fresh = writer.get_table("sales", "orders").await;
            assert!(set_property(writer, &fresh, "a").await.is_success());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stale_counter_is_rejected_after_another_connection_reads_new_value() {
    let with_row_count = |table: &Value, value| with_entry(table, &[9], "numRows", value);
    for uses_new_connection in [false, true] {
        let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
        fixture.get_owner().await;
        fixture
            .direct_client
            .alter_table("sales", "orders", with_row_count(&build_orders_table(), "100"))
            .await;
        let stale = fixture.client.get_table("sales", "orders").await;
        advance_seconds(3).await;
        fixture.proxy.connect_client().get_table("sales", "orders").await;
        let mut new_client = fixture.proxy.connect_client();
        let writer = if uses_new_connection { &mut new_client } else { &mut fixture.client };
        let reply = writer.alter_table("sales", "orders", with_row_count(&stale, "1")).await;
        assert_rejected(&reply, "numRows");
    }
}

#[tokio::test(start_paused = true)]
async fn reread_does_not_allow_another_stale_copy_from_same_client() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    let stale = read_stale_table(&mut fixture).await;
    assert_rejected(&set_property(&mut fixture.proxy.connect_client(), &stale, "a").await, "added");
    fixture.proxy.connect_client().get_table("sales", "orders").await;
    assert_rejected(&set_property(&mut fixture.proxy.connect_client(), &stale, "b").await, "added");
}

#[tokio::test(start_paused = true)]
async fn rejection_allows_one_retry_within_cross_connection_window() {
    let build_alter_args = |value| record! { 1: "sales", 2: "orders", 3: with_entry(&build_orders_table(), &[9], "n", value) };
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.direct_client.call_ok("alter_table", build_alter_args("100")).await;
    fixture.get_owner().await;
    assert_rejected(
        &fixture.proxy.connect_client().call("alter_table", build_alter_args("1")).await,
        "\"n\"",
    );
    fixture.proxy.connect_client().get_table("sales", "orders").await;
    fixture.proxy.connect_client().call_ok("alter_table", build_alter_args("101")).await;
    assert_rejected(
        &fixture.proxy.connect_client().call("alter_table", build_alter_args("1")).await,
        "\"n\"",
    );

    advance_seconds(601).await;
    for value in ["102", "103"] {
        fixture.proxy.connect_client().get_table("sales", "orders").await;
        fixture.proxy.connect_client().call_ok("alter_table", build_alter_args(value)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn retry_of_one_partition_does_not_allow_stale_copies_of_others() {
    let build_alter_args = |index, value| record! { 1: "sales", 2: "orders", 3: with_entry(&build_day_partition(index), &[7], "n", value) };
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    fixture.add_partitions(120).await;
    fixture.assert_partitions_match().await;
    for index in 0..2 {
        fixture.direct_client.call_ok("alter_partition", build_alter_args(index, "100")).await;
    }
    fixture.client.get_partitions("sales", "orders").await;
    advance_seconds(3).await;
    for index in 0..2 {
        assert_rejected(
            &fixture.client.call("alter_partition", build_alter_args(index, "1")).await,
            "\"n\"",
        );
        fixture.client.call_ok("get_partition", build_partition_args(index)).await;
        fixture.client.call_ok("alter_partition", build_alter_args(index, "101")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn read_of_another_partition_does_not_allow_stale_location() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    let [stale, _] = read_stale_partitions(&mut fixture).await;
    advance_seconds(400).await;
    let mut other_client = fixture.proxy.connect_client();
    other_client.call_ok("get_partition", build_partition_args(50)).await;
    assert_rejected(&set_row_count(&mut other_client, &stale).await, "location");
}

#[tokio::test(start_paused = true)]
async fn intentional_revert_succeeds_after_rejection_and_reread() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    read_stale_table(&mut fixture).await;
    for expects_success in [false, true] {
        fixture.proxy.connect_client().get_table("sales", "orders").await;
        let reply = fixture
            .proxy
            .connect_client()
            .alter_table("sales", "orders", build_orders_table())
            .await;
        assert_eq!(reply.is_success(), expects_success);
    }
}

#[tokio::test(start_paused = true)]
async fn copy_validated_by_refresh_causes_no_rejection() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.get_owner().await;
    advance_seconds(5).await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("second")).await;
    fixture.proxy.connect_client().get_table("sales", "orders").await;
    fixture.proxy.connect_client().call_ok("alter_table", build_alter_owner_args("third")).await;
}

#[tokio::test(start_paused = true)]
async fn alter_of_table_evicted_from_guard_is_rejected_until_reread() {
    let mut fixture = Fixture::new(&format!("{LONG_STALENESS_CONFIG}\ncache.size = '64MiB'")).await;
    let stale = read_stale_table(&mut fixture).await;
    for index in 0..400 {
        let name = format!("wide_{index}");
        let wide = with_entry(&build_sales_table(&name), &[9], "padding", &"x".repeat(60_000));
        fixture.direct_client.call_ok("create_table", record! { 1: wide }).await;
        for _ in 0..2 {
            fixture.proxy.connect_client().get_table("sales", &name).await;
        }
    }
    assert!(fixture.proxy.get_metric("guard_bytes") <= 16 << 20);
    assert_rejected(&set_property(&mut fixture.client, &stale, "a").await, "evicted");
    let fresh = fixture.client.get_table("sales", "orders").await;
    assert!(set_property(&mut fixture.client, &fresh, "a").await.is_success());
    assert_eq!(
        fixture
            .direct_client
            .get_table("sales", "orders")
            .await
            .get_path(&[7, 1])
            .unwrap()
            .items()
            .len(),
        3
    );
}

#[tokio::test(start_paused = true)]
async fn sequential_writes_through_proxy_are_never_rejected() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.add_partitions(200).await;
    for round in 0..1100 {
        for _ in 0..2 {
            fixture.get_owner().await;
            fixture.client.get_partitions("sales", "orders").await;
        }
        fixture
            .proxy
            .connect_client()
            .call_ok("alter_partition", build_alter_partition_args(5, &format!("file:/{round}")))
            .await;
        fixture
            .proxy
            .connect_client()
            .call_ok("alter_table", build_alter_owner_args(&round.to_string()))
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_of_dropped_table_cause_no_rejection_in_recreated_table() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    read_stale_partitions(&mut fixture).await;
    fixture.client.call_ok("drop_table", record! { 1: "sales", 2: "orders" }).await;
    fixture.client.call_ok("create_table", record! { 1: build_orders_table() }).await;
    fixture
        .direct_client
        .call_ok(
            "add_partition",
            record! { 1: with_field(&build_day_partition(6), &[6, 2], "file:/new") },
        )
        .await;
    fixture.client.call_ok("alter_partition", build_alter_partition_args(6, "file:/newer")).await;
}

#[tokio::test(start_paused = true)]
async fn writer_that_read_a_change_can_revert_it() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    read_stale_table(&mut fixture).await;
    advance_seconds(2).await;
    let mut other_client = fixture.proxy.connect_client();
    other_client.get_table("sales", "orders").await;
    assert!(other_client.alter_table("sales", "orders", build_orders_table()).await.is_success());
}

#[tokio::test(start_paused = true)]
async fn concurrent_writes_through_proxy_are_not_rejected() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    fixture.get_owner().await;
    let mut other_client = fixture.proxy.connect_client();
    let (first_copy, second_copy) = (
        fixture.client.get_table("sales", "orders").await,
        other_client.get_table("sales", "orders").await,
    );
    let mut breakpoint =
        fixture.hms.set_breakpoint("alter_table_with_environment_context", Stage::Applied);
    let concurrent_write =
        tokio::spawn(async move { set_property(&mut other_client, &second_copy, "a").await });
    breakpoint.wait_until_reached().await;
    assert!(set_property(&mut fixture.client, &first_copy, "b").await.is_success());
    breakpoint.release();
    assert!(concurrent_write.await.unwrap().is_success());
    assert!(set_property(&mut fixture.client, &first_copy, "c").await.is_success());
    assert_eq!(
        fixture.hms.count_calls("get_table_req"),
        2,
        "expected one fill and one revalidation by the write guard"
    );
}

#[tokio::test(start_paused = true)]
async fn guard_does_not_revalidate_with_log_and_default_config() {
    let mut fixture = Fixture::with_members(1, "", Catalog::enable_notification_log).await;
    fixture.get_owner().await;
    let table = fixture.client.get_table("sales", "orders").await;
    set_property(&mut fixture.client, &table, "a").await;
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1);
}

#[tokio::test(start_paused = true)]
async fn stale_partition_location_is_rejected() {
    enum IndexEvent {
        None,
        Reloaded,
        Discarded,
    }
    for index_event in [IndexEvent::None, IndexEvent::Reloaded, IndexEvent::Discarded] {
        let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
        fixture.add_partitions(1200).await;
        fixture.assert_partitions_match().await;
        fixture
            .direct_client
            .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
            .await;
        advance_seconds(60).await;
        let partitions = fixture.client.get_partitions("sales", "orders").await;
        match index_event {
            IndexEvent::None => {}
            IndexEvent::Reloaded => advance_seconds(240).await,
            IndexEvent::Discarded => {
                fixture
                    .direct_client
                    .alter_table(
                        "sales",
                        "orders",
                        with_field(&build_orders_table(), &[7, 2], "file:/elsewhere"),
                    )
                    .await;
                advance_seconds(2).await;
            }
        }
        fixture.proxy.connect_client().get_partitions("sales", "orders").await;

        let build_alter_args = |index: usize| record! { 1: "sales", 2: "orders", 3: with_entry(&partitions[index], &[7], "numRows", "1") };
        assert_rejected(
            &fixture.client.call("alter_partition", build_alter_args(5)).await,
            "location in partition [\"00005\"]",
        );
        fixture.client.call_ok("alter_partition", build_alter_args(6)).await;
        let stored = fixture.direct_client.get_partitions("sales", "orders").await;
        assert_eq!(
            (get_string(&stored[5], &[6, 2]), get_entry(&stored[6], &[7], "numRows")),
            ("file:/moved", Some("1"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn rename_of_stale_partition_from_reply_cache_is_rejected() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    fixture.add_partitions(3).await;
    // An unknown argument field makes the call bypass the partition index.
    let get_args = with_field(&build_partition_args(1), &[9], true);
    fixture.client.call_ok("get_partition", get_args.clone()).await;
    wait_until_idle().await;
    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(1, "file:/moved"))
        .await;
    let stale = fixture.client.call_ok("get_partition", get_args).await;
    let rename = with_field(
        &build_partition_args(1),
        &[4],
        with_field(&stale, &[1], Value::list(["renamed"])),
    );
    assert_rejected(&fixture.client.call("rename_partition", rename).await, "location");
}

#[tokio::test(start_paused = true)]
async fn guard_survives_failed_write_and_full_cache() {
    let mut fixture = Fixture::new(&format!("{PARTITION_TTL_CONFIG}\ncache.size = '64KiB'")).await;
    let stale = read_stale_table(&mut fixture).await;
    fixture.hms.lock_catalog().failing_methods.insert("create_table");
    assert!(
        !fixture
            .proxy
            .connect_client()
            .call("create_table", record! { 1: build_orders_table() })
            .await
            .is_success()
    );
    for index in 0..400 {
        fixture.client.call_ok("get_database", record! { 1: "sales", 9: index / 2 }).await;
    }
    assert_rejected(&set_property(&mut fixture.client, &stale, "a").await, "added");
}

#[tokio::test(start_paused = true)]
async fn alter_is_rejected_if_revalidation_fails() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    let stale = read_stale_table(&mut fixture).await;
    fixture.hms.lock_catalog().failing_methods.insert("get_table_req");
    assert_rejected(&set_property(&mut fixture.client, &stale, "a").await, "failed to return");
}

#[tokio::test(start_paused = true)]
async fn stale_bucket_count_and_column_order_are_rejected() {
    let swapped = build_columns(&[("note", "string"), ("id", "bigint")]);
    for (path, value, expected_reason) in
        [([7, 6], Value::I32(8), "bucket count"), ([7, 1], swapped, "order of")]
    {
        let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
        fixture.get_owner().await;
        fixture
            .direct_client
            .alter_table("sales", "orders", with_field(&build_orders_table(), &path, value))
            .await;
        let stale = fixture.client.get_table("sales", "orders").await;
        assert_rejected(&set_property(&mut fixture.client, &stale, "a").await, expected_reason);
    }
}

#[tokio::test(start_paused = true)]
async fn writer_that_read_with_cache_off_can_overwrite_owner_and_statistics() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    fixture.get_owner().await;
    fixture.get_owner().await;
    let with_statistics = with_entry(
        &with_field(&build_orders_table(), &[3], "second"),
        &[9],
        "spark.sql.statistics.totalSize",
        "9",
    );
    fixture.direct_client.alter_table("sales", "orders", with_statistics).await;
    fixture.proxy.app.environment.set_mode(metafront::config::Mode::Off);
    wait_until_idle().await;
    fixture.get_owner().await;
    assert!(
        fixture
            .client
            .alter_table("sales", "orders", with_field(&build_orders_table(), &[3], "third"))
            .await
            .is_success()
    );
}

#[tokio::test(start_paused = true)]
async fn large_partition_list_is_guarded_with_zero_max_staleness() {
    let mut fixture = Fixture::new("cache.partition_ttl = '5m'").await;
    let [stale, _] = read_stale_partitions(&mut fixture).await;
    assert_rejected(
        &fixture
            .client
            .call("alter_partition", record! { 1: "sales", 2: "orders", 3: stale })
            .await,
        "location",
    );
}

#[tokio::test(start_paused = true)]
async fn partitions_stay_guarded_after_cascade() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    let [stale, _] = read_stale_partitions(&mut fixture).await;
    let moved = with_field(&build_orders_table(), &[7, 2], "file:/elsewhere");
    let cascade = record! { 1: "sales", 2: "orders", 3: moved, 4: true };
    fixture.proxy.connect_client().call_ok("alter_table_with_cascade", cascade).await;
    let write = record! { 1: "sales", 2: "orders", 3: stale };
    assert_rejected(&fixture.client.call("alter_partition", write).await, "location");
}

/// Moves partition 5 directly in the metastore. Returns its stale cached copy, and the unchanged
/// partition 6.
async fn read_stale_partitions(fixture: &mut Fixture) -> [Value; 2] {
    fixture.add_partitions(1200).await;
    fixture.assert_partitions_match().await;
    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
        .await;
    let partitions = fixture.client.get_partitions("sales", "orders").await;
    assert_ne!(get_string(&partitions[5], &[6, 2]), "file:/moved");
    [partitions[5].clone(), partitions[6].clone()]
}

async fn set_row_count(client: &mut Client, partition: &Value) -> Message {
    let with_statistics = with_entry(partition, &[7], "numRows", "1");
    client.call("alter_partition", record! { 1: "sales", 2: "orders", 3: with_statistics }).await
}

#[tokio::test(start_paused = true)]
async fn partitions_stay_guarded_after_index_eviction() {
    let mut fixture = Fixture::new(&format!("{PARTITION_TTL_CONFIG}\ncache.size = '1MiB'")).await;
    let [stale, unchanged] = read_stale_partitions(&mut fixture).await;
    advance_seconds(5).await;
    for index in 0..4000 {
        fixture.client.call_ok("get_database", record! { 1: "sales", 9: index }).await;
    }
    advance_seconds(5).await;
    assert!(
        metafront::admin::Status::collect(&fixture.proxy.app.backend).largest_tables.is_empty()
    );

    for partition in [unchanged, stale] {
        assert_rejected(&set_row_count(&mut fixture.client, &partition).await, "evicted");
        assert_rejected(
            &set_row_count(&mut fixture.proxy.connect_client(), &partition).await,
            "evicted",
        );
    }
    fixture.client.get_partitions("sales", "orders").await;
    fixture
        .client
        .call_ok("alter_partition", build_alter_partition_args(5, "file:/intentional"))
        .await;
}

#[tokio::test(start_paused = true)]
async fn partitions_stay_guarded_after_repeated_index_purges() {
    for (discard_count, reloads_first) in [(1, true), (2, false), (40, false)] {
        let mut fixture =
            Fixture::new(&format!("{PARTITION_TTL_CONFIG}\ncache.size = '4MiB'")).await;
        let [stale, unchanged] = read_stale_partitions(&mut fixture).await;
        let mut other_client = fixture.proxy.connect_client();
        if reloads_first {
            advance_seconds(301).await;
            fixture.proxy.app.backend.warm_table(TableName::new("sales", "orders")).await.unwrap();
        }
        for round in 0..discard_count {
            for _ in 0..round.min(1) * 2 {
                other_client.get_partitions("sales", "orders").await;
                wait_until_idle().await;
            }
            fixture.proxy.app.backend.purge_cache(Some(TableName::new("sales", "orders")));
        }
        assert!(
            metafront::admin::Status::collect(&fixture.proxy.app.backend).cache_bytes < 2 << 20
        );
        let is_evicted = discard_count == 40;
        assert_eq!(set_row_count(&mut fixture.client, &unchanged).await.is_success(), !is_evicted);
        let cause = if is_evicted { "evicted" } else { "location" };
        assert_rejected(&set_row_count(&mut fixture.client, &stale).await, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn table_that_becomes_uncacheable_stays_writable_and_guarded() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    let [stale, unchanged] = read_stale_partitions(&mut fixture).await;
    let transactional_table = with_entry(&build_orders_table(), &[9], "transactional", "true");
    fixture.direct_client.alter_table("sales", "orders", transactional_table).await;
    advance_seconds(2).await;
    fixture.proxy.connect_client().get_partitions("sales", "orders").await;
    assert!(set_row_count(&mut fixture.client, &unchanged).await.is_success());
    assert_rejected(&set_row_count(&mut fixture.client, &stale).await, "location");
}

#[tokio::test(start_paused = true)]
async fn partitions_in_large_unindexed_reply_are_guarded() {
    let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
    fixture.add_partitions(3).await;
    let large_partition =
        with_entry(&build_day_partition(0), &[7], "padding", &"x".repeat(2 << 20));
    let result = record! { 1: Value::list([large_partition, build_day_partition(1), build_day_partition(2)]), 2: false };
    fixture.hms.lock_catalog().stubbed_results.insert("get_partitions_by_expr", result);
    for _ in 0..2 {
        fixture.client.call_ok("get_partitions_by_expr", build_get_table_args()).await;
        wait_until_idle().await;
        fixture
            .direct_client
            .call_ok("alter_partition", build_alter_partition_args(1, "file:/moved"))
            .await;
    }
    assert_eq!(fixture.hms.count_calls("get_partitions_by_expr"), 1);
    fixture
        .proxy
        .connect_client()
        .call_ok("alter_partition", build_alter_partition_args(0, "file:/written-without-read"))
        .await;
    assert!(set_row_count(&mut fixture.client, &build_day_partition(2)).await.is_success());
    assert_rejected(&set_row_count(&mut fixture.client, &build_day_partition(1)).await, "location");
}

#[tokio::test(start_paused = true)]
async fn copy_of_dropped_partition_does_not_overwrite_recreated_partition() {
    for is_dropped_during_load in [false, true] {
        let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
        let [_, stale] = read_stale_partitions(&mut fixture).await;
        let mut other_client = fixture.proxy.connect_client();
        if is_dropped_during_load {
            advance_seconds(301).await;
            let mut breakpoint =
                fixture.hms.set_breakpoint("get_partitions_by_names", Stage::Received);
            let listing = fixture.spawn_call("get_partitions", build_list_partitions_args());
            breakpoint.wait_until_reached().await;
            fixture.direct_client.call_ok("drop_partition", build_partition_args(6)).await;
            breakpoint.release();
            listing.await.unwrap();
        } else {
            fixture.direct_client.call_ok("drop_partition", build_partition_args(6)).await;
            advance_seconds(2).await;
        }
        assert_eq!(other_client.get_partitions("sales", "orders").await.len(), 1199);
        fixture
            .direct_client
            .call_ok(
                "add_partition",
                record! { 1: with_field(&build_day_partition(6), &[6, 2], "file:/recreated") },
            )
            .await;
        assert_rejected(&set_row_count(&mut fixture.client, &stale).await, "location");
    }
}
