//! The metastore's database as the validation source, on a metastore without a notification log.

use std::time::Duration;

use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::objects::*;
use metafront_test_support::reads::ReadArguments;
use metafront_test_support::{Client, InProcessProxy, Testbed, decode_body, run_testbed_command};

/// Changes each column and each child table of the table `db.t` and of its database.
const OBJECT_EDITS: &[&str] = &[
    r#"UPDATE "TBLS" SET "OWNER" = 'Owner'"#,
    r#"UPDATE "TBLS" SET "OWNER" = 'Owner '"#,
    r#"UPDATE "TBLS" SET "CREATE_TIME" = 1"#,
    r#"UPDATE "TBLS" SET "LAST_ACCESS_TIME" = 2"#,
    r#"UPDATE "TBLS" SET "RETENTION" = 3"#,
    r#"UPDATE "SDS" SET "LOCATION" = CONCAT("LOCATION", '/moved')"#,
    r#"UPDATE "SDS" SET "INPUT_FORMAT" = 'in'"#,
    r#"UPDATE "SDS" SET "OUTPUT_FORMAT" = 'out'"#,
    r#"UPDATE "SDS" SET "IS_COMPRESSED" = TRUE"#,
    r#"UPDATE "SDS" SET "IS_STOREDASSUBDIRECTORIES" = TRUE"#,
    r#"UPDATE "SERDES" SET "NAME" = 'name'"#,
    r#"UPDATE "SERDES" SET "SLIB" = 'library'"#,
    r#"UPDATE "PARTITION_KEYS" SET "PKEY_COMMENT" = ''"#,
    r#"UPDATE "COLUMNS_V2" SET "COMMENT" = 'Zürich'"#,
    r#"UPDATE "COLUMNS_V2" SET "INTEGER_IDX" = 1 - "INTEGER_IDX""#,
    r#"DELETE FROM "COLUMNS_V2" WHERE "INTEGER_IDX" = 1"#,
    r#"INSERT INTO "TABLE_PARAMS" SELECT "TBL_ID", 'key', 'a' FROM "TBLS""#,
    r#"UPDATE "TABLE_PARAMS" SET "PARAM_VALUE" = 'b' WHERE "PARAM_KEY" = 'key'"#,
    r#"DELETE FROM "TABLE_PARAMS" WHERE "PARAM_KEY" = 'key'"#,
    r#"INSERT INTO "SD_PARAMS" SELECT "SD_ID", 'key', 'a' FROM "TBLS""#,
    r#"DELETE FROM "SD_PARAMS""#,
    r#"UPDATE "SERDE_PARAMS" SET "PARAM_VALUE" = '2'"#,
    r#"INSERT INTO "BUCKETING_COLS" SELECT "SD_ID", 'note', 0 FROM "TBLS""#,
    r#"INSERT INTO "SORT_COLS" SELECT "SD_ID", 'note', 1, 0 FROM "TBLS""#,
    r#"UPDATE "SORT_COLS" SET "ORDER" = 0"#,
    r#"INSERT INTO "SKEWED_COL_NAMES" SELECT "SD_ID", 'note', 0 FROM "TBLS""#,
    r#"UPDATE "DBS" SET "DESC" = 'text' WHERE "NAME" = 'db'"#,
    r#"UPDATE "DBS" SET "OWNER_NAME" = 'ann', "OWNER_TYPE" = 'ROLE' WHERE "NAME" = 'db'"#,
    r#"UPDATE "DBS" SET "DB_LOCATION_URI" = 'file:/moved' WHERE "NAME" = 'db'"#,
    r#"INSERT INTO "DATABASE_PARAMS" SELECT "DB_ID", 'key', 'a' FROM "DBS" WHERE "NAME" = 'db'"#,
];

/// Changes that other cached methods show.
const OTHER_EDITS: &[&str] = &[
    r#"UPDATE "SDS" SET "LOCATION" = CONCAT("LOCATION", '/other') WHERE "SD_ID" IN (SELECT "SD_ID" FROM "PARTITIONS")"#,
    r#"INSERT INTO "PARTITION_PARAMS" SELECT "PART_ID", 'key', 'a' FROM "PARTITIONS""#,
    r#"UPDATE "FUNCS" SET "CLASS_NAME" = 'Other'"#,
    r#"UPDATE "TBLS" SET "TBL_NAME" = 'renamed'"#,
];

