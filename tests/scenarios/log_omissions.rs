//! Writes that the notification log reports late, inexactly or not at all.

use metafront::hms::{Dialect, TableName};
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::fake_metastore::Catalog;
use metafront_test_support::objects::{build_database, build_partition, get_strings, with_field};

use crate::fixture::*;

async fn start_hive_4(config_toml: &str) -> Fixture {
    Fixture::with_members(1, config_toml, |hms| {
        hms.enable_notification_log();
        hms.dialect = Dialect::Hive4;
    })
    .await
}

fn set_owner_without_event(fixture: &Fixture, owner: &str) {
    let mut catalog = fixture.hms.lock_catalog();
    catalog
        .tables
        .get_mut(&TableName::new("sales", "orders"))
        .unwrap()
        .object
        .set_path(&[3], owner);
}

#[tokio::test(start_paused = true)]
async fn change_committed_after_its_truncate_event_is_visible() {
    let mut fixture = start_hive_4("").await;
    fixture.direct_client.call_ok("alter_table", build_alter_owner_args("before")).await;
    let truncate_body = r#"{"isTruncateOp":"true","#;
    let mut catalog = fixture.hms.lock_catalog();
    catalog.log.events.last_mut().unwrap().message.replace_range(..1, truncate_body);
    drop(catalog);
    for _ in 0..3 {
        assert_eq!(fixture.get_owner().await, "before");
        advance_seconds(10).await;
    }
    set_owner_without_event(&fixture, "after");
    assert_eq!(fixture.get_owner().await, "after");

    advance_seconds(60).await;
    fixture.hms.clear_calls();
    for _ in 0..2 {
        fixture.get_owner().await;
        wait_until_idle().await;
    }
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1, "the table must be cached again");
}

#[tokio::test(start_paused = true)]
async fn event_with_misencoded_partition_name_invalidates_whole_table() {
    let build_city_partition = |location: &str| {
        with_field(&build_partition(&build_orders_table(), &["Москва"]), &[6, 2], location)
    };
    let alter_args = record! { 1: "sales", 2: "orders", 3: build_city_partition("file:/moved") };
    let drop_args = record! { 1: "sales", 2: "orders", 3: Value::list(["Москва"]) };
    let add_args = record! { 1: build_city_partition("file:/moved") };
    for spelling in ["??????", "МОСКВА", "Ð\u{153}Ð¾Ñ"] {
        for writes in [
            vec![("alter_partition", alter_args.clone())],
            vec![("drop_partition", drop_args.clone()), ("add_partition", add_args.clone())],
        ] {
            let mut fixture = Fixture::with_members(1, "", Catalog::enable_notification_log).await;
            fixture.add_partitions(1200).await;
            fixture
                .direct_client
                .call_ok("add_partition", record! { 1: build_city_partition("file:/old") })
                .await;
            advance_seconds(1).await;
            fixture.assert_partitions_match().await;
            for (method, arguments) in writes {
                fixture.direct_client.call_ok(method, arguments).await;
                let mut catalog = fixture.hms.lock_catalog();
                let event = catalog.log.events.last_mut().unwrap();
                event.message = event.message.replace("Москва", spelling);
            }
            fixture.assert_partitions_match().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn alter_or_drop_of_newly_added_partition_retains_other_partitions() {
    let mut fixture = Fixture::with_members(1, "", Catalog::enable_notification_log).await;
    fixture.add_partitions(1200).await;
    advance_seconds(1).await;
    fixture.assert_partitions_match().await;
    fixture
        .direct_client
        .call_ok(
            "add_partitions",
            record! { 1: Value::list([build_day_partition(1200), build_day_partition(1201)]) },
        )
        .await;
    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(1200, "file:/moved"))
        .await;
    fixture.direct_client.call_ok("drop_partition", build_partition_args(1201)).await;
    fixture.assert_partitions_match().await;
    assert_eq!(fixture.count_loaded_partitions(), 1201);
}

#[tokio::test(start_paused = true)]
async fn event_with_misencoded_table_name_invalidates_everything() {
    let mut fixture = Fixture::with_members(1, "", Catalog::enable_notification_log).await;
    fixture.get_owner().await;
    set_owner_without_event(&fixture, "etl");
    fixture.hms.lock_catalog().log.add_event(
        "ALTER_TABLE",
        Some("sales"),
        Some("??????"),
        "{}".into(),
    );
    assert_eq!(fixture.get_owner().await, "etl");
}

#[tokio::test(start_paused = true)]
async fn remote_database_dropped_without_event_is_not_served() {
    let mut fixture = start_hive_4("").await;
    fixture
        .direct_client
        .call_ok("create_database", record! { 1: with_field(&build_database("remote"), &[11], 2) })
        .await;
    advance_seconds(1).await;
    for exists in [true, true, false] {
        if !exists {
            fixture.hms.lock_catalog().databases.remove("remote");
        }
        let reply = fixture.client.call("get_database", record! { 1: "remote" }).await;
        let names = fixture.client.call_ok("get_all_databases", record! {}).await;
        assert_eq!([reply.is_success(), get_strings(&names).contains(&"remote")], [exists; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn listener_that_omits_alter_events_disables_log() {
    let mut fixture = Fixture::with_members(1, "", |hms| {
        hms.enable_notification_log();
        hms.settings.insert("hive.metastore.alter.notifications.basic", Some("true".into()));
    })
    .await;
    fixture.get_owner().await;
    set_owner_without_event(&fixture, "etl");
    assert_eq!(
        (fixture.get_owner().await.as_str(), fixture.proxy.get_metric("log_in_force")),
        ("etl", 0)
    );
}

#[tokio::test(start_paused = true)]
async fn asynchronous_drop_keeps_log_active_and_is_visible_after_commit() {
    for config_toml in ["", LONG_STALENESS_CONFIG] {
        let mut fixture = start_hive_4(config_toml).await;
        fixture
            .hms
            .lock_catalog()
            .stubbed_results
            .insert("drop_table_req", record! { 1: "id", 3: false });
        let request = record! { 2: "sales", 3: "orders", 8: true };
        fixture.client.call_ok("drop_table_req", record! { 1: request }).await;
        advance_seconds(1).await;
        assert!(fixture.client.has_table("sales", "orders").await);
        fixture.direct_client.call_ok("drop_table", record! { 1: "sales", 2: "orders" }).await;
        assert!(!fixture.client.has_table("sales", "orders").await);
        assert_eq!(fixture.proxy.get_metric("log_in_force"), 1);
    }
}
