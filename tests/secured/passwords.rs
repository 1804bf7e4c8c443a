//! SASL PLAIN, and the errors of a SASL listener for invalid handshakes.

use metafront::security::{Acceptor, AcceptorSettings, Credential, Secret};
use metafront_test_support::Testbed;
use tokio::io::{AsyncWriteExt, duplex};

use crate::fixture::{LOAD_OPTIONS, PARTITION_COUNT, SecuredProxy, expect_error, run_hive_client};

#[tokio::test]
async fn passwords_are_authenticated_by_the_metastore() {
    let mut hms = Testbed::start("--hive 4.2 --db postgres --plain --tls");
    hms.run_command("load", LOAD_OPTIONS);
    let wrong_credential = Credential::Password { user: "alice", password: &Secret::new("guess") };
    let error = expect_error(hms.log_in(hms.members[0], "alice", wrong_credential).await);
    assert_eq!(error, "authentication failed: Error validating the login");

    let proxy = SecuredProxy::start(&hms, "cache.max_staleness = '10m'");
    let passwords = ["alice-password", "guess", "alice-password"];
    let logins = passwords.map(|password| format!("password alice {password}"));
    let expected_count = PARTITION_COUNT.to_string();
    assert_eq!(
        run_hive_client(&hms, proxy.address, &logins).await,
        [&expected_count, "failed", &expected_count]
    );
    let audit = proxy.stop_and_read_audit_log(&[
        passwords[0],
        passwords[1],
        hms.get_password("metafront").expose(),
    ]);
    assert!(audit.contains(&"- - login refused".into()), "{audit:?}");
    assert!(
        audit
            .iter()
            .any(|line| line.starts_with("alice password get_partitions") && line.ends_with("hit")),
        "{audit:?}"
    );
}

#[tokio::test]
async fn invalid_handshake_fails_with_a_specific_error() {
    let acceptor =
        Acceptor::new(&AcceptorSettings { passwords: true, ..Default::default() }).unwrap();
    let cases: [(&[u8], _); 9] = [
        (b"", "before the handshake began"),
        (b"\x80\x01\x00\x01", "hive.metastore.sasl.enabled"),
        (b"\x16\x03\x01", "received a TLS handshake"),
        (b"GET / HTTP/1.1", "not a SASL handshake"),
        (b"\x01\x7f\xff\xff\xff", "over the limit"),
        (b"\x01\0\0\0\x05PL", "during the handshake"),
        (b"\x01\0\0\0\x0aDIGEST-MD5\x02\0\0\0\0", "Unsupported mechanism type DIGEST-MD5"),
        (b"\x01\0\0\0\x03a\nb\x02\0\0\0\0", "Unsupported mechanism type a b"),
        (b"\x01\0\0\0\x05PLAIN\x05\0\0\0\x05\0bob\0", "lacks a user or a password"),
    ];
    for (handshake_bytes, expected) in cases {
        let (mut client_stream, server_stream) = duplex(1024);
        client_stream.write_all(handshake_bytes).await.unwrap();
        client_stream.shutdown().await.unwrap();
        let error = expect_error(acceptor.accept(server_stream).await);
        assert!(error.contains(expected), "{error}");
    }
}
