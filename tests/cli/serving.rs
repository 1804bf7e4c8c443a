//! The `serve` command: invalid input, signals and limits.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use metafront::record;
use metafront::thrift::Message;
use metafront_test_support::fake_metastore::{FakeMetastore, Stage};
use metafront_test_support::objects::{build_database, build_partition, build_table};
use metafront_test_support::{BINARY, Client, ProxyProcess};

use crate::{METAFRONT, reserve_closed_port, run_cli, start_proxy, start_proxy_with_config};

#[track_caller]
fn wait_until(description: &str, condition: impl Fn() -> bool) {
    const TIMEOUT: Duration = Duration::from_mins(1);
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out after {TIMEOUT:?} waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn invalid_input_closes_only_its_connection_and_logs_one_line() {
    let (_hms, proxy) = start_proxy().await;
    let mut other_client = Client::connect(proxy.address, BINARY).await;
    let call = Message::new_call(BINARY, "get_database", &record! { 1: "sales" }).bytes;
    let inputs: [(&[u8], &str); 5] = [
        (b"\xde\xad\xbe\xef garbage", "not a Thrift message"),
        (&call[..call.len() - 3], "in the middle of a message"),
        (b"GET /metrics HTTP/1.1\r\n\r\n", "an HTTP request"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", "a TLS handshake"),
        (b"\x01\x00\x00\x00\x06GSSAPI", "a SASL handshake"),
    ];
    for (bytes, expected_message) in inputs {
        let mut stream = TcpStream::connect(proxy.address).unwrap();
        stream.write_all(bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
        let line = proxy.wait_for_log_line("");
        assert!(line.contains(expected_message), "{line}");
        other_client.call_ok("get_all_databases", record! {}).await;
    }
    proxy.send_signal("TERM");
    let (status, remaining_lines) = proxy.wait_for_exit();
    assert!(
        status.success() && remaining_lines.len() == 1 && remaining_lines[0].contains("stopping"),
        "{remaining_lines:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn admin_port_reports_health_readiness_and_metrics() {
    let (_hms, proxy) = start_proxy_with_config("cache.max_staleness = '10m'").await;
    let mut client = Client::connect(proxy.address, BINARY).await;
    for _ in 0..3 {
        client.call_ok("get_all_databases", record! {}).await;
    }
    assert_eq!((proxy.http_get("/healthz").0, proxy.http_get("/readyz").0), (200, 200));
    assert_eq!(proxy.get_metric("upstream_calls_total get_all_databases"), 1);

    let (_socket, closed_address) = reserve_closed_port();
    let unready_proxy =
        ProxyProcess::start(METAFRONT, &["--upstream", &closed_address.to_string()]);
    unready_proxy.wait_for_log_line("is unavailable");
    assert_eq!(
        (unready_proxy.http_get("/healthz").0, unready_proxy.http_get("/readyz").0),
        (200, 503)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_fails_readiness_and_completes_in_flight_calls() {
    let (hms, proxy) = start_proxy().await;
    let mut breakpoint = hms.set_breakpoint("create_database", Stage::Received);
    let mut client = Client::connect(proxy.address, BINARY).await;
    let write = tokio::spawn(async move {
        client.call_ok("create_database", record! { 1: build_database("sales") }).await
    });
    breakpoint.wait_until_reached().await;
    proxy.send_signal("TERM");
    proxy.wait_for_log_line("stopping");
    // The log line can precede the change of state.
    wait_until("/readyz returns 503", || proxy.http_get("/readyz").0 == 503);
    breakpoint.release();
    write.await.unwrap();
    assert!(proxy.wait_for_exit().0.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn warm_loads_a_table_or_reports_the_error() {
    let (hms, proxy) = start_proxy().await;
    let orders = build_table("file:/warehouse", "sales", "orders", &[("day", "string")]);
    hms.connect_client().call_ok("create_table", record! { 1: orders.clone() }).await;
    hms.connect_client()
        .call_ok("add_partition", record! { 1: build_partition(&orders, &["1"]) })
        .await;
    let warm = |name| run_cli(&["warm", name, "--admin", &proxy.admin_address.to_string()]);
    assert_eq!(warm("Sales.orders"), (0, "sales.orders is warm: 1 partitions\n".into()));
    assert_eq!(
        warm("sales.nope"),
        (1, "metafront: cannot warm sales.nope: the metastore returned an error: \"no such table\"\n".into())
    );
    assert_eq!(warm("orders").0, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn mode_change_keeps_client_connections_open() {
    let (hms, proxy) = start_proxy_with_config("cache.max_staleness = '10m'").await;
    let mut client = Client::connect(proxy.address, BINARY).await;
    assert_eq!(
        run_cli(&["mode", "off", "--admin", &proxy.admin_address.to_string()]),
        (0, "the cache's mode is now off\n".into())
    );
    for _ in 0..2 {
        client.call_ok("get_all_databases", record! {}).await;
    }
    assert_eq!(
        (hms.count_calls("get_all_databases"), proxy.http_get("/mode").1.as_str()),
        (2, r#"{"mode":"off"}"#)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn members_change_on_valid_reload_drain_and_resume() {
    let hms = FakeMetastore::new(2);
    let ipv6 = tokio::net::TcpListener::bind("[::1]:0").await;
    let second = ipv6.or(tokio::net::TcpListener::bind("127.0.0.1:0").await).unwrap();
    let (first, second) = (hms.listen().await, hms.listen_on(1, second).to_string());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("upstream.uris = '{first}'")).unwrap();
    let proxy = ProxyProcess::start(METAFRONT, &["--config", file.path().to_str().unwrap()]);
    let mut client = Client::connect(proxy.address, BINARY).await;
    let mut get_serving_member = async || {
        client.call("getName", record! {}).await;
        hms.get_calls("getName").pop().unwrap().member
    };

    std::fs::write(&file, format!("upstream.uris = '{second}'\ncache.ttl = 5")).unwrap();
    proxy.send_signal("HUP");
    proxy.wait_for_log_line("reload failed");
    assert_eq!(get_serving_member().await, 0);

    let two_member_config = format!(
        "upstream = {{ uris = '{second},{first}', balance = 'priority', slow_start = '0s' }}"
    );
    std::fs::write(&file, two_member_config).unwrap();
    proxy.send_signal("HUP");
    proxy.wait_for_log_line(&format!("{second} is up"));
    assert_eq!(get_serving_member().await, 1);

    let admin = proxy.admin_address.to_string();
    assert_eq!(run_cli(&["drain", &second, "--admin", &admin]).0, 0);
    assert_eq!(get_serving_member().await, 0);
    assert_eq!(run_cli(&["resume", &second, "--admin", &admin]).0, 0);
    assert_eq!(get_serving_member().await, 1);
    let (exit_code, output) = run_cli(&["drain", "other", "--admin", &admin]);
    assert!(exit_code == 1 && output.contains(&second), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_over_the_file_descriptor_limit_are_rejected_and_others_are_served() {
    let hms = FakeMetastore::new(1);
    let mut limited_command = Command::new("sh");
    limited_command.args(["-c", "ulimit -n 100 && exec \"$0\" \"$@\"", METAFRONT]);
    let proxy =
        ProxyProcess::start_with(limited_command, &["--upstream", &hms.listen().await.to_string()]);
    let mut accepted_client = Client::connect(proxy.address, BINARY).await;
    let mut connections =
        Vec::from_iter((0..200).map(|_| TcpStream::connect(proxy.address).unwrap()));
    assert_eq!(connections[199].read(&mut [0]).unwrap_or(0), 0);
    proxy.wait_for_log_line("ulimit -n");
    accepted_client.call_ok("get_all_databases", record! {}).await;
    drop(connections);
    wait_until("one client connection remains", || proxy.get_metric("client_connections") <= 1);
    Client::connect(proxy.address, BINARY).await.call_ok("get_all_databases", record! {}).await;
}
