//! Kerberos and delegation tokens, on upstream connections and from Hive's Java client.

use std::time::Duration;

use metafront::record;
use metafront::security::{
    Acceptor, AcceptorSettings, ConnectorSettings, Credential, KerberosLogin, Protection,
    SecurityConnector, SecurityError, Token,
};
use metafront_test_support::{BINARY, Client, ProxyProcess, Testbed, objects};
use strum::IntoEnumIterator;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::fixture::{
    LOAD_OPTIONS, METAFRONT, PARTITION_COUNT, SecuredProxy, connect_from_remote_address,
    connect_tcp, expect_error, get_audited_user, get_encoded_token, run_hive_client,
};

#[tokio::test]
async fn kerberos_and_tokens_work_at_qop_authentication() {
    check_protection_level("2.3", Protection::Authentication, "").await;
}

#[tokio::test]
async fn kerberos_and_tokens_work_at_qop_integrity() {
    check_protection_level("4.2", Protection::Integrity, "").await;
}

#[tokio::test]
async fn kerberos_and_tokens_work_at_qop_privacy() {
    check_protection_level("3.1", Protection::Privacy, "").await;
}

#[tokio::test]
async fn tls_lowers_qop_privacy_to_authentication() {
    check_protection_level("3.1", Protection::Privacy, "--tls").await;
}

async fn check_protection_level(
    default_version: &str,
    configured_level: Protection,
    options: &str,
) {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let tests_every_release = std::env::var_os("METAFRONT_EVERY_RELEASE").is_some();
    for hive in
        if tests_every_release { vec!["2.3", "3.1", "4.0", "4.2"] } else { vec![default_version] }
    {
        let mut hms = Testbed::start(&format!(
            "--hive {hive} --db postgres --audit --kerberos --protection {configured_level} {options}"
        ));
        hms.run_command("load", LOAD_OPTIONS);
        let level =
            if hms.has_feature("tls") { Protection::Authentication } else { configured_level };
        let mut trino = hms.connect_client_as(hms.members[0], "trino").await;
        let (valid_token, cancelled_token) = (
            get_encoded_token(&mut trino, "bob").await,
            get_encoded_token(&mut trino, "trino").await,
        );
        trino.call_ok("cancel_delegation_token", record! { 1: &*cancelled_token }).await;

        check_direct_logins(&hms, level, &valid_token, &cancelled_token).await;
        check_proxied_logins(&hms, level, &valid_token, &cancelled_token).await;
        check_mismatched_levels_fail(&hms, level, &valid_token).await;
    }
}

async fn check_direct_logins(
    hms: &Testbed,
    level: Protection,
    valid_token: &str,
    cancelled_token: &str,
) {
    let token = Token::parse(valid_token).unwrap();
    let identifier = &token.identifier;
    assert_eq!((&*identifier.owner, &*identifier.renewer), ("bob", "bob"));
    assert_eq!(identifier.real_user, hms.get_principal("trino"));
    assert_eq!(identifier.max_date.duration_since(identifier.issue_date).as_hours(), 7 * 24);

    let connector = SecurityConnector::new(&hms.build_connector_settings("alice")).unwrap();
    let logins =
        [(Credential::Kerberos, hms.get_principal("alice")), (Credential::Token(&token), "bob")];
    for (credential, user) in logins {
        let socket = connect_tcp(hms.members[0]).await;
        let stream = connector.connect(socket, "LOCALHOST", credential).await.unwrap();
        assert_eq!((stream.protection(), stream.has_buffered_input()), (Some(level), false));
        let mut client = Client::from_stream(stream, BINARY);
        assert_eq!(get_audited_user(hms, &mut client).await, user);
        assert_eq!(client.get_partitions("sales", "events").await.len(), PARTITION_COUNT);
    }

    let cancelled_token = Token::parse(cancelled_token).unwrap();
    let login_result =
        hms.log_in(hms.members[0], "alice", Credential::Token(&cancelled_token)).await;
    assert!(matches!(login_result, Err(SecurityError::AuthenticationFailed(_))));
}

