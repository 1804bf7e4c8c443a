//! The partition index: its upstream calls, and its incremental updates after writes.

use metafront::record;
use metafront::thrift::{Encoding, Value};
use metafront_test_support::fake_metastore::{MemberState, Stage};
use metafront_test_support::objects::{build_columns, with_entry, with_field};

use crate::fixture::*;

const PARTITION_COUNT: usize = 2500;

async fn start_warm_fixture(config_toml: &str) -> Fixture {
    let mut fixture = Fixture::new(config_toml).await;
    fixture.add_partitions(PARTITION_COUNT).await;
    fixture.assert_partitions_match().await;
    fixture.hms.clear_calls();
    fixture
}

fn build_filter_args(first_day: usize) -> Value {
    record! { 1: "sales", 2: "orders", 3: format!("day >= \"{first_day:05}\""), 4: -1i16 }
}

#[tokio::test(start_paused = true)]
async fn concurrent_reads_of_cold_table_load_each_partition_once() {
    for paused_method in ["get_partitions", "get_partition_names", "get_partitions_by_names"] {
        let mut fixture = Fixture::new(PARTITION_TTL_CONFIG).await;
        fixture.add_partitions(PARTITION_COUNT).await;
        let breakpoint = fixture.hms.set_breakpoint(paused_method, Stage::Received);
        let mut reads = Vec::new();
        for _ in 0..20 {
            reads.push(fixture.spawn_call("get_partitions", build_list_partitions_args()));
            wait_until_idle().await;
        }
        breakpoint.release();
        for read in reads {
            assert_eq!(
                read.await.unwrap().unwrap().get_return_value().unwrap().list_len(),
                Some(PARTITION_COUNT)
            );
        }
        assert_eq!(
            (
                fixture.count_loaded_partitions(),
                fixture.hms.count_calls("get_partition_names"),
                fixture.hms.count_full_listings()
            ),
            (PARTITION_COUNT as u64, 1, 0),
            "{paused_method}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cold_selective_read_is_forwarded_and_its_partitions_are_indexed() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.add_partitions(PARTITION_COUNT).await;
    fixture
        .client
        .call_ok("get_partitions_by_filter", build_filter_args(PARTITION_COUNT - 10))
        .await;
    wait_until_idle().await;
    assert_eq!(
        fixture
            .client
            .call_ok("get_partitions_by_filter", build_filter_args(PARTITION_COUNT - 3))
            .await
            .items()
            .len(),
        3
    );
    assert_eq!(
        (fixture.hms.count_calls("get_partitions_by_filter"), fixture.count_loaded_partitions()),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn write_to_one_partition_reloads_only_that_partition() {
    let rename =
        with_field(&build_partition_args(9), &[4], build_day_partition(PARTITION_COUNT + 1));
    for (method, arguments, expected_reloads, expected_listings) in [
        ("alter_partition", build_alter_partition_args(5, "file:/moved"), 1, 0),
        ("drop_partition", build_partition_args(5), 1, 0),
        ("add_partition", record! { 1: build_day_partition(PARTITION_COUNT) }, 1, 1),
        ("rename_partition", rename, 1, 1),
        (
            "alter_table",
            record! { 1: "sales", 2: "orders", 3: with_entry(&build_orders_table(), &[9], "numRows", "5") },
            0,
            0,
        ),
    ] {
        let mut fixture = start_warm_fixture(LONG_STALENESS_CONFIG).await;
        fixture.client.call_ok(method, arguments).await;
        fixture.assert_partitions_match().await;
        fixture.assert_partitions_match().await;
        let actual = (
            fixture.count_loaded_partitions() - PARTITION_COUNT as u64,
            fixture.hms.count_calls("get_partition_names"),
            fixture.hms.count_full_listings(),
        );
        assert_eq!(actual, (expected_reloads, expected_listings, 0), "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_and_readded_partition_is_listed() {
    let mut fixture = start_warm_fixture(LONG_STALENESS_CONFIG).await;
    for (method, arguments, expected_count) in [
        ("drop_partition", build_partition_args(5), PARTITION_COUNT - 1),
        ("add_partition", record! { 1: build_day_partition(5) }, PARTITION_COUNT),
    ] {
        fixture.client.call_ok(method, arguments).await;
        fixture.assert_partitions_match().await;
        assert_eq!(
            fixture
                .client
                .call_ok("get_partition_names", build_list_partitions_args())
                .await
                .items()
                .len(),
            expected_count
        );
        wait_until_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn load_keeps_partitions_that_were_not_written_concurrently() {
    // The first 1,001 partitions are fetched before the names, so a concurrent write cannot be
    // attributed to one of them and invalidates all.
    for (method, written_day, expected_reloads) in
        [("get_partitions", 5, 1001), ("get_partitions_by_names", 1005, 1)]
    {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(PARTITION_COUNT).await;
        let mut breakpoint = fixture.hms.set_breakpoint(method, Stage::Applied);
        let earlier_read = fixture.spawn_call("get_partitions", build_list_partitions_args());
        breakpoint.wait_until_reached().await;
        fixture
            .client
            .call_ok("alter_partition", build_alter_partition_args(written_day, "file:/moved"))
            .await;
        breakpoint.release();
        earlier_read.await.unwrap();
        fixture.assert_partitions_match().await;
        assert_eq!(
            fixture.count_loaded_partitions(),
            PARTITION_COUNT as u64 + expected_reloads,
            "{method}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn outdated_name_listing_does_not_lose_readded_partition() {
    let mut fixture = start_warm_fixture(LONG_STALENESS_CONFIG).await;
    fixture.client.call_ok("drop_partition", build_partition_args(5)).await;
    fixture
        .client
        .call_ok("add_partition", record! { 1: build_day_partition(PARTITION_COUNT) })
        .await;
    let mut breakpoint = fixture.hms.set_breakpoint("get_partition_names", Stage::Applied);
    let earlier_read = fixture.spawn_call("get_partitions", build_list_partitions_args());
    breakpoint.wait_until_reached().await;
    fixture.client.call_ok("add_partition", record! { 1: build_day_partition(5) }).await;
    breakpoint.release();
    earlier_read.await.unwrap();
    fixture.assert_partitions_match().await;
}

#[tokio::test(start_paused = true)]
async fn in_flight_write_reloads_only_its_own_partitions() {
    let mut fixture = start_warm_fixture(LONG_STALENESS_CONFIG).await;
    let mut breakpoint = fixture.hms.set_breakpoint("alter_partition", Stage::Applied);
    fixture.spawn_call("alter_partition", build_alter_partition_args(5, "file:/moved"));
    breakpoint.wait_until_reached().await;
    fixture.assert_partitions_match().await;
    assert_eq!(
        (fixture.count_loaded_partitions(), fixture.hms.count_full_listings()),
        (PARTITION_COUNT as u64 + 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn large_list_is_validated_by_names_after_max_staleness() {
    let mut fixture = start_warm_fixture(PARTITION_TTL_CONFIG).await;
    fixture
        .direct_client
        .call_ok("add_partition", record! { 1: build_day_partition(PARTITION_COUNT) })
        .await;
    fixture.direct_client.call_ok("drop_partition", build_partition_args(5)).await;
    advance_seconds(2).await;
    fixture.assert_partitions_match().await;
    assert_eq!(
        (fixture.count_loaded_partitions(), fixture.hms.count_calls("get_partition_names")),
        (PARTITION_COUNT as u64 + 1, 1)
    );

    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(6, "file:/moved"))
        .await;
    advance_seconds(300).await;
    fixture.assert_partitions_match().await;
}

#[tokio::test(start_paused = true)]
async fn recreated_table_with_same_partition_names_is_reloaded() {
    let mut fixture = start_warm_fixture(PARTITION_TTL_CONFIG).await;
    fixture.direct_client.call_ok("drop_table", record! { 1: "sales", 2: "orders" }).await;
    fixture.direct_client.call_ok("create_table", record! { 1: build_orders_table() }).await;
    fixture.direct_client.call_ok("add_partitions", record! { 1: Value::list((0..PARTITION_COUNT).map(|index| with_field(&build_day_partition(index), &[6, 2], "file:/new"))) }).await;
    advance_seconds(2).await;
    fixture.assert_partitions_match().await;
}

#[tokio::test(start_paused = true)]
async fn short_lists_and_listings_before_writes_are_validated_by_content() {
    let with_auth = record! { 1: "sales", 2: "orders", 3: Value::list([""]), 4: -1i16 };
    for (method, arguments) in [
        ("get_partitions_by_filter", build_filter_args(PARTITION_COUNT - 100)),
        ("get_partitions_ps_with_auth", with_auth),
        ("get_partition", build_partition_args(PARTITION_COUNT - 1)),
    ] {
        let mut fixture = start_warm_fixture(PARTITION_TTL_CONFIG).await;
        fixture
            .direct_client
            .call_ok(
                "alter_partition",
                build_alter_partition_args(PARTITION_COUNT - 1, "file:/moved"),
            )
            .await;
        advance_seconds(2).await;
        // This read validates the names, which must not validate the contents for the next one.
        fixture.client.get_partitions("sales", "orders").await;
        let arguments = if method == "get_partition" {
            record! { 1: "sales", 2: "orders", 3: arguments.get_path(&[3]).unwrap().clone() }
        } else {
            arguments
        };
        let expected = fixture.direct_client.call_ok(method, arguments.clone()).await;
        assert!(fixture.client.call_ok(method, arguments).await == expected, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn names_are_not_validated_when_forwarding_is_cheaper() {
    let mut fixture = start_warm_fixture(PARTITION_TTL_CONFIG).await;
    advance_seconds(2).await;
    fixture
        .client
        .call_ok("get_partitions_by_filter", build_filter_args(PARTITION_COUNT - 5))
        .await;
    wait_until_idle().await;
    assert_eq!(
        (
            fixture.hms.count_calls("get_partitions_by_filter"),
            fixture.hms.count_calls("get_partition_names")
        ),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn read_over_partition_limit_is_forwarded() {
    let set_partition_limit = |hms: &mut metafront_test_support::fake_metastore::Catalog| {
        drop(hms.settings.insert("hive.metastore.limit.partition.request", Some("50".into())))
    };
    let mut fixture = Fixture::with_members(1, LONG_STALENESS_CONFIG, set_partition_limit).await;
    fixture.add_partitions(200).await;
    for first_day in [199, 150, 149] {
        fixture.client.call_ok("get_partitions_by_filter", build_filter_args(first_day)).await;
        wait_until_idle().await;
    }
    assert_eq!(
        (
            fixture.hms.count_calls("get_partitions_by_filter"),
            fixture.proxy.get_metric("forwarded_total partition_limit")
        ),
        (2, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn filter_with_thousands_of_terms_is_pruned_locally() {
    let mut fixture = start_warm_fixture(LONG_STALENESS_CONFIG).await;
    for (operator, separator) in [("=", " or "), ("!=", " and ")] {
        let terms: Vec<_> =
            (0..5000).map(|term| format!("day {operator} \"{:05}\"", 2 * term)).collect();
        let selected = fixture
            .client
            .call_ok(
                "get_partitions_by_filter",
                with_field(&build_filter_args(0), &[3], format!("({})", terms.join(separator))),
            )
            .await;
        assert!(
            selected
                == Value::list(
                    (usize::from(operator == "!=")..PARTITION_COUNT)
                        .step_by(2)
                        .map(build_day_partition)
                )
        );
    }
    assert_eq!(fixture.hms.count_calls("get_partitions_by_filter"), 0);
}

#[tokio::test(start_paused = true)]
async fn configured_tables_are_warmed_in_background() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.add_partitions(PARTITION_COUNT).await;
    let config_toml = "warm = ['sales.missing', 'Sales.Orders']";
    let proxy = metafront_test_support::InProcessProxy::start(
        std::sync::Arc::new(fixture.hms.clone()),
        &fixture.hms.uris(),
        config_toml,
    )
    .await;
    wait_until_idle().await;
    assert_eq!(proxy.get_metric("partitions_loaded_total"), PARTITION_COUNT as u64);
}

#[tokio::test(start_paused = true)]
async fn lean_listener_omits_table_columns_and_restores_them_in_writes() {
    for encoding in Encoding::ALL {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(1500).await;
        let own_columns =
            with_field(&build_day_partition(1), &[6, 1], build_columns(&[("older", "int")]));
        fixture
            .direct_client
            .call_ok("alter_partition", record! { 1: "sales", 2: "orders", 3: own_columns.clone() })
            .await;
        let mut lean = fixture.proxy.connect_client_with(encoding, true);
        let partitions = lean.get_partitions("sales", "orders").await;
        assert_eq!((partitions[0].get_path(&[6, 1]), &partitions[1]), (None, &own_columns));
        assert_eq!(
            with_field(
                &partitions[0],
                &[6, 1],
                build_orders_table().get_path(&[7, 1]).unwrap().clone()
            ),
            build_day_partition(0)
        );

        lean.call_ok(
            "alter_partition",
            record! { 1: "sales", 2: "orders", 3: partitions[0].clone() },
        )
        .await;
        let copies = [1500, 1501].map(|index| {
            with_field(
                &partitions[0],
                &[1],
                build_day_partition(index).get_path(&[1]).unwrap().clone(),
            )
        });
        lean.call_ok("add_partitions", record! { 1: Value::list(copies) }).await;
        let stored = fixture.direct_client.get_partitions("sales", "orders").await;
        assert!(
            stored.len() == 1502
                && stored.iter().all(|partition| partition.get_path(&[6, 1]).is_some())
        );
        assert!(
            fixture
                .proxy
                .connect_client_with(encoding, false)
                .get_partitions("sales", "orders")
                .await
                == stored
        );
    }
}

#[tokio::test(start_paused = true)]
async fn partition_renamed_during_load_is_not_lost() {
    for through_proxy in [true, false] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(PARTITION_COUNT).await;
        let mut breakpoint = fixture.hms.set_breakpoint("get_partitions_by_names", Stage::Received);
        let read = fixture.spawn_call("get_partitions", build_list_partitions_args());
        breakpoint.wait_until_reached().await;
        let writer = if through_proxy { &mut fixture.client } else { &mut fixture.direct_client };
        writer
            .call_ok(
                "rename_partition",
                with_field(&build_partition_args(2009), &[4], build_day_partition(PARTITION_COUNT)),
            )
            .await;
        breakpoint.release();
        assert_eq!(
            read.await.unwrap().unwrap().get_return_value().unwrap().list_len(),
            Some(PARTITION_COUNT)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn table_that_fits_small_budget_is_loaded_in_small_batches() {
    let mut fixture = start_warm_fixture("[cache]\nsize = '1MiB'\nmax_staleness = '10m'").await;
    fixture.assert_partitions_match().await;
    assert_eq!(
        (fixture.count_loaded_partitions(), fixture.hms.count_full_listings()),
        (PARTITION_COUNT as u64, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn per_user_privileges_are_not_indexed() {
    let mut fixture = start_warm_fixture(LONG_STALENESS_CONFIG).await;
    fixture
        .hms
        .lock_catalog()
        .stubbed_results
        .insert("get_partition", with_field(&build_day_partition(1), &[8], record! { 1: "ann" }));
    let unlisted_args = record! { 1: "sales", 2: "orders", 3: Value::list(["unlisted"]) };
    fixture.client.call_ok("get_partition", unlisted_args).await;
    wait_until_idle().await;
    fixture.assert_partitions_match().await;
}

#[tokio::test(start_paused = true)]
async fn readers_of_one_table_time_out_concurrently_during_outage() {
    let fixture = start_warm_fixture(PARTITION_TTL_CONFIG).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    advance_seconds(2).await;
    let (started, reads) = (
        tokio::time::Instant::now(),
        [(); 20].map(|()| fixture.spawn_call("get_partitions", build_list_partitions_args())),
    );
    for read in reads {
        assert!(read.await.unwrap().is_none());
    }
    assert!(started.elapsed().as_secs() <= 60);
}

#[tokio::test(start_paused = true)]
async fn cold_small_table_is_served_and_indexed_from_one_call() {
    for (partition_count, is_small) in [(1000, true), (1001, false)] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(partition_count).await;
        let breakpoint = fixture.hms.set_breakpoint("get_partition_names", Stage::Received);
        let read = fixture.spawn_call("get_partitions", build_list_partitions_args());
        wait_until_idle().await;
        assert_eq!(read.is_finished(), is_small);
        breakpoint.release();
        assert_eq!(
            read.await.unwrap().unwrap().get_return_value().unwrap().list_len(),
            Some(partition_count)
        );
        wait_until_idle().await;
        fixture.assert_partitions_match().await;
        assert_eq!(fixture.hms.count_calls("get_partitions"), 1);
    }
}
