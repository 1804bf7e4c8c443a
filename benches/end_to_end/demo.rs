//! The demonstration that `scripts/demo` runs.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::time::Duration;

use metafront_load::report::{format_count, format_milliseconds, format_number};
use metafront_load::{Plan, Scenario};
use metafront_test_support::Testbed;

use crate::reads;
use crate::start_proxy;
use crate::timing::{ExchangeTimer, compute_median, format_duration, record_exchange};

pub fn run(is_full_size: bool) {
    let (countries, partitions) = if is_full_size { (500, "182,500") } else { (50, "18,250") };
    // Derby needs batches for the full table, and is faster without them on the sample.
    let batch_option =
        if is_full_size { "" } else { "--set hive.metastore.direct.sql.batch.size=-1" };
    let mut testbed = Testbed::start(&format!("--hive 3.1 --db derby --log {batch_option}"));
    testbed.run_command("load", &format!("--countries {countries}"));
    let proxy = start_proxy(&testbed, &[]);
    println!(
        "\nHive Metastore {} is at {}, with sales.events: {partitions} partitions.",
        testbed.version,
        testbed.uris()
    );
    println!(
        "metafront is at thrift://{}, with default settings and the notification log.\n",
        proxy.address
    );

    println!(
        "{:<28}{:>10}{:>12}{:>14}{:>12}{:>10}",
        "", "reply", "metastore", "proxy, cold", "proxy, warm", "speedup"
    );
    for (label, call) in [
        ("list all partitions", reads::list_all_partitions()),
        ("list a month's partitions", reads::filter_by_month(40)),
        ("list partition names", reads::list_partition_names()),
        ("get the table", reads::get_table()),
    ] {
        let exchange = record_exchange(testbed.members[0], call.clone());
        let [mut direct, mut proxied] =
            [testbed.members[0], proxy.address].map(ExchangeTimer::connect);
        let direct = compute_median((0..3).map(|_| direct.time_call(&exchange)).collect());
        let cold = proxied.time_call(&exchange);
        let warm = compute_median((0..9).map(|_| proxied.time_call(&exchange)).collect());
        assert!(
            record_exchange(proxy.address, call).reply.bytes == exchange.reply.bytes,
            "{label}: the proxy's reply differs from the metastore's"
        );
        let size = bytesize::ByteSize(exchange.reply.bytes.len() as u64).display().si().to_string();
        let speedup = direct.div_duration_f64(warm);
        println!(
            "{label:<28}{size:>10}{:>12}{:>14}{:>12}{speedup:>9.0}x",
            format_duration(direct),
            format_duration(cold),
            format_duration(warm)
        );
    }
    println!("\nEach reply from the proxy was byte-identical to the metastore's.");
    compare_under_load(testbed.members[0], proxy.address);
    println!("\nTo use it from Spark:\n");
    println!("  pyspark --conf spark.sql.catalogImplementation=hive \\");
    println!("          --conf spark.hadoop.hive.metastore.uris=thrift://{}\n", proxy.address);
    if std::io::stdin().is_terminal() {
        println!(
            "Metrics are at http://{}/metrics. Press Enter to stop both servers.",
            proxy.admin_address
        );
        std::io::stdin().lines().next();
    } else {
        println!("Stopping both servers. In a terminal they run until you press Enter.");
    }
}

fn compare_under_load(metastore: SocketAddr, proxy: SocketAddr) {
    println!("\nA mix of small reads on 8 connections, for 4 s each:\n");
    let mut plan = Plan::new(Scenario::from_preset("read-only").unwrap(), metastore);
    plan.targets.push(proxy.into());
    let results = Plan { duration: Duration::from_secs(4), ..plan }.run().unwrap();
    println!("{:<28}{:>10}{:>12}{:>14}{:>12}", "", "calls/s", "p50", "p99", "errors");
    for (name, outcome) in ["metastore", "proxy"].into_iter().zip(&results.targets) {
        let total = &outcome.total;
        let [p50, p99] = [total.p50_ms, total.p99_ms].map(format_milliseconds);
        println!(
            "{name:<28}{:>10}{p50:>12}{p99:>14}{:>12}",
            format_number(total.rate),
            format_count(total.errors)
        );
    }
    println!("\nTo repeat this load test and write an HTML report:\n");
    println!("  cargo run --release -p metafront-load -- run --html run.html \\");
    println!("        --target metastore=thrift://{metastore} --target proxy=thrift://{proxy}");
}
