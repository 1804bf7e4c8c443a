//! TLS: certificate and hostname verification, file formats and reloading.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use metafront::record;
use metafront::security::{
    Accepted, Acceptor, AcceptorSettings, ConnectorSettings, Credential, Secret, SecurityConnector,
    SecurityError, TlsClient, TlsServer,
};
use metafront_test_support::{BINARY, Client, Testbed, run_testbed_command};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::fixture::{SecuredProxy, connect_tcp, expect_error};

/// The cases share one test because they share one metastore.
#[tokio::test]
async fn tls_verifies_peers_and_loads_and_reloads_certificates() {
    let hms = Testbed::start("--hive 2.3 --db derby --tls");
    let files = TlsFiles { hms: &hms, temp_directory: tempfile::tempdir().unwrap() };
    check_server_certificate_verification(&files).await;
    check_self_signed_certificate(&files).await;
    check_client_certificate_verification(&files).await;
    check_invalid_file_errors(&files);
    check_suggested_jks_conversion(&files).await;
    check_reload_applies_only_valid_files(&files).await;
    check_certificate_reload_keeps_connections(&files).await;
}

async fn check_certificate_reload_keeps_connections(files: &TlsFiles<'_>) {
    let (hms, store) =
        (files.hms, files.write_file("renewed", files.read_testbed_file("server_p12")));
    let proxy = SecuredProxy::start_with_config(&format!(
        "upstream = {{ uris = '{}', tls.ca = {:?} }}\nclients.tls = {{ certificate = {store:?}, password = {:?} }}",
        hms.uris(),
        hms.get_tls_file("ca_pem"),
        hms.get_property("/tls/password"),
    ));
    let mut existing_client = hms.connect_client_as(proxy.address, "ann").await;
    files.write_file("renewed", files.read_testbed_file("self_signed_p12"));
    proxy.send_signal("HUP");
    proxy.wait_for_log_line("the configuration is reloaded");
    assert!(hms.log_in(proxy.address, "ann", Credential::None).await.is_err());
    let new_connector = build_connector(files.build_client_settings("self_signed_pem"));
    let new_stream = new_connector
        .connect(connect_tcp(proxy.address).await, "localhost", Credential::None)
        .await;
    for client in [&mut existing_client, &mut Client::from_stream(new_stream.unwrap(), BINARY)] {
        assert_eq!(client.call_ok("get_all_databases", record! {}).await.items().len(), 1);
    }
    proxy.stop_and_read_audit_log(&[hms.get_property("/tls/password")]);
}

struct TlsFiles<'a> {
    hms: &'a Testbed,
    temp_directory: tempfile::TempDir,
}

impl TlsFiles<'_> {
    fn get_password(&self) -> Option<Secret> {
        Some(Secret::new(self.hms.get_property("/tls/password")))
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.temp_directory.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    fn read_testbed_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.hms.get_tls_file(name)).unwrap()
    }

    fn build_server_settings(&self, certificate: impl AsRef<Path>) -> TlsServer {
        let (certificate, password) = (certificate.as_ref().into(), self.get_password());
        TlsServer { certificate, key: None, password, client_ca: None, client_ca_password: None }
    }

    fn build_client_settings(&self, name: &str) -> TlsClient {
        let ca = Some(self.hms.get_tls_file(name));
        TlsClient { ca, ca_password: self.get_password(), ..TlsClient::default() }
    }
}

fn build_acceptor(tls: TlsServer) -> Result<Acceptor, SecurityError> {
    Acceptor::new(&AcceptorSettings { tls: Some(tls), ..AcceptorSettings::default() })
}

fn build_connector(tls: TlsClient) -> SecurityConnector {
    SecurityConnector::new(&ConnectorSettings { tls: Some(tls), ..ConnectorSettings::default() })
        .unwrap()
}

/// Performs a handshake, and sends one byte from the server to the client. Returns the client's
/// error if both sides fail.
async fn run_handshake(
    server: &Acceptor,
    client: TlsClient,
    host: &str,
) -> Result<(), SecurityError> {
    let (client_stream, server_stream) = duplex(65_536);
    let server_task = async {
        let Accepted::Anonymous(mut stream) = server.accept(server_stream).await? else {
            unreachable!()
        };
        stream.write_u8(7).await?;
        stream.flush().await?;
        Ok(stream)
    };
    let client_task = async {
        let mut stream =
            build_connector(client).connect(client_stream, host, Credential::None).await?;
        assert_eq!((stream.read_u8().await?, stream.has_buffered_input()), (7, false));
        Ok(())
    };
    let (server_result, client_result): (Result<_, SecurityError>, Result<_, SecurityError>) =
        tokio::join!(server_task, client_task);
    client_result.and(server_result.map(drop))
}

async fn check_server_certificate_verification(files: &TlsFiles<'_>) {
    let connect = async |tls, host| {
        build_connector(tls)
            .connect(connect_tcp(files.hms.members[0]).await, host, Credential::None)
            .await
    };
    let with_server_name = TlsClient {
        server_name: Some("localhost".into()),
        ..files.build_client_settings("ca_pem")
    };
    for (tls, host) in [
        (files.build_client_settings("ca_pem"), "localhost"),
        (files.build_client_settings("ca_p12"), "127.0.0.1"),
        (with_server_name, "other"),
    ] {
        let mut client = Client::from_stream(connect(tls, host).await.unwrap(), BINARY);
        assert_eq!(client.call_ok("get_all_databases", record! {}).await.items().len(), 1);
    }
    let error = expect_error(connect(files.build_client_settings("ca_pem"), "other").await);
    assert!(error.contains("not valid for name \"other\""), "{error}");
    let error =
        expect_error(connect(files.build_client_settings("self_signed_pem"), "localhost").await);
    assert_eq!(error, "TLS: the peer's certificate is not from a trusted authority");
}

