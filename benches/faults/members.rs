//! Members that are killed, suspended, restarted or slow.

use std::thread::sleep;
use std::time::{Duration, Instant};

use metafront_load::report::format_count;
use metafront_load::{CallTimer, Pacing, Plan};
use metafront_test_support::ProxyProcess;

use crate::results::TargetResults;
use crate::traffic::{self, Outcomes, Traffic};
use crate::write_check::WriteChecker;
use crate::{fixture, relay};

const SECOND: Duration = Duration::from_secs(1);
/// Faults are repeated, because each interrupts a read, a write or a log poll at random.
const ROUND_COUNT: usize = 4;

pub fn run_kill(results: &mut TargetResults) {
    let (mut testbed, mut checker) = (fixture::start_testbed(2, ""), WriteChecker::default());
    for member_index in (0..2).cycle().take(ROUND_COUNT) {
        // In a new proxy, neither member is in slow start.
        let proxy = fixture::start_proxy(&testbed.members, &[]);
        checker.run_during(&mut testbed, &proxy, |testbed| {
            testbed.send_signal(member_index, "KILL");
            sleep(3 * SECOND);
        });
        print_pool_summary(&proxy);
        testbed.run_command("restart", &format!("--member {member_index}"));
        traffic::warm_up(testbed.members[member_index]);
    }
    checker.outcomes.evaluate_reads(Some(SECOND), results);
    checker.evaluate_writes(results);
}

pub fn run_freeze(results: &mut TargetResults) {
    let (mut testbed, mut checker) = (fixture::start_testbed(2, ""), WriteChecker::default());
    for member_index in (0..2).cycle().take(ROUND_COUNT) {
        let proxy = fixture::start_proxy(&testbed.members, &[]);
        checker.run_during(&mut testbed, &proxy, |testbed| {
            testbed.send_signal(member_index, "STOP");
            sleep(12 * SECOND);
            testbed.send_signal(member_index, "CONT");
            sleep(2 * SECOND);
        });
        print_pool_summary(&proxy);
    }
    checker.outcomes.evaluate_reads(Some(5 * SECOND), results);
    checker.evaluate_writes(results);
}

/// Restarts the members in sequence without `drain`, each as soon as the previous one is healthy.
pub fn run_restart(member_count: usize, results: &mut TargetResults) {
    let (mut testbed, mut checker) =
        (fixture::start_testbed(member_count, ""), WriteChecker::default());
    testbed.run_command("load", "--days 100 --countries 30");
    let proxy = fixture::start_proxy(&testbed.members, &[]);
    proxy.warm(&fixture::get_events_table().to_string());
    checker.run_during(&mut testbed, &proxy, |testbed| {
        for member in 0..member_count {
            testbed.run_command("restart", &format!("--member {member}"));
            fixture::wait_for_members(&proxy, member_count);
        }
        sleep(5 * SECOND);
    });
    print_pool_summary(&proxy);
    checker.outcomes.evaluate_reads(None, results);
    checker.evaluate_writes(results);

    let [hits, reads] = ["calls_total get_table hit", "calls_total get_table"];
    println!(
        "{} of {} get_table calls were hits.",
        proxy.get_metric(hits),
        proxy.get_metric(reads)
    );
    // No client has read this table since it was warmed, so it cannot have been reloaded.
    let get_list_hit_count = || proxy.get_metric("calls_total get_partitions hit");
    let get_list_count = || proxy.get_metric("calls_total get_partitions");
    let (before, initial_list_count) = (get_list_hit_count(), get_list_count());
    CallTimer::connect(proxy.address)
        .unwrap()
        .time_call(&fixture::build_list_call(&fixture::get_events_table()))
        .unwrap();
    // The proxy counts a call after it has sent the reply.
    let deadline = Instant::now() + 60 * SECOND;
    while get_list_count() == initial_list_count {
        assert!(Instant::now() < deadline, "calls_total did not count get_partitions within 60 s");
        sleep(SECOND / 100);
    }
    let (is_hit, flushes) = (get_list_hit_count() > before, proxy.get_metric("flushes_total"));
    let outcome = if is_hit { "a hit" } else { "a miss" };
    results.add(
        "the cache stays warm",
        format!(
            "{flushes} flushes; a list of 3,000 partitions cached before the restart is {outcome}"
        ),
        is_hit && flushes == 0,
    );
}

pub fn run_slow(results: &mut TargetResults) {
    let testbed = fixture::start_testbed(2, "");
    // The relay repeats each read, because a delay alone would not reduce the member's capacity.
    let members = [(0, 3), (1, 1)]
        .map(|(index, send_count)| relay::start(testbed.members[index], send_count, |_, _| {}));
    let (proxy, mut outcomes) = (fixture::start_proxy(&members, &[]), Outcomes::default());
    let get_call_counts = || {
        members.map(|address| proxy.get_metric(&format!("member_calls_total thrift://{address}")))
    };
    for connections in [0, 4, 32] {
        let (before, traffic) = (get_call_counts(), Traffic::start(proxy.address));
        let duration = 10 * SECOND;
        if connections == 0 {
            sleep(duration);
        } else {
            let plan = traffic::build_forwarded_plan(proxy.address);
            outcomes.0.push(fixture::run_plan(Plan {
                pacing: Pacing::ClosedLoop,
                connections,
                duration,
                ..plan
            }));
        }
        outcomes.0.extend(traffic.stop().0);
        let after = get_call_counts();
        let [slow_count, fast_count] = [0, 1].map(|member| after[member] - before[member]);
        results.add(
            format!(
                "under a third of the calls, with {connections} additional closed-loop clients"
            ),
            format!(
                "{:.1}% of {}",
                100.0 * slow_count as f64 / (slow_count + fast_count) as f64,
                format_count(slow_count + fast_count)
            ),
            2 * slow_count < fast_count,
        );
    }
    print_pool_summary(&proxy);
    outcomes.evaluate_reads(None, results);
}

fn print_pool_summary(proxy: &ProxyProcess) {
    proxy
        .drain_log_lines()
        .filter(|line| !line.contains(" INFO "))
        .take(20)
        .for_each(|line| eprintln!("{line}"));
    let [calls, retries, ejections] =
        ["member_calls_total", "retries_total", "member_ejections_total"]
            .map(|series| format_count(proxy.get_metric(series)));
    println!("Calls to members: {calls}. Retries: {retries}. Ejections: {ejections}.");
}
