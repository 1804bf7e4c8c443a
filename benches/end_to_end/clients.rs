//! The latency of the calls of Spark ETL jobs, Trino and Iceberg committers, on one connection.

use std::time::Duration;

use metafront_load::report::format_milliseconds;
use metafront_load::seed::{self, CatalogSpec};
use metafront_load::{Plan, Scenario, block_on};
use metafront_test_support::Testbed;

use crate::{STALENESS_60S, start_proxy};

pub fn run(hive: &str) {
    let testbed = Testbed::start(&format!("--hive {hive} --db postgres --log"));
    let shape =
        CatalogSpec { tables: 4, partitions: 420, partitions_per_day: 7, ..CatalogSpec::TINY };
    block_on(seed::create_catalog(&testbed.members[0].into(), &shape, seed::DATABASE, &|_| {}))
        .unwrap();
    let proxies = [start_proxy(&testbed, &[]), start_proxy(&testbed, &STALENESS_60S)];
    let targets = [testbed.members[0], proxies[0].address, proxies[1].address].map(Into::into);

    println!(
        "\n| Preset | Call or operation | HMS | Proxy | With `max_staleness` |\n|---|---|---|---|---|"
    );
    for preset in ["spark-etl", "trino", "iceberg"] {
        let plan = Plan {
            targets: targets.to_vec(),
            connections: 1,
            warm_up: Duration::from_secs(5),
            duration: Duration::from_secs(8),
            ..Plan::new(Scenario::from_preset(preset).unwrap(), testbed.members[0])
        };
        let outcomes = plan.run().unwrap().targets;
        assert!(outcomes.iter().all(|outcome| outcome.errors.is_empty()), "{preset} had errors");
        for row in outcomes[0].operations.iter().chain(&outcomes[0].methods) {
            let medians = outcomes.iter().map(|outcome| {
                let matching_row = outcome
                    .operations
                    .iter()
                    .chain(&outcome.methods)
                    .find(|candidate| candidate.name == row.name);
                matching_row.map_or_else(String::new, |matching_row| {
                    format_milliseconds(matching_row.p50_ms)
                })
            });
            println!("| {preset} | {} | {} |", row.name, medians.collect::<Vec<_>>().join(" | "));
        }
    }
}
