//! Reads from a warm partition index with distinct filters, and full lists during writes.

use std::net::SocketAddr;
use std::time::Duration;

use metafront::record;
use metafront::thrift::Value;
use metafront_load::{Load, Plan, block_on};
use metafront_test_support::objects::{build_skip_statistics_context, with_entry, with_field};
use metafront_test_support::{BINARY, Client, ProxyProcess, Testbed};

use crate::reads::{self, Call, CallBuilder};
use crate::timing::{
    Comparison, Exchange, ExchangeTimer, compute_median, format_duration, record_exchange,
    record_exchanges,
};
use crate::{STALENESS_60S, start_proxy, start_reference_testbed};

pub fn run(hive: &str) {
    let testbed = start_reference_testbed(hive, "");
    let hms = testbed.members[0];
    let proxy = start_proxy(&testbed, &STALENESS_60S);
    let (full_list, names) = (
        record_exchange(hms, reads::list_all_partitions()),
        record_exchange(hms, reads::list_partition_names()),
    );
    // These reads reload all data older than 60 s, so that a timed pass needs no validation.
    let refresh_index = || {
        drop(record_exchanges(
            proxy.address,
            [reads::list_with_auth(""), reads::filter_one_partition(364)],
        ))
    };
    let bytes_per_partition = measure_resident_growth(&proxy, refresh_index) / 182_500;

    Comparison::print_header();
    let pruned_reads: [(&str, CallBuilder, usize); 5] = [
        ("a month, 15,000", reads::filter_by_month, 5),
        ("a day, 500", reads::filter_by_day, 60),
        ("a country, 365", reads::filter_by_country, 60),
        ("one partition", reads::filter_one_partition, 60),
        ("`_ps_with_auth`, a day", reads::list_day_with_auth, 10),
    ];
    for (label, call, calls_per_round) in pruned_reads {
        let (mut comparison, mut calls) =
            (Comparison::default(), reads::generate_distinct_calls(call));
        for _ in 0..3 {
            comparison.run_round(
                hms,
                proxy.address,
                &record_exchanges(hms, calls.by_ref().take(calls_per_round)),
                20,
                refresh_index,
            );
        }
        comparison.print(label);
    }
    let mut direct_list_latency = Duration::ZERO;
    for (label, exchange, hms_sample_count) in
        [("names", &names, 10), ("all 182,500", &full_list, 1)]
    {
        let mut comparison = Comparison::default();
        for _ in 0..3 {
            comparison.run_round(
                hms,
                proxy.address,
                &vec![exchange.clone(); 15],
                hms_sample_count,
                refresh_index,
            );
        }
        direct_list_latency = compute_median(comparison.direct.clone());
        comparison.print(label);
    }
    println!("\nResident memory per partition: {bytes_per_partition} bytes");
    refresh_index();
    measure_after_writes(&testbed, &proxy, &names);
    measure_during_writes(&proxy, direct_list_latency);
}

/// Returns the growth of the proxy's resident memory in bytes, after its allocator has released the
/// memory that was freed during `action`.
pub fn measure_resident_growth(proxy: &ProxyProcess, action: impl FnOnce()) -> u64 {
    let before = proxy.get_memory_bytes("VmRSS");
    action();
    std::thread::sleep(Duration::from_secs(15));
    proxy.get_memory_bytes("VmRSS") - before
}

/// Builds cycles of four writes. A whole cycle does not change the size of the full list.
struct WriteGenerator {
    table: Value,
    partition: Value,
}

impl WriteGenerator {
    fn new(server: SocketAddr) -> Self {
        block_on(async {
            let mut client = Client::connect(server, BINARY).await;
            let values = Value::list(["2023-06-01", "C100"]);
            let partition = client
                .call_ok("get_partition", record! { 1: "sales", 2: "events", 3: values })
                .await;
            let partition = with_entry(&partition, &[7], "numFiles", "1");
            client.call_ok("alter_partition_with_environment_context", record! { 1: "sales", 2: "events", 3: partition.clone(), 4: build_skip_statistics_context() }).await;
            Self { table: client.get_table("sales", "events").await, partition }
        })
    }

