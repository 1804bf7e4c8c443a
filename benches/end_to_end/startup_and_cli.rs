//! The proxy's startup time, the run time of its commands, and the instruction count of a hit.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use metafront_test_support::{ProxyProcess, Testbed};

use crate::reads::{self, Call};
use crate::timing::{ExchangeTimer, compute_median, format_duration, record_exchange};
use crate::{METAFRONT, start_proxy};

fn start_sample_testbed(hive: &str) -> Testbed {
    let mut testbed = Testbed::start(&format!("--hive {hive} --db postgres --log"));
    testbed.run_command("load", "--days 45 --countries 211");
    testbed
}

fn measure_median_time(mut action: impl FnMut()) -> Duration {
    let time_once = |_| {
        let started = Instant::now();
        action();
        started.elapsed()
    };
    compute_median((0..15).map(time_once).collect())
}

pub fn run_commands(hive: &str) {
    let testbed = start_sample_testbed(hive);
    let (uris, mut proxies) = (testbed.uris(), Vec::new());
    let startup_time = measure_median_time(|| {
        let proxy = ProxyProcess::start(METAFRONT, &["--upstream", &uris]);
        while proxy.http_get("/readyz").0 != 200 {
            std::thread::sleep(Duration::from_millis(1));
        }
        proxies.push(proxy);
    });
    drop(proxies);
    let proxy = start_proxy(&testbed, &[]);
    std::thread::sleep(Duration::from_secs(12));
    println!(
        "\nReady in {}, and idle at {:.1} MB",
        format_duration(startup_time),
        proxy.get_memory_bytes("VmRSS") as f64 / 1e6
    );

    println!("\n| Command | Run time |\n|---|---|");
    let admin = format!("--admin {}", proxy.admin_address);
    for (command, flags) in [
        ("check-config", format!("--upstream {uris}")),
        ("doctor", format!("--upstream {uris}")),
        ("warm sales.events", admin.clone()),
        ("status", admin.clone()),
        ("purge", admin.clone()),
        ("mode on", admin),
    ] {
        let command_line = format!("{command} {flags}");
        let run =
            || Command::new(METAFRONT).args(command_line.split(' ')).stdout(Stdio::null()).status();
        println!(
            "| `{command}` | {} |",
            format_duration(measure_median_time(|| assert!(run().unwrap().success())))
        );
    }
}

/// Requires valgrind. The counts of a short run are subtracted from those of a long run, which
/// excludes startup and shutdown.
pub fn run_instructions(hive: &str) {
    let testbed = start_sample_testbed(hive);
    println!("\n| Hit | Instructions | Atomic instructions |\n|---|---|---|");
    for (label, call, hit_count) in [
        ("`get_table`", reads::get_table(), 10_000),
        ("one partition, by filter", reads::filter_one_partition(12), 5000),
        ("a day, 211", reads::filter_by_day(17), 2000),
    ] {
        let [short_run, long_run] =
            [100, 100 + hit_count].map(|hit_count| count_events(&testbed, &call, hit_count));
        let get_count_per_hit =
            |event: usize| long_run[event].saturating_sub(short_run[event]) / hit_count as u64;
        println!("| {label} | {} | {} |", get_count_per_hit(0), get_count_per_hit(1));
    }
}

fn count_events(testbed: &Testbed, call: &Call, hit_count: usize) -> Vec<u64> {
    let counts = tempfile::NamedTempFile::new().unwrap();
    let mut valgrind = Command::new("valgrind");
    let output = format!("--callgrind-out-file={}", counts.path().display());
    valgrind.args(["--tool=callgrind", "--collect-bus=yes", &output, METAFRONT]);
    let proxy = ProxyProcess::start_with(
        valgrind,
        &["--upstream", &testbed.uris(), "--max-staleness", "10m"],
    );
    proxy.wait_for_log_line("Authorization: ");
    proxy.warm("sales.events");
    let (exchange, mut timer) =
        (record_exchange(proxy.address, call.clone()), ExchangeTimer::connect(proxy.address));
    for _ in 0..hit_count {
        timer.time_call(&exchange);
        // The proxy then parks between calls, as it does for a remote client.
        std::thread::sleep(Duration::from_micros(200));
    }
    proxy.send_signal("TERM");
    proxy.wait_for_exit();
    let counts = std::fs::read_to_string(counts).unwrap();
    let totals =
        counts.lines().find_map(|command_line| command_line.strip_prefix("totals:")).unwrap();
    totals.split_whitespace().map(|count| count.parse().unwrap()).collect()
}
