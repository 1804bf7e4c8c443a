//! The output of `doctor` for each metastore configuration.

use metafront_test_support::ProxyProcess;
use metafront_test_support::fake_metastore::{Catalog, FakeMetastore};

use crate::{METAFRONT, reserve_closed_port, run_cli};

#[tokio::test(flavor = "multi_thread")]
async fn doctor_reports_the_active_guarantee_and_recommends_a_setting() {
    type Case = (fn(&mut Catalog), [&'static str; 2]);
    let cases: [Case; 6] = [
        (|_| {}, ["--max-staleness", "<name>hive.metastore.transactional.event.listeners</name>"]),
        (
            |hms| {
                hms.enable_notification_log();
                hms.settings
                    .insert("hive.metastore.alter.notifications.basic", Some("true".into()));
            },
            ["Nothing can be cached", "<name>hive.metastore.alter.notifications.basic</name>"],
        ),
        (Catalog::enable_notification_log, ["by the very next read", "the cache is shared"]),
        (
            |hms| {
                hms.enable_notification_log();
                hms.log.is_access_denied = true;
            },
            [
                "denies access to its notification log",
                "<name>hadoop.proxyuser.metafront.hosts</name>",
            ],
        ),
        (
            |hms| {
                drop(
                    hms.settings
                        .insert("hive.metastore.pre.event.listeners", Some("a.Authorizer".into())),
                )
            },
            ["a revocation takes effect at once", "--max-staleness"],
        ),
        (
            |hms| {
                drop(
                    hms.settings
                        .insert("hive.metastore.limit.partition.request", Some("500".into())),
                )
            },
            ["at most 500 partitions", "1 of 1 members"],
        ),
    ];
    for (configure, expected_substrings) in cases {
        let hms = FakeMetastore::new(1);
        configure(&mut hms.lock_catalog());
        let (exit_code, output) =
            run_cli(&["doctor", "--upstream", &hms.listen().await.to_string()]);
        assert!(
            exit_code == 0
                && expected_substrings.iter().all(|substring| output.contains(substring)),
            "{output}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_serve_and_status_report_first_that_nothing_can_be_cached() {
    const NOTICE: &str = "Nothing can be cached";
    let upstream = FakeMetastore::new(1).listen().await.to_string();
    let (_, output) = run_cli(&["doctor", "--upstream", &upstream]);
    assert!(output.lines().next().unwrap().contains(NOTICE), "{output}");
    let (_, output) = run_cli(&["doctor", "--upstream", &upstream, "--max-staleness", "2s"]);
    assert!(!output.contains(NOTICE) && output.contains("seen within 2s"), "{output}");

    let proxy = ProxyProcess::start(METAFRONT, &["--upstream", &upstream]);
    proxy.wait_for_log_line(NOTICE);
    let (_, output) = run_cli(&["status", "--admin", &proxy.admin_address.to_string()]);
    assert!(output.lines().nth(1).unwrap().contains(NOTICE), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_fails_and_identifies_an_unreachable_member() {
    let (_socket, closed_address) = reserve_closed_port();
    let hms = FakeMetastore::new(1);
    let (exit_code, output) =
        run_cli(&["doctor", "--upstream", &format!("{},{closed_address}", hms.listen().await)]);
    assert!(
        exit_code == 1
            && output.contains("1 of 2")
            && output.contains(&format!("{closed_address}: Connection refused")),
        "{output}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn proxy_detects_an_upstream_loop_through_a_tcp_forwarder() {
    let forwarder = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = ProxyProcess::start(
        METAFRONT,
        &["--upstream", &forwarder.local_addr().unwrap().to_string()],
    );
    let address = proxy.address;
    tokio::spawn(async move {
        let (mut inbound, mut outbound) =
            (forwarder.accept().await?.0, tokio::net::TcpStream::connect(address).await?);
        tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await
    });
    proxy.wait_for_log_line("leads back to the proxy itself");
}
