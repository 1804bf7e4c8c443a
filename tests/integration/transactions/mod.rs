//! HMS leaves a transaction open after some failed calls. No later call may run inside it.

mod arguments;
mod postgres;

use std::collections::BTreeSet;
use std::time::Duration;

use arguments::{ArgumentBuilder, DATABASE, SOURCE_TABLE, TARGET_TABLE, Variant};
use metafront::hms::{Class, Method};
use metafront::record;
use metafront::thrift::Value as ThriftValue;
use metafront_test_support::objects::{build_columns, build_database, build_partition, with_field};
use metafront_test_support::{Client, InProcessProxy, Testbed, run_testbed_command};
use postgres::Postgres;
use serde_json::Value;

const USER: &str = "ann";
const WRITE_COUNT: usize = 5;
const OPEN_TRANSACTIONS: &str = "SELECT coalesce(string_agg(query, '; '), '') FROM pg_stat_activity \
                                 WHERE state LIKE 'idle in transaction%'";

struct Fixture {
    testbed: Testbed,
    direct: Client,
    postgres: Postgres,
    /// The table that receives the writes which must be stored.
    journal: ThriftValue,
    journal_length: usize,
}

impl Fixture {
    async fn start(options: &str) -> Self {
        let testbed = Testbed::start(&format!(
            "{options} --db postgres --heap 1g \
             --set hive.hmshandler.retry.attempts=1 hive.hmshandler.retry.interval=1ms"
        ));
        let (mut direct, postgres) =
            (testbed.connect_client().await, Postgres::connect(&testbed).await);
        let journal = metafront_test_support::objects::build_table(
            &testbed.warehouse,
            "default",
            "journal",
            &[("k", "string")],
        );
        direct.call_ok("create_table", record! { 1: journal.clone() }).await;
        let mut fixture = Self { testbed, direct, postgres, journal, journal_length: 0 };
        fixture.restore_objects().await;
        fixture
    }

    /// Creates the objects that `Variant::ExistingObjects` names, and removes all others.
    async fn restore_objects(&mut self) {
        for name in [DATABASE, "missing_database"] {
            self.direct.call("drop_database", record! { 1: name, 2: false, 3: true }).await;
        }
        let build_table = |name| {
            metafront_test_support::objects::build_table(
                &self.testbed.warehouse,
                DATABASE,
                name,
                &[("k", "string")],
            )
        };
        let source = build_table(SOURCE_TABLE);
        let target =
            with_field(&build_table(TARGET_TABLE), &[7, 1], build_columns(&[("other", "int")]));
        // On Hive 2.3, `drop_database` can fail for an object that the sweep has attached.
        self.direct.call("create_database", record! { 1: build_database(DATABASE) }).await;
        self.direct.call("create_table", record! { 1: source.clone() }).await;
        self.direct.call("create_table", record! { 1: target }).await;
        self.direct.call("add_partition", record! { 1: build_partition(&source, &["1"]) }).await;
        let key = record! { 1: DATABASE, 2: SOURCE_TABLE, 3: ThriftValue::list(["1"]) };
        self.direct.call_ok("get_partition", key).await;
    }

    /// Adds a partition through the proxy, from a new client.
    async fn write_journal(&mut self, proxy: &InProcessProxy) {
        self.journal_length += 1;
        let entry = build_partition(&self.journal, &[&self.journal_length.to_string()]);
        proxy
            .connect_client()
            .with_user(USER)
            .await
            .call_ok("add_partition", record! { 1: entry })
            .await;
    }

    async fn count_stored_writes(&mut self) -> usize {
        let statement = r#"SELECT count(*) FROM "PARTITIONS" JOIN "TBLS" USING ("TBL_ID")
                           WHERE "TBL_NAME" = 'journal'"#;
        self.postgres.query_value(statement).await.parse().unwrap()
    }

    /// Uses the cheapest write that HMS has, which inserts one row.
    async fn assert_write_is_stored(&mut self, proxy: &InProcessProxy, context: &str) {
        let arguments = record! { 1: context, 2: "token" };
        proxy.connect_client().with_user(USER).await.call_ok("add_token", arguments).await;
        let statement = format!(
            r#"SELECT count(*) FROM "DELEGATION_TOKENS" WHERE "TOKEN_IDENT" = '{context}'"#
        );
        assert_eq!(self.postgres.query_value(&statement).await, "1", "a write after {context}");
    }

