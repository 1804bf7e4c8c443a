//! Starts real members on one PostgreSQL database, and a proxy process.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use metafront::hms::TableName;
use metafront_load::client::calls::{self, NO_LIMIT};
use metafront_load::seed::{self, CatalogSpec};
use metafront_load::{Call, Outcome, Plan, block_on};
use metafront_test_support::{ProxyProcess, Testbed};

use crate::traffic;

const SEED_SHAPE: CatalogSpec =
    CatalogSpec { tables: 4, partitions: 20, partitions_per_day: 5, ..CatalogSpec::TINY };

/// Starts members with a notification log, and creates the tables of the background load.
pub fn start_testbed(member_count: usize, options: &str) -> Testbed {
    let testbed = Testbed::start(&format!(
        "--hive 3.1 --db postgres --log --members {member_count} {options}"
    ));
    block_on(seed::create_catalog(
        &testbed.members[0].into(),
        &SEED_SHAPE,
        seed::DATABASE,
        &|_| {},
    ))
    .unwrap();
    testbed.members.iter().copied().for_each(traffic::warm_up);
    testbed
}

pub fn start_proxy(members: &[SocketAddr], flags: &[&str]) -> ProxyProcess {
    let binary = std::env::var("METAFRONT_BIN");
    let binary = binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_metafront"));
    let uris = members.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
    let proxy = ProxyProcess::start(binary, &[&["--upstream", &uris], flags].concat());
    wait_for_members(&proxy, members.len());
    proxy
}

pub fn wait_for_members(proxy: &ProxyProcess, member_count: usize) {
    let started = Instant::now();
    while proxy.get_metric("member_up") < member_count as u64 {
        assert!(
            started.elapsed() < Duration::from_mins(2),
            "fewer than {member_count} members are up after 2 min: {}",
            proxy.http_get("/members").1
        );
        sleep(Duration::from_millis(100));
    }
}

/// Returns the name of the table that `testbed load` creates.
pub fn get_events_table() -> TableName {
    TableName::new("sales", "events")
}

pub fn build_list_call(table: &TableName) -> Call {
    calls::build_table_call("get_partitions", table, [NO_LIMIT.into()])
}

pub fn run_plan(plan: Plan) -> Outcome {
    plan.run().unwrap().targets.remove(0)
}
