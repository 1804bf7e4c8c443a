//! Through the Hive 4 bridge, Spark's filters must select the same rows as a reference evaluator.
//!
//! `METAFRONT_CASES` sets the number of random filters per server, and `METAFRONT_SEED` the seed.

mod generator;
mod relay;

use std::sync::Arc;

use fastrand::Rng;
use metafront::hms::partition_name::DEFAULT_VALUE;
use metafront::record;
use metafront::thrift::Value;
use metafront::upstream::Tcp;
use metafront_test_support::objects::{
    build_database, build_partition, build_table, get_partition_values, get_string,
};
use metafront_test_support::{Client, InProcessProxy, Testbed, decode_body};

use crate::differential::get_env_integer;
use generator::{Key, Predicate};

const MODE_OFF: &str = "cache.mode = 'off'";
const MODE_SHADOW: &str = "cache.mode = 'shadow'\ncache.max_staleness = '10m'";
const MODE_ON: &str = "cache.max_staleness = '10m'";

#[rustfmt::skip]
const SPECIAL_STRINGS: &[&str] = &[
    "us_east", "usxeast", "us.east", "us%east", "a/b", "aZZ2Fb", "a'b", "a\"b", "a\\b", "ab", "a=b",
    "a b", "A_B", "x or y", "2024-01-05", "2024-01-05 10", "é", DEFAULT_VALUE,
];

const fn define_key(
    name: &'static str,
    type_name: &'static str,
    stored_values: &'static [&'static str],
) -> Key {
    Key { name, type_name, stored_values }
}

#[rustfmt::skip]
const TABLES: [(&str, &[Key]); 4] = [
    ("canonical", &[
        define_key("day", "date", &["2023-12-31", "2024-01-05", "2024-01-15", DEFAULT_VALUE]),
        define_key("month", "int", &["-1", "1", "2", "3", "10", DEFAULT_VALUE]),
        define_key("region", "string", &["apac", "emea", "amer", "latam"]),
    ]),
    ("padded", &[
        define_key("month", "bigint", &["01", "1", "02", "3", "010", DEFAULT_VALUE]),
        define_key("region", "string", SPECIAL_STRINGS),
        define_key("day", "date", &["2024-1-5", "2024-01-05", "2024-01-15", DEFAULT_VALUE]),
    ]),
    ("keywords", &[
        define_key("date", "date", &["2024-01-05", "2024-01-15", "2024-02-29"]),
        define_key("timestamp", "string", &["t1", "t2", "t3"]),
        define_key("is", "int", &["1", "2"]),
        define_key("1st", "string", &["a_b", "ab"]),
    ]),
    ("single", &[define_key("region", "string", SPECIAL_STRINGS)]),
];

