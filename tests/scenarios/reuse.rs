//! Which replies allow an upstream connection to be reused. `tests/integration` reproduces the HMS
//! behaviour that requires this.

use metafront::record;
use metafront::thrift::Value;

use crate::fixture::*;

/// Sends a call, and returns whether the next call reuses its upstream connection.
async fn is_reused_after(fixture: &mut Fixture, method: &str, arguments: Value) -> bool {
    fixture.client.call(method, arguments).await;
    let connection_count = fixture.hms.count_connections();
    fixture.client.call_ok("alter_table", build_alter_owner_args("next")).await;
    fixture.hms.count_connections() == connection_count
}

#[tokio::test(start_paused = true)]
async fn connection_is_closed_after_failure_or_unknown_method() {
    let mut fixture = Fixture::new(CACHE_OFF_CONFIG).await;
    assert!(!is_reused_after(&mut fixture, "drop_partition", build_partition_args(1)).await);
    assert!(
        !is_reused_after(&mut fixture, "alter_table_in_a_new_way", build_alter_owner_args("new"))
            .await
    );
    fixture.hms.lock_catalog().failing_methods.insert("get_table_req");
    assert!(!is_reused_after(&mut fixture, "get_table_req", build_get_table_args()).await);
}

#[tokio::test(start_paused = true)]
async fn connection_is_reused_after_clean_reply() {
    let mut fixture = Fixture::new(CACHE_OFF_CONFIG).await;
    fixture.add_partitions(1000).await;
    assert!(is_reused_after(&mut fixture, "drop_partition", build_partition_args(1)).await);
    assert!(is_reused_after(&mut fixture, "get_database", record! { 1: "missing" }).await);
    assert!(is_reused_after(&mut fixture, "get_unknown_object", record! {}).await);
    assert!(
        is_reused_after(&mut fixture, "get_partitions", build_list_partitions_args()).await,
        "a streamed reply"
    );
}

#[tokio::test(start_paused = true)]
async fn connection_is_closed_after_streamed_reply_of_unknown_method() {
    let mut fixture = Fixture::new(CACHE_OFF_CONFIG).await;
    fixture
        .hms
        .lock_catalog()
        .stubbed_results
        .insert("get_large_object", "x".repeat(100_000).into());
    assert!(!is_reused_after(&mut fixture, "get_large_object", record! {}).await);
}
