//! With a notification log, a read observes every write that was acknowledged before it started.

use std::time::Duration;

use metafront::hms::Dialect;
use metafront::record;
use metafront_test_support::fake_metastore::{Catalog, MemberState, Stage};
use metafront_test_support::objects::{build_columns, with_field};

use crate::fixture::*;

const PARTITION_COUNT: usize = 1200;
const POSITION_METHOD: &str = "get_current_notificationEventId";

/// Returns a fixture in which the table and its partitions are cached and no event is pending.
async fn start_warm_fixture(member_count: usize, configure: impl FnOnce(&mut Catalog)) -> Fixture {
    let mut fixture = Fixture::with_members(member_count, "", |hms| {
        hms.enable_notification_log();
        configure(hms);
    })
    .await;
    fixture.add_partitions(PARTITION_COUNT).await;
    advance_seconds(1).await;
    fixture.get_owner().await;
    fixture.assert_partitions_match().await;
    fixture.hms.clear_calls();
    fixture
}

/// Writes to the table and to one partition, bypassing the proxy.
async fn write_directly(fixture: &mut Fixture) {
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
        .await;
}

async fn assert_writes_are_visible(fixture: &mut Fixture) {
    assert_eq!(fixture.get_owner().await, "etl");
    fixture.assert_partitions_match().await;
}

fn assert_cache_was_retained(fixture: &Fixture) {
    assert_eq!(
        (fixture.proxy.get_metric("flushes_total"), fixture.count_loaded_partitions()),
        (0, PARTITION_COUNT as u64 + 1)
    );
}

#[tokio::test(start_paused = true)]
async fn direct_write_is_visible_to_next_read_and_reloads_only_its_partition() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    write_directly(&mut fixture).await;
    assert_writes_are_visible(&mut fixture).await;
    assert_cache_was_retained(&fixture);
}

#[tokio::test(start_paused = true)]
async fn unchanged_entry_is_not_refetched_until_its_ttl() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    advance_seconds(600).await;
    fixture.get_owner().await;
    fixture.assert_partitions_match().await;
    assert_eq!(
        (fixture.hms.count_calls("get_table_req"), fixture.hms.count_calls("get_partition_names")),
        (0, 0)
    );
    advance_seconds(300).await;
    fixture.get_owner().await;
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1);
}

