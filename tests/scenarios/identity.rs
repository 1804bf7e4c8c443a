//! Users are isolated, and the proxy serves no user what HMS would deny to that user.

use metafront::record;
use metafront_test_support::fake_metastore::{Catalog, MemberState};

use crate::fixture::*;

const PRE_LISTENERS_KEY: &str = "hive.metastore.pre.event.listeners";

fn enable_authorization(hms: &mut Catalog) {
    hms.settings.insert(PRE_LISTENERS_KEY, Some("an.Authorizer".into()));
    hms.denied_users.insert("eve".into());
}

#[tokio::test(start_paused = true)]
async fn cache_hit_opens_no_upstream_connection() {
    let mut fixture = Fixture::new(SHORT_STALENESS_CONFIG).await;
    fixture.get_owner().await;
    let initial_count = fixture.hms.count_connections();
    for user in ["ann", "bob"] {
        assert_eq!(
            get_owner(&mut fixture.proxy.connect_client().with_user(user).await).await,
            "owner"
        );
    }
    assert_eq!(
        (fixture.hms.count_connections(), fixture.hms.count_calls("set_ugi")),
        (initial_count, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn call_runs_as_its_user_on_per_user_pooled_connection() {
    let mut fixture = Fixture::new("").await;
    let initial_count = fixture.hms.count_connections();
    for user in ["ann", "bob", "ann", "bob"] {
        fixture
            .proxy
            .connect_client()
            .with_user(user)
            .await
            .call_ok("alter_table", build_alter_owner_args(user))
            .await;
    }
    fixture.client.call_ok("alter_table", build_alter_owner_args("nobody")).await;
    let users: Vec<_> = fixture
        .hms
        .get_calls("alter_table")
        .into_iter()
        .map(|received| received.session.user.unwrap_or_default())
        .collect();
    assert_eq!(users, ["ann", "bob", "ann", "bob", ""]);
    assert_eq!(fixture.hms.count_connections(), initial_count + 3);
}

#[tokio::test(start_paused = true)]
async fn second_set_ugi_closes_connection() {
    let fixture = Fixture::new("").await;
    let mut client = fixture.proxy.connect_client().with_user("ann").await;
    let arguments = record! { 1: "root", 2: metafront::thrift::Value::List(vec![]) };
    assert!(client.try_call("set_ugi", arguments).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn session_settings_are_per_client_and_bypass_cache() {
    let mut fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    let mut configured_client = fixture.proxy.connect_client();
    fixture.get_owner().await;
    configured_client
        .call_ok("setMetaConf", record! { 1: "metastore.try.direct.sql", 2: "false" })
        .await;
    get_owner(&mut configured_client).await;
    fixture.client.call_ok("alter_table", build_alter_owner_args("etl")).await;
    assert_eq!(fixture.hms.get_calls("get_table_req")[1].session.settings.len(), 1);
    assert_eq!(fixture.hms.get_calls("alter_table")[0].session.settings.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn entry_cached_for_one_user_is_not_served_to_denied_user() {
    let setups: [fn(&mut Catalog); 4] = [
        enable_authorization,
        |hms| {
            hms.settings.insert(PRE_LISTENERS_KEY, None);
            hms.log.is_access_denied = true;
        },
        |hms| {
            drop(hms.settings.insert("hive.metastore.server.filter.enabled", Some("true".into())))
        },
        |hms| drop(hms.settings.insert("hive.metastore.filter.hook", Some("a.Hook".into()))),
    ];
    for (setup, config_toml) in
        setups.into_iter().flat_map(|setup| [(setup, ""), (setup, LONG_STALENESS_CONFIG)])
    {
        let mut fixture = Fixture::with_members(1, config_toml, setup).await;
        fixture.hms.lock_catalog().denied_users.insert("eve".into());
        fixture.add_partitions(1500).await;
        let (mut ann, mut eve) = (
            fixture.proxy.connect_client().with_user("ann").await,
            fixture.proxy.connect_client().with_user("eve").await,
        );
        let filter_args = record! { 1: "sales", 2: "orders", 3: "day >= \"00100\"", 4: -1i16 };
        for (method, arguments) in [
            ("get_table_req", build_get_table_args()),
            ("get_partitions", build_list_partitions_args()),
            ("get_partitions_by_filter", filter_args),
            ("get_partition_names", build_list_partitions_args()),
            ("get_partition", build_partition_args(1)),
        ] {
            assert!(ann.call(method, arguments.clone()).await.is_success());
            wait_until_idle().await;
            assert_eq!(
                eve.call(method, arguments).await.get_exception_message(),
                Some("permission denied"),
                "{method}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn shared_index_probes_authorization_on_each_read_so_revocation_is_immediate() {
    let mut fixture = Fixture::with_members(1, "", |hms| {
        enable_authorization(hms);
        hms.enable_notification_log();
    })
    .await;
    fixture.add_partitions(1500).await;
    fixture.proxy.warm("sales", "orders").await;
    let mut bob = fixture.proxy.connect_client().with_user("bob").await;
    assert_eq!(bob.get_partitions("sales", "orders").await.len(), 1500);
    let [probe] = &fixture.hms.get_calls("get_partitions")[..] else {
        panic!("expected exactly one authorization probe")
    };
    assert_eq!(
        (probe.session.user.as_deref(), probe.call.body().field(3).unwrap().as_i64()),
        (Some("bob"), Some(1))
    );

    fixture.hms.lock_catalog().denied_users.insert("bob".into());
    assert!(!bob.call("get_partitions", build_list_partitions_args()).await.is_success());
}

#[tokio::test(start_paused = true)]
async fn max_staleness_caches_authorization_until_grant_changes() {
    let mut fixture = Fixture::with_members(1, LONG_STALENESS_CONFIG, enable_authorization).await;
    let mut bob = fixture.proxy.connect_client().with_user("bob").await;
    get_owner(&mut bob).await;
    get_owner(&mut bob).await;
    assert_eq!(fixture.hms.count_calls("get_table_req"), 1);

    fixture.hms.lock_catalog().denied_users.insert("bob".into());
    fixture.hms.lock_catalog().stubbed_results.insert("revoke_role", true.into());
    fixture.client.call_ok("revoke_role", record! {}).await;
    assert!(!bob.has_table("sales", "orders").await);
}

#[tokio::test(start_paused = true)]
async fn authorization_enabled_by_member_restart_is_detected() {
    let fixture = Fixture::new(LONG_STALENESS_CONFIG).await;
    let mut eve = fixture.proxy.connect_client().with_user("eve").await;
    get_owner(&mut eve).await;
    fixture.hms.set_member_state(0, MemberState::Down);
    enable_authorization(&mut fixture.hms.lock_catalog());
    wait_until_idle().await;
    fixture.hms.set_member_state(0, MemberState::Up);
    advance_seconds(2).await;
    assert!(!eve.has_table("sales", "orders").await);
}

#[tokio::test(start_paused = true)]
async fn host_based_superuser_is_rejected_unless_listed_as_impersonator() {
    // The fake lets every user read its restricted notification log, which implies that the proxy's
    // host is among every user's proxy hosts.
    let enable_ranger: fn(&mut Catalog) = |hms| {
        drop(hms.settings.insert(PRE_LISTENERS_KEY, Some("a.HiveMetaStoreAuthorizer".into())))
    };
    for (impersonators, expected_access) in
        [("", [false; 3]), ("'ann'", [false, true, false]), ("'*'", [true, true, false])]
    {
        let fixture = Fixture::with_members(
            1,
            &format!("upstream.impersonators = [{impersonators}]"),
            enable_ranger,
        )
        .await;
        let connect_as = async |user| fixture.proxy.connect_client().with_user(user).await;
        let clients = [
            fixture.proxy.connect_client(),
            connect_as("ann").await,
            connect_as("metafront@x").await,
        ];
        for (mut client, is_allowed) in clients.into_iter().zip(expected_access) {
            assert_eq!(client.has_table("sales", "orders").await, is_allowed, "{impersonators}");
        }
    }
}
