//! With default settings, a read sees a write that bypassed its proxy, whatever validates it.
//!
//! `METAFRONT_READS` sets the number of reads for each combination of database, log and writer.

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::{
    build_database, build_partition, build_skip_statistics_context, build_table,
    get_partition_values, get_string, with_field,
};
use metafront_test_support::{Client, Testbed};

/// Exceeds 100, the size above which a partition list can be validated by its names alone.
const PARTITION_COUNT: usize = 130;

/// Returns the counts of reads and of stale reads.
async fn count_stale_reads(
    table: &Value,
    writer: &mut Client,
    reader: &mut Client,
    writer_name: &str,
) -> (usize, usize) {
    let read_limit = std::env::var("METAFRONT_READS").map_or(60, |count| count.parse().unwrap());
    let (mut read_count, mut stale_count) = (0, 0);
    let to_arguments = |value: Value| record! { 1: "db", 2: "t", 3: value };
    for round in 0.. {
        let (version, key) = (format!("{writer_name}-{round}"), format!("{:03}", round % 7));
        let location = format!("{}/{version}", get_string(table, &[7, 2]));
        let moved = with_field(&build_partition(table, &[&key]), &[6, 2], location.as_str());
        let alter = with_field(&to_arguments(moved), &[4], build_skip_statistics_context());
        let mut results = Vec::new();

        writer.call_ok("alter_partition_with_environment_context", alter).await;
        let by_filter = with_field(&to_arguments(format!("k <= \"{key}\"").into()), &[4], -1i16);
        // The first read after the write differs from round to round.
        let mut reads = [
            ("get_partitions", to_arguments(Value::I16(-1))),
            ("get_partitions_by_filter", by_filter),
            ("get_partition", to_arguments(Value::list([&*key]))),
            ("get_partitions_by_names", to_arguments(Value::list([format!("k={key}")]))),
        ];
        reads.rotate_left(round % 4);
        for (method, arguments) in reads {
            let returned = reader.call_ok(method, arguments).await;
            let partitions = match method {
                "get_partition" => std::slice::from_ref(&returned),
                _ => returned.items(),
            };
            let altered = partitions
                .iter()
                .find(|partition| get_partition_values(partition) == [&key])
                .unwrap();
            results.push(get_string(altered, &[6, 2]).ends_with(&version));
        }

        assert!(
            writer.alter_table("db", "t", with_field(table, &[3], &*version)).await.is_success()
        );
        for _ in 0..2 {
            results.push(get_string(&reader.get_table("db", "t").await, &[3]) == version);
        }

        let exists = round % 2 == 0;
        match exists {
            true => {
                writer
                    .call_ok("add_partition", record! { 1: build_partition(table, &["new"]) })
                    .await
            }
            false => writer.call_ok("drop_partition", to_arguments(Value::list(["new"]))).await,
        };
        for method in ["get_partition_names", "get_partitions"].repeat(2) {
            let partitions = reader.call_ok(method, to_arguments(Value::I16(-1))).await;
            results.push(partitions.items().len() == PARTITION_COUNT + usize::from(exists));
        }

        read_count += results.len();
        stale_count += results.iter().filter(|is_fresh| !**is_fresh).count();
        if read_count >= read_limit && !exists {
            break;
        }
    }
    (read_count, stale_count)
}

async fn assert_no_read_is_stale(options: &str, reads_database: bool) {
    let testbed = Testbed::start(&format!("--hive 3.1 {options}"));
    let proxy = match reads_database {
        true => testbed.start_proxy_with_database(&testbed.format_database_url()).await,
        false => testbed.start_proxy("").await,
    };
    let replica = testbed.start_proxy("").await;
    let (table, mut direct) = (
        build_table(&testbed.warehouse, "db", "t", &[("k", "string")]),
        testbed.connect_client().await,
    );
    direct.call_ok("create_database", record! { 1: build_database("db") }).await;
    direct.call_ok("create_table", record! { 1: table.clone() }).await;
    let partitions =
        (0..PARTITION_COUNT).map(|key| build_partition(&table, &[&format!("{key:03}")]));
    direct.call_ok("add_partitions", record! { 1: Value::list(partitions) }).await;

    for (name, mut writer) in [("direct", direct), ("replica", replica.connect_client())] {
        let hits_before = proxy.get_metric("calls_total hit");
        let (read_count, stale_count) =
            count_stale_reads(&table, &mut writer, &mut proxy.connect_client(), name).await;
        let hit_count = proxy.get_metric("calls_total hit") - hits_before;
        println!("{options}, {name}: {stale_count} stale of {read_count} reads, {hit_count} hits");
        assert_eq!((stale_count, hit_count > 0), (0, reads_database || options.contains("--log")));
    }
}

#[tokio::test]
async fn no_read_is_stale_on_postgres_without_a_log() {
    assert_no_read_is_stale("--db postgres", false).await;
}

#[tokio::test]
async fn no_read_is_stale_on_mysql_with_a_log() {
    assert_no_read_is_stale("--db mysql --log", false).await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn no_read_is_stale_on_postgres_with_a_log() {
    assert_no_read_is_stale("--db postgres --log", false).await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn no_read_is_stale_on_mysql_without_a_log() {
    assert_no_read_is_stale("--db mysql", false).await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn no_read_is_stale_with_database_validation() {
    for options in ["--db postgres", "--db mysql", "--db mysql --replication"] {
        assert_no_read_is_stale(options, true).await;
    }
}
