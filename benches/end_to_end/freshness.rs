//! The cost of validation under default settings, with and without a notification log.

use std::time::Duration;

use metafront::record;
use metafront_load::report::format_milliseconds;
use metafront_load::{Latencies, Load, Plan};
use metafront_test_support::objects::{build_table, with_field};
use metafront_test_support::{ProxyProcess, Testbed};

use crate::replies::{compare_throughput, warm_up_jvm};
use crate::timing::{
    Comparison, Exchange, ExchangeTimer, compute_median, format_duration, record_exchange,
    record_exchanges,
};
use crate::{reads, start_proxy, start_reference_testbed};

pub fn run(hive: &str) {
    measure_with_log(&start_reference_testbed(hive, "--log"));
    measure_without_log(&start_reference_testbed(hive, ""));
}

fn measure_with_log(testbed: &Testbed) {
    let (hms, proxy) = (testbed.members[0], start_proxy(testbed, &[]));
    proxy.warm("sales.events");
    let (table, full_list) = (
        record_exchange(hms, reads::get_table()),
        record_exchange(hms, reads::list_all_partitions()),
    );
    warm_up_jvm(testbed, &table);
    // This warms up the JVM for the log barrier's call.
    crate::timing::measure_throughput(proxy.address, &table, 1, Duration::from_secs(10));

    Comparison::print_header();
    let mut days = reads::generate_distinct_calls(reads::filter_by_day);
    let mut comparisons: [Comparison; 3] = Default::default();
    for round in 0..3 {
        comparisons[0].run_round(hms, proxy.address, &vec![table.clone(); 2000], 500, || {});
        comparisons[1].run_round(
            hms,
            proxy.address,
            &record_exchanges(hms, days.by_ref().take(20)),
            20,
            || {},
        );
        comparisons[2].run_round(
            hms,
            proxy.address,
            &vec![full_list.clone(); 7],
            usize::from(round < 2),
            || {},
        );
    }
    for (comparison, label) in
        comparisons.into_iter().zip(["`get_table`", "a day, 500", "all 182,500"])
    {
        comparison.print(label);
    }
    let (hits, misses) =
        (proxy.get_metric("calls_total hit"), proxy.get_metric("calls_total miss"));
    compare_throughput(testbed, proxy.address, &table, 64);
    let (hits, misses) =
        (proxy.get_metric("calls_total hit") - hits, proxy.get_metric("calls_total miss") - misses);
    println!("\nOn 64 connections, {hits} reads were hits and {misses} were misses.");
}

pub fn run_flood(hive: &str) {
    let mut testbed = Testbed::start(&format!("--hive {hive} --db postgres --log"));
    testbed.run_command("load", "--days 1 --countries 1");
    let (proxy, table) =
        (start_proxy(&testbed, &[]), record_exchange(testbed.members[0], reads::get_table()));
    warm_up_jvm(&testbed, &table);
    crate::timing::measure_throughput(proxy.address, &table, 1, Duration::from_secs(5));
    // The flood runs first, because a read's barrier timeout is the latency of its last miss, which
    // saturation would increase.
    measure_during_event_flood(&testbed, &proxy, &table);
    measure_under_load(&testbed, &proxy, &table);
}

/// Measures reads while closed-loop clients saturate HMS.
fn measure_under_load(testbed: &Testbed, proxy: &ProxyProcess, read: &Exchange) {
    let hms = testbed.members[0];
    let background_load = Load::start(Plan { connections: 32, ..Plan::new(read, hms) }).unwrap();
    let format_hit_ratio = track_hit_ratio(proxy);
    let [direct, proxied] = [hms, proxy.address].map(|server| {
        let plan = Plan::new(read, server);
        let plan = Plan { connections: 16, duration: Duration::from_secs(6), ..plan };
        let total = plan.run().unwrap().targets.remove(0).total;
        format!("{:.0}/s, p99 {}", total.rate, format_milliseconds(total.p99_ms))
    });
    background_load.stop();
    println!("\n`get_table` on a saturated HMS: {direct}; proxy {proxied}, {}", format_hit_ratio());
}

/// Returns a function that formats the hit ratio of the calls since now.
fn track_hit_ratio(proxy: &ProxyProcess) -> impl Fn() -> String {
    let get_counts =
        || ["calls_total hit", "calls_total"].map(|series| proxy.get_metric(series) as f64);
    let before = get_counts();
    move || {
        let [hits, calls] = get_counts();
        format!("{:.1}% hits", 100.0 * (hits - before[0]) / (calls - before[1]))
    }
}

