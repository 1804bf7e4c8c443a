//! Members that serve different catalogs.

use std::sync::Arc;
use std::time::Duration;

use metafront::config::Config;
use metafront::hms::Dialect;
use metafront::record;
use metafront::upstream::Health::{Down, Mismatched, Up};
use metafront_test_support::InProcessProxy;
use metafront_test_support::fake_metastore::{DatabaseId, FakeMetastore, MemberState};

use crate::fixture::*;

const PRODUCTION: DatabaseId = DatabaseId { uuid: "uuid-1", default_location: "hdfs://one/w" };
/// Differs from `PRODUCTION` only by its UUID.
const STAGING: DatabaseId = DatabaseId { uuid: "uuid-2", ..PRODUCTION };
const OTHER_CLUSTER: DatabaseId = DatabaseId { uuid: "uuid-3", default_location: "hdfs://two/w" };
/// Longer than the interval at which the proxy identifies its members again.
const DETECTION_SECONDS: u64 = 7;

async fn start_pool(ids: &[DatabaseId], configure: impl FnOnce(&FakeMetastore)) -> Fixture {
    let hms = FakeMetastore::new(ids.len());
    let mut direct_client = hms.connect_client();
    direct_client.call_ok("create_table", record! { 1: build_orders_table() }).await;
    ids.iter().enumerate().for_each(|(member, &id)| hms.set_database_id(member, id));
    configure(&hms);
    let proxy =
        InProcessProxy::start(Arc::new(hms.clone()), &hms.uris(), LONG_STALENESS_CONFIG).await;
    proxy.app.pool.wait_until_probed().await;
    wait_until_idle().await;
    Fixture { client: proxy.connect_client(), hms, proxy, direct_client }
}

async fn reload_uris(fixture: &Fixture, uris: &str) {
    let mut config: Config = toml::from_str(LONG_STALENESS_CONFIG).unwrap();
    config.upstream.uris = uris.parse().unwrap();
    fixture.proxy.app.reload_config(config);
    wait_until_idle().await;
}

/// Reads a cacheable table, and returns the number of upstream calls to each member.
async fn count_upstream_reads(fixture: &mut Fixture) -> [usize; 2] {
    fixture.hms.clear_calls();
    fixture.get_owner().await;
    fixture.count_calls_per_member("get_table_req")
}

#[tokio::test(start_paused = true)]
async fn first_member_determines_catalog_even_if_it_replies_last() {
    let mut fixture = start_pool(&[PRODUCTION, STAGING, PRODUCTION], |hms| {
        hms.set_fault_injector(|member, _, _| Some(Duration::from_millis([100, 0, 0][member])));
    })
    .await;
    assert_eq!(fixture.get_member_health(), [Up, Mismatched, Up]);
    let message = fixture.proxy.app.pool.report_members()[1].error.clone().unwrap();
    for expected in ["uuid-1", "uuid-2", "thrift://hms:1", "upstream.uris"] {
        assert!(message.contains(expected), "{message}");
    }
    for _ in 0..20 {
        fixture.client.call_ok("alter_table", build_alter_owner_args("new")).await;
    }
    assert_eq!(fixture.count_calls_per_member("alter_table")[1], 0);
}

#[tokio::test(start_paused = true)]
async fn outage_does_not_change_catalog() {
    let mut fixture = start_pool(&[PRODUCTION, STAGING], |_| {}).await;
    fixture.get_owner().await;
    fixture.hms.set_member_state(0, MemberState::Down);
    advance_seconds(600).await;
    assert_eq!(fixture.get_member_health(), [Down, Mismatched]);
    assert!(
        fixture.spawn_call("alter_table", build_alter_owner_args("new")).await.unwrap().is_none()
    );
    fixture.hms.set_member_state(0, MemberState::Up);
    advance_seconds(1).await;
    assert_eq!(fixture.get_member_health(), [Up, Mismatched]);
    assert_eq!(fixture.proxy.get_metric("flushes_total"), 0);
}