#[tokio::test(start_paused = true)]
async fn one_poll_validates_only_reads_that_arrived_before_it() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    let mut breakpoint = fixture.hms.set_breakpoint(POSITION_METHOD, Stage::Applied);
    breakpoint.wait_until_reached().await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    fixture.hms.clear_calls();
    let reads: Vec<_> =
        (0..50).map(|_| fixture.spawn_call("get_table_req", build_get_table_args())).collect();
    wait_until_idle().await;
    breakpoint.release();
    for read in reads {
        assert_eq!(
            metafront_test_support::decode_body(&read.await.unwrap().unwrap()).get_path(&[0, 1, 3]),
            Some(&"etl".into())
        );
    }
    assert_eq!(
        (fixture.hms.count_calls(POSITION_METHOD), fixture.hms.count_calls("get_table_req")),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn uniformly_slow_metastore_does_not_cause_hits_to_be_forwarded() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.hms.set_fault_injector(|_, _, _| Some(Duration::from_millis(100)));
    advance_seconds(2).await;
    fixture.get_owner().await;
    fixture.assert_partitions_match().await;
    assert_eq!(fixture.proxy.get_metric("forwarded_total log_lagging"), 0);
    assert_eq!(
        (fixture.hms.count_calls("get_table_req"), fixture.hms.count_calls("get_partition_names")),
        (0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn rename_and_cascade_events_invalidate_cache() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    let with_new_columns =
        with_field(&build_orders_table(), &[7, 1], build_columns(&[("only", "int")]));
    for table in [with_new_columns, build_orders_table()] {
        fixture
            .direct_client
            .call_ok(
                "alter_table_with_cascade",
                record! { 1: "sales", 2: "orders", 3: table, 4: true },
            )
            .await;
        fixture.direct_client.call_ok("alter_partition", record! { 1: "sales", 2: "orders", 3: with_field(&build_day_partition(1), &[6, 1], build_columns(&[("own", "int")])) }).await;
    }
    fixture.assert_partitions_match().await;
    fixture
        .direct_client
        .call_ok(
            "alter_table",
            record! { 1: "sales", 2: "orders", 3: build_sales_table("renamed") },
        )
        .await;
    assert!(!fixture.client.has_table("sales", "orders").await);
}

#[tokio::test(start_paused = true)]
async fn log_gap_or_reset_flushes_cache() {
    type Loss = fn(&mut Catalog, i64);
    let losses: [(&str, Loss); 4] = [
        ("log_gap", |hms, position| hms.log.events.retain(|event| event.id != position + 1)),
        ("log_gap", |hms, _| hms.log.events.clear()),
        ("log_reset", |hms, _| (hms.log.events, hms.log.position) = (Vec::new(), 0)),
        // The database is restored from a backup, and passes the old position before the next poll.
        ("log_reset", |hms, position| {
            hms.log.events.retain(|event| event.id < position);
            hms.log.position = position - 1;
            (0..3).for_each(|_| {
                hms.log.add_event("CREATE_TABLE", Some("other"), Some("table"), "{}".into())
            });
        }),
    ];
    for (dialect, (cause, lose_events)) in [Dialect::Hive2, Dialect::Hive3]
        .into_iter()
        .flat_map(|dialect| losses.map(|loss| (dialect, loss)))
    {
        let mut fixture = start_warm_fixture(1, |hms| hms.dialect = dialect).await;
        let position = fixture.hms.lock_catalog().log.position;
        write_directly(&mut fixture).await;
        lose_events(&mut fixture.hms.lock_catalog(), position);
        assert_writes_are_visible(&mut fixture).await;
        assert_eq!(
            fixture.proxy.get_metric(&format!("flushes_total {cause}")),
            1,
            "{cause} in {dialect:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cleanup_of_applied_events_does_not_flush_cache() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.hms.lock_catalog().log.events.clear();
    write_directly(&mut fixture).await;
    assert_writes_are_visible(&mut fixture).await;
    assert_cache_was_retained(&fixture);
}

#[tokio::test(start_paused = true)]
async fn hive_2_event_with_duplicate_id_is_applied() {
    for (id_regression, later_write_count) in [(1, 0), (3, 0), (3, 2), (3, 5)] {
        let mut fixture = start_warm_fixture(1, |hms| hms.dialect = Dialect::Hive2).await;
        fixture
            .direct_client
            .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
            .await;
        for _ in 0..3 {
            fixture
                .direct_client
                .call_ok("create_table", record! { 1: build_sales_table("other") })
                .await;
            fixture.get_owner().await;
        }
        // A slow writer commits with an event id that it read earlier.
        fixture.hms.lock_catalog().log.position -= id_regression;
        fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
        for _ in 0..later_write_count {
            fixture
                .direct_client
                .call_ok("create_table", record! { 1: build_sales_table("other") })
                .await;
        }
        assert_writes_are_visible(&mut fixture).await;
        assert_cache_was_retained(&fixture);
    }
}

#[tokio::test(start_paused = true)]
async fn malformed_or_unknown_event_invalidates_its_widest_possible_scope() {
    let corruptions: [fn(&mut metafront_test_support::fake_metastore::Event); 2] = [
        |event| event.message = "H4sI not json".into(),
        |event| event.kind = "UNKNOWN_EVENT".into(),
    ];
    for corrupt in corruptions {
        let mut fixture = start_warm_fixture(1, |_| {}).await;
        write_directly(&mut fixture).await;
        fixture.hms.lock_catalog().log.events.iter_mut().rev().take(2).for_each(corrupt);
        assert_writes_are_visible(&mut fixture).await;
        assert_eq!(fixture.proxy.get_metric("flushes_total"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn malformed_rename_event_invalidates_old_name_but_not_partitions_of_other_tables() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.direct_client.call_ok("create_table", record! { 1: build_sales_table("before") }).await;
    advance_seconds(1).await;
    assert!(fixture.client.has_table("sales", "before").await);
    fixture
        .direct_client
        .call_ok("alter_table", record! { 1: "sales", 2: "before", 3: build_sales_table("after") })
        .await;
    fixture.hms.lock_catalog().log.events.last_mut().unwrap().message = "{".into();
    assert!(!fixture.client.has_table("sales", "before").await);
    fixture.assert_partitions_match().await;
    assert_eq!(fixture.count_loaded_partitions(), PARTITION_COUNT as u64);
}

#[tokio::test(start_paused = true)]
async fn denied_log_access_suspends_cache_without_flushing() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.hms.lock_catalog().log.is_access_denied = true;
    write_directly(&mut fixture).await;
    assert_eq!(
        (fixture.get_owner().await.as_str(), fixture.proxy.get_metric("log_in_force")),
        ("etl", 0)
    );

    fixture.hms.lock_catalog().log.is_access_denied = false;
    advance_seconds(5).await;
    assert_writes_are_visible(&mut fixture).await;
    assert_cache_was_retained(&fixture);
    assert_eq!(fixture.proxy.get_metric("log_in_force"), 1);
}

#[tokio::test(start_paused = true)]
async fn reads_are_forwarded_while_log_poll_is_blocked() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    let mut breakpoint = fixture.hms.set_breakpoint(POSITION_METHOD, Stage::Received);
    breakpoint.wait_until_reached().await;
    write_directly(&mut fixture).await;
    let started = tokio::time::Instant::now();
    assert_writes_are_visible(&mut fixture).await;
    assert!(started.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn member_without_listener_disables_log() {
    let mut fixture = start_warm_fixture(2, |_| {}).await;
    fixture.hms.set_member_state(1, MemberState::Down);
    fixture.hms.lock_catalog().unlogged_members.insert(1);
    advance_seconds(2).await;
    fixture.hms.set_member_state(1, MemberState::Up);
    advance_seconds(1).await;
    fixture.get_owner().await;
    fixture.hms.lock_catalog().log.omits_events = true;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    assert_eq!(
        (fixture.get_owner().await.as_str(), fixture.proxy.get_metric("log_in_force")),
        ("etl", 0)
    );
}

#[tokio::test(start_paused = true)]
async fn write_without_event_disables_log() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.hms.lock_catalog().log.omits_events = true;
    write_directly(&mut fixture).await;
    fixture.client.call_ok("create_table", record! { 1: build_sales_table("other") }).await;
    assert_writes_are_visible(&mut fixture).await;
    assert_eq!(
        (
            fixture.proxy.get_metric("flushes_total silent_write"),
            fixture.proxy.get_metric("log_in_force")
        ),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn member_restart_loses_no_event_and_retains_cache() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    advance_seconds(5).await;
    fixture.hms.set_member_state(0, MemberState::Up);
    fixture.direct_client = fixture.hms.connect_client();
    write_directly(&mut fixture).await;
    advance_seconds(1).await;
    assert_writes_are_visible(&mut fixture).await;
    assert_cache_was_retained(&fixture);
}

#[tokio::test(start_paused = true)]
async fn event_burst_on_other_tables_hides_no_write_and_evicts_nothing() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    for index in 0..20_000 {
        fixture.hms.lock_catalog().log.add_event(
            "ADD_PARTITION",
            Some("logs"),
            Some(&format!("t{}", index % 50)),
            "{}".into(),
        );
    }
    write_directly(&mut fixture).await;
    assert_eq!(fixture.get_owner().await, "etl");
    advance_seconds(1).await;
    assert_writes_are_visible(&mut fixture).await;
    assert_cache_was_retained(&fixture);
}

#[tokio::test(start_paused = true)]
async fn objects_that_hive_version_does_not_log_are_refetched() {
    let mut fixture = start_warm_fixture(1, |hms| hms.dialect = Dialect::Hive2).await;
    for (method, arguments) in
        [("get_database", record! { 1: "sales" }), ("get_all_functions", record! {})]
    {
        for value in ["before", "after"] {
            fixture.hms.lock_catalog().stubbed_results.insert(method, record! { 1: value });
            assert_eq!(
                fixture.client.call_ok(method, arguments.clone()).await,
                record! { 1: value }
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_write_is_invalidated_by_log_regardless_of_max_staleness() {
    let mut fixture =
        Fixture::with_members(1, LONG_STALENESS_CONFIG, Catalog::enable_notification_log).await;
    fixture.get_owner().await;
    fixture.client.call_ok("alter_table_in_a_new_way", build_alter_owner_args("etl")).await;
    assert_eq!(
        (fixture.get_owner().await.as_str(), fixture.proxy.get_metric("flushes_total")),
        ("etl", 0)
    );
}

#[tokio::test(start_paused = true)]
async fn clients_do_not_inherit_log_access_of_proxy() {
    let fixture = Fixture::with_members(
        1,
        "upstream.log_readers = ['impala']",
        Catalog::enable_notification_log,
    )
    .await;
    for (user, is_allowed) in [("metafront", false), ("hive", false), ("impala", true)] {
        let reply = fixture
            .proxy
            .connect_client()
            .with_user(user)
            .await
            .call(POSITION_METHOD, record! {})
            .await;
        assert_eq!(reply.is_success(), is_allowed, "{user}");
    }
}

#[tokio::test(start_paused = true)]
async fn sequence_that_stays_behind_its_events_disables_log() {
    let mut fixture = start_warm_fixture(1, |_| {}).await;
    fixture.hms.lock_catalog().log.events.retain(|event| event.id > 100);
    fixture.hms.lock_catalog().log.position = 0;
    advance_seconds(10).await;
    assert_eq!(
        (fixture.proxy.get_metric("log_in_force"), fixture.proxy.get_metric("flushes_total")),
        (0, 2)
    );
    assert_eq!(fixture.get_owner().await, "owner");
}
