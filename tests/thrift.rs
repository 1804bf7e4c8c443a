//! Tests the scanner and the message decoder against the `thrift` crate's encoder, at every split
//! point.

use futures_util::FutureExt;
use metafront::record;
use metafront::thrift::{
    Encoding, Kind, MAX_DEPTH, Message, MessageDecoder, MessageKind, Protocol, ReadError, Scanner,
    Value, View, WireError,
};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::AsyncReadExt;

fn generate_scalar() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::I16),
        any::<i32>().prop_map(Value::I32),
        any::<i64>().prop_map(Value::I64),
        any::<u64>().prop_map(Value::Double),
        vec(any::<u8>(), 0..150).prop_map(Value::Bytes),
    ]
}

/// Keeps the items that have the first item's type, because Thrift containers are homogeneous.
fn retain_first_type(mut items: Vec<Value>) -> Vec<Value> {
    let first = items.first().map(std::mem::discriminant);
    items.retain(|item| Some(std::mem::discriminant(item)) == first);
    items
}

fn generate_struct() -> impl Strategy<Value = Value> {
    let field_id = || prop_oneof![0i16..20, -300i16..300];
    let value = generate_scalar().prop_recursive(4, 40, 6, move |inner| {
        prop_oneof![
            btree_map(field_id(), inner.clone(), 0..5).prop_map(Value::Struct),
            vec(inner.clone(), 0..8).prop_map(|items| Value::List(retain_first_type(items))),
            (generate_scalar(), 13..20usize).prop_map(|(item, size)| Value::Set(vec![item; size])),
            (vec(inner.clone(), 0..5), vec(inner, 0..5)).prop_map(|(keys, values)| Value::map(
                retain_first_type(keys).into_iter().zip(retain_first_type(values))
            )),
        ]
    });
    btree_map(field_id(), value, 0..5).prop_map(Value::Struct)
}

fn generate_encoding() -> impl Strategy<Value = Encoding> {
    proptest::sample::select(&Encoding::ALL[..])
}

fn decode_message(bytes: &[u8]) -> Result<Message, ReadError> {
    MessageDecoder::default().read_message(&mut &*bytes, usize::MAX).now_or_never().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn message_boundary_is_independent_of_split_point(body in generate_struct(), encoding in generate_encoding(), sequence: i32) {
        let sent = Message::new(encoding, MessageKind::Call, "method", sequence, &body);
        let two_messages = [&sent.bytes[..], &sent.bytes[..]].concat();
        for split in 0..=sent.bytes.len() {
            let (mut stream, mut decoder) = (AsyncReadExt::chain(&two_messages[..split], &two_messages[split..]), MessageDecoder::default());
            let mut received = Vec::new();
            while {
                let chunk = decoder.read_chunk(&mut stream).now_or_never().unwrap().unwrap();
                received.extend_from_slice(&chunk.bytes);
                !chunk.last
            } {}
            prop_assert_eq!(&received, &sent.bytes);
            let second = decoder.read_message(&mut stream, usize::MAX).now_or_never().unwrap().unwrap();
            prop_assert_eq!((&second.bytes, second.name(), second.header.sequence), (&sent.bytes, "method", sequence));
        }
        prop_assert_eq!(Value::decode(sent.body()), Some(body));
    }

    #[test]
    fn scanner_accepts_one_byte_at_a_time(body in generate_struct(), encoding in generate_encoding()) {
        let mut bytes = Vec::new();
        body.encode(encoding.protocol, &mut bytes);
        let (mut scanner, mut consumed) = (Scanner::new(encoding.protocol, Kind::Struct), 0);
        for end in 1..=bytes.len() {
            let progress = scanner.feed(&bytes[consumed..end]).unwrap();
            consumed += progress.consumed;
            prop_assert_eq!(progress.done, end == bytes.len());
            prop_assert!(end - consumed <= 13 && consumed + scanner.get_min_remaining() <= bytes.len());
        }
    }

    #[test]
    fn truncated_message_is_reported(body in generate_struct(), encoding in generate_encoding()) {
        let sent = Message::new_call(encoding, "method", &body);
        for end in 1..sent.bytes.len() {
            prop_assert!(matches!(decode_message(&sent.bytes[..end]), Err(ReadError::UnexpectedEof)));
        }
    }

    #[test]
    fn corrupted_message_is_rejected_or_preserved(body in generate_struct(), encoding in generate_encoding(), corruptions in vec(any::<(usize, u8)>(), 1..4)) {
        let mut bytes = Message::new_call(encoding, "method", &body).bytes.to_vec();
        for (index, byte) in corruptions {
            let index = index % bytes.len();
            bytes[index] = byte;
        }
        Value::decode(View::from_struct(encoding.protocol, &bytes));
        if let Ok(message) = decode_message(&bytes) {
            prop_assert!(bytes.starts_with(&message.bytes));
            let fields_size: usize = message.body().fields().map(|field| field.header.len() + field.value.raw.len()).sum();
            prop_assert_eq!(fields_size + 1, message.body().raw.len());
        }
    }
}

#[test]
fn nesting_beyond_max_depth_is_rejected() {
    for protocol in [Protocol::Binary, Protocol::Compact] {
        let scan = |depth| {
            let mut bytes = Vec::new();
            (1..depth)
                .fold(record! {}, |inner, _| record! { 1: inner })
                .encode(protocol, &mut bytes);
            Scanner::new(protocol, Kind::Struct).feed(&bytes).map(|progress| progress.done)
        };
        assert_eq!((scan(MAX_DEPTH), scan(MAX_DEPTH + 1)), (Ok(true), Err(WireError::TooDeep)));
    }
}

#[test]
fn frame_with_two_calls_is_rejected() {
    let call = Message::new_call(Encoding::ALL[0], "get_all_databases", &record! {}).bytes;
    let frame = [&(2 * call.len() as u32).to_be_bytes()[..], &call, &call].concat();
    assert!(matches!(decode_message(&frame), Err(ReadError::Wire(WireError::Frame))));
}
