//! Older clients against Hive 4.0.1, and against a pool during a rolling upgrade to it.

use metafront::record;
use metafront::thrift::{Encoding, Value};
use metafront_test_support::decode_body;
use metafront_test_support::fake_metastore::{Catalog, MemberState};
use metafront_test_support::objects::build_partition;

use crate::fixture::*;

fn upgrade_first_member(hms: &mut Catalog) {
    hms.upgraded_members.insert(0);
}

fn build_legacy_args(table: &str) -> Value {
    record! { 1: "sales", 2: table }
}

#[tokio::test(start_paused = true)]
async fn removed_method_shares_cache_entry_and_exceptions_with_its_replacement() {
    let fixture = Fixture::with_members(1, LONG_STALENESS_CONFIG, upgrade_first_member).await;
    for encoding in Encoding::ALL {
        let mut client = fixture.proxy.connect_client_with(encoding, false);
        let table = client.get_table("sales", "orders").await;
        wait_until_idle().await;
        fixture.hms.clear_calls();
        assert_eq!(client.call_ok("get_table", build_legacy_args("orders")).await, table);
        assert_eq!(fixture.hms.count_calls("get_table_req"), 0);
        let missing = client.call("get_table_req", record! { 1: build_legacy_args("none") }).await;
        assert_eq!(
            decode_body(&client.call("get_table", build_legacy_args("none")).await),
            decode_body(&missing)
        );
        assert!(client.call("get_indexes", build_legacy_args("orders")).await.is_unknown_method());
    }
}

#[tokio::test(start_paused = true)]
async fn disabled_bridge_does_not_translate_removed_methods() {
    let mut fixture =
        Fixture::with_members(1, "upstream.hive4_bridge = false", upgrade_first_member).await;
    assert!(
        fixture.client.call("get_table", build_legacy_args("orders")).await.is_unknown_method()
    );
}

#[tokio::test(start_paused = true)]
async fn call_queued_during_upgrade_is_translated() {
    let fixture = Fixture::new("").await;
    fixture.hms.set_member_state(0, MemberState::Down);
    let queued_call = fixture.spawn_call("get_table", build_legacy_args("orders"));
    advance_seconds(5).await;
    upgrade_first_member(&mut fixture.hms.lock_catalog());
    fixture.hms.set_member_state(0, MemberState::Up);
    assert!(queued_call.await.unwrap().unwrap().is_success());
}

#[tokio::test(start_paused = true)]
async fn like_pattern_is_translated_per_member_in_mixed_pool() {
    let mut fixture = Fixture::with_members(2, CACHE_OFF_CONFIG, upgrade_first_member).await;
    fixture
        .hms
        .lock_catalog()
        .stubbed_results
        .insert("get_partitions_by_filter", Value::List(vec![]));
    for _ in 0..2 {
        let arguments = record! { 1: "sales", 2: "orders", 3: "day like '0.*'", 4: -1i16 };
        fixture.client.call_ok("get_partitions_by_filter", arguments).await;
    }
    for received in fixture.hms.get_calls("get_partitions_by_filter") {
        let expected = ["day like \"0%\"", "day like '0.*'"][received.member];
        assert_eq!(received.call.body().field(3).unwrap().as_str(), Some(expected));
    }
    assert_eq!(fixture.count_calls_per_member("get_partitions_by_filter"), [1, 1]);
    for _ in 0..2 {
        fixture.client.call_ok("get_table", build_legacy_args("orders")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn legacy_client_is_detected_after_reconnecting_mid_statement() {
    let fixture = Fixture::with_members(1, CACHE_OFF_CONFIG, upgrade_first_member).await;
    let partitions = ["a_b", "axb"].map(|value| build_partition(&build_orders_table(), &[value]));
    fixture
        .hms
        .lock_catalog()
        .stubbed_results
        .insert("get_partitions_ps", Value::list(partitions.clone()));
    let build_args = || record! { 1: "sales", 2: "orders", 3: Value::list(["a_b"]), 4: -1i16 };
    for encoding in Encoding::ALL {
        let mut client =
            fixture.proxy.connect_client_with(encoding, false).with_user("spark").await;
        assert_eq!(
            client.call_ok("get_partitions_ps", build_args()).await.items(),
            &partitions[..1]
        );
        client.get_table("sales", "orders").await;
        assert_eq!(client.call_ok("get_partitions_ps", build_args()).await.items(), partitions);
    }
}

#[tokio::test(start_paused = true)]
async fn empty_value_in_partial_spec_preserves_max_parts() {
    let mut fixture = Fixture::with_members(1, CACHE_OFF_CONFIG, upgrade_first_member).await;
    fixture.hms.lock_catalog().stubbed_results.insert("get_partitions_ps", Value::List(vec![]));
    let arguments = record! { 1: "sales", 2: "orders", 3: Value::list([""]), 4: 5i16 };
    fixture.client.call_ok("get_partitions_ps", arguments).await;
    let sent = &fixture.hms.get_calls("get_partitions_ps")[0].call;
    assert_eq!(sent.body().field(4).unwrap().as_i64(), Some(5));
}
