//! Hits with `max_staleness` set, and forwarded calls.

use std::io::Write;
use std::time::Duration;

use metafront::record;
use metafront_test_support::Testbed;

use crate::baseline_servers::ReplayServer;
use crate::timing::{
    Comparison, Exchange, ExchangeTimer, compute_median, format_duration, measure_throughput,
    record_exchange,
};
use crate::{STALENESS_10M, reads, start_proxy, start_reference_testbed};

pub fn run(hive: &str) {
    let testbed = start_reference_testbed(hive, "");
    let hms = testbed.members[0];
    let proxy = start_proxy(&testbed, &STALENESS_10M);
    let (table, full_list) = (
        record_exchange(hms, reads::get_table()),
        record_exchange(hms, reads::list_all_partitions()),
    );
    warm_up_jvm(&testbed, &table);
    assert!(
        record_exchange(proxy.address, reads::list_all_partitions()).reply.bytes
            == full_list.reply.bytes
    );

    Comparison::print_header();
    for (label, exchange, sample_count, hms_sample_count) in
        [("`get_partitions`, 182,500", &full_list, 15, 1), ("`get_table`", &table, 5000, 300)]
    {
        let mut comparison = Comparison::default();
        for _ in 0..3 {
            comparison.run_round(
                hms,
                proxy.address,
                &vec![exchange.clone(); sample_count],
                hms_sample_count,
                || {},
            );
        }
        comparison.print(label);
    }
    compare_throughput(&testbed, proxy.address, &table, 64);
    drop(proxy);
    compare_forwarding(&testbed, &full_list);
}

pub fn warm_up_jvm(testbed: &Testbed, exchange: &Exchange) {
    measure_throughput(testbed.members[0], exchange, 4, Duration::from_secs(15));
}

pub fn compare_throughput(
    testbed: &Testbed,
    proxy: std::net::SocketAddr,
    table: &Exchange,
    connections: usize,
) {
    let replay = ReplayServer::start_async(table);
    let mut rates = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..5 {
        for (rates, server) in rates.iter_mut().zip([testbed.members[0], proxy, replay.address]) {
            rates.push(measure_throughput(server, table, connections, Duration::from_secs(2)));
            std::thread::sleep(Duration::from_millis(300));
        }
    }
    let [direct, proxied, replayed] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[2]
    });
    let (speedup, replay_ratio) = (proxied / direct, replayed / proxied);
    println!(
        "| `get_table`, {connections} connections | {direct:.0}/s | {proxied:.0}/s | {replayed:.0}/s | {speedup:.0}x | {replay_ratio:.2} |"
    );
}

fn compare_forwarding(testbed: &Testbed, full_list: &Exchange) {
    let mut settings = tempfile::NamedTempFile::new().unwrap();
    write!(settings, "cache.rules = [{{ match = '*', cache = false }}]").unwrap();
    let proxy = start_proxy(testbed, &["--config", settings.path().to_str().unwrap()]);
    let get_database =
        record_exchange(testbed.members[0], ("get_database", record! { 1: "sales" }));
    let mut timers = [testbed.members[0], proxy.address].map(ExchangeTimer::connect);

    println!("\n| Forwarded | HMS | Proxy | Overhead |\n|---|---|---|---|");
    for (label, exchange, round_count) in
        [("`get_database`", &get_database, 20_000), ("`get_partitions`, 182,500", full_list, 9)]
    {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..2 * round_count {
            // The order alternates, so that neither server is always measured first.
            let server_index = usize::from(matches!(round % 4, 1 | 2));
            samples[server_index].push(timers[server_index].time_call(exchange));
        }
        let [direct, proxied] = samples.map(compute_median);
        let percent = 100.0 * (proxied.div_duration_f64(direct) - 1.0);
        println!(
            "| {label} | {} | {} | {} ({percent:+.1}%) |",
            format_duration(direct),
            format_duration(proxied),
            format_duration(proxied.saturating_sub(direct))
        );
    }
    println!(
        "\nThe proxy's peak resident size while forwarding: {:.1} MB",
        proxy.get_memory_bytes("VmHWM") as f64 / 1e6
    );
}
