//! The overhead of `metafront-load`, relative to a minimal client that knows the length of each
//! reply and only counts bytes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use metafront_load::report::{format_count, format_milliseconds};
use metafront_load::seed::{self, CatalogSpec};
use metafront_load::{Load, Pacing, Plan, Row, Scenario, WorkloadSpec, block_on};
use metafront_test_support::{ProxyProcess, Testbed};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::baseline_servers::ReplayServer;
use crate::timing::{
    Exchange, ExchangeTimer, compute_median, format_duration, measure_throughput, record_exchange,
};
use crate::{STALENESS_60S, reads, start_proxy, start_reference_testbed};

const ROUND_DURATION: Duration = Duration::from_secs(1);
const SINGLE_STEP_SCENARIO: &str = r#"
tables = "sales.events"
operation = [{ name = "table", steps = ["get_table_req"] }]"#;

pub fn run(hive: &str) {
    let testbed = start_reference_testbed(hive, "");
    let (hms, proxy) = (testbed.members[0], start_proxy(&testbed, &STALENESS_60S));
    let (table, full_list) = (
        record_exchange(hms, reads::get_table()),
        record_exchange(hms, reads::list_all_partitions()),
    );
    let replay = ReplayServer::start_async(&table);
    // The JVM's garbage collection continues after the full list.
    std::thread::sleep(Duration::from_secs(3));

    println!(
        "\n| Workload | Minimal client | metafront-load | Relative speed |\n|---|---|---|---|"
    );
    let scenario = Scenario::parse("one step", SINGLE_STEP_SCENARIO).unwrap();
    compare_rates("one call, to the replay", replay.address, &table, (&table).into());
    compare_rates("a scenario, to the proxy", proxy.address, &table, scenario.into());
    compare_large_replies(&full_list);
    measure_during_stall(&proxy, &table);
}

fn compare_rates(name: &str, server: SocketAddr, exchange: &Exchange, workload: WorkloadSpec) {
    let run_round = |_| {
        (
            measure_minimal_client_rate(server, exchange, 64),
            measure_throughput(server, workload.clone(), 64, ROUND_DURATION),
        )
    };
    let (minimal, load_tool): (Vec<_>, Vec<_>) = (0..7).map(run_round).unzip();
    let [minimal, load_tool] = [minimal, load_tool].map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    });
    println!(
        "| 64 connections: {name} | {minimal:.0}/s | {load_tool:.0}/s | {:.0}% |",
        100.0 * load_tool / minimal
    );
}

fn measure_minimal_client_rate(server: SocketAddr, exchange: &Exchange, connections: usize) -> f64 {
    block_on(async {
        let mut streams = Vec::new();
        for _ in 0..connections {
            streams.push(tokio::net::TcpStream::connect(server).await.unwrap());
        }
        let (started, mut clients) = (Instant::now(), tokio::task::JoinSet::new());
        for mut stream in streams {
            let (call, length) = (exchange.request.bytes.clone(), exchange.reply.bytes.len());
            clients.spawn(async move {
                stream.set_nodelay(true).unwrap();
                // The extra byte makes each read a short read, which saves tokio a system call.
                let (mut buffer, mut call_count) = (vec![0; length + 1], 0u32);
                while started.elapsed() < ROUND_DURATION {
                    stream.write_all(&call).await.unwrap();
                    let mut received = 0;
                    while received < length {
                        let count = stream.read(&mut buffer).await.unwrap();
                        assert!(count > 0, "{server} closed the connection");
                        received += count;
                    }
                    call_count += 1;
                }
                call_count
            });
        }
        f64::from(clients.join_all().await.into_iter().sum::<u32>())
            / started.elapsed().as_secs_f64()
    })
}

fn compare_large_replies(full_list: &Exchange) {
    let start_replay = || ReplayServer::start_blocking(std::slice::from_ref(full_list)).address;
    let (mut stream, mut timer) =
        (TcpStream::connect(start_replay()).unwrap(), ExchangeTimer::connect(start_replay()));
    let mut buffer = vec![1; 256 * 1024];
    let mut count_bytes = || {
        let (started, mut remaining_bytes) = (Instant::now(), full_list.reply.bytes.len());
        stream.write_all(&full_list.request.bytes).unwrap();
        while remaining_bytes > 0 {
            remaining_bytes -=
                Some(stream.read(&mut buffer).unwrap()).filter(|&count| count > 0).unwrap();
        }
        started.elapsed()
    };
    let (minimal, load_tool) = (0..41).map(|_| (count_bytes(), timer.time_call(full_list))).unzip();
    let (minimal, load_tool) = (compute_median(minimal), compute_median(load_tool));
    println!(
        "| a reply of {} MB | {} | {} | {:.0}% |",
        full_list.reply.bytes.len() / 1_000_000,
        format_duration(minimal),
        format_duration(load_tool),
        100.0 * minimal.div_duration_f64(load_tool)
    );
}

fn measure_during_stall(proxy: &ProxyProcess, table: &Exchange) {
    println!(
        "\n| Proxy suspended for 1 s of 5 s | Calls | p50 | p99 | Max |\n|---|---|---|---|---|"
    );
    for pacing in [Pacing::fixed_rate(1000.0), Pacing::ClosedLoop] {
        let plan = Plan::new(table, proxy.address);
        let load = Load::start(Plan { pacing, duration: 5 * ROUND_DURATION, ..plan }).unwrap();
        std::thread::sleep(2 * ROUND_DURATION);
        proxy.send_signal("STOP");
        std::thread::sleep(ROUND_DURATION);
        proxy.send_signal("CONT");
        let total = load.wait().targets.remove(0).total;
        let [p50, p99, max] = [total.p50_ms, total.p99_ms, total.max_ms].map(format_milliseconds);
        println!("| {pacing} | {} | {p50} | {p99} | {max} |", format_count(total.count));
    }
}

/// Reports the load tool's resident memory during a long run of reads, writes and new connections.
pub fn run_soak(hive: &str) {
    let testbed = Testbed::start(&format!("--hive {hive} --db postgres"));
    let proxy = start_proxy(&testbed, &STALENESS_60S);
    let target = proxy.address.into();
    block_on(seed::create_catalog(&target, &CatalogSpec::TINY, seed::DATABASE, &|_| {})).unwrap();
    let loads = [("read-only", 2000.0), ("trino", 20.0), ("mixed", 5.0)].map(|(preset, rate)| {
        let plan = Plan::new(Scenario::from_preset(preset).unwrap(), &target);
        Load::start(Plan { pacing: Pacing::fixed_rate(rate), ..plan }).unwrap()
    });
    println!("\n| Minute | Resident |\n|---|---|");
    for minute in 1..=12 {
        std::thread::sleep(Duration::from_mins(1));
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        println!("| {minute} | {} |", resident.trim());
    }
    let totals = loads.map(|load| load.stop().targets.remove(0).total);
    let sum = |get_field: fn(&Row) -> u64| format_count(totals.iter().map(get_field).sum());
    println!("\n{} calls, {} errors", sum(|total| total.count), sum(|total| total.errors));
}
