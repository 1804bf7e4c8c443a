//! Reads a working set of ten times `cache.size` for 15 minutes.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use metafront::hms::TableName;
use metafront_load::client::calls::{self, NO_LIMIT};
use metafront_load::report::format_count;
use metafront_load::{Call, CallTimer, Load, Pacing, Plan, WorkloadSpec};

use crate::fixture;
use crate::results::{TargetResults, format_megabytes};
use crate::traffic::Traffic;

const CACHE_SIZE: u64 = 128 << 20;
const DURATION_MINUTES: usize = 15;
const TABLE_COUNT: usize = 300;
const DAY_COUNT: usize = 10;
const COUNTRY_COUNT: usize = 20;

pub fn run(results: &mut TargetResults) {
    let mut testbed = fixture::start_testbed(2, "--heap 1g");
    let shape = format!(
        "--copies {TABLE_COUNT} --days {DAY_COUNT} --countries {COUNTRY_COUNT} --columns 150"
    );
    testbed.run_command("load", &shape);
    let mut timer = CallTimer::connect(testbed.members[0]).unwrap();
    let (_, full_list_bytes) =
        timer.time_call(&fixture::build_list_call(&get_table_name(0))).unwrap();
    let reads = generate_reads(full_list_bytes as u64 / COUNTRY_COUNT as u64);

    let proxy =
        fixture::start_proxy(&testbed.members, &["--cache-size", &format!("{CACHE_SIZE}B")]);
    let traffic = Traffic::start_scaled(proxy.address, 0.1);
    let duration = Duration::from_mins(DURATION_MINUTES as u64);
    let pacing = Pacing::fixed_rate(reads.len() as f64 / duration.as_secs_f64());
    let plan = Plan::new(WorkloadSpec::Calls(reads), proxy.address);
    let load = Load::start(Plan { pacing, duration, connections: 16, ..plan }).unwrap();
    let mut resident_by_minute = Vec::new();
    for minute in 1..=DURATION_MINUTES {
        let sample = |_| {
            sleep(Duration::from_secs(1));
            proxy.get_memory_bytes("VmRSS")
        };
        resident_by_minute.push((0..60).map(sample).sum::<u64>() / 60);
        let [resident, cache, guard] = [
            resident_by_minute[minute - 1],
            proxy.get_metric("cache_bytes"),
            proxy.get_metric("guard_bytes"),
        ]
        .map(format_megabytes);
        println!("Minute {minute}: resident {resident}, cache {cache}, write guard {guard}.");
    }
    let (outcome, mut outcomes) = (load.wait().targets.remove(0), traffic.stop());
    println!(
        "{} reads returned {}. {} filter reads were hits.",
        format_count(outcome.total.count),
        format_megabytes(outcome.total.bytes),
        format_count(proxy.get_metric("calls_total get_partitions_by_filter hit"))
    );
    outcomes.0.push(outcome);
    outcomes.evaluate_reads(None, results);

    let (peak, limit) = (proxy.get_memory_bytes("VmHWM"), CACHE_SIZE * 6 / 5 + 64_000_000);
    results.add(
        format!("resident under {}", format_megabytes(limit)),
        format_megabytes(peak),
        peak <= limit,
    );
    let thirds: Vec<_> = resident_by_minute.chunks(DURATION_MINUTES / 3).collect();
    let [previous_mean, last_mean] =
        [1, 2].map(|index| thirds[index].iter().sum::<u64>() / thirds[index].len() as u64);
    results.add(
        "resident memory in the last 5 min at most 2% above that in the previous 5 min",
        format!("{}, then {}", format_megabytes(previous_mean), format_megabytes(last_mean)),
        last_mean * 50 <= previous_mean * 51,
    );
}

fn get_table_name(index: usize) -> TableName {
    TableName::new("sales", &format!("events_{index}"))
}

/// The index would store these partitions in a tenth of their size. The working set therefore
/// counts only replies in the reply cache, where a backslash in the filter sends them. Each is read
/// twice. Table objects and indexes are additional.
fn generate_reads(country_bytes: u64) -> Vec<Call> {
    let (mut rng, mut reads, mut bytes) = (Rng::with_seed(1), Vec::new(), 0);
    while bytes < 10 * CACHE_SIZE {
        let (table, last_country) =
            (get_table_name(rng.usize(..TABLE_COUNT)), rng.usize(..COUNTRY_COUNT));
        let build_filter_call = |filter: String| {
            calls::build_table_call(
                "get_partitions_by_filter",
                &table,
                [filter.into(), NO_LIMIT.into()],
            )
        };
        let unindexed_read = build_filter_call(format!(
            r#"country <= "C{last_country:03}" and country != "\\{bytes}""#
        ));
        let other_read = match rng.bool() {
            true => calls::get_table_req(&table),
            false => build_filter_call(format!(r#"country = "C{last_country:03}""#)),
        };
        reads.extend([unindexed_read.clone(), unindexed_read, other_read]);
        bytes += (last_country as u64 + 1) * country_bytes;
    }
    rng.shuffle(&mut reads);
    reads
}
