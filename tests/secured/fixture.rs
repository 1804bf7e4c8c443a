//! A proxy process in front of a secured metastore, and helpers that run Java clients.

use std::net::SocketAddr;
use std::ops::Deref;

use metafront::record;
use metafront::security::{Credential, SecurityConnector, SecurityError};
use metafront_test_support::{BINARY, Client, ProxyProcess, Testbed, run_testbed_command};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::process::Command;

pub const METAFRONT: &str = env!("CARGO_BIN_EXE_metafront");
/// Makes the partition list of `sales.events` span several SASL frames.
pub const LOAD_OPTIONS: &str = "--days 20 --countries 25";
pub const PARTITION_COUNT: usize = 500;

pub async fn connect_tcp(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

/// Connects from 127.0.0.2, which the proxy treats as another host.
pub async fn connect_from_remote_address(
    hms: &Testbed,
    proxy: &SecuredProxy,
    user: &str,
    credential: Credential<'_>,
) -> Client {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
    let socket = socket.connect(proxy.address).await.unwrap();
    let connector = SecurityConnector::new(&hms.build_connector_settings(user)).unwrap();
    Client::from_stream(connector.connect(socket, Testbed::HOST, credential).await.unwrap(), BINARY)
}

pub async fn get_encoded_token(client: &mut Client, owner: &str) -> String {
    client
        .call_ok("get_delegation_token", record! { 1: owner, 2: owner })
        .await
        .as_str()
        .unwrap()
        .into()
}

pub fn expect_error<T>(result: Result<T, SecurityError>) -> String {
    result.err().expect("expected a SecurityError, but the operation succeeded").to_string()
}

/// Sends a call on `client`, and returns the user that the metastore's audit log records for it.
pub async fn get_audited_user(hms: &Testbed, client: &mut Client) -> String {
    let marker = format!("marker{}", fastrand::u64(..));
    client.call_ok("get_databases", record! { 1: &*marker }).await;
    let log: String = (0..hms.members.len()).map(|member| hms.read_log(member)).collect();
    let line = log.lines().find(|line| line.contains(&marker)).unwrap();
    line.split_once("ugi=").unwrap().1.split_whitespace().next().unwrap().into()
}

/// A process of the `metafront` binary, with the audit log enabled.
pub struct SecuredProxy {
    process: ProxyProcess,
    directory: tempfile::TempDir,
}

impl Deref for SecuredProxy {
    type Target = ProxyProcess;

    fn deref(&self) -> &ProxyProcess {
        &self.process
    }
}

impl SecuredProxy {
    pub fn start(hms: &Testbed, extra_config: &str) -> Self {
        Self::start_with_config(&format!("{}{extra_config}", hms.build_proxy_config()))
    }

    pub fn start_with_config(settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [config, audit] =
            ["metafront.toml", "audit.log"].map(|name| directory.path().join(name));
        std::fs::write(&config, format!("log.audit = {audit:?}\n{settings}")).unwrap();
        let process = ProxyProcess::start(METAFRONT, &["--config", config.to_str().unwrap()]);
        process.wait_for_log_line("Authorization: ");
        Self { process, directory }
    }

    /// Stops the proxy, and asserts that no admin endpoint or log contains any of `secrets`.
    /// Returns each audit record as "user login method outcome".
    pub fn stop_and_read_audit_log(self, secrets: &[&str]) -> Vec<String> {
        let admin_responses =
            ["/metrics", "/status"].map(|endpoint| self.http_get(endpoint).1).concat();
        self.send_signal("TERM");
        let (_, log) = self.process.wait_for_exit();
        let audit = std::fs::read_to_string(self.directory.path().join("audit.log")).unwrap();
        for output in [&admin_responses, &log.concat(), &audit] {
            for secret in secrets {
                assert!(!output.contains(secret), "the output contains a secret: {output}");
            }
        }
        let summarize_record = |line| {
            let record: Value = serde_json::from_str(line).unwrap();
            ["user", "login", "method", "outcome"]
                .map(|key| record[key].as_str().unwrap_or("-"))
                .join(" ")
        };
        audit.lines().map(summarize_record).collect()
    }
}

/// Runs `tests/secured/{program}.java` with the jars of `hive_version`, and returns the values of
/// its `result:` lines.
pub async fn run_java(
    hive_version: &str,
    conf_directory: &str,
    flags: &[&str],
    program: &str,
    arguments: &[String],
) -> Vec<String> {
    let [java_home, classpath] = ["java", "classpath"]
        .map(|command| run_testbed_command(&[command, "--hive", hive_version]));
    let temp_directory = tempfile::tempdir().unwrap();
    let output = Command::new(format!("{}/bin/java", java_home.trim()))
        .args(["-cp", &format!("{conf_directory}:{}", classpath.trim())])
        .arg("--add-opens=java.base/java.net=ALL-UNNAMED")
        .arg(format!("-Djava.io.tmpdir={}", temp_directory.path().display()))
        .args(flags)
        .arg(format!("{}/tests/secured/{program}.java", env!("CARGO_MANIFEST_DIR")))
        .args(arguments)
        .current_dir(&temp_directory)
        .output()
        .await
        .unwrap();
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success());
    let stdout = String::from_utf8_lossy(&output.stdout);
    stdout.lines().filter_map(|line| line.strip_prefix("result: ")).map(Into::into).collect()
}

/// Runs Hive's Java client with the metastore's configuration, once for each of `logins`.
pub async fn run_hive_client(hms: &Testbed, address: SocketAddr, logins: &[String]) -> Vec<String> {
    let mut arguments = vec![format!("hive.metastore.uris=thrift://localhost:{}", address.port())];
    if hms.has_feature("tls") {
        arguments
            .push(format!("hive.metastore.truststore.path={}", hms.get_property("/tls/ca_jks")));
        arguments.push(format!(
            "hive.metastore.truststore.password={}",
            hms.get_property("/tls/password")
        ));
    }
    arguments.extend_from_slice(logins);
    let flags = hms.description["kerberos"]["java_flags"].as_array().into_iter().flatten();
    let flags: Vec<_> = flags.map(|flag| flag.as_str().unwrap()).collect();
    let conf_directory = format!("{}/conf", hms.get_property("/dir"));
    run_java(&hms.version[..3], &conf_directory, &flags, "HiveClient", &arguments).await
}
