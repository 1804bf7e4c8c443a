//! Unrelated metastores in one pool.

use std::process::Command;
use std::sync::Arc;

use metafront::record;
use metafront::upstream::{Health, Tcp};
use metafront_test_support::objects::build_database;
use metafront_test_support::{InProcessProxy, Testbed};

const DATABASE_COUNT: usize = 10;

async fn check_unrelated_metastores(versions: [&str; 2]) {
    let testbeds = versions
        .map(|version| Testbed::start(&format!("--hive {version} --db postgres --heap 1g")));
    let uris = format!("{},{}", testbeds[0].uris(), testbeds[1].uris());
    let proxy = InProcessProxy::start(Arc::new(Tcp), &uris, "cache.mode = 'off'").await;
    proxy.app.pool.wait_until_probed().await;

    let mut client = proxy.connect_client();
    for index in 0..DATABASE_COUNT {
        client
            .call_ok("create_database", record! { 1: build_database(&format!("new_{index}")) })
            .await;
    }
    for (testbed, expected) in testbeds.iter().zip([DATABASE_COUNT, 0]) {
        let names =
            testbed.connect_client().await.call_ok("get_databases", record! { 1: "new_*" }).await;
        assert_eq!(names.items().len(), expected);
    }
    let health: Vec<_> =
        proxy.app.pool.report_members().iter().map(|member| member.health).collect();
    assert_eq!(health, [Health::Up, Health::Mismatched]);

    let mut doctor = Command::new(env!("CARGO_BIN_EXE_metafront"));
    let output = doctor.args(["doctor", "--upstream", &uris]).output().unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(1), "{report}");
    let expected = format!("{} serves another catalog", testbeds[1].uris());
    assert!(report.contains(&expected), "{report}");
    println!("{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn unrelated_metastore_is_excluded_from_the_pool() {
    check_unrelated_metastores(["3.1", "4.2"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn unrelated_metastore_without_a_uuid_is_excluded_from_the_pool() {
    check_unrelated_metastores(["2.3", "2.3"]).await;
    check_unrelated_metastores(["4.0", "2.3"]).await;
}
