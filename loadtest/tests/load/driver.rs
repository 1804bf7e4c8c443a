//! The library: pacing, determinism, failures and the write filter.

use std::time::Duration;

use metafront::record;
use metafront_load::{Call, Load, Pacing, Plan, Scenario};
use metafront_test_support::fake_metastore::Stage;

use crate::fixture::Fixture;

fn build_list_call() -> Call {
    Call::new("get_all_tables", record! { 1: "sales" })
}

#[test]
fn stall_adds_latency_to_every_call_due_during_it() {
    let fixture = Fixture::new();
    let p50 = |pacing| {
        let mut stall = Some(Duration::from_secs(1));
        fixture.metastore.set_fault_injector(move |_, method, _| {
            Some(stall.take_if(|_| method == "get_all_tables").unwrap_or_default())
        });
        let plan = Plan::new(build_list_call(), fixture.target.clone());
        let total =
            Plan { pacing, operations: Some(100), ..plan }.run().unwrap().targets.remove(0).total;
        assert_eq!((total.count, total.errors), (100, 0));
        assert!(total.max_ms >= 1000.0);
        total.p50_ms
    };
    // All calls are due in the first 500 ms of the 1 s stall, so each waits at least 500 ms.
    assert!(p50(Pacing::fixed_rate(200.0)) >= 500.0);
    assert!(p50(Pacing::ClosedLoop) < 500.0);
}

#[test]
fn same_seed_generates_the_same_calls_for_each_target_and_run() {
    let fixtures = [Fixture::seeded(), Fixture::seeded()];
    let run = |seed| {
        let mut plan =
            Plan::new(Scenario::from_preset("spark-queries").unwrap(), fixtures[0].target.clone());
        plan.targets.push(fixtures[1].target.clone());
        let results = Plan { seed, operations: Some(60), ..plan }.run().unwrap();
        assert!(results.targets.iter().all(|outcome| outcome.total.errors == 0));
        fixtures.each_ref().map(|fixture| {
            let received = fixture.metastore.get_calls("get_partitions_by_filter").into_iter();
            // Excludes the discovery call, whose `max_parts` is 1.
            let received =
                received.filter(|entry| entry.call.body().field(4).unwrap().as_i64() == Some(-1));
            let mut calls: Vec<_> = received.map(|entry| entry.call.bytes).collect();
            fixture.metastore.clear_calls();
            calls.sort();
            calls
        })
    };
    let [first, second] = run(7);
    assert!(first.len() > 40 && first == second);
    assert_eq!(run(7)[0], first);
    assert_ne!(run(8)[0], first);
}

#[test]
fn background_load_counts_a_lost_reply_and_continues() {
    let fixture = Fixture::seeded();
    let mut breakpoint = fixture.metastore.set_breakpoint("add_partitions", Stage::Applied);
    let plan = Plan::new(Scenario::from_preset("mixed").unwrap(), fixture.target.clone());
    let load = Load::start(Plan { connections: 1, ..plan }).unwrap();
    fixture.runtime.block_on(breakpoint.wait_until_reached());
    let mut next_breakpoint = fixture.metastore.set_breakpoint("drop_partition", Stage::Applied);
    breakpoint.close_connection();
    fixture.runtime.block_on(next_breakpoint.wait_until_reached());
    next_breakpoint.release();

    let outcome = load.stop().targets.remove(0);
    assert_eq!(
        (outcome.total.errors, outcome.find_method("add_partitions").unwrap().errors),
        (1, 1)
    );
    assert_eq!(outcome.errors[0].message, "the connection was closed");
    assert_eq!(
        outcome.find_method("add_partitions").unwrap().count,
        fixture.metastore.count_calls("add_partitions") as u64
    );
}

#[test]
fn unresponsive_target_times_out() {
    let mut fixture = Fixture::new();
    fixture.target.timeout = Duration::from_secs(2);
    let _breakpoint = fixture.metastore.set_breakpoint("get_all_tables", Stage::Received);
    let plan = Plan { operations: Some(2), ..Plan::new(build_list_call(), fixture.target.clone()) };
    let outcome = plan.run().unwrap().targets.remove(0);
    assert_eq!((outcome.total.count, outcome.total.errors), (2, 1));
    assert_eq!(outcome.errors[0].message, "no reply within 2s");
}

#[test]
fn run_never_writes_to_an_unseeded_database() {
    let fixture = Fixture::seeded();
    let scenario =
        Scenario { tables: Some("*.*".into()), ..Scenario::from_preset("mixed").unwrap() };
    let error = Plan::new(scenario, fixture.target.clone()).run().unwrap_err();
    assert!(error.to_string().contains("`seed` did not create the database sales"), "{error}");

    let mut plan = Plan::new(Scenario::from_preset("mixed").unwrap(), fixture.target.clone());
    let unseeded = Fixture::new();
    plan.targets.push(unseeded.target.clone());
    assert!(
        plan.run().unwrap_err().to_string().contains("did not create the database metafront_load")
    );

    let drop = Call::new("drop_table", record! { 1: "sales", 2: "orders", 3: true });
    let results =
        Plan { operations: Some(1), ..Plan::new(drop, fixture.target.clone()) }.run().unwrap();
    assert!(results.targets[0].errors[0].message.starts_with("not sent"));
    assert_eq!(
        fixture.metastore.count_calls("drop_table")
            + fixture.metastore.count_calls("add_partitions"),
        0
    );
}
