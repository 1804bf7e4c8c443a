//! Validation by the metastore's database, with default settings and no notification log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use metafront::record;
use metafront_test_support::Testbed;
use metafront_test_support::objects::{build_table, with_field};

use crate::replies::{compare_throughput, warm_up_jvm};
use crate::timing::{Comparison, Exchange, record_exchange, record_exchanges};
use crate::{reads, start_proxy};

const WRITE_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(hive: &str) {
    for options in ["--db postgres", "--db mysql --replication", "--db mysql"] {
        println!("\n### {options}");
        let testbed = &Testbed::start(&format!("--hive {hive} --reference --heap 6g {options}"));
        let proxy = start_proxy(testbed, &["--database-url", &testbed.format_database_url()]);
        let hms = testbed.members[0];
        let table = record_exchange(hms, reads::get_table());
        let full_list = record_exchange(hms, reads::list_all_partitions());
        let days =
            record_exchanges(hms, reads::generate_distinct_calls(reads::filter_by_day).take(9));
        warm_up_jvm(testbed, &table);
        let compare = |label: &str, exchanges: &[Exchange], hms_sample_count| {
            let mut comparison = Comparison::default();
            comparison.run_round(hms, proxy.address, exchanges, hms_sample_count, || {});
            comparison.print(label);
        };

        Comparison::print_header();
        compare("all 182,500, cold", std::slice::from_ref(&full_list), 1);
        // Without a commit token, partitions are not cached.
        if options != "--db mysql" {
            compare("all 182,500, idle", &vec![full_list.clone(); 7], 1);
            compare("a day, idle", &days, days.len());
        }
        compare("`get_table`, idle", &vec![table.clone(); 3000], 1000);
        let is_finished = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| write_other_table(testbed, &is_finished));
            // The writes warm up the JVM's code for them.
            std::thread::sleep(Duration::from_secs(5));
            compare("`get_table`, 20 writes/s", &vec![table.clone(); 6000], 1000);
            compare("a day, 20 writes/s", &days, days.len());
            compare("all 182,500, 20 writes/s", std::slice::from_ref(&full_list), 1);
            compare_throughput(testbed, proxy.address, &table, 64);
            is_finished.store(true, Relaxed);
        });
    }
}

fn write_other_table(testbed: &Testbed, is_finished: &AtomicBool) {
    let (hms, table) = (testbed.members[0], build_table(&testbed.warehouse, "sales", "other", &[]));
    record_exchange(hms, ("create_table", record! { 1: table.clone() }));
    for version in (0..).take_while(|_| !is_finished.load(Relaxed)) {
        let (started_at, table) =
            (Instant::now(), with_field(&table, &[3], format!("owner{version}")));
        record_exchange(hms, ("alter_table", record! { 1: "sales", 2: "other", 3: table }));
        std::thread::sleep(WRITE_INTERVAL.saturating_sub(started_at.elapsed()));
    }
}