async fn check_self_signed_certificate(files: &TlsFiles<'_>) {
    let server =
        build_acceptor(files.build_server_settings(files.hms.get_tls_file("self_signed_p12")))
            .unwrap();
    run_handshake(&server, files.build_client_settings("self_signed_pem"), "localhost")
        .await
        .unwrap();
    let error = expect_error(
        run_handshake(&server, files.build_client_settings("self_signed_pem"), "other").await,
    );
    assert!(error.contains("not valid for name"), "{error}");
    assert!(
        run_handshake(&server, files.build_client_settings("ca_pem"), "localhost").await.is_err()
    );
}

async fn check_client_certificate_verification(files: &TlsFiles<'_>) {
    let get_path = |name| files.hms.get_tls_file(name);
    let client_ca = Some(get_path("ca_pem"));
    let server = build_acceptor(TlsServer {
        client_ca,
        ..files.build_server_settings(get_path("server_p12"))
    })
    .unwrap();
    let with_certificate = |certificate, key: Option<_>| TlsClient {
        certificate: Some(get_path(certificate)),
        key: key.map(get_path),
        password: files.get_password(),
        ..files.build_client_settings("ca_pem")
    };
    run_handshake(&server, with_certificate("client_pem", Some("client_key")), "localhost")
        .await
        .unwrap();
    run_handshake(&server, with_certificate("client_p12", None), "localhost").await.unwrap();
    for untrusted_client in
        [files.build_client_settings("ca_pem"), with_certificate("self_signed_p12", None)]
    {
        let error = expect_error(run_handshake(&server, untrusted_client, "localhost").await);
        assert!(error.starts_with("TLS: received fatal alert"), "{error}");
    }
}

fn check_invalid_file_errors(files: &TlsFiles<'_>) {
    let get_path = |name| files.hms.get_tls_file(name);
    let with_key =
        |key| TlsServer { key: Some(key), ..files.build_server_settings(get_path("server_pem")) };
    let with_password =
        |password| TlsServer { password, ..files.build_server_settings(get_path("server_p12")) };
    for (settings, expected) in [
        (
            files.build_server_settings(files.temp_directory.path().join("absent")),
            "absent: No such file",
        ),
        (files.build_server_settings(files.write_file("empty", "")), "empty: the file is empty"),
        (
            files.build_server_settings(files.write_file("notes", "hello")),
            "notes: the file is neither PEM nor PKCS#12",
        ),
        (
            files.build_server_settings(get_path("server_pem")),
            "server.pem: expected one private key, and found 0",
        ),
        (
            files.build_server_settings(get_path("ca_p12")),
            "ca.p12: the file contains no certificate with a key",
        ),
        (with_key(get_path("client_key")), "client.key: the key does not match"),
        (
            with_key(files.write_file("cut", &files.read_testbed_file("server_key")[..300])),
            "cut: a PEM section is",
        ),
        (with_password(None), "server.p12: this PKCS#12 store needs a password"),
        (with_password(Some(Secret::new("guess"))), "server.p12: the password is wrong"),
    ] {
        let error = expect_error(build_acceptor(settings));
        assert!(error.contains(expected), "{error}");
    }
}

async fn check_suggested_jks_conversion(files: &TlsFiles<'_>) {
    let store = files.write_file("it's a store.jks", files.read_testbed_file("server_jks"));
    let error = expect_error(build_acceptor(files.build_server_settings(&store)));
    let command = error.split_once("Convert it with: ").unwrap().1;
    let script = format!(r#""$0"/bin/{command} -srcstorepass "$1" -deststorepass "$1""#);
    let arguments = [
        "-c",
        &script,
        run_testbed_command(&["java"]).trim(),
        files.hms.get_property("/tls/password"),
    ]
    .map(String::from);
    assert!(Command::new("sh").args(arguments).output().unwrap().status.success());
    let server = build_acceptor(files.build_server_settings(store.with_extension("p12"))).unwrap();
    run_handshake(&server, files.build_client_settings("ca_pem"), "localhost").await.unwrap();
}

async fn check_reload_applies_only_valid_files(files: &TlsFiles<'_>) {
    let server = build_acceptor(files.build_server_settings(
        files.write_file("live", files.read_testbed_file("self_signed_p12")),
    ))
    .unwrap();
    files.write_file("live", files.read_testbed_file("server_key"));
    assert!(server.reload().is_err());
    run_handshake(&server, files.build_client_settings("self_signed_pem"), "localhost")
        .await
        .unwrap();

    // One file holds the certificate and the key, with a byte order mark and CRLF line endings.
    let combined_pem = String::from_utf8(
        [files.read_testbed_file("server_pem"), files.read_testbed_file("server_key")].concat(),
    );
    files.write_file("live", format!("\u{feff}{}", combined_pem.unwrap().replace('\n', "\r\n")));
    server.reload().unwrap();
    run_handshake(&server, files.build_client_settings("ca_pem"), "localhost").await.unwrap();
}
