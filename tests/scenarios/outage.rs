//! Behaviour while every member is unavailable.

use metafront::record;
use metafront_test_support::fake_metastore::{Catalog, MemberState};
use tokio::time::Instant;

use crate::fixture::*;

async fn start_warm_fixture(config_toml: &str, configure: fn(&mut Catalog)) -> Fixture {
    let mut fixture = Fixture::with_members(1, config_toml, configure).await;
    fixture.add_partitions(2000).await;
    advance_seconds(1).await;
    fixture.proxy.warm("sales", "orders").await;
    fixture.get_owner().await;
    fixture
}

#[tokio::test(start_paused = true)]
async fn member_restart_fails_no_call_and_keeps_cache_warm() {
    for (config_toml, configure) in
        [("", Catalog::enable_notification_log as fn(&mut Catalog)), (PARTITION_TTL_CONFIG, |_| {})]
    {
        let fixture = start_warm_fixture(config_toml, configure).await;
        fixture.hms.set_member_state(0, MemberState::Down);
        advance_seconds(3).await;
        let calls = [
            fixture.spawn_call("get_partitions", build_list_partitions_args()),
            fixture.spawn_call("get_table_req", build_get_table_args()),
            fixture.spawn_call("create_table", record! { 1: build_sales_table("new") }),
        ];
        advance_seconds(20).await;
        fixture.hms.set_member_state(0, MemberState::Up);
        for call in calls {
            assert!(call.await.unwrap().unwrap().is_success());
        }
        assert_eq!(
            (fixture.count_loaded_partitions(), fixture.hms.count_full_listings()),
            (2000, 0)
        );
        assert_eq!(fixture.proxy.get_metric("flushes_total"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn default_config_serves_nothing_stale_and_times_out() {
    for member_state in [MemberState::Down, MemberState::Unresponsive] {
        for configure in [Catalog::enable_notification_log, |_: &mut Catalog| {}] {
            let fixture = start_warm_fixture("", configure).await;
            advance_seconds(3).await;
            fixture.hms.set_member_state(0, member_state);
            wait_until_idle().await;
            let started = Instant::now();
            for call in [
                fixture.spawn_call("get_partitions", build_list_partitions_args()),
                fixture.spawn_call("get_table_req", build_get_table_args()),
            ] {
                assert!(call.await.unwrap().is_none());
            }
            assert!((29..36).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_serves_until_its_limit_and_is_counted_separately() {
    for member_state in [MemberState::Down, MemberState::Unresponsive] {
        for configure in [Catalog::enable_notification_log, |_: &mut Catalog| {}] {
            let mut fixture = start_warm_fixture("cache.stale_if_error = '30m'", configure).await;
            advance_seconds(3).await;
            let (hit_count, started) =
                (fixture.proxy.get_metric("calls_total hit"), Instant::now());
            fixture.hms.set_member_state(0, member_state);
            wait_until_idle().await;
            assert_eq!(fixture.get_owner().await, "owner");
            assert!(started.elapsed().as_secs() < 5);
            advance_seconds(20 * 60).await;
            fixture.assert_partitions_match().await;
            assert_eq!(fixture.proxy.get_metric("calls_total stale"), 2);
            assert_eq!(fixture.proxy.get_metric("calls_total hit"), hit_count);
            assert!(
                fixture
                    .spawn_call("get_all_tables", record! { 1: "sales" })
                    .await
                    .unwrap()
                    .is_none()
            );
            advance_seconds(10 * 60).await;
            assert!(
                fixture
                    .spawn_call("get_table_req", build_get_table_args())
                    .await
                    .unwrap()
                    .is_none()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stale_reply_never_predates_write_through_proxy() {
    let mut fixture =
        start_warm_fixture("cache.stale_if_error = '30m'", Catalog::enable_notification_log).await;
    fixture.client.call_ok("alter_table", build_alter_owner_args("new")).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    assert!(fixture.spawn_call("get_table_req", build_get_table_args()).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn copy_served_by_stale_if_error_cannot_overwrite_change() {
    let mut fixture =
        start_warm_fixture("cache.stale_if_error = '30m'", Catalog::enable_notification_log).await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("unseen")).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    wait_until_idle().await;
    let stale = fixture.client.get_table("sales", "orders").await;
    fixture.hms.set_member_state(0, MemberState::Up);
    advance_seconds(1).await;
    assert!(!fixture.client.alter_table("sales", "orders", stale).await.is_success());
    assert_eq!(fixture.get_owner().await, "unseen");
}

#[tokio::test(start_paused = true)]
async fn queued_write_is_not_sent_after_client_disconnects() {
    let fixture = Fixture::new("").await;
    fixture.hms.set_member_state(0, MemberState::Down);
    let write = fixture.spawn_call("alter_table", build_alter_owner_args("late"));
    advance_seconds(10).await;
    write.abort();
    wait_until_idle().await;
    fixture.hms.set_member_state(0, MemberState::Up);
    advance_seconds(5).await;
    assert_eq!(fixture.hms.count_calls("alter_table"), 0);
}

#[tokio::test(start_paused = true)]
async fn write_waiting_for_guard_is_not_sent_after_client_shutdown_call() {
    let fixture = start_warm_fixture(SHORT_STALENESS_CONFIG, |_| {}).await;
    let mut writer = fixture.proxy.connect_client();
    get_owner(&mut writer).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    for (method, arguments) in
        [("alter_table", build_alter_owner_args("late")), ("shutdown", record! {})]
    {
        let call = writer.build_call(method, &arguments);
        writer.send(&call.bytes).await.unwrap();
        advance_seconds(5).await;
    }
    drop(writer);
    fixture.hms.set_member_state(0, MemberState::Up);
    advance_seconds(5).await;
    assert_eq!(fixture.hms.count_calls("alter_table"), 0);
}

#[tokio::test(start_paused = true)]
async fn unsent_write_does_not_invalidate_stale_replies() {
    let mut fixture =
        start_warm_fixture("cache.stale_if_error = '30m'", Catalog::enable_notification_log).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    wait_until_idle().await;
    let write = fixture.spawn_call("alter_table", build_alter_owner_args("never"));
    wait_until_idle().await;
    assert_eq!(fixture.get_owner().await, "owner");
    assert!(write.await.unwrap().is_none());
    assert_eq!(fixture.get_owner().await, "owner");
}
