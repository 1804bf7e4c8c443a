//! Compares the proxy with Hive's CachedStore. `max_staleness` equals its default refresh period.

use std::process::Command;
use std::time::{Duration, Instant};

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::{Testbed, run_testbed_command};

use crate::partitions::measure_resident_growth;
use crate::timing::{
    Exchange, ExchangeTimer, format_duration, measure_throughput, record_exchange, record_exchanges,
};
use crate::{STALENESS_60S, reads, start_proxy, start_reference_testbed};

/// Disables CachedStore's refresh and size accounting, which favors it in the comparison.
const CACHED_STORE_OPTIONS: &str = "--set hive.metastore.rawstore.impl=org.apache.hadoop.hive.metastore.cache.CachedStore \
    metastore.cached.rawstore.max.cache.memory=-1 metastore.cached.rawstore.cache.update.frequency=86400s \
    metastore.direct.sql.batch.size=1000";
const PARTITION_COUNT: u64 = 182_500;

pub fn run(hive: &str) {
    let (cached_store, object_store) =
        (start_reference_testbed(hive, CACHED_STORE_OPTIONS), start_reference_testbed(hive, ""));
    let (hms, proxy) = (object_store.members[0], start_proxy(&object_store, &STALENESS_60S));
    // These reads reload all data older than 60 s, so that a timed pass needs no validation.
    let refresh_index = || {
        drop(record_exchanges(
            proxy.address,
            [reads::list_with_auth(""), reads::filter_one_partition(364)],
        ))
    };
    let resident = measure_resident_growth(&proxy, refresh_index);
    let table = wait_until_warm(&cached_store);
    let heap = measure_live_heap(hive, &cached_store)
        .saturating_sub(measure_live_heap(hive, &object_store));

    println!(
        "\n| Workload | HMS | CachedStore | Proxy | Speedup over CachedStore |\n|---|---|---|---|---|"
    );
    let build_arguments = |selector: Value| record! { 1: "sales", 2: "events", 3: selector };
    let names = (0..100).map(|country| format!("event_date=2023-03-05/country=C{country:03}"));
    for (label, call, base_sample_count) in [
        ("all 182,500", reads::list_all_partitions(), 3),
        ("a month", reads::filter_by_month(40), 5),
        ("a day", reads::filter_by_day(90), 15),
        ("a country", reads::filter_by_country(77), 15),
        ("one, by filter", reads::filter_one_partition(12), 31),
        ("`_ps_with_auth`, a day", reads::list_day_with_auth(200), 5),
        ("names", reads::list_partition_names(), 7),
        ("100, by name", ("get_partitions_by_names", build_arguments(Value::list(names))), 301),
        (
            "`get_partition`",
            ("get_partition", build_arguments(Value::list(["2023-03-05", "C007"]))),
            3001,
        ),
        ("`get_table`", reads::get_table(), 3001),
    ] {
        // The two metastores differ in locations and defaults, so each server's reply is recorded.
        let measure_latency = |server, sample_count| {
            let exchange = record_exchange(server, call.clone());
            let mut timer = ExchangeTimer::connect(server);
            if sample_count > 5 {
                timer.measure_median(&exchange, sample_count);
            }
            timer.measure_median(&exchange, sample_count)
        };
        let (direct, cached) = (
            measure_latency(hms, (base_sample_count / 3).min(300)),
            measure_latency(cached_store.members[0], base_sample_count),
        );
        std::thread::sleep(Duration::from_millis(500));
        let proxied = measure_latency(proxy.address, base_sample_count.max(15));
        let speedup = cached.div_duration_f64(proxied);
        println!(
            "| {label} | {} | {} | {} | {speedup:.1}x |",
            format_duration(direct),
            format_duration(cached),
            format_duration(proxied)
        );
    }
    let [direct, cached, proxied] = [hms, cached_store.members[0], proxy.address].map(|server| {
        (0..3)
            .map(|_| measure_throughput(server, &table, 64, Duration::from_secs(2)))
            .fold(0.0, f64::max)
    });
    println!(
        "| `get_table`, 64 connections | {direct:.0}/s | {cached:.0}/s | {proxied:.0}/s | {:.1}x |",
        proxied / cached
    );
    let [heap, resident] = [heap, resident].map(|bytes| bytes / PARTITION_COUNT);
    println!(
        "| memory per partition | | {heap} B of live heap | {resident} B resident | {:.1}x |",
        heap as f64 / resident as f64
    );
}

/// Until CachedStore has loaded the table, it queries the database, which takes over 1 ms.
fn wait_until_warm(cached_store: &Testbed) -> Exchange {
    let (table, started) =
        (record_exchange(cached_store.members[0], reads::get_table()), Instant::now());
    while ExchangeTimer::connect(cached_store.members[0]).measure_median(&table, 200)
        > Duration::from_micros(500)
    {
        assert!(started.elapsed() < Duration::from_mins(5), "CachedStore was not warm after 5 min");
        std::thread::sleep(Duration::from_secs(2));
    }
    table
}

/// Returns the heap size in bytes after a full garbage collection.
fn measure_live_heap(hive: &str, metastore: &Testbed) -> u64 {
    let jcmd = format!("{}/bin/jcmd", run_testbed_command(&["java", "--hive", hive]).trim());
    let histogram =
        Command::new(jcmd).args([&metastore.get_pid(0).to_string(), "GC.class_histogram"]).output();
    let histogram = String::from_utf8(histogram.unwrap().stdout).unwrap();
    histogram.split_whitespace().next_back().unwrap().parse().unwrap()
}
