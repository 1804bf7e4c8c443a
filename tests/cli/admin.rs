//! The `status` and `purge` commands, and access control on the admin port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use metafront::record;
use metafront_test_support::objects::{build_database, build_partition, build_table};
use metafront_test_support::{BINARY, Client};
use serde_json::{Value, json};

use crate::{
    METAFRONT, get_path, run_cli, run_cli_with_env, start_proxy, start_proxy_with_config,
    write_temp_file,
};

#[tokio::test(flavor = "multi_thread")]
async fn status_reports_tables_full_scans_and_forward_reasons() {
    let (hms, proxy) = start_proxy_with_config(
        "cache.max_staleness = '10m'\ncache.rules = [{ match = 'scratch', cache = false }]",
    )
    .await;
    let orders = build_table("file:/warehouse", "sales", "orders", &[("day", "string")]);
    hms.connect_client().call_ok("create_table", record! { 1: orders.clone() }).await;
    hms.connect_client()
        .call_ok("add_partition", record! { 1: build_partition(&orders, &["1"]) })
        .await;
    proxy.warm("sales.orders");
    let mut client = Client::connect(proxy.address, BINARY).await.with_user("ann\x1b[2J").await;
    for _ in 0..3 {
        client.get_partitions("sales", "orders").await;
    }
    client.has_table("scratch", "tmp").await;
    client.call_ok("get_all_databases", record! {}).await;

    let admin = proxy.admin_address.to_string();
    let status: Value =
        serde_json::from_str(&run_cli(&["status", "--json", "--admin", &admin]).1).unwrap();
    for (pointer, expected) in [
        ("/calls/hit", json!(3)),
        ("/forwarded", json!({ "excluded": 1 })),
        ("/hottest_tables/0/table", json!("sales.orders")),
        ("/hottest_tables/0/hits", json!(3)),
        ("/largest_tables/0/partitions", json!(1)),
        ("/whole_fetches/0/user", json!("ann\x1b[2J")),
        ("/members/0/health", json!("up")),
    ] {
        assert_eq!(status.pointer(pointer), Some(&expected), "{pointer} in {status}");
    }
    let (code, output) = run_cli(&["status", "--admin", &admin]);
    assert!(code == 0 && output.contains(r"ann\u{1b}[2J") && !output.contains('\x1b'), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn purge_invalidates_only_the_given_scope() {
    let (hms, proxy) = start_proxy_with_config("cache.max_staleness = '10m'").await;
    let names = [("a", "one"), ("a", "two"), ("b", "one")];
    for name in ["a", "b"] {
        hms.connect_client().call_ok("create_database", record! { 1: build_database(name) }).await;
    }
    for (database, name) in names {
        hms.connect_client()
            .call_ok(
                "create_table",
                record! { 1: build_table("file:/warehouse", database, name, &[]) },
            )
            .await;
    }
    let (mut client, admin) =
        (Client::connect(proxy.address, BINARY).await, proxy.admin_address.to_string());
    for (target, expected_read_count) in
        [(&[][..], 3), (&["A.`one`"], 1), (&["a"], 2), (&["c"], 0), (&[], 3)]
    {
        assert_eq!(run_cli(&[&["purge", "--admin", &admin], target].concat()).0, 0);
        hms.clear_calls();
        for (database, name) in names {
            client.get_table(database, name).await;
        }
        assert_eq!(hms.count_calls("get_table_req"), expected_read_count, "{target:?}");
    }
    assert_eq!(run_cli(&["purge", "a.*", "--admin", &admin]).0, 2);
    assert_eq!(proxy.send_http_request("POST", "/purge", r#"{"table": "a.one"}"#).0, 422);
}

#[tokio::test(flavor = "multi_thread")]
async fn admin_token_is_required_for_actions_and_status_but_not_for_probes() {
    let (_hms, proxy) = start_proxy_with_config("admin_token = 'sesame'").await;
    for action in ["/purge", "/mode", "/warm", "/drain", "/resume"] {
        assert_eq!(proxy.send_http_request("POST", action, "{}").0, 401, "{action}");
    }
    let endpoints = ["/status", "/members", "/", "/healthz", "/readyz", "/metrics", "/mode"];
    assert_eq!(
        endpoints.map(|endpoint| proxy.http_get(endpoint).0),
        [401, 401, 200, 200, 200, 200, 200]
    );
    let purge = ["purge", "--admin", &proxy.admin_address.to_string()];
    let purge_with_token = |token| run_cli_with_env(&[("METAFRONT_ADMIN_TOKEN", token)], &purge).0;
    assert_eq!(
        [purge_with_token("sesame"), purge_with_token("sesam"), purge_with_token("")],
        [0, 1, 1]
    );
    assert_eq!(
        run_cli(
            &[
                &purge[..],
                &["--admin-token-file", get_path(&write_temp_file("\u{feff}sesame\r\n"))]
            ]
            .concat()
        )
        .0,
        0
    );
}

fn get_status_code(admin: SocketAddr, host: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(admin).unwrap(), String::new());
    write!(stream, "GET /status HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response[9..12].to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn status_without_a_token_requires_a_loopback_listener_and_a_local_host_header() {
    let (_hms, proxy) = start_proxy().await;
    let codes = ["localhost:9084", "[::1]", "rebound.example"]
        .map(|host| get_status_code(proxy.admin_address, host));
    assert_eq!(codes, ["200", "200", "403"]);

    let mut wildcard_proxy = Command::new(METAFRONT)
        .args(["serve", "--upstream", &proxy.address.to_string()])
        .args(["--listen", "127.0.0.1:0", "--admin", "0.0.0.0:0"])
        .env_remove("RUST_LOG")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log_lines = BufReader::new(wildcard_proxy.stderr.take().unwrap()).lines();
    let parse_port = |line: String| line.split_once("http://0.0.0.0:")?.1.parse::<u16>().ok();
    let port = log_lines.find_map(|line| parse_port(line.unwrap()));
    let port = port.expect("the proxy exited without logging its admin address");
    let code = get_status_code(([127, 0, 0, 1], port).into(), "localhost");
    wildcard_proxy.kill().unwrap();
    wildcard_proxy.wait().unwrap();
    assert_eq!(code, "403");
}

#[test]
fn completions_exist_for_every_shell_and_help_has_an_example_for_every_command() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run_cli(&["completions", shell]).1.contains("hive-site"));
    }
    for command in
        ["serve", "doctor", "check-config", "status", "purge", "warm", "drain", "resume", "mode"]
    {
        assert!(run_cli(&[command, "--help"]).1.contains(&format!("  metafront {command}")));
    }
}