async fn check_proxied_logins(
    hms: &Testbed,
    level: Protection,
    valid_token: &str,
    cancelled_token: &str,
) {
    let proxy = SecuredProxy::start(hms, "cache.max_staleness = '10m'");
    let alice = hms.get_principal("alice");
    let logins = [
        format!("keytab {alice} {}", hms.get_keytab("alice").display()),
        format!("token {valid_token}"),
        format!("token {cancelled_token}"),
    ];
    let expected_count = PARTITION_COUNT.to_string();
    assert_eq!(
        run_hive_client(hms, proxy.address, &logins).await,
        [&expected_count, &expected_count, "failed"]
    );

    let mut client = hms.connect_client_as(proxy.address, "alice").await.with_user("hive").await;
    assert_eq!(get_audited_user(hms, &mut client).await, alice);
    let token = Token::parse(valid_token).unwrap();
    let mut bob = hms.log_in(proxy.address, "bob", Credential::Token(&token)).await.unwrap();
    assert_eq!(get_audited_user(hms, &mut bob).await, "bob");

    // A write through the proxy is visible to the next read, even if its connection is tunneled.
    client.call_ok("get_all_databases", record! {}).await;
    bob.call_ok("create_database", record! { 1: objects::build_database("bobs") }).await;
    assert!(
        objects::get_strings(&client.call_ok("get_all_databases", record! {}).await)
            .contains(&"bobs")
    );

    let alice_token = client.call_ok("get_delegation_token", record! { 1: alice, 2: alice }).await;
    let parsed_token = Token::parse(alice_token.as_str().unwrap()).unwrap();
    // Renewal fails on Hive 2.3, which compares the renewer's short name with the full principal.
    for renewer in [&mut hms.connect_client_as(hms.members[0], "alice").await, &mut client] {
        let renewal =
            renewer.call("renew_delegation_token", record! { 1: alice_token.clone() }).await;
        assert_eq!(renewal.is_success(), !hms.version.starts_with('2'));
    }
    hms.log_in(proxy.address, "alice", Credential::Token(&parsed_token)).await.unwrap();
    client.call_ok("cancel_delegation_token", record! { 1: alice_token.clone() }).await;
    let login_result = hms.log_in(proxy.address, "alice", Credential::Token(&parsed_token)).await;
    assert!(matches!(login_result, Err(SecurityError::AuthenticationFailed(_))));

    // alice must not inherit the proxy's privilege to impersonate bob.
    assert!(
        !client.call("get_delegation_token", record! { 1: "bob", 2: "bob" }).await.is_success()
    );
    let mut trino = hms.connect_client_as(proxy.address, "trino").await;
    assert_eq!(
        Token::parse(&get_encoded_token(&mut trino, "bob").await).unwrap().identifier.owner,
        "bob"
    );

    drop(bob);
    check_host_privileges_are_not_inherited(hms, &proxy, level, &token).await;
    let audit = proxy.stop_and_read_audit_log(&[
        valid_token,
        cancelled_token,
        alice_token.as_str().unwrap(),
    ]);
    let has_record = |prefix: &str, suffix| {
        audit.iter().any(|line| line.starts_with(prefix) && line.ends_with(suffix))
    };
    assert!(
        has_record(&format!("{alice} kerberos get_partitions"), "miss")
            && has_record("- - login", "refused"),
        "{audit:?}"
    );
    match level {
        Protection::Authentication => {
            assert!(has_record("bob token get_partitions", "hit"), "{audit:?}")
        }
        _ => assert!(has_record("bob token login", "sealed"), "{audit:?}"),
    }
}

/// HMS lets trino impersonate other users on connections from 127.0.0.1, the proxy's address.
async fn check_host_privileges_are_not_inherited(
    hms: &Testbed,
    proxy: &SecuredProxy,
    level: Protection,
    bob_token: &Token,
) {
    let connect_as_trino = async |credential: Credential<'_>| {
        connect_from_remote_address(hms, proxy, "trino", credential).await
    };
    let mut kerberos_client = connect_as_trino(Credential::Kerberos).await;
    let trino_token =
        Token::parse(&get_encoded_token(&mut kerberos_client, "trino").await).unwrap();
    let mut token_client = connect_as_trino(Credential::Token(&trino_token)).await;
    let build_arguments = || record! { 1: "alice", 2: "alice" };
    let reply = kerberos_client.call("get_delegation_token", build_arguments()).await;
    assert!(reply.get_exception_message().unwrap().contains("upstream.impersonators"));
    let reply = token_client.try_call("get_delegation_token", build_arguments()).await;
    assert_eq!(
        reply.ok().map(|reply| reply.is_success()),
        (level == Protection::Authentication).then_some(false)
    );
    connect_as_trino(Credential::Token(bob_token)).await.call_ok("getName", record! {}).await;
}