    /// Polls, because health checks and HMS's own threads also open short transactions.
    async fn assert_no_open_transaction(&mut self, context: &str) {
        let mut open_transactions = String::new();
        let polling = async {
            loop {
                open_transactions = self.postgres.query_value(OPEN_TRANSACTIONS).await;
                if open_transactions.is_empty() {
                    return;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let result = tokio::time::timeout(Duration::from_secs(30), polling).await;
        assert!(result.is_ok(), "{context} left a transaction open after: {open_transactions}");
    }

    async fn check_failed_exchange(&mut self, config: &str, target_table: &str) {
        let proxy = self.testbed.start_proxy(config).await;
        let arguments = record! {
            1: ThriftValue::map([("k", "1")]), 2: DATABASE, 3: SOURCE_TABLE, 4: DATABASE, 5: target_table,
        };
        let reply = proxy
            .connect_client()
            .with_user(USER)
            .await
            .call("exchange_partitions", arguments)
            .await;
        let message = reply.get_exception_message().unwrap();
        assert_eq!(
            message.contains("different schemas"),
            target_table == TARGET_TABLE,
            "{message}"
        );

        let stored_before = self.count_stored_writes().await;
        for _ in 0..WRITE_COUNT {
            self.write_journal(&proxy).await;
        }
        assert_eq!(self.count_stored_writes().await - stored_before, WRITE_COUNT, "{config}");
        self.assert_no_open_transaction("exchange_partitions").await;
    }

    async fn check_not_found_keeps_connection(&mut self) {
        let proxy = self.testbed.start_proxy("cache.mode = 'off'").await;
        let mut client = proxy.connect_client().with_user(USER).await;
        let (values, groups) = (ThriftValue::list(["missing"]), ThriftValue::list(["staff"]));
        for (method, arguments) in [
            ("get_database", record! { 1: "global_temp" }),
            ("get_table", record! { 1: DATABASE, 2: "missing" }),
            ("get_table_req", record! { 1: record! { 1: "missing", 2: "missing" } }),
            ("get_function", record! { 1: DATABASE, 2: "missing" }),
            ("get_partition", record! { 1: DATABASE, 2: SOURCE_TABLE, 3: values.clone() }),
            ("get_partition_by_name", record! { 1: DATABASE, 2: SOURCE_TABLE, 3: "k=missing" }),
            (
                "get_partition_with_auth",
                record! { 1: DATABASE, 2: SOURCE_TABLE, 3: values, 4: USER, 5: groups },
            ),
            ("get_unknown_object", record! {}),
        ] {
            assert!(!client.call(method, arguments).await.is_success(), "{method}");
            self.assert_no_open_transaction(method).await;
            self.assert_write_is_stored(&proxy, method).await;
            assert_eq!(proxy.get_metric("upstream_connections_total"), 1, "{method}");
        }
    }

    async fn check_every_method(&mut self, version: &str) {
        let service: Value =
            serde_json::from_str(&run_testbed_command(&["methods", "--hive", version])).unwrap();
        let proxy = self.testbed.start_proxy("cache.mode = 'off'").await;
        let (mut failed_methods, mut succeeded_methods) = (BTreeSet::new(), BTreeSet::new());
        let methods = service["methods"].as_object().unwrap().keys();
        let methods: Vec<_> = methods.map(|name| Method::from_name(name).unwrap()).collect();
        for &Method { name: method, class, .. } in methods.iter().copied() {
            if matches!(class, Class::Oneway | Class::Shutdown | Class::SetUser) {
                continue;
            }
            let mut previous_arguments = None;
            for variant in Variant::ALL {
                if variant == Variant::NulCharacters && failed_methods.contains(method) {
                    continue;
                }
                let arguments =
                    ArgumentBuilder { service: &service, method, variant }.build_arguments();
                if previous_arguments.replace(arguments.clone()).as_ref() == Some(&arguments) {
                    continue;
                }
                let reply =
                    proxy.connect_client().with_user(USER).await.try_call(method, arguments).await;
                let has_succeeded = reply.is_ok_and(|reply| reply.is_success());
                let outcomes =
                    if has_succeeded { &mut succeeded_methods } else { &mut failed_methods };
                outcomes.insert(method);

                let context = format!("{method} with {variant:?}");
                self.assert_no_open_transaction(&context).await;
                // This also detects a transaction that has run no SQL yet.
                self.assert_write_is_stored(&proxy, &context).await;
                if has_succeeded && matches!(class, Class::Write(_)) {
                    self.restore_objects().await;
                }
            }
        }
        let never_failed: Vec<_> = succeeded_methods.difference(&failed_methods).collect();
        println!(
            "Hive {version}: {} methods failed, {} succeeded, and these never failed: {never_failed:?}",
            failed_methods.len(),
            succeeded_methods.len()
        );
        // Some methods take no argument, or never reach the database.
        assert!(
            never_failed.len() * 5 < methods.len(),
            "a fifth or more of the methods never failed"
        );
    }
}

async fn check_common_failures(version: &str) {
    let mut fixture = Fixture::start(&format!("--hive {version}")).await;
    fixture.check_failed_exchange("", TARGET_TABLE).await;
    fixture.check_failed_exchange("cache.mode = 'off'", TARGET_TABLE).await;
    // From 3.1 on, the exception repeats the name, and is then large enough to be streamed.
    fixture.check_failed_exchange("cache.mode = 'off'", &"x".repeat(100_000)).await;
    fixture.check_not_found_keeps_connection().await;
}

async fn check_every_method(version: &str, options: &str) {
    Fixture::start(&format!("--hive {version} {options}")).await.check_every_method(version).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn writes_after_a_failed_exchange_are_stored_on_hive_2_3() {
    check_common_failures("2.3").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_after_a_failed_exchange_are_stored_on_hive_3_1() {
    check_common_failures("3.1").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn writes_after_a_failed_exchange_are_stored_on_hive_4_0() {
    check_common_failures("4.0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_after_a_failed_exchange_are_stored_on_hive_4_2() {
    check_common_failures("4.2").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn no_method_leaves_a_transaction_open_on_hive_2_3() {
    check_every_method("2.3", "--log").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_method_leaves_a_transaction_open_on_hive_3_1() {
    check_every_method("3.1", "--log").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn no_method_leaves_a_transaction_open_on_hive_4_0() {
    check_every_method("4.0", "").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn no_method_leaves_a_transaction_open_on_hive_4_2() {
    check_every_method("4.2", "--log").await;
}