/// HMS cannot write events at this rate, so SQL duplicates a real event of another table.
fn measure_during_event_flood(testbed: &Testbed, proxy: &ProxyProcess, read: &Exchange) {
    let other_table = build_table(&testbed.warehouse, "sales", "other", &[]);
    let alter = record! { 1: "sales", 2: "other", 3: with_field(&other_table, &[3], "another") };
    record_exchanges(
        testbed.members[0],
        [("create_table", record! { 1: other_table }), ("alter_table", alter)],
    );
    let flood_statement = r#"DO $$ BEGIN FOR batch IN 1..1000 LOOP
        INSERT INTO "NOTIFICATION_LOG" ("NL_ID", "EVENT_ID", "EVENT_TIME", "EVENT_TYPE", "DB_NAME", "TBL_NAME", "MESSAGE", "MESSAGE_FORMAT")
        SELECT 1000000 + "NEXT_EVENT_ID" + n, "NEXT_EVENT_ID" + n, "EVENT_TIME", "EVENT_TYPE", "DB_NAME", "TBL_NAME", "MESSAGE", "MESSAGE_FORMAT"
        FROM "NOTIFICATION_SEQUENCE", "NOTIFICATION_LOG", generate_series(0, 99) n
        WHERE "NL_ID" = (SELECT max("NL_ID") FROM "NOTIFICATION_LOG" WHERE "NL_ID" < 1000000);
        UPDATE "NOTIFICATION_SEQUENCE" SET "NEXT_EVENT_ID" = "NEXT_EVENT_ID" + 100;
        COMMIT; PERFORM pg_sleep(0.03); END LOOP; END $$"#;
    let (event_count, started) = (proxy.get_metric("log_events_total"), std::time::Instant::now());
    let format_hit_ratio = track_hit_ratio(proxy);
    let mut samples: [Latencies; 2] = Default::default();
    std::thread::scope(|scope| {
        let writer_thread = scope.spawn(|| testbed.execute_sql(flood_statement));
        let mut timers = [testbed.members[0], proxy.address].map(ExchangeTimer::connect);
        while !writer_thread.is_finished() {
            let server_index = usize::from(fastrand::bool());
            samples[server_index].record(timers[server_index].time_call(read));
        }
    });
    let (event_count, elapsed) =
        (proxy.get_metric("log_events_total") - event_count, started.elapsed());
    let [direct, proxied] = samples.map(|samples| {
        format!(
            "p50 {}, p99 {}",
            format_duration(samples.median()),
            format_duration(samples.quantile(0.99))
        )
    });
    println!(
        "\n`get_table` during {event_count} events in {}: HMS {direct}; proxy {proxied}, {}",
        format_duration(elapsed),
        format_hit_ratio()
    );
}

/// Nothing is cached, so this measures the forwarding overhead and the effect of coalescing.
fn measure_without_log(testbed: &Testbed) {
    let (hms, proxy) = (testbed.members[0], start_proxy(testbed, &[]));
    let (table, full_list) = (
        record_exchange(hms, reads::get_table()),
        record_exchange(hms, reads::list_all_partitions()),
    );
    let days = record_exchanges(hms, reads::generate_distinct_calls(reads::filter_by_day).take(21));
    warm_up_jvm(testbed, &table);
    let mut timers = [hms, proxy.address].map(ExchangeTimer::connect);

    println!("\n| No log | HMS | Proxy | Proxy / HMS |\n|---|---|---|---|");
    for (label, exchanges) in [
        ("`get_table`", vec![table.clone(); 1001]),
        ("a day, 500", days),
        ("all 182,500", vec![full_list; 3]),
    ] {
        let mut samples = [Vec::new(), Vec::new()];
        for (round, exchange) in exchanges.iter().enumerate() {
            // The order alternates, so that neither server is always measured first.
            for server_index in [round % 2, 1 - round % 2] {
                samples[server_index].push(timers[server_index].time_call(exchange));
            }
        }
        let [direct, proxied] = samples.map(compute_median);
        let ratio = proxied.div_duration_f64(direct);
        println!(
            "| {label} | {} | {} | {ratio:.3} |",
            format_duration(direct),
            format_duration(proxied)
        );
    }
    compare_throughput(testbed, proxy.address, &table, 64);
}