#[tokio::test]
async fn tunnel_is_rejected_if_host_privileges_cannot_be_probed() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let hms = Testbed::start("--hive 2.3 --db postgres --kerberos --protection privacy");
    let mut trino = hms.connect_client_as(hms.members[0], "trino").await;
    for (settings, owner, is_accepted) in [
        ("", "bob", false),
        ("upstream.impersonators = ['trino']", "trino", true),
        ("upstream.impersonators = ['*']", "bob", true),
        ("upstream.impersonators = ['*']", "metafront", false),
    ] {
        let proxy = SecuredProxy::start(&hms, settings);
        let token = Token::parse(&get_encoded_token(&mut trino, owner).await).unwrap();
        let mut client =
            connect_from_remote_address(&hms, &proxy, owner, Credential::Token(&token)).await;
        let reply = client.try_call("getName", record! {}).await;
        assert_eq!(reply.is_ok(), is_accepted, "{owner} with {settings:?}");
    }
}

async fn check_mismatched_levels_fail(hms: &Testbed, level: Protection, token: &str) {
    if hms.has_feature("tls") {
        return;
    }
    let token = Token::parse(token).unwrap();
    for other_level in Protection::iter().filter(|&other_level| other_level != level) {
        let connector_settings = ConnectorSettings {
            protection: other_level.into(),
            ..hms.build_connector_settings("bob")
        };
        let connector = SecurityConnector::new(&connector_settings).unwrap();
        for credential in [Credential::Kerberos, Credential::Token(&token)] {
            let socket = connect_tcp(hms.members[0]).await;
            let error = expect_error(connector.connect(socket, Testbed::HOST, credential).await);
            assert!(error.contains(&format!("[{other_level}] and the other [{level}]")), "{error}");
        }
        // The metastore accepts this client's level, but `clients.protection` must also allow it.
        let format_setting = |level| format!("clients.protection = \"{level}\"");
        let proxy = SecuredProxy::start_with_config(
            &hms.build_proxy_config().replace(&format_setting(level), &format_setting(other_level)),
        );
        let error = expect_error(hms.log_in(proxy.address, "bob", Credential::Token(&token)).await);
        assert!(error.contains("no protection level in common"), "{error}");
    }
}

#[tokio::test]
async fn impersonation_requires_metastore_authorization() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let mut hms = Testbed::start(
        "--hive 2.3 --db postgres --audit --kerberos --core-set hadoop.proxyuser.metafront.users=alice",
    );
    let proxy = SecuredProxy::start(&hms, "");
    let reply = hms
        .connect_client_as(proxy.address, "bob")
        .await
        .call("get_all_databases", record! {})
        .await;
    assert!(reply.get_exception_message().unwrap().contains("hadoop.proxyuser.metafront"));
    assert!(
        Client::connect(proxy.address, BINARY).await.try_call("getName", record! {}).await.is_err()
    );

    let mut alice = hms.connect_client_as(proxy.address, "alice").await;
    get_audited_user(&hms, &mut alice).await;
    // A restart clears the metastore's in-memory token store.
    hms.run_command("restart", "");
    assert_eq!(get_audited_user(&hms, &mut alice).await, hms.get_principal("alice"));

    let (hive_site, uri) = (
        format!("{}/conf/hive-site.xml", hms.get_property("/dir")),
        format!("localhost:{}", hms.members[0].port()),
    );
    let settings = tempfile::NamedTempFile::new().unwrap();
    let proxy_settings = hms.build_proxy_config();
    let proxy_settings: Vec<_> =
        proxy_settings.lines().filter(|line| line.starts_with("upstream.kerberos")).collect();
    std::fs::write(&settings, proxy_settings.join("\n")).unwrap();
    let doctor = std::process::Command::new(METAFRONT)
        .args(["doctor", "--hive-site", &hive_site, "--upstream", &uri, "--config"])
        .arg(settings.path())
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&doctor.stdout);
    assert!(
        doctor.status.success()
            && stdout.contains("reached by Kerberos")
            && stdout.contains("DBTokenStore"),
        "{doctor:?}"
    );

    let proxy_without_kerberos = ProxyProcess::start(METAFRONT, &["--upstream", &uri]);
    proxy_without_kerberos.wait_for_log_line("if the metastore requires Kerberos");
}

