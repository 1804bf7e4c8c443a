//! Reloading the configuration of a running proxy.

use metafront::config::Config;
use metafront::record;
use metafront::thrift::Value;

use crate::fixture::*;

async fn reload_config(fixture: &Fixture, uris: &str, config_toml: &str) -> Vec<&'static str> {
    let mut config: Config =
        toml::from_str(&format!("{LONG_STALENESS_CONFIG}\n{config_toml}")).unwrap();
    config.upstream.uris = uris.parse().unwrap();
    let restart_keys = fixture.proxy.app.reload_config(config);
    wait_until_idle().await;
    restart_keys
}

#[tokio::test(start_paused = true)]
async fn adding_and_removing_members_keeps_cache_warm() {
    let mut fixture = Fixture::with_members(2, LONG_STALENESS_CONFIG, |_| {}).await;
    fixture.get_owner().await;
    for (uris, expected_counts) in [("hms:1", [4, 0]), ("hms:1,hms:2", [2, 2]), ("hms:2", [0, 4])] {
        reload_config(&fixture, uris, "").await;
        fixture.hms.clear_calls();
        for _ in 0..4 {
            fixture.client.call("getName", record! {}).await;
            fixture.get_owner().await;
        }
        assert_eq!(
            (fixture.count_calls_per_member("getName"), fixture.hms.count_calls("get_table_req")),
            (expected_counts, 0)
        );
    }
    advance_seconds(5).await;
    assert_eq!(fixture.count_calls_per_member("get_databases")[0], 0);

    reload_config(&fixture, "hms:1", "").await;
    fixture.get_owner().await;
    assert_eq!(
        fixture.count_calls_per_member("get_table_req"),
        [1, 0],
        "replacing every member must flush the cache, because the catalog may differ"
    );
}

#[tokio::test(start_paused = true)]
async fn reloaded_rules_apply_to_cached_entries() {
    for rule in ["cache = false", "ttl = '1s'"] {
        let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
        fixture.add_partitions(200).await;
        let by_names_args = record! { 1: "sales", 2: Value::list(["orders"]) };
        let initial_reply =
            fixture.client.call_ok("get_table_objects_by_name", by_names_args.clone()).await;
        fixture.proxy.warm("sales", "orders").await;
        fixture.get_owner().await;
        fixture.direct_client.call_ok("alter_table", build_alter_owner_args("new")).await;
        fixture
            .direct_client
            .call_ok("alter_partition", build_alter_partition_args(7, "file:/moved"))
            .await;
        advance_seconds(2).await;

        reload_config(
            &fixture,
            "hms:1",
            &format!("cache.rules = [{{ match = 'sales.orders', {rule} }}]"),
        )
        .await;
        assert_eq!(fixture.get_owner().await, "new");
        assert_ne!(
            fixture.client.call_ok("get_table_objects_by_name", by_names_args).await,
            initial_reply
        );
        fixture.assert_partitions_match().await;
    }
}

#[tokio::test(start_paused = true)]
async fn reload_reports_keys_that_require_restart_and_applies_others() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.add_partitions(200).await;
    let restart_keys =
        reload_config(&fixture, "hms:1", "cache.size = '5MiB'\nwarm = ['sales.orders']").await;
    assert_eq!((restart_keys, fixture.count_loaded_partitions()), (vec!["cache.size"], 200));
}
