//! Shadow mode, sampled verification, and switching the cache mode at run time.

use std::time::Duration;

use metafront::config::Mode;
use metafront_test_support::BINARY;
use metafront_test_support::fake_metastore::Stage;

use crate::fixture::*;

/// Returns the counts of the results `miss`, `same` and `different`.
fn get_verification_counts(fixture: &Fixture) -> [u64; 3] {
    ["miss", "same", "different"]
        .map(|result| fixture.proxy.get_metric(&format!("checks_total {result}")))
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_returns_upstream_replies_and_counts_differences() {
    let mut fixture = Fixture::new("[cache]\nmode = 'shadow'\nmax_staleness = '10m'").await;
    fixture.add_partitions(1200).await;
    for _ in 0..2 {
        fixture.get_owner().await;
        fixture.assert_partitions_match().await;
    }
    assert_eq!(get_verification_counts(&fixture), [2, 2, 0]);

    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
        .await;
    fixture.assert_partitions_match().await;
    assert_eq!(
        (get_verification_counts(&fixture), fixture.proxy.get_metric("calls_total hit")),
        ([2, 2, 1], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn reads_through_the_lean_listener_are_compared_with_all_their_columns() {
    for config in ["mode = 'shadow'", "verify = 1.0"] {
        let mut fixture = Fixture::new(&format!("[cache]\n{config}\nmax_staleness = '10m'")).await;
        fixture.add_partitions(1200).await;
        fixture.proxy.warm("sales", "orders").await;
        let mut client = fixture.proxy.connect_client_with(BINARY, true);
        client.call_ok("get_partitions", build_list_partitions_args()).await;
        wait_until_idle().await;
        assert_eq!(get_verification_counts(&fixture), [0, 1, 0], "{config}");
    }
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_sums_time_that_hits_would_have_saved() {
    let mut fixture = Fixture::new("[cache]\nmode = 'shadow'\nmax_staleness = '10m'").await;
    fixture.hms.set_fault_injector(|_, method, _| {
        Some(Duration::from_millis(if method == "get_table_req" { 1100 } else { 0 }))
    });
    for _ in 0..3 {
        fixture.get_owner().await;
        wait_until_idle().await;
    }
    assert_eq!(fixture.proxy.get_metric("shadow_saved_seconds"), 4);
}

#[tokio::test(start_paused = true)]
async fn write_between_cached_and_upstream_reply_is_counted_as_race() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.proxy.app.environment.set_mode(Mode::Shadow);
    let mut breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Received);
    let read = fixture.spawn_call("get_table_req", build_get_table_args());
    breakpoint.wait_until_reached().await;
    fixture.client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    breakpoint.release();
    read.await.unwrap();
    wait_until_idle().await;
    assert_eq!(
        (get_verification_counts(&fixture), fixture.proxy.get_metric("checks_total raced")),
        ([0; 3], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn sampled_hit_that_differs_is_evicted() {
    let mut fixture = Fixture::new("[cache]\nverify = 1.0\nmax_staleness = '10m'").await;
    fixture.get_owner().await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    assert_eq!(fixture.get_owner().await, "owner");
    wait_until_idle().await;
    assert_eq!(
        (fixture.get_owner().await.as_str(), get_verification_counts(&fixture)),
        ("etl", [0, 0, 1])
    );
}

#[tokio::test(start_paused = true)]
async fn write_while_cache_is_off_is_visible_after_enabling_it() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    fixture.proxy.app.environment.set_mode(Mode::Off);
    fixture.get_owner().await;
    assert_eq!(fixture.hms.count_calls("get_table_req"), 2);
    fixture.client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    fixture.proxy.app.environment.set_mode(Mode::On);
    assert_eq!(fixture.get_owner().await, "etl");
}
