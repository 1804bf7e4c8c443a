//! Without a notification log, no reply is stale by default, and `max_staleness` bounds the age of
//! every reply.

use std::time::Duration;

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::decode_body;
use metafront_test_support::fake_metastore::Stage;
use metafront_test_support::objects::get_string;
use tokio::time::{Instant, sleep};

use crate::fixture::*;

const PARTITION_COUNT: usize = 1200;

async fn get_location(fixture: &mut Fixture, day_number: usize) -> String {
    get_string(&fixture.client.get_partitions("sales", "orders").await[day_number], &[6, 2])
        .to_owned()
}

#[tokio::test(start_paused = true)]
async fn default_config_forwards_each_read_once_and_observes_direct_writes() {
    let mut fixture = Fixture::new("").await;
    fixture.add_partitions(PARTITION_COUNT).await;
    for round in 0..3 {
        let value = format!("file:/{round}");
        fixture.direct_client.call_ok("alter_table", build_alter_owner_args(&value)).await;
        fixture
            .direct_client
            .call_ok("alter_partition", build_alter_partition_args(5, &value))
            .await;
        assert_eq!(
            [fixture.get_owner().await, get_location(&mut fixture, 5).await],
            [value.as_str(); 2]
        );
    }
    advance_seconds(5).await;
    let methods = ["get_table_req", "get_partitions", "get_partition_names"];
    assert_eq!(methods.map(|method| fixture.hms.count_calls(method)), [3, 3, 0]);
    let metrics = ["forwarded_total no_validation", "cache_bytes", "guard_bytes"];
    assert_eq!(metrics.map(|series| fixture.proxy.get_metric(series)), [6, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn concurrent_identical_reads_share_fetch_that_starts_after_they_arrive() {
    for (method, arguments) in [
        ("get_table_req", build_get_table_args()),
        ("get_partitions", build_list_partitions_args()),
    ] {
        let mut fixture = Fixture::new("").await;
        fixture.add_partitions(PARTITION_COUNT).await;
        let mut breakpoints = Vec::new();
        for _ in 0..2 {
            let mut breakpoint = fixture.hms.set_breakpoint(method, Stage::Applied);
            fixture.spawn_call(method, arguments.clone());
            breakpoint.wait_until_reached().await;
            breakpoints.push(breakpoint);
        }
        fixture.direct_client.call_ok("alter_table", build_alter_owner_args("etl")).await;
        fixture
            .direct_client
            .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
            .await;
        let expected = decode_body(&fixture.direct_client.call(method, arguments.clone()).await);
        fixture.hms.clear_calls();

        let reads: Vec<_> =
            (0..100).map(|_| fixture.spawn_call(method, arguments.clone())).collect();
        wait_until_idle().await;
        breakpoints.into_iter().for_each(|breakpoint| breakpoint.release());
        for read in reads {
            assert!(decode_body(&read.await.unwrap().unwrap()) == expected, "{method}");
        }
        assert_eq!(fixture.hms.count_calls(method), 1, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn reads_succeed_after_their_shared_fetch_fails() {
    let fixture = Fixture::new("").await;
    let breakpoints =
        [(); 3].map(|()| fixture.hms.set_breakpoint("get_table_req", Stage::Received));
    let reads: Vec<_> =
        (0..10).map(|_| fixture.spawn_call("get_table_req", build_get_table_args())).collect();
    wait_until_idle().await;
    drop(breakpoints);
    for read in reads {
        assert!(read.await.unwrap().unwrap().is_success());
    }
}

#[tokio::test(start_paused = true)]
async fn blocked_fetches_do_not_block_later_identical_reads() {
    let mut fixture = Fixture::new("").await;
    let _breakpoints =
        [(); 2].map(|()| fixture.hms.set_breakpoint("get_table_req", Stage::Received));
    let _reads = [(); 2].map(|()| fixture.spawn_call("get_table_req", build_get_table_args()));
    wait_until_idle().await;
    let started = Instant::now();
    assert_eq!(fixture.get_owner().await, "owner");
    assert!(started.elapsed() < Duration::from_secs(4));
}

#[tokio::test(start_paused = true)]
async fn max_staleness_bounds_moved_partition_in_large_list() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    fixture.add_partitions(PARTITION_COUNT).await;
    get_location(&mut fixture, 5).await;
    fixture
        .direct_client
        .call_ok("alter_partition", build_alter_partition_args(5, "file:/moved"))
        .await;
    advance_seconds(2).await;
    assert_eq!(get_location(&mut fixture, 5).await, "file:/moved");
}

#[tokio::test(start_paused = true)]
async fn entries_in_use_are_refreshed_in_background() {
    let by_filter = record! { 1: "sales", 2: "orders", 3: "day >= \"01195\"", 4: -1i16 };
    let by_names = record! { 1: "sales", 2: "orders", 3: Value::list(["day=00005"]) };
    for (method, arguments) in [
        ("get_table_req", build_get_table_args()),
        ("get_partitions", build_list_partitions_args()),
        ("get_partition_names", build_list_partitions_args()),
        ("get_partitions_by_filter", by_filter),
        ("get_partitions_by_names", by_names),
    ] {
        for interval in [100, 700, 1500].map(Duration::from_millis) {
            let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
            fixture.add_partitions(PARTITION_COUNT).await;
            fixture.hms.set_fault_injector(|_, _, _| Some(Duration::from_millis(10)));
            fixture.client.call_ok(method, arguments.clone()).await;
            for round in 0..30 {
                sleep(interval).await;
                let started = Instant::now();
                fixture.client.call(method, arguments.clone()).await;
                assert!(started.elapsed().is_zero(), "{method}, read {round} at {interval:?}");
            }

            advance_seconds(5).await;
            fixture.hms.clear_calls();
            advance_seconds(60).await;
            let methods = [method, "get_table_req", "get_partitions_by_names"];
            assert_eq!(
                methods.map(|method| fixture.hms.count_calls(method)),
                [0; 3],
                "an unused entry must not be refreshed"
            );
        }
    }
}
