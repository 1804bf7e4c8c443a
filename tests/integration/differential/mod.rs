//! Differential test: on random tables, reads and writes, the proxy must return the replies of HMS.
//!
//! `METAFRONT_CASES` sets the number of reads per server, and `METAFRONT_SEED` the seed.

mod filters;
mod random_table;
mod reads;

use fastrand::Rng;
use metafront::hms::bridge::{FilterCall, rewrite_like_patterns};
use metafront::hms::{Dialect, TableName};
use metafront::record;
use metafront::thrift::{Encoding, Message, Value};
use metafront_test_support::objects::{build_database, get_partition_values, get_string};
use metafront_test_support::{Client, Testbed, decode_body};

use random_table::RandomTable;
use reads::Read;

const READS_PER_TABLE: usize = 75;
/// By default, HMS retries for 20 s on each value that is outside MySQL's character set.
pub const SHORT_RETRY_OPTIONS: &str =
    "--set hive.hmshandler.retry.attempts=1 hive.hmshandler.retry.interval=1ms";

#[derive(Debug, Default)]
struct Statistics {
    case_count: usize,
    /// Cases that succeeded on HMS.
    hms_success_count: usize,
    /// Cases that succeeded on HMS and that the proxy served from its cache.
    local_count: usize,
    /// Cases that failed on a limitation of HMS's evaluator, and succeeded on the proxy.
    proxy_only_count: usize,
    /// Cases on a table with a partition in s3a or hdfs.
    remote_count: usize,
    differences: Vec<String>,
}