/// Commits a change that no test reads.
const UNRELATED_EDIT: &str = r#"UPDATE "ROLES" SET "CREATE_TIME" = "CREATE_TIME" + 1"#;

struct Fixture {
    proxy: InProcessProxy,
    client: Client,
    direct: Client,
    testbed: Testbed,
}

impl Fixture {
    async fn start(options: &str) -> Self {
        let testbed = Testbed::start(&format!("{options} --heap 1g"));
        let mut direct = testbed.connect_client().await;
        let table = build_table(&testbed.warehouse, "db", "t", &[("k", "string")]);
        direct.call_ok("create_database", record! { 1: build_database("db") }).await;
        direct.call_ok("create_table", record! { 1: table.clone() }).await;
        direct.call_ok("add_partition", record! { 1: build_partition(&table, &["a"]) }).await;
        let function = record! { 1: "f", 2: "db", 3: "Function", 4: "ann", 5: 1, 6: 0, 7: 1 };
        direct.call_ok("create_function", record! { 1: function }).await;
        let proxy = testbed.start_proxy_with_database(&testbed.format_database_url()).await;
        assert_eq!(get_database_error(&proxy), None);
        Self { client: proxy.connect_client(), proxy, direct, testbed }
    }

    /// Asserts that the proxy answers each call as HMS does, and returns the answers.
    async fn compare_reads(
        &mut self,
        calls: &[(&'static str, Value)],
        context: &str,
    ) -> Vec<Value> {
        let mut replies = Vec::new();
        for (method, arguments) in calls {
            let actual = self.client.call(method, arguments.clone()).await;
            let expected = self.direct.call(method, arguments.clone()).await;
            assert_eq!(actual.is_success(), expected.is_success(), "{method} after {context}");
            if expected.is_success() {
                assert_eq!(
                    decode_body(&actual),
                    decode_body(&expected),
                    "{method} after {context}"
                );
                replies.push(decode_body(&expected));
            }
        }
        replies
    }

    async fn count_hits(&mut self, calls: &[(&'static str, Value)], context: &str) -> usize {
        let previous_count = self.proxy.get_metric("calls_total hit");
        self.compare_reads(calls, context).await;
        (self.proxy.get_metric("calls_total hit") - previous_count) as usize
    }

    /// Reads until every call is a hit. A reply is stored some time after it is sent, and a commit
    /// by autovacuum or by HMS's own tasks can intervene, so the second read need not be one.
    async fn wait_until_cached(
        &mut self,
        calls: &[(&'static str, Value)],
        commit: Option<&str>,
        context: &str,
    ) {
        for _ in 0..50 {
            commit.inspect(|statement| _ = self.testbed.execute_sql(statement));
            if self.count_hits(calls, context).await == calls.len() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the reads are not cached after {context}");
    }

    async fn assert_sql_edits_are_seen(&mut self, has_token: bool) {
        let calls = &build_object_reads();
        let mut previous = self.compare_reads(calls, "the start").await;
        for edit in OBJECT_EDITS {
            self.testbed.execute_sql(edit);
            let current = self.compare_reads(calls, edit).await;
            assert_ne!(std::mem::replace(&mut previous, current.clone()), current, "{edit}");
            // The rows validate both objects, so every edit is made to an object that is cached.
            self.wait_until_cached(calls, Some(UNRELATED_EDIT), edit).await;
        }

        let arguments = ReadArguments {
            database: "db",
            table: "t",
            column: "note",
            partition: &[("k", "a")],
            filter: "k = \"a\"",
        };
        let mut calls = arguments.build_read_calls();
        // Its order varies. Hive 4 lacks the others, for which the proxy has a translation.
        calls.retain(|(method, _)| {
            !["get_table_meta", "get_table", "get_table_objects_by_name"].contains(method)
        });
        let mut previous = self.compare_reads(&calls, "the object edits").await;
        for edit in OTHER_EDITS {
            // Autovacuum and HMS's own tasks commit now and then, which empties the cache.
            let mut is_cached = false;
            for _ in 0..if has_token { 10 } else { 1 } {
                is_cached = is_cached || self.count_hits(&calls, edit).await > previous.len() / 2;
            }
            assert_eq!(is_cached, has_token, "before {edit}");
            self.testbed.execute_sql(edit);
            let current = self.compare_reads(&calls, edit).await;
            assert_ne!(std::mem::replace(&mut previous, current.clone()), current, "{edit}");
        }
    }

    /// Reads while `prefix` holds a commit at its last step, until `release` returns `true`.
    async fn assert_held_commit_is_seen(
        &mut self,
        prefix: &str,
        release: impl Fn(&Testbed) -> bool,
    ) {
        // Only the commit token validates this call.
        let call = [("get_all_functions", record! {})];
        let edit = format!(r#"{prefix}; UPDATE "FUNCS" SET "CLASS_NAME" = 'Held'"#);
        let directory = self.testbed.get_property("/dir").to_owned();
        let writer = std::thread::spawn(move || run_testbed_command(&["sql", &directory, &edit]));
        let (previous_hit_count, mut is_released) =
            (self.proxy.get_metric("calls_total hit"), false);
        while !writer.is_finished() {
            for _ in 0..20 {
                self.client.call_ok(call[0].0, call[0].1.clone()).await;
            }
            is_released = is_released || release(&self.testbed);
        }
        writer.join().unwrap();
        assert!(self.proxy.get_metric("calls_total hit") > previous_hit_count);
        let reply = self.compare_reads(&call, "a held commit").await.remove(0);
        assert_eq!(get_string(&reply.get_path(&[0, 1]).unwrap().items()[0], &[3]), "Held");
    }

    /// Two writers, one of them direct, take turns to read and increment Iceberg's commit parameter.
    async fn assert_iceberg_commits_are_kept(&mut self) {
        const COMMIT_COUNT: usize = 200;
        let table = build_table(&self.testbed.warehouse, "db", "iceberg", &[]);
        let set_version = |table: &Value, version: usize| {
            with_entry(table, &[9], "metadata_location", &version.to_string())
        };
        self.direct.call_ok("create_table", record! { 1: set_version(&table, 0) }).await;
        let read = [("get_table_req", record! { 1: record! { 1: "db", 2: "iceberg" } })];
        for commit in 0..COMMIT_COUNT {
            self.wait_until_cached(&read, None, "an Iceberg commit").await;
            let writer = if commit % 2 == 0 { &mut self.direct } else { &mut self.client };
            let table = writer.get_table("db", "iceberg").await;
            assert_eq!(get_entry(&table, &[9], "metadata_location"), Some(&*commit.to_string()));
            assert!(
                writer
                    .alter_table("db", "iceberg", set_version(&table, commit + 1))
                    .await
                    .is_success()
            );
        }
    }
}

fn build_object_reads() -> [(&'static str, Value); 2] {
    [
        ("get_table_req", record! { 1: record! { 1: "db", 2: "t" } }),
        ("get_database", record! { 1: "db" }),
    ]
}

fn get_database_error(proxy: &InProcessProxy) -> Option<String> {
    proxy.app.backend.validator.database.as_ref().unwrap().get_error()
}

/// Waits until the error contains `expected`, or until there is none.
async fn wait_for_error(proxy: &InProcessProxy, expected: Option<&str>) {
    for _ in 0..3000 {
        match (get_database_error(proxy), expected) {
            (None, None) => return,
            (Some(actual), Some(expected)) if actual.contains(expected) => return,
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    panic!("expected the error {expected:?}, but it is {:?}", get_database_error(proxy));
}

async fn assert_postgres_validates(hive: &str) {
    let mut fixture = Fixture::start(&format!("--hive {hive} --db postgres --replication")).await;
    fixture.assert_sql_edits_are_seen(true).await;
    // A commit that waits for a standby is in the WAL, and is not visible yet.
    fixture.testbed.execute_sql(
        "ALTER SYSTEM SET synchronous_standby_names = 'absent'; SELECT pg_reload_conf()",
    );
    let release =
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    fixture
        .assert_held_commit_is_seen("SET synchronous_commit = on", |testbed| {
            !testbed.execute_sql(release).is_empty()
        })
        .await;
    fixture.assert_iceberg_commits_are_kept().await;

    let calls = &[("get_database", record! { 1: "db" })];
    fixture.compare_reads(calls, "the commits").await;
    fixture.testbed.execute_sql(
        r#"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'metafront';
           UPDATE "DBS" SET "DESC" = 'disconnected'"#,
    );
    fixture.compare_reads(calls, "a disconnect").await;
}

async fn assert_mysql_validates(options: &str) {
    let mut fixture = Fixture::start(options).await;
    let has_token = options.contains("mysql --replication");
    fixture.assert_sql_edits_are_seen(has_token).await;
    if has_token {
        // The commit is then in the binary log for a second before it is visible.
        fixture
            .assert_held_commit_is_seen(
                "SET GLOBAL binlog_group_commit_sync_delay = 1000000",
                |_| true,
            )
            .await;
        fixture.testbed.execute_sql("SET GLOBAL binlog_group_commit_sync_delay = 0");
    }
    fixture.assert_iceberg_commits_are_kept().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_shows_every_change_to_the_next_read() {
    assert_postgres_validates("4.2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_with_gtids_shows_every_change_to_the_next_read() {
    assert_mysql_validates("--hive 3.1 --db mysql --replication").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn other_hive_versions_on_postgres_show_every_change_to_the_next_read() {
    for hive in ["2.3", "3.1", "4.0"] {
        assert_postgres_validates(hive).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "extended test suite"]
async fn databases_without_a_token_show_every_change_to_the_next_read() {
    for options in ["--hive 2.3 --db mysql", "--hive 4.2 --db mysql", "--hive 3.1 --db mariadb"] {
        assert_mysql_validates(options).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn unusable_database_is_reported_and_reads_stay_fresh() {
    let mut fixture = Fixture::start("--hive 3.1 --db mysql").await;
    let (calls, reader) = (&build_object_reads(), "reader@'127.0.0.1'");
    let grant = format!("GRANT SELECT ON metastore.* TO {reader}");
    fixture.testbed.execute_sql(&format!("CREATE USER {reader} IDENTIFIED BY 'hunter2'; {grant}"));
    let url =
        fixture.testbed.get_property("/database/url").to_owned() + "&user=reader&password=hunter2";
    fixture.proxy = fixture.testbed.start_proxy_with_database(&url).await;
    fixture.client = fixture.proxy.connect_client();

    let set_version = |version| format!(r#"UPDATE "VERSION" SET "SCHEMA_VERSION" = '{version}'"#);
    let rename_uuid = |old, new| {
        format!(
            r#"UPDATE "METASTORE_DB_PROPERTIES" SET "PROPERTY_KEY" = '{new}' WHERE "PROPERTY_KEY" = '{old}'"#
        )
    };
    let faults = [
        (format!("REVOKE SELECT ON metastore.* FROM {reader}"), "denied", grant.clone()),
        (set_version("9.0.0"), "schema version", set_version("3.1.0")),
    ];
    for (fault, expected_error, repair) in faults {
        fixture.wait_until_cached(calls, None, "a repair").await;
        // This also makes the proxy reconnect, and only a new session notices the other faults.
        fixture.testbed.execute_sql("SET GLOBAL read_only = 1");
        wait_for_error(&fixture.proxy, Some("replica")).await;
        let edit = r#"UPDATE "TBLS" SET "RETENTION" = "RETENTION" + 1"#;
        fixture.testbed.execute_sql(&format!("{fault}; {edit}; SET GLOBAL read_only = 0"));
        wait_for_error(&fixture.proxy, Some(expected_error)).await;
        assert!(!get_database_error(&fixture.proxy).unwrap().contains("hunter2"));
        assert_eq!(fixture.count_hits(calls, &fault).await, 0, "after {fault}");
        fixture.testbed.execute_sql(&repair);
        wait_for_error(&fixture.proxy, None).await;
    }

    let tables = fixture.testbed.execute_sql("SHOW TABLES");
    let copies = tables
        .lines()
        .map(|table| format!(r#"CREATE TABLE copy."{table}" SELECT * FROM "{table}";"#));
    let copy_grant = grant.replace("metastore", "copy");
    fixture
        .testbed
        .execute_sql(&format!("CREATE DATABASE copy; {} {copy_grant}", copies.collect::<String>()));
    let copy_url = url.replace("/metastore", "/copy");
    fixture.testbed.execute_sql(&format!("USE copy; {}", rename_uuid("guid", "other")));
    let proxy = fixture.testbed.start_proxy_with_database(&copy_url).await;
    wait_for_error(&proxy, Some("not the metastore's database")).await;
    fixture.testbed.execute_sql(&format!("USE copy; {}", rename_uuid("other", "guid")));
    wait_for_error(&proxy, None).await;
    let table = build_table(&fixture.testbed.warehouse, "db", "new", &[]);
    proxy.connect_client().call_ok("create_table", record! { 1: table }).await;
    assert_eq!(proxy.get_metric("database_in_force"), 0);
    wait_for_error(&proxy, Some("this is a copy")).await;
}
