//! Overload by clients: a cache stampede, stalled readers, and many idle or short connections.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use futures_util::future::join_all;
use metafront::config::UpstreamConfig;
use metafront::hms::TableName;
use metafront::record;
use metafront::thrift::{Message, View};
use metafront_load::client::calls;
use metafront_load::report::{format_count, format_milliseconds};
use metafront_load::{Call, Pacing, Plan, Scenario, Target, block_on, seed};
use metafront_test_support::{BINARY, Client, Testbed};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;

use crate::results::{TargetResults, format_megabytes};
use crate::traffic::Traffic;
use crate::{fixture, relay};

const PARTITION_COUNT: u64 = 182_500;
const HALF_REPLY_BYTES: u64 = 110_000_000;
/// An eighth of the default `cache.size`, which makes the memory target strict.
const CACHE_SIZE: u64 = 128 << 20;

pub fn run_stampede(results: &mut TargetResults) {
    const CLIENT_COUNT: u64 = 500;
    let (testbed, sent_count) =
        (fixture::start_testbed(2, "--reference"), Arc::new(AtomicU64::new(0)));
    let start_counting_relay = |&member| {
        let sent_count = sent_count.clone();
        relay::start(member, 1, move |call, reply| {
            sent_count.fetch_add(count_reference_partitions(call, reply).unwrap_or(0), Relaxed);
        })
    };
    let members: Vec<_> = testbed.members.iter().map(start_counting_relay).collect();
    let proxy = fixture::start_proxy(&members, &["--cache-size", &format!("{CACHE_SIZE}B")]);
    let traffic = Traffic::start(proxy.address);
    let target = Target { timeout: Duration::from_mins(10), ..proxy.address.into() };
    let plan = Plan::new(fixture::build_list_call(&fixture::get_events_table()), target);
    let outcome = fixture::run_plan(Plan {
        connections: CLIENT_COUNT as usize,
        operations: Some(CLIENT_COUNT),
        ..plan
    });
    traffic.stop().evaluate_reads(None, results);

    let (total, sent_count, peak) =
        (&outcome.total, sent_count.load(Relaxed), proxy.get_memory_bytes("VmHWM"));
    let success_count = total.count - total.errors;
    results.add(
        format!("{CLIENT_COUNT} clients receive a reply"),
        format!(
            "{success_count}, with {} each, in {:.0} s",
            format_megabytes(total.bytes / CLIENT_COUNT),
            outcome.seconds
        ),
        success_count == CLIENT_COUNT,
    );
    // A cold read first requests 1,001 partitions, to probe the size of the table.
    results.add(
        format!("HMS loads the {} partitions once", format_count(PARTITION_COUNT)),
        format!("{} partitions sent", format_count(sent_count)),
        (PARTITION_COUNT..=PARTITION_COUNT + 1001).contains(&sent_count),
    );
    let limit = CACHE_SIZE + 256_000_000;
    results.add(
        format!("resident under {}", format_megabytes(limit)),
        format_megabytes(peak),
        peak < limit,
    );
}

fn count_reference_partitions(call: &Message, reply: &Message) -> Option<u64> {
    let is_reference_database =
        call.body().field(1).and_then(View::as_str)? == fixture::get_events_table().database;
    let partitions = reply.get_return_value()?.list_len()? as u64;
    (is_reference_database && call.name().starts_with("get_partitions")).then_some(partitions)
}

pub fn run_stall(results: &mut TargetResults) {
    let testbed = fixture::start_testbed(2, "--reference");
    for flags in [&[][..], &["--max-staleness", "1s"]] {
        measure_stall(&testbed, flags, results);
    }
}

fn measure_stall(testbed: &Testbed, flags: &[&str], results: &mut TargetResults) {
    let (proxy, runtime) = (fixture::start_proxy(&testbed.members, flags), Runtime::new().unwrap());
    // `run_stampede` covers a cold load, which would give the background load a backlog here.
    proxy.warm("sales.events");
    let traffic = Traffic::start(proxy.address);
    let run_at_fixed_rate = |plan: Plan| {
        let (warm_up, duration) = (Duration::from_secs(5), Duration::from_secs(10));
        fixture::run_plan(Plan {
            pacing: Pacing::fixed_rate(500.0),
            connections: 16,
            warm_up,
            duration,
            ..plan
        })
    };
    let measure_get_table = || {
        run_at_fixed_rate(Plan::new(
            calls::build_table_call("get_table", &fixture::get_events_table(), []),
            proxy.address,
        ))
    };
    let stalled = runtime.block_on(join_all((0..20).map(async |_| {
        let mut client = Client::connect(proxy.address, BINARY).await;
        let call =
            client.build_call("get_partitions", &record! { 1: "sales", 2: "events", 3: -1i16 });
        client.send(&call.bytes).await.unwrap();
        let mut half = (&mut client.stream).take(HALF_REPLY_BYTES);
        let byte_count = tokio::io::copy(&mut half, &mut tokio::io::sink()).await.unwrap();
        assert_eq!(byte_count, HALF_REPLY_BYTES);
        client
    })));
    let during = measure_get_table().total;
    println!("Resident during the stall: {}.", format_megabytes(proxy.get_memory_bytes("VmRSS")));
    drop(stalled);
    let after = measure_get_table().total;
    let barrier_call = Call::new("get_current_notificationEventId", record! {});
    let target = Target { user: Some("metafront".into()), ..testbed.members[0].into() };
    let barrier_total = run_at_fixed_rate(Plan::new(barrier_call, target)).total;
    println!(
        "The log barrier's call, sent directly to HMS: p99 {}.",
        format_milliseconds(barrier_total.p99_ms)
    );
    traffic.stop().evaluate_reads(None, results);
    let [p50, p99, p99_after] =
        [during.p50_ms, during.p99_ms, after.p99_ms].map(format_milliseconds);
    results.add(
        format!("get_table p99 under 5 ms, with {flags:?}"),
        format!("{p99} (median {p50}); {p99_after} after the stalled clients disconnect"),
        during.p99_ms < 5.0 && during.errors == 0,
    );
}

