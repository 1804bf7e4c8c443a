//! Calls and replies are preserved byte for byte, in every encoding.

use metafront::record;
use metafront::thrift::{Encoding, Message, MessageKind, Value};
use metafront_test_support::decode_body;
use metafront_test_support::fake_metastore::{MemberState, Stage};
use metafront_test_support::objects::with_field;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn forwarding_preserves_bytes_and_unknown_fields() {
    let unknown_fields = record! { 1: true, 900: Value::map([(7i64, Value::Set(vec![Value::Double(1)]))]), 901: Value::Bytes(vec![0xff; 300_000]) };
    let fixture = Fixture::with_members(1, "", |hms| {
        drop(hms.stubbed_results.insert("get_unknown_object", unknown_fields.clone()))
    })
    .await;
    for encoding in Encoding::ALL {
        let mut client = fixture.proxy.connect_client_with(encoding, false);
        let call =
            Message::new(encoding, MessageKind::Call, "get_unknown_object", -77, &unknown_fields);
        client.send(&call.bytes).await.unwrap();
        let expected = Message::new(
            encoding,
            MessageKind::Reply,
            "get_unknown_object",
            -77,
            &record! { 0: unknown_fields.clone() },
        );
        assert_eq!(client.receive().await.unwrap().bytes, expected.bytes);
        assert_eq!(
            fixture.hms.get_calls("get_unknown_object").pop().unwrap().call.bytes,
            call.bytes
        );
    }
}

#[tokio::test(start_paused = true)]
async fn hit_equals_upstream_reply_with_sequence_id_of_caller() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    let with_unknown_field = with_field(&build_orders_table(), &[99], "unknown field");
    fixture
        .direct_client
        .call_ok("alter_table", record! { 1: "sales", 2: "orders", 3: with_unknown_field })
        .await;
    let body =
        decode_body(&fixture.direct_client.call("get_table_req", build_get_table_args()).await);
    for encoding in Encoding::ALL {
        let mut client = fixture.proxy.connect_client_with(encoding, false);
        for sequence in [1, 300, i32::MAX, -1] {
            let encode_message = |kind, body: &Value| {
                Message::new(encoding, kind, "get_table_req", sequence, body).bytes
            };
            client.send(&encode_message(MessageKind::Call, &build_get_table_args())).await.unwrap();
            assert_eq!(
                client.receive().await.unwrap().bytes,
                encode_message(MessageKind::Reply, &body)
            );
        }
    }
    assert_eq!(fixture.proxy.get_metric("calls_total hit"), 12);
}

#[tokio::test(start_paused = true)]
async fn indexed_partitions_preserve_bytes_in_every_encoding() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    let with_unknown_field = (0..1500)
        .map(|index| with_field(&build_day_partition(index), &[77], Value::list([index as i64])));
    fixture
        .direct_client
        .call_ok("add_partitions", record! { 1: Value::list(with_unknown_field) })
        .await;
    let body = decode_body(
        &fixture.direct_client.call("get_partitions", build_list_partitions_args()).await,
    );
    for encoding in Encoding::ALL {
        let reply = fixture
            .proxy
            .connect_client_with(encoding, false)
            .call("get_partitions", build_list_partitions_args())
            .await;
        assert!(
            reply.bytes
                == Message::new(encoding, MessageKind::Reply, "get_partitions", 1, &body).bytes,
            "{encoding}"
        );
    }
    assert_eq!(fixture.hms.count_full_listings(), 1);
}

#[tokio::test(start_paused = true)]
async fn pipelined_calls_are_answered_in_order_and_oneway_calls_get_no_reply() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    let build_oneway_call =
        |name| Message::new(fixture.client.encoding, MessageKind::Oneway, name, 0, &record! {});
    let (reinitialize, shutdown) =
        (build_oneway_call("reinitialize"), build_oneway_call("shutdown"));
    let calls = [
        fixture.client.build_call("get_table_req", &build_get_table_args()),
        reinitialize,
        fixture.client.build_call("alter_table", &build_alter_owner_args("etl")),
        shutdown,
        // Old Thrift clients mark a oneway call as an ordinary one.
        Message::new_call(fixture.client.encoding, "shutdown", &record! {}),
        fixture.client.build_call("get_table_req", &build_get_table_args()),
    ];
    fixture.client.send(&calls.map(|call| call.bytes).concat()).await.unwrap();

    let mut replies = Vec::new();
    for _ in 0..3 {
        let reply = fixture.client.receive().await.unwrap();
        replies.push((reply.header.sequence, decode_body(&reply).get_path(&[0, 1, 3]).cloned()));
    }
    assert_eq!(replies, [(1, Some("owner".into())), (2, None), (3, Some("etl".into()))]);
    assert_eq!(
        (fixture.hms.count_calls("reinitialize"), fixture.hms.count_calls("shutdown")),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn read_fails_over_but_sent_write_does_not() {
    let mut fixture = Fixture::with_members(2, "", |_| {}).await;
    fixture.hms.set_breakpoint("get_table_req", Stage::Applied).close_connection();
    assert_eq!(fixture.get_owner().await, "owner");

    fixture.hms.set_breakpoint("alter_table", Stage::Applied).close_connection();
    assert!(fixture.client.try_call("alter_table", build_alter_owner_args("etl")).await.is_err());
    assert_eq!(fixture.hms.count_calls("alter_table"), 1);
}

#[tokio::test(start_paused = true)]
async fn outage_closes_connection_and_is_not_cached() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    assert!(fixture.client.try_call("get_table_req", build_get_table_args()).await.is_err());
    fixture.hms.set_member_state(0, MemberState::Up);
    assert_eq!(get_owner(&mut fixture.proxy.connect_client()).await, "owner");
}

#[tokio::test(start_paused = true)]
async fn oversized_call_is_rejected_by_its_declared_length() {
    let mut fixture = Fixture::new("limits.max_call_size = '1MiB'").await;
    let call =
        fixture.client.build_call("alter_table", &record! { 1: Value::Bytes(vec![0; 2 << 20]) });
    fixture.client.send(&call.bytes[..100]).await.unwrap();
    assert!(!fixture.client.receive().await.unwrap().is_success());
    assert!(fixture.client.receive().await.is_err());
    assert_eq!(
        (fixture.hms.count_calls("alter_table"), fixture.proxy.get_metric("client_errors_total")),
        (0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn failed_set_ugi_of_one_client_does_not_eject_member() {
    let fixture = Fixture::new("").await;
    fixture.hms.set_fault_injector(|_, method, _| {
        (method != "set_ugi").then_some(std::time::Duration::ZERO)
    });
    let mut client = fixture.proxy.connect_client().with_user("a@b@c").await;
    assert!(client.try_call("get_table_req", build_get_table_args()).await.is_err());
    assert_eq!(fixture.proxy.app.pool.healthy_member_count(), 1);
}
