//! The contents of a recording, and the calls that a replay sends.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use metafront::record;
use metafront::thrift::{Encoding, Value};
use metafront_test_support::Client;
use metafront_test_support::objects::{build_table, get_entry, with_entry, with_field};

use crate::fixture::{Fixture, Tool};

const SECRET: &str = "hunter2";
const WRITE_OUTSIDE_FLAG: &str = "--write-outside-seeded-databases";

fn record_calls(fixture: &Fixture, tool: &Tool, calls: Vec<(&str, Value)>) -> String {
    let (recorder, address) = tool.start_recorder("calls.jsonl", &fixture.target.uris());
    fixture.runtime.block_on(async {
        let mut client = Client::connect(address, Encoding::ALL[3]).await.with_user("ann").await;
        for (method, arguments) in calls {
            client.call(method, arguments).await;
        }
        let mut sasl = Client::connect(address, Encoding::ALL[0]).await;
        sasl.send(format!("\x01\0\0\0\x05PLAIN\x05\0\0\0\x0c\0ann\0{SECRET}").as_bytes())
            .await
            .unwrap();
        assert!(sasl.receive().await.is_err());
    });
    let output = recorder.interrupt();
    assert_eq!(output.status, 0, "{}", output.stderr);
    output.stdout
}

#[test]
fn secrets_are_forwarded_but_not_recorded() {
    let (fixture, tool) = (Fixture::new(), Tool::new());
    let plain = build_table("file:/w", "sales", "keys", &[]);
    let secret = with_entry(&plain, &[9], "an.innocent.name", SECRET);
    let secret = with_entry(&secret, &[7, 7, 3], "path", &format!("s3a://id:{SECRET}@bucket/t"));
    let secret = with_field(&secret, &[7, 2], format!("https://host/t?sig={SECRET}"));
    let mut calls = vec![
        ("create_table", record! { 1: secret }),
        ("setMetaConf", record! { 1: "fs.s3a.secret.key", 2: SECRET }),
        ("setMetaConf", record! { 1: "hive.metastore.try.direct.sql", 2: "false" }),
        ("get_config_value", record! { 1: "hive.some.setting", 2: SECRET }),
    ];
    let methods = "get_delegation_token renew_delegation_token cancel_delegation_token add_token get_token
        remove_token add_master_key update_master_key create_dataconnector_req setOption get_vendor_login";
    calls.extend(methods.split_whitespace().map(|method| (method, record! { 1: SECRET })));
    let summary = record_calls(&fixture, &tool, calls);
    assert!(summary.contains("Recorded 4 calls, 2 with") && summary.contains("SASL"), "{summary}");
    assert_eq!(fixture.metastore.count_calls("add_token"), 1);
    let stored = fixture.call("get_table", record! { 1: "sales", 2: "keys" });
    assert_eq!(get_entry(&stored, &[9], "an.innocent.name"), Some(SECRET));

    let mut file = tool.read("calls.jsonl");
    for line in file.clone().lines() {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let arguments =
            STANDARD.decode(line["call"]["arguments"].as_str().unwrap_or_default()).unwrap();
        file += &String::from_utf8_lossy(&arguments);
    }
    assert!(
        !file.contains(SECRET) && file.contains("try.direct.sql") && file.contains("TRUE"),
        "{file}"
    );
    tool.expect_error(
        &format!("record calls.jsonl --listen 127.0.0.1:0 --target {}", fixture.target.uris()),
        "exists",
    );
}

#[test]
fn replay_writes_outside_seeded_databases_only_with_the_flag() {
    let (fixture, tool) = (Fixture::seeded(), Tool::new());
    let with_secret =
        with_entry(&build_table("file:/w", "sales", "keys", &[]), &[9], "password", SECRET);
    let calls = vec![
        ("get_table", record! { 1: "sales", 2: "missing" }),
        ("drop_table", record! { 1: "metafront_load", 2: "events", 3: true }),
        ("drop_table", record! { 1: "sales", 2: "orders", 3: true }),
        ("create_table", record! { 1: with_secret }),
    ];
    record_calls(&fixture, &tool, calls);

    let fresh = Fixture::seeded();
    let has_table =
        |table: &str| fresh.metastore.lock_catalog().tables.keys().any(|name| name.table == table);
    let replay = format!("replay calls.jsonl --speed max --target {}", fresh.target.uris());
    let printed = tool.expect_success(&format!("{replay} --max-errors 0"));
    assert!(printed.contains("1 x drop_table not sent: the call writes outside"), "{printed}");
    assert!(!has_table("events") && has_table("orders"));
    assert_eq!(fresh.metastore.get_calls("drop_table")[0].session.user.as_deref(), Some("ann"));

    let printed = tool.expect_success(&format!("{replay} {WRITE_OUTSIDE_FLAG}"));
    assert!(
        printed.contains("1 x create_table not sent: the call would store masked values"),
        "{printed}"
    );
    assert!(!has_table("orders") && !has_table("keys"));
}
