//! Many connections, one connection per call, and small calls concurrent with large replies.

use std::time::Duration;

use metafront_load::report::format_milliseconds;
use metafront_load::{Load, Pacing, Plan};

use crate::baseline_servers::ReplayServer;
use crate::replies::{compare_throughput, warm_up_jvm};
use crate::timing::{Comparison, Transport, record_exchange};
use crate::{reads, start_proxy, start_reference_testbed, transports};

pub fn run(hive: &str) {
    let testbed = start_reference_testbed(hive, "--set hive.metastore.server.max.threads=1200");
    let (hms, proxy) = (testbed.members[0], start_proxy(&testbed, &["--max-staleness", "5m"]));
    let (table, full_list) = (
        record_exchange(hms, reads::get_table()),
        record_exchange(proxy.address, reads::list_all_partitions()),
    );
    warm_up_jvm(&testbed, &table);
    Comparison::print_header();
    for connections in [1, 1000] {
        compare_throughput(&testbed, proxy.address, &table, connections);
    }
    transports::compare_connection_cycles(&Transport::default(), hms, proxy.address, "plain");

    // This server streams no large reply, so its added latency is CPU scheduling delay alone.
    let idle_replay = ReplayServer::start_async(&table);
    println!(
        "\n| Concurrent full lists | Proxy `get_table` p50, p99 | Idle replay p50, p99 | Full list p50 |\n|---|---|---|---|"
    );
    for stream_count in [1, 4] {
        let list_load =
            Load::start(Plan { connections: stream_count, ..Plan::new(&full_list, proxy.address) })
                .unwrap();
        let [proxied, replayed] = [proxy.address, idle_replay.address].map(|server| {
            let (pacing, duration) = (Pacing::fixed_rate(500.0), Duration::from_secs(6));
            let results = Plan { pacing, duration, ..Plan::new(&table, server) }.run().unwrap();
            let total = &results.targets[0].total;
            [total.p50_ms, total.p99_ms].map(format_milliseconds).join(", ")
        });
        let list_median = format_milliseconds(list_load.stop().targets[0].total.p50_ms);
        println!("| {stream_count} | {proxied} | {replayed} | {list_median} |");
    }
}
