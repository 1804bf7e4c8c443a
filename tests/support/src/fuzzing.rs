//! Fuzz targets: invariants that hold for any bytes from a client or a metastore.

use std::sync::LazyLock;

use futures_util::FutureExt;
use metafront::hms::filter::Filter;
use metafront::hms::{
    Change, Class, Dialect, Event, KeyType, Method, PartitionKey, PartitionQuery, ReadTarget,
    Selector, ServerProfile, Subject, WriteTarget, bridge, is_heavy,
};
use metafront::partition_index::{PartitionNames, UnsupportedReason};
use metafront::record;
use metafront::thrift::{Encoding, Message, MessageDecoder, Value};
use tokio::io::AsyncReadExt;

use crate::BINARY;
use crate::objects::{build_partition, build_table};

pub struct FuzzTarget {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub build_seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [FuzzTarget; 3] = [
    FuzzTarget { name: "scanner", check: check_scanner, build_seeds: build_call_seeds },
    FuzzTarget { name: "filter", check: check_filter, build_seeds: build_filter_seeds },
    FuzzTarget { name: "event", check: check_event, build_seeds: build_event_seeds },
];

fn build_profile(dialect: Dialect) -> ServerProfile {
    let defaults =
        ServerProfile::SETTINGS.iter().map(|&(key, value)| (key, value.to_owned())).collect();
    ServerProfile {
        lacks_legacy_methods: dialect == Dialect::Hive4,
        ..ServerProfile::new(dialect, true, &defaults)
    }
}

/// Checks that the split point of the input does not affect decoding, and that classifying a
/// decoded call does not panic.
fn check_scanner(bytes: &[u8]) {
    static HIVE_4: LazyLock<ServerProfile> = LazyLock::new(|| build_profile(Dialect::Hive4));
    let read_split = |split_index| {
        let (head, tail) = bytes.split_at(split_index);
        MessageDecoder::default()
            .read_message(&mut head.chain(tail), usize::MAX)
            .now_or_never()
            .unwrap()
            .ok()
    };
    let split_index =
        bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>() % (bytes.len() + 1);
    let (unsplit, split) = (read_split(0), read_split(split_index));
    assert_eq!(unsplit.as_ref().map(|call| &call.bytes), split.as_ref().map(|call| &call.bytes));
    let Some(call) = unsplit else { return };
    assert!(bytes.starts_with(&call.bytes));
    let _ = (call.get_exception_message(), call.get_return_value(), is_heavy(&call));
    let _ = (
        bridge::rewrite_like_patterns(&call, Dialect::Hive4),
        bridge::Replacement::from_call(&call, &HIVE_4),
    );
    if let Some(body) = Value::decode(call.body()) {
        assert_eq!(Value::decode(call.with_name_and_body(call.name(), &body).body()), Some(body));
    }
    let Some(method) = Method::from_name(call.name()) else { return };
    match method.class {
        Class::Write(effects) => {
            let _ =
                WriteTarget::list(method, call.body(), &Change::from_call(effects, call.body()));
        }
        Class::Read(subject) => {
            let _ = ReadTarget::parse_cacheable(subject, call.body());
            if let Subject::Partitions(field_ids, Some(signature)) = subject {
                let query =
                    PartitionQuery::parse(field_ids, signature, call.body(), Dialect::Hive4);
                let _ = query.map(|query| query.limit_call(field_ids, &call, 1));
            }
        }
        _ => {}
    }
}

fn build_call_seeds() -> Vec<Vec<u8>> {
    let table = build_table("file:/w", "db", "t", &[("k", "string")]);
    let partition = build_partition(&table, &["a"]);
    let calls = [
        ("get_table", record! { 1: "@hive#db", 2: "t" }),
        ("get_partitions_by_filter", record! { 1: "db", 2: "t", 3: "k like 'a.*'", 4: -1i16 }),
        ("get_partitions_req", record! { 1: record! { 1: "hive", 2: "db", 3: "t", 7: true } }),
        ("add_partitions", record! { 1: Value::list([partition.clone()]) }),
        ("alter_partition", record! { 1: "db", 2: "t", 3: partition }),
        ("alter_table", record! { 1: "db", 2: "t", 3: table }),
    ];
    let encode = |(name, arguments): &(&str, Value)| {
        Encoding::ALL.map(|encoding| Message::new_call(encoding, name, arguments).bytes.to_vec())
    };
    calls.iter().flat_map(encode).collect()
}

/// Checks that neither parentheses nor the Hive 4 translation change the meaning of a filter, and
/// that a selection is sorted and has no duplicates.
fn check_filter(bytes: &[u8]) {
    static PROFILES: LazyLock<[ServerProfile; 2]> =
        LazyLock::new(|| [Dialect::Hive3, Dialect::Hive4].map(build_profile));
    static NAMES: LazyLock<PartitionNames> = LazyLock::new(|| {
        let keys = [("d", KeyType::Date), ("n", KeyType::Integer), ("s", KeyType::Text)];
        let names = ["2024-01-01/n=-1/s=a_b", "2024-01-01/n=7/s=axb", "2024-02-29/n=7/s=a%2Fb"];
        let list = record! { 1: Value::list(names.map(|name| format!("d={name}"))) };
        let keys = keys.map(|(name, kind)| PartitionKey { name: name.into(), kind });
        PartitionNames::new(Message::new_call(BINARY, "", &list).body().field(1).unwrap(), &keys)
            .unwrap()
    });
    let Ok(text) = str::from_utf8(bytes) else { return };
    let call = Message::new_call(BINARY, "get_partitions_by_filter", &record! { 3: text });
    let _ = bridge::rewrite_like_patterns(&call, Dialect::Hive4);
    let parsed = bridge::FilterCall::parse(&call).ok().flatten();
    let translated = parsed.and_then(|parsed| parsed.translate(Dialect::Hive3, Some(&[])).ok()?);
    let translated =
        translated.as_ref().map_or(text, |call| call.body().field(3).unwrap().as_str().unwrap());
    for profile in &*PROFILES {
        let parenthesized = format!("({text})");
        if let (Some(plain), Some(parenthesized)) =
            (Filter::parse(text, profile.dialect), Filter::parse(&parenthesized, profile.dialect))
        {
            assert_eq!(plain, parenthesized);
        }
        if let Ok(selection) = NAMES.select(&Selector::Filter(text), profile) {
            assert!(selection.iter().chain([NAMES.count()]).is_sorted_by(|a, b| a < b));
            match NAMES.select(&Selector::Filter(translated), profile) {
                Ok(translated_selection) => {
                    assert!(translated_selection.iter().eq(selection.iter()), "{translated}")
                }
                Err(reason) => assert_ne!(reason, UnsupportedReason::Grammar, "{translated}"),
            }
        }
    }
}

fn build_filter_seeds() -> Vec<Vec<u8>> {
    [
        r#"d >= "2024-01-01" and (s = 'a_b' or n != -1)"#,
        "n not between 1 and 9 or `d` == date '2024-02-29'",
        r"(s) not in ('a/b', 'é') and s like '.*x\..' or 7 <> n",
        "(struct(d, n)) in (const struct(2024-01-01, 7), const struct(2024-02-29, 1))",
    ]
    .map(Vec::from)
    .into()
}

/// Parses `bytes` as three lines: event type, message format and message. Checks that the table in
/// the event header is invalidated for any message.
fn check_event(bytes: &[u8]) {
    let mut parts = bytes.splitn(3, |&byte| byte == b'\n').map(|part| Value::Bytes(part.into()));
    let (Some(kind), Some(format), Some(body)) = (parts.next(), parts.next(), parts.next()) else {
        return;
    };
    let is_table_event =
        kind.as_str().is_some_and(|kind| kind.contains("TABLE") || kind.contains("PART"));
    let event = record! { 1: 1i64, 3: kind, 4: "db", 5: "t", 6: body, 7: format };
    let changes =
        Event::from_view(Message::new_call(BINARY, "", &event).body()).unwrap().decode().changes;
    let affects_table =
        |change: &Change| matches!(change, Change::Table(name, _) if name.table == "t");
    assert!(!is_table_event || changes.iter().any(affects_table));
    changes.into_iter().fold(Vec::new(), |mut merged, change| {
        change.append_to(&mut merged);
        merged
    });
}

fn build_event_seeds() -> Vec<Vec<u8>> {
    let object = r#""{\"1\":{\"lst\":[\"str\",1,\"b\"]},\"7\":{\"rec\":{\"2\":{\"str\":\"x\"}}}}""#;
    let renamed = format!(r#"{{"keyValues":{{"k":"a"}},"partitionObjAfterJson":{object}}}"#);
    let altered = format!(
        r#"{{"db":"db","table":"t","tableObjBeforeJson":{object},"tableObjAfterJson":{object}}}"#
    );
    [
        ["ALTER_TABLE", "json-0.2", &altered],
        ["ALTER_PARTITION", "json-0.2", &renamed],
        ["ADD_PARTITION", "json-0.2", r#"{"partitions":[{"k":"a"}],"partName":"k=a"}"#],
        ["DROP_PARTITION", "gzip(json-2.0)", "H4sIAAAAAAAAA6uuBQBDv6ajAgAAAA=="],
    ]
    .map(|lines| lines.join("\n").into())
    .into()
}
