//! Tables and catalogs whose shape differs from that of the reference table.

use std::time::Duration;

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::{Testbed, objects};

use crate::partitions::measure_resident_growth;
use crate::timing::{Comparison, Transport, record_exchanges};
use crate::{STALENESS_10M, reads, start_proxy};

pub fn run_table_shapes(hive: &str) {
    let mut testbed = Testbed::start(&format!("--hive {hive} --db postgres"));
    testbed.run_command("load", "--table sales.narrow --columns 3 --days 170 --countries 61");
    testbed.run_command("load", "--table sales.wide --columns 1000 --days 30 --countries 41");
    testbed.run_command("load", "--table sales.tiny --days 2 --countries 5");
    create_table(&testbed, "one_key", 1, 3000, 0);
    create_table(&testbed, "five_keys", 5, 5, 0);
    create_table(&testbed, "unique_parameters", 1, 3000, 8);
    let (hms, proxy) = (testbed.members[0], start_proxy(&testbed, &STALENESS_10M));
    let by_country = "country = \"C003\"";
    Comparison::print_header();
    for (shape, table, filter) in [
        ("3 columns, 10,370 partitions", "narrow", by_country),
        ("1,000 columns, 1,230", "wide", by_country),
        ("10 partitions", "tiny", by_country),
        ("one key, 3,000", "one_key", "k0 >= \"v1000\" and k0 < \"v1100\""),
        ("five keys, 3,125", "five_keys", "k1 = \"v0002\" and (k3 = \"v0001\" or k4 > \"v0003\")"),
        (
            "eight unique parameters per partition, 3,000",
            "unique_parameters",
            "k0 >= \"v1000\" and k0 < \"v1100\"",
        ),
    ] {
        proxy.warm(&format!("sales.{table}"));
        let pruned =
            ("get_partitions_by_filter", record! { 1: "sales", 2: table, 3: filter, 4: -1i16 });
        for (label, call) in [("all", reads::list_partitions_of(table)), ("pruned", pruned)] {
            Comparison::run(
                &Transport::default(),
                hms,
                proxy.address,
                &format!("{shape}: {label}"),
                call,
            );
        }
    }
}

/// Creates a table with `key_count` keys of `value_count` values each. Each partition has
/// `parameter_count` random parameters.
fn create_table(
    testbed: &Testbed,
    name: &str,
    key_count: u32,
    value_count: usize,
    parameter_count: usize,
) {
    let key_names: Vec<_> = (0..key_count).map(|key| format!("k{key}")).collect();
    let key_columns: Vec<_> = key_names.iter().map(|key| (key.as_str(), "string")).collect();
    let table = objects::build_table(&testbed.warehouse, "sales", name, &key_columns);
    let build_partition = |index: usize| {
        let key_values: Vec<_> = (0..key_count)
            .map(|key| format!("v{:04}", index / value_count.pow(key) % value_count))
            .collect();
        let partition = objects::build_partition(
            &table,
            &key_values.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        let generate_string = |length| {
            std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>()
        };
        let parameters = Value::map(
            (0..parameter_count)
                .map(|_| (generate_string(12), generate_string(fastrand::usize(1..60)))),
        );
        objects::with_field(&partition, &[7], parameters)
    };
    let partitions = Value::list((0..value_count.pow(key_count)).map(build_partition));
    record_exchanges(
        testbed.members[0],
        [
            ("create_table", record! { 1: table.clone() }),
            ("add_partitions", record! { 1: partitions }),
        ],
    );
}

pub fn run_many_tables(hive: &str) {
    const READ_COUNT: u64 = 20_000;
    let mut testbed = Testbed::start(&format!("--hive {hive} --db postgres"));
    testbed.run_command("load", "--copies 100000 --days 1 --countries 1");
    let (hms, proxy) = (testbed.members[0], start_proxy(&testbed, &STALENESS_10M));
    let get_table = |index: u64| {
        ("get_table_req", record! { 1: record! { 1: "sales", 2: format!("events_{}", index * 5) } })
    };
    let mut tables = Vec::new();
    let growth = measure_resident_growth(&proxy, || {
        tables = record_exchanges(proxy.address, (0..READ_COUNT).map(get_table))
    });
    fastrand::shuffle(&mut tables);

    Comparison::print_header();
    let mut comparison = Comparison::default();
    comparison.run_round(hms, proxy.address, &tables, 2000, || {
        std::thread::sleep(Duration::from_secs(1))
    });
    comparison.print("`get_table`, each of 20,000 once");
    Comparison::run(
        &Transport::default(),
        hms,
        proxy.address,
        "100,000 names",
        ("get_all_tables", record! { 1: "sales" }),
    );
    println!(
        "\nResident memory per table of {} bytes: {} bytes",
        tables[0].reply.bytes.len(),
        growth / READ_COUNT
    );
}
