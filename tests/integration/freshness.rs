//! Writes that bypass the proxy, on real metastores with an access-controlled notification log.
//!
//! `METAFRONT_WRITES` sets the number of direct writes for each server.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::{
    build_database, build_partition, build_table, get_string, with_field,
};
use metafront_test_support::{BINARY, Client, Testbed, decode_body};

use crate::same_replies::{build_reads, build_writes, find_differences};

async fn check_direct_writes_are_visible(options: &str) {
    let testbed = Testbed::start(&format!("--log {options}"));
    let proxy = testbed.start_proxy("").await;
    let dialect = proxy.app.pool.wait_for_capabilities().await.unwrap().profile.dialect;
    let (mut proxied, mut direct) = (proxy.connect_client(), testbed.connect_client().await);
    let all_reads = build_reads();

    let (mut write_count, write_limit) =
        (0, std::env::var("METAFRONT_WRITES").map_or(40, |count| count.parse().unwrap()));
    let writes = build_writes(&testbed.warehouse);
    // The first cycle sends every read. Later cycles send only the reads that each write affected.
    let mut affected_reads = Vec::<Vec<_>>::new();
    for (step, (method, arguments, min_logging_dialect)) in writes.iter().enumerate().cycle() {
        let reads = affected_reads.get(step).unwrap_or(&all_reads).clone();
        let mut old_replies = Vec::new();
        for (method, arguments) in &reads {
            old_replies.push(decode_body(&proxied.call(method, arguments.clone()).await));
        }
        direct.call_ok(method, arguments.clone()).await;
        if min_logging_dialect.is_some_and(|min_dialect| min_dialect <= dialect) {
            write_count += 1;
        } else if method.starts_with("update_") {
            // As documented, `COLUMN_STATS_ACCURATE` may be stale until `cache.ttl` expires.
            proxy.clock.advance(Duration::from_mins(15));
        }
        assert_eq!(
            find_differences(&mut proxied, &mut direct, &reads).await,
            [""; 0],
            "after {method}"
        );
        if step == affected_reads.len() {
            affected_reads.push(Vec::new());
            for (read, old_reply) in reads.into_iter().zip(old_replies) {
                if decode_body(&proxied.call(read.0, read.1.clone()).await) != old_reply {
                    affected_reads[step].push(read);
                }
            }
        }
        if write_count >= write_limit {
            break;
        }
    }
    let (hit_count, event_count) =
        (proxy.get_metric("calls_total hit"), proxy.get_metric("log_events_total"));
    println!(
        "{options}: {write_count} direct writes, {event_count} events, {} reads, {hit_count} hits, none stale",
        proxy.get_metric("calls_total")
    );
    assert!(
        hit_count > write_count
            && proxy.get_metric("flushes_total") == 0
            && proxy.get_metric("log_in_force") == 1
    );
}

#[tokio::test]
async fn direct_writes_are_visible_on_hive_2_3() {
    check_direct_writes_are_visible("--hive 2.3 --db postgres").await;
}

#[tokio::test]
async fn direct_writes_are_visible_on_hive_3_1() {
    check_direct_writes_are_visible("--hive 3.1 --db postgres").await;
}

#[tokio::test]
async fn direct_writes_are_visible_on_hive_4_2_with_gzip_bodies() {
    check_direct_writes_are_visible("--hive 4.2 --db postgres").await;
}