async fn create_table(
    testbed: &Testbed,
    name: &str,
    keys: &[(&str, &str)],
    rows: &[Vec<&'static str>],
) {
    let (mut client, table) =
        (testbed.connect_client().await, build_table(&testbed.warehouse, "db", name, keys));
    client.call("create_database", record! { 1: build_database("db") }).await;
    client.call_ok("create_table", record! { 1: table.clone() }).await;
    let partitions = Value::list(rows.iter().map(|row| build_partition(&table, row)));
    client.call_ok("add_partitions", record! { 1: partitions }).await;
}

/// Reads the table first, as Spark does.
async fn connect_as_spark(proxy: &InProcessProxy, table: &str) -> Client {
    let mut client = proxy.connect_client().with_user("spark").await;
    client.call_ok("get_table", record! { 1: "db", 2: table }).await;
    client
}

/// Returns the sorted values of the partitions, or the message of a `MetaException`.
async fn list_partitions(
    client: &mut Client,
    table: &str,
    filter: &str,
) -> Result<Vec<String>, String> {
    let arguments = record! { 1: "db", 2: table, 3: filter, 4: -1i16 };
    let result = decode_body(&client.call("get_partitions_by_filter", arguments).await);
    let partitions =
        result.get_path(&[0]).ok_or_else(|| get_string(&result, &[1, 1]).to_owned())?;
    let mut rows: Vec<_> = partitions
        .items()
        .iter()
        .map(|partition| get_partition_values(partition).join("/"))
        .collect();
    rows.sort();
    Ok(rows)
}

async fn check_known_filters(testbed: &Testbed, uris: &str) -> Vec<String> {
    let rows = [["01", "us_east"], ["02", "usxeast"], ["03", "apac"], ["10", "emea"]];
    let keys = [("month", "int"), ("region", "string")];
    create_table(testbed, "known", &keys, &rows.map(Vec::from)).await;
    let all_rows = rows.map(|row| row.join("/"));

    let odd_numbers = Vec::from_iter((0..1000).map(|index| (2 * index + 1).to_string())).join(", ");
    let regions = Vec::from_iter((0..999).map(|index| format!("\"r_{index}\""))).join(", ");
    let nested_chain = (11..400)
        .fold("month = 2".to_owned(), |chain, month| format!("({chain} or month = {month})"));
    let cases: [(String, Option<&[usize]>); _] = [
        ("(month) in (1, 2)".into(), Some(&[0, 1])),
        (r#"(region) not in ("us_east", "apac")"#.into(), Some(&[1, 3])),
        ("month = 1".into(), Some(&[0])),
        (format!("(month) in ({odd_numbers})"), Some(&[0, 2])),
        (format!("(month) not in ({odd_numbers})"), Some(&[1, 3])),
        (format!("(region) not in ({regions}, \"us_east\")"), Some(&[1, 2, 3])),
        (nested_chain, Some(&[1])),
        // Hive 4 ignores the trailing text, and would select nothing.
        ("month = 1 trailing".into(), None),
        (r#"region like "us.*" trailing"#.into(), None),
        // Spark's `contains("\")`, or an escaped dot.
        (r#"region like ".*\.*""#.into(), None),
        (r#"region like "us.east""#.into(), None),
    ];
    let mut failures = Vec::new();
    for settings in [MODE_OFF, MODE_SHADOW, MODE_ON] {
        let proxy = InProcessProxy::start(Arc::new(Tcp), uris, settings).await;
        proxy.warm("db", "known").await;
        let mut client = connect_as_spark(&proxy, "known").await;
        for (filter, expected) in &cases {
            if filter.len() > 100 && settings != MODE_OFF {
                continue;
            }
            let actual = list_partitions(&mut client, "known", filter).await;
            let is_correct = match (&actual, expected) {
                (Ok(actual), Some(indexes)) => {
                    actual.iter().eq(indexes.iter().map(|&index| &all_rows[index]))
                }
                (Err(message), None) => message.starts_with("metafront: "),
                _ => false,
            };
            if !is_correct {
                failures.push(format!("{settings:?}, {filter:.60}: {actual:?}"));
            }
        }
    }
    failures
}

async fn check_random_filters(testbed: &Testbed, is_mysql: bool) -> Vec<String> {
    let mut rng = Rng::with_seed(get_env_integer("METAFRONT_SEED", 1));
    let (forwarding, caching) =
        (testbed.start_proxy(MODE_OFF).await, testbed.start_proxy(MODE_ON).await);
    let case_count = get_env_integer("METAFRONT_CASES", 200);
    let mut failures = Vec::new();
    for (name, keys) in TABLES {
        let choose_value = |rng: &mut Rng, key: &Key| *rng.choice(key.stored_values).unwrap();
        let mut rows: Vec<Vec<_>> =
            (0..40).map(|_| keys.iter().map(|key| choose_value(&mut rng, key)).collect()).collect();
        rows.sort_by_key(|row| row.join("/"));
        rows.dedup();
        let key_columns = Vec::from_iter(keys.iter().map(|key| (key.name, key.type_name)));
        create_table(testbed, name, &key_columns, &rows).await;
        caching.warm("db", name).await;
        let mut clients = [
            (MODE_OFF, connect_as_spark(&forwarding, name).await),
            (MODE_ON, connect_as_spark(&caching, name).await),
        ];
        if name == "canonical" {
            // Hive 3 parses this as a date, and Hive 4 compares it as text.
            let actual = list_partitions(&mut clients[0].1, name, r#"day = "2024-1-5""#).await;
            failures.extend(actual.ok().map(|rows| format!("day = \"2024-1-5\": {rows:?}")));
        }
        for _ in 0..case_count / TABLES.len() as u64 {
            let terms = (0..rng.usize(1..3)).map(|_| Predicate::generate(&mut rng, keys, 2));
            let terms = Vec::from_iter(terms);
            let filter =
                Vec::from_iter(terms.iter().map(|term| term.to_filter(keys))).join(" and ");
            let predicate = Predicate::And(terms);
            let matching = rows.iter().filter(|row| predicate.matches(keys, row));
            let expected = Vec::from_iter(matching.map(|row| row.join("/")));
            let may_fail =
                is_mysql && filter.contains(" like ") && !predicate.is_supported_by_jdo(keys);
            for (settings, client) in &mut clients {
                let actual = list_partitions(client, name, &filter).await;
                if !actual.as_ref().map_or(may_fail, |actual| *actual == expected) {
                    failures.push(format!(
                        "{settings}, {name}: {filter}\nactual:   {actual:?}\nexpected: {expected:?}"
                    ));
                }
            }
        }
    }
    let hit_count = caching.get_metric("calls_total get_partitions_by_filter hit");
    println!("{case_count} filters, {hit_count} hits, {} failures", failures.len());
    assert!(hit_count * 4 > case_count || !failures.is_empty(), "only {hit_count} hits");
    failures
}

async fn check_server(options: &str) {
    let testbed = Testbed::start(options);
    let mut failures = check_known_filters(&testbed, &testbed.uris()).await;
    failures.extend(check_random_filters(&testbed, options.contains("--db m")).await);
    assert!(failures.is_empty(), "{options}:\n{}", failures[..failures.len().min(30)].join("\n"));
}

#[tokio::test]
async fn filters_select_expected_rows_on_hive_4_0_postgres() {
    check_server("--hive 4.0 --db postgres").await;
}

#[tokio::test]
async fn filters_select_expected_rows_on_hive_4_2_postgres() {
    check_server("--hive 4.2 --db postgres").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn filters_select_expected_rows_on_hive_4_2_mysql() {
    check_server("--hive 4.2 --db mysql").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn filters_select_expected_rows_on_hive_4_0_mariadb() {
    check_server("--hive 4.0 --db mariadb").await;
}

#[tokio::test]
async fn filters_select_expected_rows_on_hive_4_2_with_get_table() {
    let testbed = Testbed::start("--hive 4.2 --db postgres");
    let uri = relay::start_relay(testbed.members[0]).await;
    let failures = check_known_filters(&testbed, &uri).await;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
