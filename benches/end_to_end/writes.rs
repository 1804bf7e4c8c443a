//! The latency of consecutive writes and other forwarded calls.

use metafront::record;
use metafront::thrift::Value;
use metafront_load::client::WriteFilter;
use metafront_load::{Call, CallTimer};
use metafront_test_support::{Testbed, objects};

use crate::baseline_servers::start_relay;
use crate::start_proxy;
use crate::timing::{compute_median, format_duration, record_exchange};

const WARM_UP_ROUNDS: usize = 60;
const TIMED_ROUNDS: usize = 100;

pub fn run(hive: &str) {
    for (title, option, flags) in
        [("With a log", "--log", &[][..]), ("No log", "", &["--max-staleness", "2s"])]
    {
        println!("\n| {title} | HMS | TCP relay | Proxy | Proxy / HMS |\n|---|---|---|---|---|");
        compare_writes(&Testbed::start(&format!("--hive {hive} --db postgres {option}")), flags);
    }
}

/// Together, these calls leave the catalog unchanged.
fn build_table_lifecycle_calls(testbed: &Testbed) -> Vec<(&'static str, Value)> {
    let table = objects::build_table(&testbed.warehouse, "db", "t", &[("day", "string")]);
    let partition = objects::build_partition(&table, &["1"]);
    let build_alter_arguments = |object: &Value, parameters_field_id| {
        record! { 1: "db", 2: "t", 3: objects::with_entry(object, &[parameters_field_id], "note", "new") }
    };
    let get_table = || ("get_table_req", record! { 1: record! { 1: "db", 2: "t" } });
    vec![
        ("create_table", record! { 1: table.clone() }),
        // The second read is a hit. Without a log, it makes the write guard check the next alter.
        get_table(),
        get_table(),
        ("alter_table", build_alter_arguments(&table, 9)),
        ("add_partition", record! { 1: partition.clone() }),
        ("alter_partition", build_alter_arguments(&partition, 7)),
        ("drop_partition", record! { 1: "db", 2: "t", 3: Value::list(["1"]), 4: false }),
        ("drop_table", record! { 1: "db", 2: "t", 3: false }),
        ("get_role_names", record! {}),
        ("get_config_value", record! { 1: "hive.exec.default.partition.name", 2: "" }),
    ]
}

fn compare_writes(testbed: &Testbed, flags: &[&str]) {
    let (hms, proxy) = (testbed.members[0], start_proxy(testbed, flags));
    record_exchange(hms, ("create_database", record! { 1: objects::build_database("db") }));
    let steps = build_table_lifecycle_calls(testbed);
    let mut servers = [hms, start_relay(hms), proxy.address].map(|server| {
        (
            CallTimer::connect_with_filter(server, WriteFilter::allow_all()).unwrap(),
            vec![Vec::new(); steps.len()],
        )
    });
    let mut order = [0, 1, 2];
    for _ in 0..WARM_UP_ROUNDS + TIMED_ROUNDS {
        fastrand::shuffle(&mut order);
        for server_index in order {
            let (timer, samples) = &mut servers[server_index];
            for ((method, arguments), samples) in steps.iter().zip(samples) {
                samples.push(timer.time_call(&Call::new(*method, arguments.clone())).unwrap().0);
            }
        }
    }
    for (step, (method, _)) in steps.iter().enumerate() {
        let [direct, relayed, proxied] = servers
            .each_ref()
            .map(|(_, samples)| compute_median(samples[step][WARM_UP_ROUNDS..].to_vec()));
        let ratio = proxied.div_duration_f64(direct);
        println!(
            "| `{method}` | {} | {} | {} | {ratio:.2} |",
            format_duration(direct),
            format_duration(relayed),
            format_duration(proxied)
        );
    }
}