#[tokio::test]
async fn direct_writes_are_visible_on_hive_3_1_mysql() {
    check_direct_writes_are_visible("--hive 3.1 --db mysql").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn direct_writes_are_visible_on_other_mysql_and_mariadb_variants() {
    for options in [
        "--hive 4.2 --db mysql",
        "--hive 3.1 --db mysql --collation utf8_general_ci",
        "--hive 3.1 --db mariadb",
        "--hive 4.2 --db mariadb --collation utf8_general_ci",
    ] {
        check_direct_writes_are_visible(options).await;
    }
}

#[tokio::test]
async fn partition_events_reload_only_the_affected_partitions() {
    for hive in ["2.3", "3.1", "4.2"] {
        let testbed = Testbed::start(&format!("--hive {hive} --db postgres --log"));
        let proxy = testbed.start_proxy("").await;
        let (mut direct, mut previous_count) = (testbed.connect_client().await, 0);
        for (method, arguments, _) in build_writes(&testbed.warehouse) {
            let max_loaded_count = match method {
                "alter_table_with_cascade" => break,
                "add_partitions" => 3,
                "alter_partitions_with_environment_context" | "rename_partition" => 2,
                _ => u64::from(method.contains("partition")),
            };
            direct.call_ok(method, arguments).await;
            if method == "add_partition" || previous_count > 0 {
                assert_eq!(
                    proxy.warm("db", "t").await,
                    direct.get_partitions("db", "t").await.len()
                );
            }
            let loaded_count = proxy.get_metric("partitions_loaded_total");
            assert!(
                loaded_count - previous_count <= max_loaded_count,
                "{hive}: {} partitions were loaded after {method}, expected at most {max_loaded_count}",
                loaded_count - previous_count
            );
            previous_count = loaded_count;
        }
    }
}

#[tokio::test]
async fn reads_are_fresh_when_log_access_is_denied() {
    let testbed = Testbed::start("--hive 3.1 --db postgres --log");
    let proxy = testbed.start_proxy("upstream.user = 'unauthorized'").await;
    let (mut proxied, mut direct) = (proxy.connect_client(), testbed.connect_client().await);
    for (method, arguments, _) in build_writes(&testbed.warehouse).into_iter().take(6) {
        direct.call_ok(method, arguments).await;
        assert_eq!(
            find_differences(&mut proxied, &mut direct, &build_reads()).await,
            [""; 0],
            "after {method}"
        );
    }
    assert_eq!(proxy.get_metric("log_in_force"), 0);
}

/// Runs three proxies on two members. One client writes through each proxy and one writes directly,
/// each to its own table. Each proxy also has a client that reads all four tables.
async fn check_replica_consistency(hive: &str) {
    const ROUND_COUNT: usize = 25;
    let mut testbed = Testbed::start(&format!("--hive {hive} --db postgres --log --members 2"));
    let proxies = join_all((0..3).map(|_| testbed.start_proxy(""))).await;
    let tables: Vec<_> = (0..4)
        .map(|index| build_table(&testbed.warehouse, "db", &format!("t{index}"), &[("k", "int")]))
        .collect();
    let mut direct = testbed.connect_client().await;
    direct.call_ok("create_database", record! { 1: build_database("db") }).await;
    for table in &tables {
        direct.call_ok("create_table", record! { 1: with_field(table, &[3], "0") }).await;
    }

    let acknowledged_rounds = [const { Cell::new(0) }; 4];
    for rounds in [1..ROUND_COUNT, ROUND_COUNT..2 * ROUND_COUNT] {
        let mut writers: Vec<_> = proxies.iter().map(|proxy| proxy.connect_client()).collect();
        writers.push(Client::connect(testbed.members[1], BINARY).await);
        let write_tasks = writers.into_iter().zip(&tables).zip(&acknowledged_rounds).map(
            |((mut client, table), acknowledged)| {
                let rounds = rounds.clone();
                async move {
                    for round in rounds {
                        client
                            .call_ok(
                                "add_partition",
                                record! { 1: build_partition(table, &[&round.to_string()]) },
                            )
                            .await;
                        let altered = with_field(table, &[3], round.to_string());
                        while let Some(message) = client
                            .alter_table("db", get_string(table, &[1]), altered.clone())
                            .await
                            .get_exception_message()
                        {
                            // Concurrent writes on Hive 2.3 share one decoder, and can fail.
                            assert!(message.contains("Event not set up correctly"), "{message}");
                        }
                        acknowledged.set(round);
                    }
                }
            },
        );
        let read_tasks = proxies.iter().map(|proxy| async {
            let mut client = proxy.connect_client();
            while acknowledged_rounds.iter().any(|acknowledged| acknowledged.get() + 1 < rounds.end)
            {
                for (table, acknowledged) in tables.iter().zip(&acknowledged_rounds) {
                    let (name, min_round) = (get_string(table, &[1]), acknowledged.get());
                    assert!(
                        get_string(&client.get_table("db", name).await, &[3])
                            .parse::<usize>()
                            .unwrap()
                            >= min_round
                    );
                    assert!(client.get_partitions("db", name).await.len() >= min_round);
                    let count = client
                        .call_ok(
                            "get_num_partitions_by_filter",
                            record! { 1: "db", 2: name, 3: "" },
                        )
                        .await;
                    assert!(count >= Value::I32(min_round as i32));
                }
            }
        });
        tokio::join!(join_all(write_tasks), join_all(read_tasks));
        if rounds.end == ROUND_COUNT {
            testbed.run_command("restart", "");
        }
    }
    for proxy in &proxies {
        assert!(proxy.get_metric("calls_total hit") > 0 && proxy.get_metric("log_in_force") == 1);
    }
}

#[tokio::test]
async fn replicas_are_consistent_on_hive_2_3_with_duplicate_event_ids() {
    check_replica_consistency("2.3").await;
}

#[tokio::test]
#[ignore = "extended test suite"]
async fn replicas_are_consistent_on_hive_4_2() {
    check_replica_consistency("4.2").await;
}
