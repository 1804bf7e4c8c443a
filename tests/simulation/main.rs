//! Seeded simulation of readers, writers, fills, events and faults on two proxies and two members.
//! Each history is checked against the consistency guarantees. Time is virtual, so a seed always
//! produces the same history.
//!
//! `METAFRONT_HISTORIES` sets the number of seeds. `scripts/mutants` checks that the simulation
//! detects injected bugs, by searching the output for lines that start with `seed `.

mod history;
mod simulation;

use std::time::Duration;

use simulation::Scenario;

const TWO_SECONDS: Duration = Duration::from_secs(2);

fn run_scenario(seed: u64, has_log: bool, max_staleness: Duration) -> history::History {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(Scenario { seed, has_log, max_staleness }.run())
}

/// Checks the history of every seed, and returns the hit ratio of all reads.
fn check_histories(has_log: bool, max_staleness: Duration) -> f64 {
    let (mut hit_count, mut read_count) = (0, 0);
    for seed in 0..std::env::var("METAFRONT_HISTORIES").map_or(40, |count| count.parse().unwrap()) {
        let history = run_scenario(seed, has_log, max_staleness);
        if let Err(violation) = history.check_guarantees(max_staleness) {
            panic!("seed {seed}: {violation}");
        }
        (hit_count, read_count) = (hit_count + history.hit_count, read_count + history.reads.len());
    }
    hit_count as f64 / read_count as f64
}

#[test]
fn guarantees_hold_with_a_log() {
    assert!(
        check_histories(true, Duration::ZERO) > 0.2,
        "the hit ratio is at most 0.2, too low to exercise the cache"
    );
}

#[test]
fn guarantees_hold_without_a_log() {
    check_histories(false, Duration::ZERO);
}

#[test]
fn guarantees_hold_with_max_staleness() {
    assert!(
        check_histories(false, TWO_SECONDS) > 0.2,
        "the hit ratio is at most 0.2, too low to exercise the cache"
    );
}

#[test]
fn same_seed_produces_same_history() {
    for (has_log, max_staleness) in [(true, Duration::ZERO), (false, TWO_SECONDS)] {
        let run = || run_scenario(7, has_log, max_staleness);
        assert!(run() == run());
    }
}
