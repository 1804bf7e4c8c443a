//! Size limits and timeouts on client connections.

use metafront::record;
use metafront::thrift::{Encoding, Message, Value};
use metafront_test_support::BINARY;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn oversized_or_deeply_nested_call_is_rejected_with_reason() {
    let fixture = Fixture::new("limits.max_call_size = '1MiB'").await;
    let deeply_nested = (0..70).fold(record! {}, |inner, _| record! { 1: inner });
    let long_list = record! { 1: Value::list((0..30_000).map(|_| record! { 1: "x".repeat(50) })) };
    let long_string = record! { 1: "x".repeat(2 << 20) };
    for encoding in Encoding::ALL {
        for (arguments, expected_message) in [
            (&deeply_nested, "nested"),
            (&long_list, "max_call_size"),
            (&long_string, "max_call_size"),
        ] {
            let mut client = fixture.proxy.connect_client_with(encoding, false);
            let reply = client.call("add_partitions", arguments.clone()).await;
            assert!(reply.get_exception_message().unwrap().contains(expected_message));
            assert!(client.receive().await.is_err());
        }
    }
    assert_eq!(fixture.hms.count_calls("add_partitions"), 0);
}

#[tokio::test(start_paused = true)]
async fn large_calls_share_memory_budget_charged_by_received_bytes() {
    let mut fixture = Fixture::new("limits.max_call_size = '1MiB'").await;
    let large_args = record! { 1: "x".repeat(900_000) };
    let call = Message::new_call(BINARY, "getName", &large_args).bytes;
    let mut slow_clients = Vec::from_iter((0..20).map(|_| fixture.proxy.connect_client()));
    for client in &mut slow_clients {
        client.send(&call[..100]).await.unwrap();
    }
    assert!(fixture.client.call("getName", large_args.clone()).await.is_unknown_method());
    for client in &mut slow_clients[..2] {
        client.send(&call[100..890_000]).await.unwrap();
    }
    wait_until_idle().await;
    assert!(
        fixture
            .client
            .call("getName", large_args)
            .await
            .get_exception_message()
            .unwrap()
            .contains("try again")
    );
}

#[tokio::test(start_paused = true)]
async fn oversized_filter_is_rejected_without_closing_connection() {
    let mut fixture = Fixture::new("limits.max_filter_length = '1KiB'").await;
    let filter = vec!["day = '1'"; 200].join(" or ");
    let arguments = record! { 1: "sales", 2: "orders", 3: filter, 4: -1i16 };
    let reply = fixture.client.call("get_partitions_by_filter", arguments).await;
    assert!(reply.get_exception_message().unwrap().contains("limits.max_filter_length"));
    assert_eq!(fixture.hms.count_calls("get_partitions_by_filter"), 0);
    fixture.get_owner().await;
}

#[tokio::test(start_paused = true)]
async fn idle_and_stalled_connections_have_separate_timeouts() {
    let mut fixture = Fixture::new("limits = { idle_timeout = '10m', stall_timeout = '1m' }").await;
    let mut partial_sender = fixture.proxy.connect_client();
    partial_sender
        .send(&Message::new_call(BINARY, "getName", &record! {}).bytes[..9])
        .await
        .unwrap();
    for _ in 0..2 {
        advance_seconds(590).await;
        fixture.get_owner().await;
    }
    assert!(partial_sender.receive().await.is_err());
    assert!(fixture.client.receive().await.is_err());
    for limit in ["limits.idle_timeout", "limits.stall_timeout"] {
        assert_eq!(fixture.proxy.get_metric(&format!("limit_refusals_total {limit}")), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_reader_blocks_no_other_client_and_times_out() {
    let mut fixture = Fixture::new("cache.mode = 'off'\nupstream.max_heavy_calls = 1").await;
    fixture.add_partitions(3000).await;
    let mut stalled_client = fixture.proxy.connect_client();
    stalled_client
        .send(&Message::new_call(BINARY, "get_partitions", &build_list_partitions_args()).bytes)
        .await
        .unwrap();
    advance_seconds(1).await;
    fixture.assert_partitions_match().await;
    assert_eq!(fixture.proxy.app.pool.report_members()[0].calls, 1);
    advance_seconds(300).await;
    assert_eq!(fixture.proxy.app.pool.report_members()[0].calls, 0);
    assert!(stalled_client.receive().await.is_err());
}
