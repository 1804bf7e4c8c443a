//! Calls on the reference table, as Spark and Trino send them.

use fastrand::Rng;
use jiff::ToSpan;
use metafront::record;
use metafront::thrift::Value;

pub type Call = (&'static str, Value);

pub fn get_table() -> Call {
    ("get_table_req", record! { 1: record! { 1: "sales", 2: "events" } })
}

pub fn list_partitions_of(table: &str) -> Call {
    ("get_partitions", record! { 1: "sales", 2: table, 3: -1i16 })
}

pub fn list_all_partitions() -> Call {
    list_partitions_of("events")
}

pub fn list_partition_names() -> Call {
    ("get_partition_names", list_all_partitions().1)
}

pub fn list_with_auth(day: &str) -> Call {
    let groups = Value::list(["staff"]);
    (
        "get_partitions_ps_with_auth",
        record! { 1: "sales", 2: "events", 3: Value::list([day, ""]), 4: -1i16, 5: "ann", 6: groups },
    )
}

pub fn list_by_filter(filter: String) -> Call {
    ("get_partitions_by_filter", record! { 1: "sales", 2: "events", 3: filter, 4: -1i16 })
}

pub fn format_date(day_of_year: usize) -> String {
    (jiff::civil::date(2023, 1, 1) + (day_of_year as i64).days()).to_string()
}

/// Builds a distinct call for each index below 335.
pub type CallBuilder = fn(usize) -> Call;

pub fn filter_by_month(index: usize) -> Call {
    list_by_filter(format!(
        "event_date >= \"{}\" and event_date <= \"{}\"",
        format_date(index),
        format_date(index + 29)
    ))
}

pub fn filter_by_day(index: usize) -> Call {
    list_by_filter(format!("event_date = \"{}\"", format_date(index)))
}

pub fn filter_by_country(index: usize) -> Call {
    list_by_filter(format!("country = \"C{index:03}\""))
}

pub fn filter_one_partition(index: usize) -> Call {
    list_by_filter(format!(
        "event_date = \"{}\" and country = \"C{:03}\"",
        format_date(index),
        index * 7 % 50
    ))
}

pub fn list_day_with_auth(index: usize) -> Call {
    list_with_auth(&format_date(index))
}

/// Returns the 335 calls of `build_call` in random order.
pub fn generate_distinct_calls(build_call: CallBuilder) -> impl Iterator<Item = Call> {
    let mut indexes: Vec<_> = (0..335).collect();
    Rng::new().shuffle(&mut indexes);
    indexes.into_iter().map(build_call)
}
