//! The index must not answer where MySQL's collation or evaluator decides the result.

use metafront::hms::partition_name::DEFAULT_VALUE;
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::{
    build_database, build_partition, build_table, get_partition_values,
};
use metafront_test_support::{Client, Testbed, decode_body};

use crate::differential::SHORT_RETRY_OPTIONS;

#[rustfmt::skip]
const CITIES: [&str; 12] = [
    "Zurich", "Zürich", "Straße", "Strase", "Strasse", "Bern", "Bern ", "Gen\u{200b}f", "Oslo",
    "São Paulo", "Москва", "東京",
];

/// Formats the reply as a count, a sorted list of values or names, or an exception's field id.
async fn summarize_reply(client: &mut Client, method: &str, selector: &Value) -> String {
    let mut arguments = record! { 1: "db", 2: "cities", 3: selector.clone() };
    if method.ends_with("_ps") || method == "get_partitions_by_filter" {
        arguments.set_path(&[4], -1i16);
    }
    let reply = client.call(method, arguments).await;
    let format_item = |item: &Value| {
        item.as_str().map_or_else(|| get_partition_values(item).join("/"), Into::into)
    };
    match decode_body(&reply).get_path(&[0]) {
        Some(Value::I32(count)) => count.to_string(),
        Some(Value::List(items)) => {
            let mut items = Vec::from_iter(items.iter().map(format_item));
            items.sort();
            items.join(", ")
        }
        Some(item) => format_item(item),
        None => format!("exception {:?}", reply.body().get_single_field().map(|(id, _)| id)),
    }
}

async fn compare_with_server(options: &str) {
    let testbed = Testbed::start(&format!("{options} {SHORT_RETRY_OPTIONS}"));
    let is_hive4 = testbed.version.starts_with('4');
    let mut direct = testbed.connect_client().await;
    let table =
        build_table(&testbed.warehouse, "db", "cities", &[("city", "string"), ("day", "date")]);
    direct.call_ok("create_database", record! { 1: build_database("db") }).await;
    direct.call_ok("create_table", record! { 1: table.clone() }).await;
    // Each city has a different day, because partition names must be distinct under the collation.
    let days = (1..).map(|day| format!("2024-01-{day:02}"));
    let rows = Vec::from_iter(CITIES.into_iter().zip(days).chain([("Oslo", DEFAULT_VALUE.into())]));
    for (index, (city, day)) in rows.iter().enumerate() {
        let mut new_partition = build_partition(&table, &[city, day]);
        new_partition.set_path(&[6, 2], format!("{}/{index}", testbed.warehouse));
        // The stock schema rejects values outside Latin-1.
        direct.call("add_partition", record! { 1: new_partition }).await;
    }
    let proxy = testbed.start_proxy("cache.max_staleness = '10m'").await;
    proxy.warm("db", "cities").await;
    let mut proxied = proxy.connect_client();

    let wildcard = if is_hive4 { "%" } else { ".*" };
    let mut reads = Vec::new();
    for city in CITIES.into_iter().chain(["Genf", "Sao Paulo", "МОСКВА", "Ｏslo", "Zyrich", "😀"])
    {
        let prefix = String::from_iter(city.chars().take(5));
        for filter in [
            format!("city = '{city}'"),
            format!("city != '{city}'"),
            format!("(city) in ('{city}', 'Paris')"),
            format!("city like '{prefix}{wildcard}'"),
        ] {
            reads.push(("get_num_partitions_by_filter", Value::from(filter.as_str())));
            reads.push(("get_partitions_by_filter", filter.into()));
        }
        let name = format!("city={city}/day=2024-01-02");
        reads.extend([
            ("get_partitions_ps", Value::list([city, ""])),
            ("get_partition_names_ps", Value::list([city, ""])),
            ("get_partition_names_ps", Value::list([prefix])),
            ("get_partition", Value::list([city, "2024-01-02"])),
            ("get_partitions_by_names", Value::list([name.as_str()])),
            ("get_partition_by_name", name.into()),
        ]);
    }
    // On MySQL, `like` makes Hive 4 compare dates as text, which includes the default partition.
    for operator in ["=", "!=", "<", ">"].into_iter().filter(|_| is_hive4) {
        let filter = format!("city like 'Os%' and day {operator} '2024-01-03'");
        reads.push(("get_partitions_by_filter", filter.into()));
    }
    let mut differences = Vec::new();
    for (method, selector) in &reads {
        let actual = summarize_reply(&mut proxied, method, selector).await;
        let expected = summarize_reply(&mut direct, method, selector).await;
        if actual != expected {
            differences.push(format!("{method} {selector:?}: proxy [{actual}], HMS [{expected}]"));
        }
    }
    assert!(differences.is_empty(), "{options}:\n{}", differences.join("\n"));

    if options.contains("utf8_general_ci") {
        let method = "get_num_partitions_by_filter";
        assert_eq!(summarize_reply(&mut proxied, method, &"city = \"Zurich\"".into()).await, "2");
        let forwarded_count = proxy.get_metric("forwarded_total");
        for (city, expected) in [("Oslo", "2"), ("Москва", "1"), ("東京", "1")] {
            let filter = format!("city = \"{city}\"").into();
            assert_eq!(summarize_reply(&mut proxied, method, &filter).await, expected);
        }
        assert_eq!(proxy.get_metric("forwarded_total"), forwarded_count);
    }
}

#[tokio::test]
async fn index_matches_hms_on_hive_4_2_mysql_utf8_general_ci() {
    compare_with_server("--hive 4.2 --db mysql --collation utf8_general_ci").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn index_matches_hms_on_hive_3_1_mysql_utf8_general_ci() {
    compare_with_server("--hive 3.1 --db mysql --collation utf8_general_ci").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn index_matches_hms_on_hive_3_1_mysql_latin1() {
    compare_with_server("--hive 3.1 --db mysql").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn index_matches_hms_on_hive_4_0_mariadb_utf8_general_ci() {
    compare_with_server("--hive 4.0 --db mariadb --collation utf8_general_ci").await;
}
