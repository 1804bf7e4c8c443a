//! Latency and memory per partition, in one large table and in many small tables.

use std::time::Duration;

use metafront_test_support::{ProxyProcess, Testbed};

use crate::partitions::measure_resident_growth;
use crate::timing::{Exchange, ExchangeTimer, compute_median, record_exchanges};
use crate::{STALENESS_10M, reads, start_proxy, start_reference_testbed};

pub fn run(hive: &str) {
    let mut testbed = start_reference_testbed(hive, "");
    testbed.run_command("load", "--table sales.huge --days 4000");
    testbed.run_command("load", "--table sales.small --copies 10000 --days 10 --countries 10");
    let small_tables: Vec<_> = (0..10_000).map(|index| format!("small_{index}")).collect();

    println!(
        "\n| Catalog | Warm list per partition | Resident per partition | `cache_bytes` per partition |\n|---|---|---|---|"
    );
    measure_catalog(&testbed, "the reference table", &["events".into()], 182_500);
    measure_catalog(&testbed, "2 million in one table", &["huge".into()], 2_000_000);
    measure_catalog(&testbed, "10,000 tables of 100", &small_tables, 1_000_000);

    let proxy = start_proxy(&testbed, &[&STALENESS_10M[..], &["--cache-size", "64MiB"]].concat());
    let growth = measure_resident_growth(&proxy, || {
        small_tables.iter().for_each(|table| drop(warm_and_list(&proxy, table)))
    });
    let [accounted, growth] = [proxy.get_metric("cache_bytes"), growth].map(|bytes| bytes >> 20);
    println!(
        "\nThe 10,000 tables under a budget of 64 MiB: {accounted} MiB in `cache_bytes`, {growth} MiB of resident growth"
    );
}

fn measure_catalog(testbed: &Testbed, catalog: &str, tables: &[String], partition_count: u32) {
    // Loading two million partitions takes longer than 60 s.
    let proxy = start_proxy(testbed, &STALENESS_10M);
    let mut lists = Vec::new();
    let growth = measure_resident_growth(&proxy, || {
        lists.extend(tables.iter().map(|table| warm_and_list(&proxy, table)))
    });
    let mut timer = ExchangeTimer::connect(proxy.address);
    let time_pass = |_| lists.iter().map(|list| timer.time_call(list)).sum::<Duration>();
    let latency_per_partition = compute_median((0..9).map(time_pass).collect()) / partition_count;
    let [resident, accounted] =
        [growth, proxy.get_metric("cache_bytes")].map(|bytes| bytes / u64::from(partition_count));
    println!(
        "| {catalog} | {} ns | {resident} B | {accounted} B |",
        latency_per_partition.as_nanos()
    );
}

/// Loads the table, and returns its full list.
fn warm_and_list(proxy: &ProxyProcess, table: &str) -> Exchange {
    proxy.warm(&format!("sales.{table}"));
    record_exchanges(proxy.address, [reads::list_partitions_of(table)]).remove(0)
}
