//! No cached method returns data that was cached for alice to bob, to whom HMS denies access.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use metafront::record;
use metafront::security::{Credential, Token};
use metafront::thrift::Value;
use metafront_test_support::reads::ReadArguments;
use metafront_test_support::{Client, Testbed, decode_body, objects};

use crate::fixture::{
    SecuredProxy, connect_from_remote_address, get_audited_user, get_encoded_token,
};

const SECRET_TABLE: ReadArguments = ReadArguments {
    database: "db",
    table: "secret",
    column: "id",
    partition: &[("k", "100")],
    filter: "k >= \"100\"",
};
const TEXT_EXPRESSION_OPTIONS: &str = "--set metastore.expression.proxy=org.apache.hadoop.hive.metastore.MsckPartitionExpressionProxy";

/// Creates `db.secret` as alice, and returns the path of its directory.
async fn create_secret_table(hms: &Testbed) -> String {
    let mut alice = hms.connect_client_as(hms.members[0], "alice").await;
    let table = objects::build_table(&hms.warehouse, "db", "secret", &[("k", "string")]);
    let partitions =
        (100..220).map(|number| objects::build_partition(&table, &[&number.to_string()]));
    let function =
        record! { 1: "f", 2: "db", 3: "a.F", 4: "alice", 5: 1, 7: 1, 8: Value::List(vec![]) };
    for (method, object) in [
        ("create_database", objects::build_database("db")),
        ("create_table", table.clone()),
        ("add_partitions", Value::list(partitions)),
        ("create_function", function),
        ("update_table_column_statistics", objects::build_statistics("db", "secret", None, 7)),
        (
            "update_partition_column_statistics",
            objects::build_statistics("db", "secret", Some("k=100"), 3),
        ),
    ] {
        alice.call_ok(method, record! { 1: object }).await;
    }
    objects::get_string(&table, &[7, 2]).trim_start_matches("file://").into()
}

/// Some methods return their lists in an undefined order.
fn sort_lists(reply: Value) -> Value {
    match reply {
        Value::List(mut items) => {
            items.sort();
            Value::List(items)
        }
        Value::Struct(fields) => {
            Value::Struct(fields.into_iter().map(|(id, value)| (id, sort_lists(value))).collect())
        }
        other => other,
    }
}

/// Returns the reply of each cached method, or `None` for an exception.
async fn collect_replies(client: &mut Client) -> Vec<(&'static str, Option<Value>)> {
    let mut replies = Vec::new();
    for (method, arguments) in SECRET_TABLE.build_read_calls() {
        let reply = client.call(method, arguments).await;
        replies.push((method, reply.is_success().then(|| sort_lists(decode_body(&reply)))));
    }
    replies
}

async fn assert_replies(client: &mut Client, expected: &[(&str, Option<Value>)], user_label: &str) {
    for ((method, actual), (_, expected)) in collect_replies(client).await.iter().zip(expected) {
        assert!(
            actual == expected,
            "{method} for {user_label}: proxy {actual:?}, HMS {expected:?}"
        );
    }
}

async fn assert_no_data_leak(hms: &Testbed, min_hidden_count: usize) {
    let collect_direct_replies =
        async |user| collect_replies(&mut hms.connect_client_as(hms.members[0], user).await).await;
    let (alice_replies, bob_replies) =
        (collect_direct_replies("alice").await, collect_direct_replies("bob").await);
    let hidden_count = alice_replies
        .iter()
        .zip(&bob_replies)
        .filter(|(alice_reply, bob_reply)| alice_reply != bob_reply)
        .count();
    let failed_methods: Vec<_> = alice_replies
        .iter()
        .filter(|(_, reply)| reply.is_none())
        .map(|(method, _)| *method)
        .collect();
    println!(
        "Hive {}: {hidden_count} of {} replies differ for bob; failed for alice: {failed_methods:?}",
        hms.version,
        alice_replies.len()
    );
    assert!(
        hidden_count >= min_hidden_count,
        "{hidden_count} replies differ, expected at least {min_hidden_count}"
    );
    let token =
        get_encoded_token(&mut hms.connect_client_as(hms.members[0], "bob").await, "bob").await;
    let token = Token::parse(&token).unwrap();

    for settings in ["", "cache.max_staleness = '10m'"] {
        let proxy = SecuredProxy::start(hms, &format!("upstream.hive4_bridge = false\n{settings}"));
        let mut alice = hms.connect_client_as(proxy.address, "alice").await;
        let mut kerberos_client =
            hms.connect_client_as(proxy.address, "bob").await.with_user("alice").await;
        let mut token_client =
            hms.log_in(proxy.address, "bob", Credential::Token(&token)).await.unwrap();
        for _ in 0..2 {
            assert_replies(&mut alice, &alice_replies, "alice").await;
            assert_replies(&mut kerberos_client, &bob_replies, "bob").await;
        }
        assert_replies(&mut token_client, &bob_replies, "bob's token").await;
        assert!(settings.is_empty() || proxy.get_metric("calls_total hit") > 40);
    }
}

