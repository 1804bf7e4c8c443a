//! Hits in each Thrift encoding, over TLS and with Kerberos. HMS uses the same transport.

use std::net::SocketAddr;
use std::time::Duration;

use metafront::thrift::{Encoding, Protocol};
use metafront_test_support::Testbed;

use crate::timing::{
    Comparison, ExchangeTimer, Transport, compute_median, format_duration, measure_throughput,
    record_exchange,
};
use crate::{STALENESS_60S, reads, start_proxy, start_reference_testbed};

pub fn run_encodings(hive: &str) {
    Comparison::print_header();
    for encoding in Encoding::ALL {
        let mut testbed = Testbed::start(&format!(
            "--hive {hive} --db postgres --set hive.metastore.thrift.framed.transport.enabled={} \
             hive.metastore.thrift.compact.protocol.enabled={}",
            encoding.framed,
            encoding.protocol == Protocol::Compact,
        ));
        testbed.run_command("load", "--days 45 --countries 211");
        let (hms, proxy) = (testbed.members[0], start_proxy(&testbed, &STALENESS_60S));
        proxy.warm("sales.events");
        for (label, call) in [
            ("`get_table`", reads::get_table()),
            ("a day, 211", reads::filter_by_day(17)),
            ("all 9,495", reads::list_all_partitions()),
        ] {
            Comparison::run(
                &Transport::plain(encoding),
                hms,
                proxy.address,
                &format!("{encoding}: {label}"),
                call,
            );
        }
    }
}

pub fn run_tls(hive: &str) {
    compare_secured("TLS", &start_reference_testbed(hive, "--log --tls"));
}

pub fn run_kerberos(hive: &str) {
    compare_secured("Kerberos", &start_reference_testbed(hive, "--log --kerberos"));
    compare_secured(
        "Kerberos, authorization",
        &start_reference_testbed(hive, "--log --kerberos --storage-authorization"),
    );
    let mut testbed = Testbed::start(&format!(
        "--hive {hive} --db postgres --log --kerberos --protection privacy"
    ));
    testbed.run_command("load", "--days 45 --countries 211");
    let proxy = start_proxy(&testbed, &[]);
    Comparison::print_header();
    Comparison::run(
        &Transport::from_testbed(&testbed),
        testbed.members[0],
        proxy.address,
        "Kerberos, privacy: all 9,495",
        reads::list_all_partitions(),
    );
}

/// The proxy has default settings, except in the last row.
fn compare_secured(name: &str, testbed: &Testbed) {
    let (hms, proxy, transport) =
        (testbed.members[0], start_proxy(testbed, &[]), Transport::from_testbed(testbed));
    Comparison::print_header();
    Comparison::run(
        &transport,
        hms,
        proxy.address,
        &format!("{name}: all 182,500"),
        reads::list_all_partitions(),
    );
    compare_connection_cycles(&transport, hms, proxy.address, name);
    Comparison::run(
        &transport,
        hms,
        proxy.address,
        &format!("{name}: `get_table`"),
        reads::get_table(),
    );
    let staleness_proxy = start_proxy(testbed, &STALENESS_60S);
    compare_connection_cycles(
        &transport,
        hms,
        staleness_proxy.address,
        &format!("{name}, `max_staleness`"),
    );
}

pub fn compare_connection_cycles(
    transport: &Transport,
    hms: SocketAddr,
    proxy: SocketAddr,
    name: &str,
) {
    let table = record_exchange(transport.build_target(hms), reads::get_table());
    // This warms up the JVM for the read and for the log barrier's call.
    for server in [hms, proxy] {
        measure_throughput(transport.build_target(server), &table, 1, Duration::from_secs(8));
    }
    let mut servers = [hms, proxy]
        .map(|server| (ExchangeTimer::connect(transport.build_target(server)), Vec::new()));
    for round in 0..6 {
        for (timer, samples) in &mut servers {
            let latencies: Vec<_> = (0..150).map(|_| timer.time_cycle(&table)).collect();
            // The first three rounds are discarded as JVM warm-up.
            samples.extend(latencies.into_iter().filter(|_| round >= 3));
        }
    }
    let [direct, proxied] = servers.map(|(_, samples)| compute_median(samples));
    let speedup = direct.div_duration_f64(proxied);
    println!(
        "| {name}: connect, `get_table`, close | {} | {} | | {speedup:.1}x | |",
        format_duration(direct),
        format_duration(proxied)
    );
}
