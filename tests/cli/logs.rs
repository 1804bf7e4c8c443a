//! The slow-call log, JSON logs and the audit log.

use std::time::Duration;

use metafront::record;
use metafront::thrift::Encoding;
use metafront_test_support::objects::build_table;
use metafront_test_support::{BINARY, Client};
use serde_json::{Value, json};

use crate::{reserve_closed_port, start_proxy_with_config};

#[tokio::test(flavor = "multi_thread")]
async fn slow_call_log_includes_the_reason_and_escapes_newlines() {
    let (hms, proxy) =
        start_proxy_with_config("log.slow_call = '20ms'\ncache.max_staleness = '2s'\ncache.rules = [{ match = '*', cache = false }]").await;
    hms.set_fault_injector(|_, method, _| {
        Some(Duration::from_millis(if method == "get_table_req" { 30 } else { 0 }))
    });
    Client::connect(proxy.address, BINARY)
        .await
        .with_user("a\nb")
        .await
        .has_table("sales", "or\nders")
        .await;
    let line = proxy.wait_for_log_line("get_table_req");
    assert!(
        [r#"user="a\nb""#, r#""sales.or\nders""#, r#"reason="excluded""#]
            .iter()
            .all(|field| line.contains(field)),
        "{line}"
    );
}

#[test]
fn log_format_json_writes_json_records() {
    let (_socket, closed_address) = reserve_closed_port();
    let mut proxy = std::process::Command::new(crate::METAFRONT)
        .args([
            "serve",
            "--upstream",
            &closed_address.to_string(),
            "--listen",
            "127.0.0.1:0",
            "--admin",
            "127.0.0.1:0",
        ])
        .env("METAFRONT_LOG_FORMAT", "json")
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let first_record =
        serde_json::Deserializer::from_reader(proxy.stderr.take().unwrap()).into_iter().next();
    proxy.kill().unwrap();
    proxy.wait().unwrap();
    let first_record: Value = first_record.unwrap().unwrap();
    assert!(
        first_record["level"] == "INFO"
            && first_record["message"].as_str().unwrap().starts_with("listening")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn audit_log_records_every_call_across_rotations() {
    let directory = tempfile::tempdir().unwrap();
    let [file, rotated] = ["audit.log", "audit.log.1"].map(|name| directory.path().join(name));
    let (_hms, proxy) =
        start_proxy_with_config(&format!("log.audit = {file:?}\ncache.max_staleness = '10m'"))
            .await;
    for (index, encoding) in Encoding::ALL.into_iter().enumerate() {
        let (mut client, name) = (
            Client::connect(proxy.address, encoding).await.with_user("ann").await,
            index.to_string(),
        );
        client.has_table("sales", &name).await;
        client
            .call_ok(
                "create_table",
                record! { 1: build_table("file:/warehouse", "sales", &name, &[]) },
            )
            .await;
        client.get_table("sales", &name).await;
        client.get_table("sales", &name).await;
        std::fs::rename(&file, rotated.with_extension(&name)).unwrap();
        proxy.send_signal("HUP");
        // The config file is deleted by now. The audit log is reopened before that is noticed.
        proxy.wait_for_log_line("reload failed");
    }
    proxy.send_signal("TERM");
    proxy.wait_for_exit();

    let text: String = std::fs::read_dir(&directory)
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    let mut records: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    records
        .sort_by_key(|record| record["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    for index in 0..Encoding::ALL.len() {
        let table_records =
            records.iter().filter(|record| record["objects"] == json!([format!("sales.{index}")]));
        let actual: Vec<_> = table_records
            .map(|record| {
                json!([record["user"], record["method"], record["outcome"], record["exception"]])
            })
            .collect();
        let expected = json!([
            ["ann", "get_table_req", "miss", true],
            ["ann", "create_table", "write", false],
            ["ann", "get_table_req", "miss", false],
            ["ann", "get_table_req", "hit", false],
        ]);
        assert_eq!(json!(actual), expected);
    }
}