#[tokio::test]
async fn tickets_are_renewed_and_invalid_tickets_fail() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let hms = Testbed::start("--hive 3.1 --db derby --audit --kerberos --ticket-lifetime 4");
    let connect = async |connector: &SecurityConnector, host| {
        connector.connect(connect_tcp(hms.members[0]).await, host, Credential::Kerberos).await
    };
    let build_connector = |login| {
        SecurityConnector::new(&ConnectorSettings { kerberos: Some(login), ..Default::default() })
    };
    let keytab = hms.get_keytab("metafront");
    let build_keytab_connector = |principal: &str| {
        build_connector(KerberosLogin {
            principal: Some(principal.into()),
            keytab: Some(keytab.clone()),
            hostname: Some(Testbed::HOST.into()),
            ..KerberosLogin::default()
        })
    };

    let error = expect_error(build_keytab_connector("alice"));
    assert!(error.contains("metafront.keytab") && error.contains("alice"), "{error}");
    let connector = build_keytab_connector("metafront/_HOST").unwrap();
    let error = expect_error(connect(&connector, "elsewhere").await);
    assert!(error.contains("hive/elsewhere") && error.contains("not found"), "{error}");

    let mut client_before_expiry =
        Client::from_stream(connect(&connector, Testbed::HOST).await.unwrap(), BINARY);
    check_ticket_replay_and_wrong_service_fail(&hms).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let mut client_after_expiry =
        Client::from_stream(connect(&connector, Testbed::HOST).await.unwrap(), BINARY);
    for client in [&mut client_before_expiry, &mut client_after_expiry] {
        assert_eq!(get_audited_user(&hms, client).await, hms.get_principal("metafront"));
    }

    let ticket_cache = Some(hms.get_property("/kerberos/ticket_caches/bob").into());
    let expired_connector =
        build_connector(KerberosLogin { ticket_cache, ..KerberosLogin::default() }).unwrap();
    let error = expect_error(connect(&expired_connector, Testbed::HOST).await);
    assert!(error.contains("expired"), "{error}");
}

async fn check_ticket_replay_and_wrong_service_fail(hms: &Testbed) {
    let alice = SecurityConnector::new(&hms.build_connector_settings("alice")).unwrap();
    let (client_stream, mut server_stream) = duplex(65_536);
    let mut handshake_bytes = Vec::with_capacity(65_536);
    tokio::select! {
        _ = alice.connect(client_stream, Testbed::HOST, Credential::Kerberos) => unreachable!(),
        read = server_stream.read_buf(&mut handshake_bytes) => read.unwrap(),
    };
    let replay_handshake = async |settings: &AcceptorSettings| {
        let (mut client_stream, server_stream) = duplex(65_536);
        client_stream.write_all(&handshake_bytes).await.unwrap();
        client_stream.shutdown().await.unwrap();
        expect_error(Acceptor::new(settings).unwrap().accept(server_stream).await)
    };

    let mut wrong_service_settings = hms.build_acceptor_settings();
    let service = wrong_service_settings.kerberos.as_mut().unwrap();
    (service.principal, service.keytab) = ("metafront/_HOST".into(), hms.get_keytab("metafront"));
    let error = replay_handshake(&wrong_service_settings).await;
    assert!(error.starts_with("Kerberos: ") && error.contains("hive/localhost"), "{error}");

    assert_eq!(
        replay_handshake(&hms.build_acceptor_settings()).await,
        SecurityError::Closed.to_string()
    );
    assert_eq!(
        replay_handshake(&hms.build_acceptor_settings()).await,
        "Kerberos: Request is a replay"
    );
}