pub fn get_env_integer(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

async fn compare_with_server(options: &str, encoding: Encoding) {
    let retries = if options.contains("--db m") { SHORT_RETRY_OPTIONS } else { "" };
    let testbed =
        Testbed::start(&format!("{options} {retries} {}", random_table::FILE_SYSTEM_OPTIONS));
    let proxy = testbed.start_proxy("cache.max_staleness = '10m'").await;
    let dialect = proxy.app.pool.wait_for_capabilities().await.unwrap().profile.dialect;
    let mut direct = Client::connect(testbed.members[0], encoding).await;
    let mut proxied = proxy.connect_client_with(encoding, false);
    proxied.call_ok("create_database", record! { 1: build_database("db") }).await;

    let mut rng =
        Rng::with_seed(options.bytes().fold(get_env_integer("METAFRONT_SEED", 1), |seed, byte| {
            seed.wrapping_mul(31) ^ u64::from(byte)
        }));
    let mut statistics = Statistics::default();
    let case_count = get_env_integer("METAFRONT_CASES", 600) as usize;
    // Some seeds need more tables before one has a remote location.
    while statistics.case_count < case_count * if statistics.remote_count > 0 { 1 } else { 4 }
        && statistics.differences.len() < 5
    {
        let mut random_table =
            RandomTable::create(&mut rng, &testbed.warehouse, &mut proxied).await;
        let mut is_warm = false;
        for step in 0..READS_PER_TABLE {
            if step == 0 || rng.u8(..12) == 0 {
                random_table.apply_random_write(&mut rng, &mut proxied, &mut direct).await;
                is_warm = rng.u8(..4) > 0
                    && proxy
                        .app
                        .backend
                        .warm_table(TableName::new("db", &random_table.name))
                        .await
                        .is_ok();
            }
            let read = Read::generate(&mut rng, &random_table, dialect);
            let forwarded_before = proxy.get_metric("forwarded_total");
            let proxy_reply = proxied.call(read.method, read.arguments.clone()).await;
            let is_local = proxy.get_metric("forwarded_total") == forwarded_before;
            // The bridge rewrites Hive 3 LIKE patterns for Hive 4. `bridge.rs` tests the rewriting.
            let call = direct.build_call(read.method, &read.arguments);
            if dialect == Dialect::Hive4 && FilterCall::parse_if_old_pattern(&call).is_err() {
                assert!(
                    proxy_reply
                        .get_exception_message()
                        .unwrap()
                        .contains("cannot translate the filter")
                );
                continue;
            }
            let arguments = rewrite_like_patterns(&call, dialect)
                .map_or(read.arguments.clone(), |call| metafront_test_support::decode_body(&call));
            let hms_reply = direct.call(read.method, arguments).await;
            let is_spark_read = read.method == "get_partitions_by_filter"
                && read.is_canonical
                && read.filter.as_ref().is_some_and(|filter| filter.is_spark_syntax(dialect));
            let must_be_local =
                random_table.is_simple && is_warm && is_spark_read && hms_reply.is_success();
            assert!(is_local || !must_be_local, "{options}: forwarded {:?}", read.arguments);
            statistics.compare_replies(
                &read,
                &random_table,
                &proxy_reply,
                &hms_reply,
                is_local,
                dialect,
            );
        }
        // On PostgreSQL, `drop_table` fails for some of the generated tables.
        proxied.call("drop_table", record! { 1: "db", 2: random_table.name, 3: false }).await;
    }
    let Statistics {
        case_count,
        hms_success_count,
        local_count,
        proxy_only_count,
        remote_count,
        differences,
    } = statistics;
    println!(
        "{options}: {case_count} cases, {hms_success_count} succeeded on HMS, {local_count} of those cached, \
         {proxy_only_count} succeeded only on the proxy"
    );
    let metrics = proxy.app.environment.telemetry.render_metrics();
    let reasons =
        metrics.lines().filter_map(|line| line.strip_prefix("metafront_forwarded_total{reason="));
    println!("  forwarded: {}", reasons.collect::<Vec<_>>().join(", ").replace(['"', '}'], ""));
    assert!(differences.is_empty(), "{options}:\n{}", differences.join("\n\n"));
    assert!(remote_count > 0, "{options}: no table had an s3a or hdfs location");
    assert!(
        local_count * 4 > hms_success_count,
        "{options}: only {local_count} of {hms_success_count} reads were served from the cache"
    );
}

impl Statistics {
    fn compare_replies(
        &mut self,
        read: &Read,
        random_table: &RandomTable,
        proxy_reply: &Message,
        hms_reply: &Message,
        is_local: bool,
        dialect: Dialect,
    ) {
        self.case_count += 1;
        self.remote_count += usize::from(
            random_table
                .partitions
                .iter()
                .any(|partition| !get_string(partition, &[6, 2]).starts_with("file:")),
        );
        self.hms_success_count += usize::from(hms_reply.is_success());
        self.local_count += usize::from(hms_reply.is_success() && is_local);
        let is_evaluator_limitation = |reply: &Message| {
            reply
                .get_exception_message()
                .is_some_and(|text| text.contains("Filtering is supported only"))
        };
        let (mut actual, mut expected) = (decode_body(proxy_reply), decode_body(hms_reply));
        if is_evaluator_limitation(hms_reply)
            && proxy_reply.is_success()
            && let Some(filter) = &read.filter
        {
            self.proxy_only_count += 1;
            let matching = random_table
                .partitions
                .iter()
                .map(get_partition_values)
                .filter(|values| filter.matches(values, dialect));
            let matching: Vec<_> =
                matching.take(read.max.unwrap_or(usize::MAX)).map(Value::list).collect();
            let returned = actual.get_path(&[0]).unwrap();
            let partitions = if read.method.contains("specs") {
                returned.items()[0].get_path(&[5, 1]).unwrap()
            } else {
                returned
            };
            (actual, expected) = match partitions {
                Value::I32(_) => (partitions.clone(), Value::I32(matching.len() as i32)),
                _ => (
                    Value::list(
                        partitions.items().iter().map(|item| item.get_path(&[1]).unwrap().clone()),
                    ),
                    Value::List(matching),
                ),
            };
        } else if is_evaluator_limitation(proxy_reply) && !is_local {
            // The query plan decides whether PostgreSQL casts the values of another key, and fails.
            return;
        } else if read.is_unordered {
            (actual, expected) = (sort_lists(actual), sort_lists(expected));
        }
        if actual != expected {
            let names: Vec<_> = random_table.partitions.iter().map(get_partition_values).collect();
            let (actual, expected) = format_first_difference(&actual, &expected);
            self.differences.push(format!(
                "{} {:?} (local: {is_local})\nkeys {:?}\npartitions {names:?}\nproxy: {actual:.900}\nHMS:   {expected:.900}",
                read.method, read.arguments, random_table.keys
            ));
        }
    }
}

fn sort_lists(reply: Value) -> Value {
    match reply {
        Value::Struct(fields) => {
            Value::Struct(fields.into_iter().map(|(id, value)| (id, sort_lists(value))).collect())
        }
        Value::List(mut items) => {
            items.sort();
            Value::List(items)
        }
        other => other,
    }
}

/// Formats the first part of `actual` and `expected` that differs.
fn format_first_difference(actual: &Value, expected: &Value) -> (String, String) {
    let summarize_list = |list: &[Value]| {
        format!(
            "{:?}",
            list.iter().map(|item| item.get_path(&[1]).unwrap_or(item)).collect::<Vec<_>>()
        )
    };
    match (actual, expected) {
        (Value::Struct(actual), Value::Struct(expected)) if actual.keys().eq(expected.keys()) => {
            let (id, (actual, expected)) = actual
                .keys()
                .zip(actual.values().zip(expected.values()))
                .find(|(_, (actual, expected))| actual != expected)
                .unwrap();
            let (actual, expected) = format_first_difference(actual, expected);
            (format!("{id}: {actual}"), format!("{id}: {expected}"))
        }
        (Value::List(actual), Value::List(expected))
            if summarize_list(actual) != summarize_list(expected) =>
        {
            (summarize_list(actual), summarize_list(expected))
        }
        (Value::List(actual), Value::List(expected)) => actual
            .iter()
            .zip(expected)
            .find(|(actual, expected)| actual != expected)
            .map(|(actual, expected)| format_first_difference(actual, expected))
            .unwrap(),
        _ => (format!("{actual:?}"), format!("{expected:?}")),
    }
}

macro_rules! define_server_tests {
    ($($(#[$attribute:meta])? $name:ident: $options:literal $(in $encoding:literal)?;)*) => {$(
        #[tokio::test]
        $(#[$attribute])?
        async fn $name() {
            compare_with_server($options, Encoding::ALL[0 $(+ $encoding)?]).await;
        }
    )*};
}

define_server_tests! {
    matches_hive_2_3_postgres: "--hive 2.3 --db postgres";
    #[ignore = "extended test suite"] matches_hive_2_3_postgres_en_us: "--hive 2.3 --db postgres --collation en_US";
    #[ignore = "extended test suite"] matches_hive_2_3_derby: "--hive 2.3 --db derby";
    matches_hive_3_1_postgres: "--hive 3.1 --db postgres --plain-jdbc";
    #[ignore = "extended test suite"] matches_hive_3_1_postgres_en_us: "--hive 3.1 --db postgres --collation en_US";
    #[ignore = "extended test suite"] matches_hive_3_1_derby: "--hive 3.1 --db derby --set hive.metastore.thrift.compact.protocol.enabled=true" in 2;
    #[ignore = "extended test suite"] matches_hive_4_0_postgres: "--hive 4.0 --db postgres";
    matches_hive_4_0_postgres_en_us: "--hive 4.0 --db postgres --collation en_US --set hive.metastore.thrift.framed.transport.enabled=true" in 1;
    #[ignore = "extended test suite"] matches_hive_4_0_derby: "--hive 4.0 --db derby";
    matches_hive_4_2_postgres: "--hive 4.2 --db postgres --set hive.metastore.thrift.compact.protocol.enabled=true hive.metastore.thrift.framed.transport.enabled=true" in 3;
    #[ignore = "extended test suite"] matches_hive_4_2_postgres_en_us: "--hive 4.2 --db postgres --collation en_US";
    #[ignore = "extended test suite"] matches_hive_4_2_derby: "--hive 4.2 --db derby";
    #[ignore = "extended test suite"] matches_hive_2_3_mysql: "--hive 2.3 --db mysql";
    #[ignore = "extended test suite"] matches_hive_3_1_mysql: "--hive 3.1 --db mysql";
    matches_hive_3_1_mysql_utf8_general_ci: "--hive 3.1 --db mysql --collation utf8_general_ci";
    #[ignore = "extended test suite"] matches_hive_3_1_mariadb: "--hive 3.1 --db mariadb";
    #[ignore = "extended test suite"] matches_hive_4_0_mysql_utf8_bin: "--hive 4.0 --db mysql --collation utf8_bin";
    #[ignore = "extended test suite"] matches_hive_4_2_mysql: "--hive 4.2 --db mysql";
    #[ignore = "extended test suite"] matches_hive_4_2_mysql_utf8_general_ci: "--hive 4.2 --db mysql --collation utf8_general_ci";
    #[ignore = "extended test suite"] matches_hive_4_2_mariadb_utf8_general_ci: "--hive 4.2 --db mariadb --collation utf8_general_ci";
}
