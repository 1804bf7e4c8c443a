//! The first read through a new proxy process, with default settings and a notification log.

use std::time::Duration;

use metafront::record;
use metafront_test_support::Testbed;

use crate::reads::{self, Call};
use crate::timing::{ExchangeTimer, compute_median, format_duration, record_exchange};
use crate::{start_proxy, start_reference_testbed};

pub fn run(hive: &str) {
    println!("\n| Cold read | HMS | Proxy | Ratio |\n|---|---|---|---|");
    let mut testbed = start_reference_testbed(hive, "--log");
    testbed.run_command("load", "--table sales.small --days 10 --countries 10");
    testbed.run_command("load", "--table sales.modest --days 100 --countries 13");
    testbed.run_command("load", "--table sales.medium --days 100 --countries 30");
    for (label, call, round_count) in [
        ("all 182,500", reads::list_all_partitions(), 5),
        ("a month", reads::filter_by_month(100), 5),
        ("a day", reads::filter_by_day(200), 11),
        ("one partition", reads::filter_one_partition(300), 11),
        ("names", reads::list_partition_names(), 11),
        ("all of 3,000", reads::list_partitions_of("medium"), 11),
        ("all of 1,300", reads::list_partitions_of("modest"), 21),
        ("all of 100", reads::list_partitions_of("small"), 31),
    ] {
        compare_cold_reads(&testbed, label, call, round_count);
    }
    drop(testbed);
    compare_cold_reads(
        &start_reference_testbed(hive, "--log --members 2"),
        "all 182,500, two members",
        reads::list_all_partitions(),
        5,
    );
}

fn compare_cold_reads(testbed: &Testbed, label: &str, call: Call, round_count: usize) {
    let exchange = record_exchange(testbed.members[0], call);
    // An untimed call initializes each connection in HMS, as it would be for a running client.
    let setup_exchange =
        record_exchange(testbed.members[0], ("get_database", record! { 1: "default" }));
    let time_first_read = |server| {
        let mut timer = ExchangeTimer::connect(server);
        timer.time_call(&setup_exchange);
        timer.time_call(&exchange)
    };
    let (mut direct, mut proxied) = (Vec::new(), Vec::new());
    for _ in 0..=round_count {
        let proxy = start_proxy(testbed, &[]);
        let mut servers = [(&mut direct, testbed.members[0]), (&mut proxied, proxy.address)];
        fastrand::shuffle(&mut servers);
        for (samples, server) in servers {
            samples.push(time_first_read(server));
            // The proxy's background tasks must finish before the next sample.
            std::thread::sleep(Duration::from_millis(250));
        }
    }
    // The first round is discarded as JVM warm-up.
    let (direct, proxied) =
        (compute_median(direct.split_off(1)), compute_median(proxied.split_off(1)));
    println!(
        "| {label} | {} | {} | {:.2} |",
        format_duration(direct),
        format_duration(proxied),
        proxied.div_duration_f64(direct)
    );
}