#[tokio::test]
async fn storage_based_authorization_is_enforced_on_hive_3_1() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let hms = Testbed::start(
        "--hive 3.1 --db postgres --members 2 --log --audit --kerberos --token-store db --storage-authorization",
    );
    let directory = create_secret_table(&hms).await;
    let proxy = SecuredProxy::start(&hms, "upstream.balance = 'priority'");
    let (mut alice, mut bob) = (
        hms.connect_client_as(proxy.address, "alice").await,
        hms.connect_client_as(proxy.address, "bob").await,
    );
    proxy.warm("db.secret");
    // The read is repeated because it is forwarded whenever the log barrier times out.
    for _ in 0..20 {
        assert_eq!(bob.get_partitions("db", "secret").await.len(), 120);
    }
    assert!(
        proxy.get_metric("calls_total get_partitions hit") > 0
            && proxy.get_metric("log_in_force") == 1
    );

    set_permissions(directory, Permissions::from_mode(0o770)).unwrap();
    let build_arguments = || record! { 1: "db", 2: "secret", 3: -1i16 };
    assert!(!bob.call("get_partitions", build_arguments()).await.is_success());
    assert_no_data_leak(&hms, 12).await;

    hms.send_signal(0, "KILL");
    assert!(alice.call("get_partitions", build_arguments()).await.is_success());
    assert!(!bob.call("get_partitions", build_arguments()).await.is_success());
    assert_eq!(get_audited_user(&hms, &mut bob).await, hms.get_principal("bob"));
}

#[tokio::test]
async fn filter_hook_is_enforced_on_hive_4_2() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let hms = Testbed::start(&format!(
        "--hive 4.2 --db postgres --kerberos --filter-hook {TEXT_EXPRESSION_OPTIONS}"
    ));
    create_secret_table(&hms).await;
    assert_no_data_leak(&hms, 12).await;
}

#[tokio::test]
async fn storage_based_authorization_is_enforced_on_hive_4_2() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let hms = Testbed::start(&format!(
        "--hive 4.2 --db postgres --kerberos --storage-authorization {TEXT_EXPRESSION_OPTIONS}"
    ));
    set_permissions(create_secret_table(&hms).await, Permissions::from_mode(0o770)).unwrap();
    assert_no_data_leak(&hms, 12).await;
}

/// HMS grants trino superuser privileges on connections from 127.0.0.1, the proxy's address.
#[tokio::test]
async fn host_based_superuser_is_rejected_from_a_remote_address() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let hms = Testbed::start(
        "--hive 4.2 --db postgres --kerberos --set hive.metastore.pre.event.listeners=\
         org.apache.hadoop.hive.ql.security.authorization.plugin.metastore.HiveMetaStoreAuthorizer",
    );
    let is_allowed =
        async |client: &mut Client, method| client.call(method, record! {}).await.is_success();
    assert!(
        is_allowed(&mut hms.connect_client_as(hms.members[0], "trino").await, "get_role_names")
            .await
    );

    for (settings, is_impersonator) in [("", false), ("upstream.impersonators = ['trino']", true)] {
        let proxy = SecuredProxy::start(&hms, settings);
        let mut trino =
            connect_from_remote_address(&hms, &proxy, "trino", Credential::Kerberos).await;
        assert_eq!(is_allowed(&mut trino, "get_role_names").await, is_impersonator);
        let mut bob = connect_from_remote_address(&hms, &proxy, "bob", Credential::Kerberos).await;
        assert!(
            is_allowed(&mut bob, "get_all_databases").await
                && !is_allowed(&mut bob, "get_role_names").await
        );
    }
}