    /// Each cycle adds a different partition, in the middle of the sort order.
    fn build_cycle(&self, cycle_index: usize) -> [(&'static str, Call); 4] {
        let context = build_skip_statistics_context();
        let values = Value::list([reads::format_date(150), format!("D{cycle_index:03}")]);
        let altered =
            with_entry(&self.partition, &[7], "numFiles", &(cycle_index % 9 + 1).to_string());
        let table_with_row_count =
            with_entry(&self.table, &[9], "numRows", &cycle_index.to_string());
        [
            (
                "adding a partition",
                ("add_partition", record! { 1: with_field(&self.partition, &[1], values.clone()) }),
            ),
            (
                "dropping a partition",
                ("drop_partition", record! { 1: "sales", 2: "events", 3: values, 4: false }),
            ),
            (
                "altering a partition",
                (
                    "alter_partition_with_environment_context",
                    record! { 1: "sales", 2: "events", 3: altered, 4: context.clone() },
                ),
            ),
            (
                "setting table statistics",
                (
                    "alter_table_with_environment_context",
                    record! { 1: "sales", 2: "events", 3: table_with_row_count, 4: context },
                ),
            ),
        ]
    }
}

fn measure_after_writes(testbed: &Testbed, proxy: &ProxyProcess, names: &Exchange) {
    let writes = WriteGenerator::new(proxy.address);
    let mut timer = ExchangeTimer::connect(proxy.address);
    let mut rows: [_; 4] = std::array::from_fn(|_| ("", Vec::new(), Vec::new(), Vec::new()));
    let (mut lists, mut names_latencies) = (Vec::new(), Vec::new());
    for cycle_index in 0..10 {
        for (step, (label, call)) in writes.build_cycle(cycle_index).into_iter().enumerate() {
            record_exchange(proxy.address, call);
            // The first cycle records the length of each reply.
            if cycle_index == 0 {
                lists.push(record_exchange(proxy.address, reads::list_all_partitions()));
                continue;
            }
            let (row, loaded) = (&mut rows[step], proxy.get_metric("partitions_loaded_total"));
            row.0 = label;
            row.1.push(timer.time_call(&lists[step]));
            row.2.push(timer.time_call(&lists[step]));
            row.3.push(proxy.get_metric("partitions_loaded_total") - loaded);
        }
        names_latencies.push(ExchangeTimer::connect(testbed.members[0]).time_call(names));
    }
    println!(
        "\n| First full list after | Latency | Warm latency | Ratio | Partitions fetched |\n|---|---|---|---|---|"
    );
    for (label, first, warm, mut fetched_counts) in rows {
        let (first, warm) = (compute_median(first), compute_median(warm));
        fetched_counts.sort_unstable();
        println!(
            "| {label} | {} | {} | {:.2} | {} |",
            format_duration(first),
            format_duration(warm),
            first.div_duration_f64(warm),
            fetched_counts[fetched_counts.len() / 2]
        );
    }
    println!(
        "\n`get_partition_names` on HMS: {}",
        format_duration(compute_median(names_latencies))
    );
}

fn measure_during_writes(proxy: &ProxyProcess, direct_list_latency: Duration) {
    let (writes, (method, arguments)) =
        (WriteGenerator::new(proxy.address), reads::list_all_partitions());
    let list = metafront_load::Call::new(method, arguments);
    let list_load = Load::start(Plan::new(list, proxy.address)).unwrap();
    for (_, call) in (100..105).flat_map(|cycle_index| writes.build_cycle(cycle_index)) {
        std::thread::sleep(Duration::from_secs(1));
        record_exchange(proxy.address, call);
    }
    let lists = list_load.stop().targets.remove(0).total;
    assert_eq!(lists.errors, 0);
    let [p50, mean] = [lists.p50_ms, lists.mean_ms].map(|ms| Duration::from_secs_f64(ms / 1e3));
    let get_speedup = |time| direct_list_latency.div_duration_f64(time);
    println!(
        "\nFull lists, with a write every second: median {} ({:.0}x), mean {} ({:.0}x)",
        format_duration(p50),
        get_speedup(p50),
        format_duration(mean),
        get_speedup(mean)
    );
}
