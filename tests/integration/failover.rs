//! Failover when a real member is killed, is suspended, or has database errors.
//! `benches/faults` measures the latency during member faults.

use std::time::Duration;

use metafront::record;
use metafront::thrift::Value;
use metafront::upstream::Health;
use metafront_test_support::objects::{build_database, build_partition, build_table};
use metafront_test_support::{InProcessProxy, Testbed};

async fn wait_for_health(proxy: &InProcessProxy, expected: [Health; 2]) {
    let get_health = || proxy.app.pool.report_members().into_iter().map(|member| member.health);
    let polling = async {
        while !get_health().eq(expected) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let result = tokio::time::timeout(Duration::from_mins(1), polling).await;
    assert!(
        result.is_ok(),
        "timed out waiting for {expected:?}: {:?}",
        proxy.app.pool.report_members()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn member_and_database_faults_cause_no_client_errors() {
    let mut testbed = Testbed::start(
        "--hive 3.1 --db postgres --members 2 --set hive.hmshandler.retry.attempts=1 hive.hmshandler.retry.interval=10ms",
    );
    let proxy = testbed.start_proxy("cache.mode = 'off'\nupstream.wait = '2m'").await;
    let mut client = proxy.connect_client().with_user("ann").await;
    let events = build_table(&testbed.warehouse, "db", "t", &[("k", "string")]);
    client.call_ok("create_database", record! { 1: build_database("db") }).await;
    client.call_ok("create_table", record! { 1: events.clone() }).await;
    let mut partition_count = 0;
    let mut read_and_write = async || {
        // The reads come first, because a write sent to a suspended member cannot fail over.
        for _ in 0..4 {
            assert_eq!(client.get_partitions("db", "t").await.len(), partition_count);
        }
        client
            .call_ok(
                "add_partition",
                record! { 1: build_partition(&events, &[&partition_count.to_string()]) },
            )
            .await;
        partition_count += 1;
    };
    wait_for_health(&proxy, [Health::Up; 2]).await;
    read_and_write().await;

    testbed.send_signal(0, "STOP");
    let mut reader = proxy.connect_client();
    for _ in 0..4 {
        reader.get_table("db", "t").await;
    }
    wait_for_health(&proxy, [Health::Unresponsive, Health::Up]).await;
    read_and_write().await;
    testbed.send_signal(0, "CONT");
    wait_for_health(&proxy, [Health::Up; 2]).await;

    testbed.send_signal(1, "KILL");
    wait_for_health(&proxy, [Health::Up, Health::Down]).await;
    read_and_write().await;
    testbed.run_command("restart", "--member 1");
    wait_for_health(&proxy, [Health::Up; 2]).await;

    // HMS reports the resulting SQL error as a missing database.
    testbed.execute_sql(r#"ALTER TABLE "DBS" RENAME TO "HIDDEN""#);
    let pending_read =
        tokio::spawn(async move { reader.call_ok("get_database", record! { 1: "db" }).await });
    wait_for_health(&proxy, [Health::Failing; 2]).await;
    testbed.execute_sql(r#"ALTER TABLE "HIDDEN" RENAME TO "DBS""#);
    pending_read.await.unwrap();
    read_and_write().await;

    // The call targets a missing table, because adding 100,000 partitions would take 20 minutes.
    let missing_table = build_table(&testbed.warehouse, "db", "absent", &[("k", "string")]);
    let partitions = Value::list(
        (0..100_000).map(|number| build_partition(&missing_table, &[&number.to_string()])),
    );
    let reply = proxy.connect_client().call("add_partitions", record! { 1: partitions }).await;
    assert!(
        reply.get_exception_message().unwrap().contains("db.absent does not exist"),
        "{:?}",
        reply.get_exception_message()
    );
}
