//! Load balancing and failover when members fail, stop responding, slow down and recover.

use std::time::Duration;

use metafront::record;
use metafront::upstream::Health::{Down, Failing, Unresponsive, Up};
use metafront_test_support::fake_metastore::{MemberState, Stage};
use tokio::time::{Instant, sleep};

use crate::fixture::*;

const PRIORITY_CONFIG: &str = "cache.mode = 'off'\nupstream.balance = 'priority'";

/// Sends `read_count` reads, and returns how many calls each member received.
async fn count_reads_per_member(fixture: &mut Fixture, read_count: usize) -> [usize; 2] {
    fixture.hms.clear_calls();
    for _ in 0..read_count {
        fixture.get_owner().await;
    }
    fixture.count_calls_per_member("get_table_req")
}

#[tokio::test(start_paused = true)]
async fn calls_are_balanced_and_skip_busy_member() {
    let mut fixture = Fixture::with_members(2, CACHE_OFF_CONFIG, |_| {}).await;
    assert_eq!(count_reads_per_member(&mut fixture, 20).await, [10, 10]);
    let mut breakpoint = fixture.hms.set_breakpoint("get_all_tables", Stage::Received);
    fixture.spawn_call("get_all_tables", record! { 1: "sales" });
    breakpoint.wait_until_reached().await;
    let busy_member = fixture.hms.get_calls("get_all_tables")[0].member;
    assert_eq!(count_reads_per_member(&mut fixture, 20).await[busy_member], 0);
}

#[tokio::test(start_paused = true)]
async fn slow_member_receives_few_calls_until_it_recovers() {
    let mut fixture = Fixture::with_members(2, CACHE_OFF_CONFIG, |_| {}).await;
    fixture.hms.set_fault_injector(|member, _, _| Some(Duration::from_millis([2, 6][member])));
    assert!(count_reads_per_member(&mut fixture, 300).await[1] < 30);
    fixture.hms.set_fault_injector(|_, _, _| Some(Duration::from_millis(2)));
    advance_seconds(30).await;
    assert!(count_reads_per_member(&mut fixture, 300).await[1] > 100);
}

#[tokio::test(start_paused = true)]
async fn priority_balancing_fails_over_and_fails_back_with_slow_start() {
    let mut fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    assert_eq!(count_reads_per_member(&mut fixture, 20).await, [20, 0]);
    fixture.hms.set_member_state(0, MemberState::Down);
    assert_eq!(count_reads_per_member(&mut fixture, 20).await, [0, 20]);
    assert_eq!(fixture.get_member_health(), [Down, Up]);
    fixture.hms.set_member_state(0, MemberState::Up);
    advance_seconds(1).await;
    assert!((5..15).contains(&count_reads_per_member(&mut fixture, 100).await[0]));
    advance_seconds(4).await;
    assert!((40..60).contains(&count_reads_per_member(&mut fixture, 100).await[0]));
    advance_seconds(6).await;
    assert_eq!(count_reads_per_member(&mut fixture, 100).await, [100, 0]);
}

#[tokio::test(start_paused = true)]
async fn failover_preserves_user_and_session_settings() {
    let fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    let mut client = fixture.proxy.connect_client().with_user("ann").await;
    client.call_ok("setMetaConf", record! { 1: "key", 2: "value" }).await;
    fixture.hms.set_breakpoint("get_table_req", Stage::Received).close_connection();
    get_owner(&mut client).await;
    let retried = fixture.hms.get_calls("get_table_req").pop().unwrap();
    assert_eq!((retried.member, retried.session.user.as_deref()), (1, Some("ann")));
    assert_eq!(retried.session.settings["key"], "value");
}