#[tokio::test(start_paused = true)]
async fn first_member_unavailable_at_startup_does_not_replace_catalog() {
    for member_state in [MemberState::Down, MemberState::Unresponsive] {
        let fixture =
            start_pool(&[PRODUCTION, STAGING], |hms| hms.set_member_state(0, member_state)).await;
        assert_eq!(fixture.get_member_health()[1], Up);
        fixture.hms.set_member_state(0, MemberState::Up);
        advance_seconds(1).await;
        assert_eq!(fixture.get_member_health(), [Mismatched, Up]);
    }
}

#[tokio::test(start_paused = true)]
async fn failed_identification_does_not_admit_mismatched_member() {
    let fixture = start_pool(&[PRODUCTION, STAGING], |_| {}).await;
    fixture.hms.lock_catalog().failing_methods.insert("get_metastore_db_uuid");
    advance_seconds(DETECTION_SECONDS).await;
    assert_eq!(fixture.get_member_health(), [Up, Mismatched]);
}

#[tokio::test(start_paused = true)]
async fn corrected_member_is_admitted_and_repointed_member_is_ejected() {
    let mut fixture = start_pool(&[PRODUCTION, STAGING], |_| {}).await;
    fixture.get_owner().await;
    fixture.hms.set_database_id(1, PRODUCTION);
    advance_seconds(DETECTION_SECONDS).await;
    assert_eq!(fixture.get_member_health(), [Up, Up]);
    fixture.hms.set_database_id(0, STAGING);
    advance_seconds(DETECTION_SECONDS).await;
    assert_eq!(fixture.get_member_health(), [Mismatched, Up]);
    assert_eq!(count_upstream_reads(&mut fixture).await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn replacing_database_of_every_member_flushes_cache() {
    for member_count in [1, 2] {
        let mut fixture = start_pool(&vec![PRODUCTION; member_count], |_| {}).await;
        fixture.get_owner().await;
        fixture.direct_client.call_ok("alter_table", build_alter_owner_args("new")).await;
        (0..member_count).for_each(|member| fixture.hms.set_database_id(member, STAGING));
        advance_seconds(DETECTION_SECONDS).await;
        assert_eq!(fixture.get_member_health(), vec![Up; member_count]);
        assert_eq!(fixture.get_owner().await, "new");
        assert_eq!(fixture.proxy.get_metric("flushes_total metastore_changed"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn reload_changes_catalog_only_by_removing_its_members() {
    let mut fixture = start_pool(&[PRODUCTION, STAGING], |_| {}).await;
    fixture.get_owner().await;
    reload_uris(&fixture, "hms:2,hms:1").await;
    assert_eq!(fixture.get_member_health(), [Mismatched, Up]);
    assert_eq!(count_upstream_reads(&mut fixture).await, [0, 0]);
    reload_uris(&fixture, "hms:2").await;
    assert_eq!(count_upstream_reads(&mut fixture).await, [0, 1]);
    reload_uris(&fixture, "hms:1").await;
    assert_eq!(count_upstream_reads(&mut fixture).await, [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn hive_2_is_identified_by_default_database_location() {
    let ids = [PRODUCTION, OTHER_CLUSTER, PRODUCTION];
    for upgraded_members in [vec![], vec![0], vec![1, 2]] {
        let fixture = start_pool(&ids, |hms| {
            hms.lock_catalog().dialect = Dialect::Hive2;
            hms.lock_catalog().upgraded_members.extend(upgraded_members);
        })
        .await;
        assert_eq!(fixture.get_member_health(), [Up, Mismatched, Up]);
    }
}

#[tokio::test(start_paused = true)]
async fn different_default_catalog_on_same_database_is_mismatch() {
    let fixture =
        start_pool(&[PRODUCTION; 2], |hms| hms.set_member_state(1, MemberState::Down)).await;
    fixture.hms.lock_catalog().settings.insert("metastore.catalog.default", Some("spark".into()));
    fixture.hms.set_member_state(1, MemberState::Up);
    advance_seconds(1).await;
    assert_eq!(fixture.get_member_health(), [Up, Mismatched]);
}
