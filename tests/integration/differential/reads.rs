//! Generates random partition reads for every method that the index serves.

use fastrand::Rng;
use metafront::hms::Dialect;
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::build_partition_name;

use super::filters::Filter;
use super::random_table::{RandomTable, choose_item};

pub struct Read {
    pub method: &'static str,
    pub arguments: Value,
    pub filter: Option<Filter>,
    pub max: Option<usize>,
    /// The read has no limit, and its database name is in canonical form.
    pub is_canonical: bool,
    /// HMS returns the matches of a partial spec in an undefined order.
    pub is_unordered: bool,
}

impl Read {
    pub fn generate(rng: &mut Rng, random_table: &RandomTable, dialect: Dialect) -> Self {
        let db = if rng.u8(..8) == 0 {
            *choose_item(rng, &["DB", "@hive#db", "@hive#Db", " db", "@HIVE#db"])
        } else {
            "db"
        };
        let table = if rng.u8(..20) == 0 {
            random_table.name.to_uppercase()
        } else {
            random_table.name.clone()
        };
        let max = if rng.u8(..6) == 0 { rng.i16(0..6) } else { -1 };
        let filter = Filter::generate(rng, random_table, dialect, 2);
        let text = filter.text.as_str();
        let values = random_table.sample_values(rng);
        let name = build_partition_name(&random_table.table, &values);
        let names = Value::list(
            (0..rng.usize(..5))
                .map(|_| {
                    build_partition_name(&random_table.table, &random_table.sample_values(rng))
                })
                .collect::<Vec<_>>(),
        );
        let length = if rng.u8(..4) == 0 { rng.usize(..=values.len()) } else { values.len() };
        let spec = Value::list(
            values[..length]
                .iter()
                .map(|&value| if rng.u8(..3) == 0 { "" } else { value })
                .collect::<Vec<_>>(),
        );
        let (values, groups) = (Value::list(values), Value::list(["staff"]));

        let use_request = rng.u8(..100) < if dialect == Dialect::Hive4 { 45 } else { 2 };
        let choice = rng.u8(..20);
        let (method, mut arguments, trim_field_id) = match (choice, use_request) {
            (0..=6, false) => ("get_partitions_by_filter", record! { 3: text, 4: max }, None),
            (0..=6, true) => ("get_partitions_by_filter_req", record! { 4: text, 5: max }, Some(6)),
            (7, _) => ("get_num_partitions_by_filter", record! { 3: text }, None),
            (8, _) => ("get_part_specs_by_filter", record! { 3: text, 4: i32::from(max) }, None),
            (9, false) => ("get_partitions", record! { 3: max }, None),
            (9, true) => ("get_partitions_req", record! { 4: max }, Some(7)),
            (10, false) => ("get_partitions_pspec", record! { 3: i32::from(max) }, None),
            (11, false) => {
                ("get_partitions_with_auth", record! { 3: max, 4: "ann", 5: groups }, None)
            }
            (12, false) => ("get_partitions_ps", record! { 3: spec, 4: max }, None),
            (13, false) => (
                "get_partitions_ps_with_auth",
                record! { 3: spec, 4: max, 5: "ann", 6: groups },
                None,
            ),
            (10..=13, true) => (
                "get_partitions_ps_with_auth_req",
                record! { 4: spec, 5: max, 6: "ann", 7: groups },
                Some(10),
            ),
            (14 | 15, false) => ("get_partition_names_ps", record! { 3: spec, 4: max }, None),
            (14 | 15, true) => ("get_partition_names_ps_req", record! { 4: spec, 5: max }, None),
            (16, false) => ("get_partition_names", record! { 3: max }, None),
            (16, true) => ("fetch_partition_names_req", record! { 4: max }, None),
            (17, false) => ("get_partitions_by_names", record! { 3: names }, None),
            (17, true) => ("get_partitions_by_names_req", record! { 3: names, 4: false }, Some(11)),
            (18, false) if rng.bool() => ("get_partition", record! { 3: values }, None),
            (18, false) => {
                ("get_partition_with_auth", record! { 3: values, 4: "ann", 5: groups }, None)
            }
            (18, true) => ("get_partition_req", record! { 4: values }, None),
            _ => ("get_partition_by_name", record! { 3: name }, None),
        };
        if let Some(first_id) = trim_field_id.filter(|_| rng.bool()) {
            let patterns = ["", "", "num%", "%Size", "note", "Note_2", "spark.%", "%t%", "not_"];
            arguments.set_path(&[first_id], rng.bool());
            arguments.set_path(&[first_id + 1], *choose_item(rng, &patterns));
            arguments.set_path(&[first_id + 2], *choose_item(rng, &patterns));
        }
        let has_catalog = method.ends_with("_req") && method != "get_partitions_by_names_req";
        arguments.set_path(&[1 + i16::from(has_catalog)], db);
        arguments.set_path(&[2 + i16::from(has_catalog)], table);
        if has_catalog && rng.u8(..10) > 0 {
            arguments.set_path(&[1], "hive");
        }
        Self {
            method,
            arguments: if method.ends_with("_req") {
                record! { 1: arguments }
            } else {
                arguments
            },
            filter: method.contains("filter").then_some(filter),
            max: usize::try_from(max).ok().filter(|_| method != "get_num_partitions_by_filter"),
            is_canonical: max < 0 && db == "db",
            is_unordered: method.contains("_ps") && !method.contains("_pspec"),
        }
    }
}