pub fn run_connections(results: &mut TargetResults) {
    const IDLE_CONNECTION_COUNT: u64 = 10_000;
    const CYCLE_COUNT: u64 = 20_000;
    const USER_COUNT: u64 = 10;
    let file_limit = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    assert!(
        file_limit > IDLE_CONNECTION_COUNT + 2000,
        "the hard limit of open files is {file_limit}: it must exceed {}",
        IDLE_CONNECTION_COUNT + 2000
    );
    let testbed = fixture::start_testbed(2, "");
    let proxy = fixture::start_proxy(&testbed.members, &[]);
    let traffic = Traffic::start(proxy.address);
    let mut evaluate_growth = |before: u64, item_count: u64, item_name: &str| {
        let bytes_per_item = proxy.get_memory_bytes("VmRSS").saturating_sub(before) / item_count;
        let target = format!("under 10 KB for each of {} {item_name}", format_count(item_count));
        results.add(
            target,
            format!("{} bytes", format_count(bytes_per_item)),
            bytes_per_item < 10_000,
        );
    };
    sleep(Duration::from_secs(3));

    let (before, table) =
        (proxy.get_memory_bytes("VmRSS"), TableName::new(seed::DATABASE, "events"));
    let idle_clients = block_on(async {
        let mut idle_clients = Vec::new();
        let open_connection = async |index| {
            let client = Client::connect(proxy.address, BINARY).await;
            let mut client = client.with_user(&format!("user{index}")).await;
            client.get_table(&table.database, &table.table).await;
            client
        };
        for batch_start in (0..IDLE_CONNECTION_COUNT).step_by(10) {
            idle_clients
                .extend(join_all((batch_start..batch_start + 10).map(open_connection)).await);
        }
        idle_clients
    });
    assert!(proxy.get_metric("client_connections") >= IDLE_CONNECTION_COUNT);
    evaluate_growth(before, IDLE_CONNECTION_COUNT, "idle connections");

    let (before, mut peak_count) = (proxy.get_memory_bytes("VmRSS"), 0);
    let users: Vec<_> = (0..USER_COUNT)
        .map(|user| build_cycle_plan(proxy.address, user, CYCLE_COUNT / USER_COUNT))
        .collect();
    let users: Vec<_> =
        users.into_iter().map(|plan| std::thread::spawn(|| fixture::run_plan(plan))).collect();
    while !users.iter().all(|user| user.is_finished()) {
        // The output of `ss` is not atomic. A running proxy could replace a connection during the
        // listing, and both connections would be counted.
        proxy.send_signal("STOP");
        peak_count = testbed.members.iter().map(count_connections_to).fold(peak_count, usize::max);
        proxy.send_signal("CONT");
        sleep(Duration::from_millis(400));
    }
    evaluate_growth(before, CYCLE_COUNT, "cycles");
    let mut outcomes = traffic.stop();
    outcomes.0.extend(users.into_iter().map(|user| user.join().unwrap()));
    drop(idle_clients);

    let max_connections = usize::from(UpstreamConfig::default().max_connections);
    results.add(
        format!(
            "at most {max_connections} connections to a member, and 2 for health checks and the log"
        ),
        format!(
            "peak of {peak_count}; {} opened",
            format_count(proxy.get_metric("upstream_connections_total"))
        ),
        peak_count <= max_connections + 2,
    );
    outcomes.evaluate_reads(None, results);
}

/// All users together have more clients than the pool has permits, and a third of the tables are
/// uncacheable.
fn build_cycle_plan(proxy: SocketAddr, user: u64, cycles: u64) -> Plan {
    let text = format!(
        r#"tables = "metafront_load.*"
        user = "cycler{user}"
        connections = 50
        connection_per_call = true
        operation = [{{ name = "cycle", steps = ["get_table_req"] }}]"#
    );
    Plan { operations: Some(cycles), ..Plan::new(Scenario::parse("cycle", &text).unwrap(), proxy) }
}

/// Returns the kernel's count of established connections to `member`, all of them from the proxy.
fn count_connections_to(member: &SocketAddr) -> usize {
    let output = Command::new("ss")
        .args(["-Htn", "state", "established", "dst", &member.to_string()])
        .output()
        .expect("ss is missing: install iproute2");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().count()
}