#[tokio::test(start_paused = true)]
async fn unresponsive_member_fails_over_reads_and_unsent_writes_but_not_sent_write() {
    let mut fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    let mut breakpoint = fixture.hms.set_breakpoint("alter_table", Stage::Received);
    let sent_write = fixture.spawn_call("alter_table", build_alter_owner_args("first"));
    breakpoint.wait_until_reached().await;
    fixture.get_owner().await;
    advance_seconds(1).await;
    fixture.hms.set_member_state(0, MemberState::Unresponsive);

    let (started, unsent_write) = (
        Instant::now(),
        fixture.spawn_call("create_table", record! { 1: build_sales_table("new") }),
    );
    wait_until_idle().await;
    fixture.get_owner().await;
    assert!(unsent_write.await.unwrap().unwrap().is_success());
    assert!(started.elapsed() < Duration::from_secs(5));
    assert_eq!(
        (fixture.get_member_health(), fixture.count_calls_per_member("create_table")),
        (vec![Unresponsive, Up], [0, 1])
    );

    advance_seconds(100).await;
    fixture.hms.set_member_state(0, MemberState::Up);
    breakpoint.release();
    assert!(sent_write.await.unwrap().unwrap().is_success());
    assert_eq!(fixture.count_calls_per_member("alter_table"), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn long_running_read_survives_pause_of_its_member() {
    let fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    let breakpoint = fixture.hms.set_breakpoint("get_partitions", Stage::Applied);
    let long_read = fixture.spawn_call("get_partitions", build_list_partitions_args());
    advance_seconds(60).await;
    assert_eq!(fixture.get_member_health(), [Up, Up]);
    fixture.hms.set_member_state(0, MemberState::Unresponsive);
    advance_seconds(20).await;
    fixture.hms.set_member_state(0, MemberState::Up);
    breakpoint.release();
    assert!(long_read.await.unwrap().unwrap().is_success());
    assert_eq!(fixture.count_calls_per_member("get_partitions"), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn member_that_answers_calls_is_not_ejected_for_slow_health_check() {
    let mut fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    let _breakpoint = fixture.hms.set_breakpoint("get_databases", Stage::Received);
    for _ in 0..20 {
        advance_seconds(1).await;
        assert_eq!(count_reads_per_member(&mut fixture, 1).await, [1, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_member_is_not_ejected_for_slow_database() {
    let mut fixture = Fixture::new(CACHE_OFF_CONFIG).await;
    fixture.hms.set_fault_injector(|_, _, _| Some(Duration::from_secs(5)));
    for _ in 0..10 {
        assert_eq!(count_reads_per_member(&mut fixture, 1).await, [1, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn database_errors_eject_member_and_are_not_returned_to_clients() {
    let mut fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    fixture.hms.lock_catalog().database_error_members.insert(0);
    assert_eq!(count_reads_per_member(&mut fixture, 5).await, [1, 5]);
    assert_eq!(fixture.get_member_health(), [Failing, Up]);

    fixture.hms.lock_catalog().database_error_members.insert(1);
    let queued_call = fixture.spawn_call("get_database", record! { 1: "sales" });
    advance_seconds(10).await;
    fixture.hms.lock_catalog().database_error_members.clear();
    assert!(queued_call.await.unwrap().unwrap().is_success());
}

#[tokio::test(start_paused = true)]
async fn member_that_passes_health_checks_but_drops_calls_is_ejected() {
    let mut fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    fixture.hms.set_fault_injector(|member, method, _| {
        (member == 1 || method != "get_table_req").then_some(Duration::ZERO)
    });
    assert_eq!(count_reads_per_member(&mut fixture, 20).await, [5, 20]);
    assert_eq!(fixture.get_member_health(), [Failing, Up]);
}

#[tokio::test(start_paused = true)]
async fn read_that_fails_on_every_member_is_retried_within_retry_budget() {
    let mut fixture = Fixture::new("cache.mode = 'off'\nupstream.max_connections = 50").await;
    fixture
        .hms
        .set_fault_injector(|_, method, _| (method != "get_all_tables").then_some(Duration::ZERO));
    let spawn_failing_call = || fixture.spawn_call("get_all_tables", record! { 1: "sales" });
    assert!(spawn_failing_call().await.unwrap().is_none());
    assert_eq!(fixture.hms.count_calls("get_all_tables"), 3);
    for call in Vec::from_iter((0..1000).map(|_| spawn_failing_call())) {
        assert!(call.await.unwrap().is_none());
    }
    assert!(fixture.hms.count_calls("get_all_tables") < 1400);
    fixture.get_owner().await;
}

#[tokio::test(start_paused = true)]
async fn dead_idle_connection_does_not_fail_write() {
    let mut fixture = Fixture::new(CACHE_OFF_CONFIG).await;
    for is_dropped_silently in [false, true] {
        fixture.get_owner().await;
        fixture.hms.clear_calls();
        if is_dropped_silently {
            fixture.hms.drop_connections_silently();
        } else {
            fixture.hms.set_member_state(0, MemberState::Down);
            wait_until_idle().await;
            fixture.hms.set_member_state(0, MemberState::Up);
        }
        sleep(Duration::from_millis(300)).await;
        fixture.client.call_ok("alter_table", build_alter_owner_args("new")).await;
        assert_eq!(fixture.hms.count_calls("alter_table"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_follow_dns_change_while_old_address_still_responds() {
    let mut fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    assert_eq!(count_reads_per_member(&mut fixture, 3).await, [3, 0]);
    fixture.hms.repoint_host_name(0, 1);
    advance_seconds(5).await;
    assert_eq!(count_reads_per_member(&mut fixture, 3).await, [0, 3]);
    assert_eq!(fixture.proxy.get_metric("member_ejections_total"), 0);
}

#[tokio::test(start_paused = true)]
async fn drain_waits_for_in_flight_calls_and_moves_log_polling() {
    let mut fixture = Fixture::with_members(2, "upstream.balance = 'priority'", |hms| {
        hms.enable_notification_log()
    })
    .await;
    let mut breakpoint = fixture.hms.set_breakpoint("alter_table", Stage::Received);
    let write = fixture.spawn_call("alter_table", build_alter_owner_args("new"));
    breakpoint.wait_until_reached().await;
    let (pool, first_member) = (fixture.proxy.app.pool.clone(), "hms:1".parse().unwrap());
    let drain_task =
        tokio::spawn(async move { pool.drain_member(&first_member, true).await.unwrap() });
    advance_seconds(1).await;
    assert_eq!(count_reads_per_member(&mut fixture, 1).await, [0, 1]);
    assert!(!drain_task.is_finished());
    breakpoint.release();
    let report = drain_task.await.unwrap();
    assert_eq!((report.calls, report.idle_connections), (0, 0));
    assert!(write.await.unwrap().unwrap().is_success());
    advance_seconds(1).await;
    assert_eq!(fixture.count_calls_per_member("get_current_notificationEventId")[0], 0);

    fixture.proxy.app.pool.drain_member(&"hms:1".parse().unwrap(), false).await.unwrap();
    advance_seconds(10).await;
    fixture.client.call_ok("alter_table", build_alter_owner_args("newer")).await;
    assert_eq!(fixture.count_calls_per_member("alter_table"), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn transient_database_error_is_not_reported_as_missing_table() {
    let fixture = Fixture::new(CACHE_OFF_CONFIG).await;
    let mut breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Applied);
    fixture.hms.lock_catalog().database_error_members.insert(0);
    let read = fixture.spawn_call("get_table_req", build_get_table_args());
    breakpoint.wait_until_reached().await;
    fixture.hms.lock_catalog().database_error_members.clear();
    breakpoint.release();
    assert!(read.await.unwrap().unwrap().is_success());
}

#[tokio::test(start_paused = true)]
async fn member_with_failing_health_check_stays_ejected_while_another_is_healthy() {
    let mut fixture =
        Fixture::with_members(2, PRIORITY_CONFIG, |hms| hms.health_check_error_members.push(0))
            .await;
    for _ in 0..10 {
        advance_seconds(1).await;
        assert_eq!(count_reads_per_member(&mut fixture, 10).await, [0, 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn read_fails_over_from_unresponsive_member_removed_by_reload() {
    let fixture = Fixture::with_members(2, PRIORITY_CONFIG, |_| {}).await;
    let mut breakpoint = fixture.hms.set_breakpoint("get_table_req", Stage::Received);
    let (started, read) =
        (Instant::now(), fixture.spawn_call("get_table_req", build_get_table_args()));
    breakpoint.wait_until_reached().await;
    let mut config = fixture.proxy.app.environment.config().as_ref().clone();
    config.upstream.uris.0.remove(0);
    fixture.proxy.app.reload_config(config);
    assert!(
        read.await.unwrap().unwrap().is_success() && started.elapsed() < Duration::from_secs(5)
    );
}
