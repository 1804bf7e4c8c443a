//! Real metastores, managed by the `tests/testbed/testbed` script.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use metafront::security::{
    AcceptorSettings, ConnectorSettings, Credential, KerberosLogin, KerberosService, NameRules,
    Protections, Secret, SecurityConnector, SecurityError, TlsClient, TlsServer,
};
use metafront::upstream::Tcp;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::{BINARY, Client, InProcessProxy};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed/testbed");
/// Environment variable that is set in the subprocess of `Testbed::rerun_in_subprocess`. Its value
/// is the path of that process's `krb5.conf`.
const SUBPROCESS_VARIABLE: &str = "METAFRONT_TEST_IN_SUBPROCESS";

/// Runs one command of the script, asserts that it succeeds, and returns its stdout.
pub fn run_testbed_command(arguments: &[&str]) -> String {
    let output = Command::new(SCRIPT).args(arguments).output().unwrap();
    assert!(
        output.status.success(),
        "testbed {arguments:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn send_signal(pid: u32, signal: &str) {
    let kill =
        Command::new("sh").args(["-c", "kill -s \"$0\" \"$1\"", signal, &pid.to_string()]).status();
    assert!(kill.unwrap().success());
}

/// Stops its servers when dropped, or when this process dies.
pub struct Testbed {
    pub members: Vec<SocketAddr>,
    pub warehouse: String,
    pub version: String,
    /// The JSON object that `testbed start` printed.
    pub description: Value,
    directory: String,
    pids: Vec<u32>,
    script: Child,
}

impl Testbed {
    /// `options` are the space-separated options of `testbed start`.
    pub fn start(options: &str) -> Self {
        let mut command = Command::new(SCRIPT);
        command.args(["start", "--attached"]).args(options.split_whitespace());
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(script.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let description: Value = serde_json::from_str(&line)
            .unwrap_or_else(|_| panic!("testbed start {options} printed no JSON description"));
        let to_string = |value: &Value| value.as_str().unwrap().to_owned();
        let parse_address = |uri| to_string(uri).trim_start_matches("thrift://").parse().unwrap();
        if let (Some(target_path), Some(krb5_conf)) =
            (std::env::var_os(SUBPROCESS_VARIABLE), description["kerberos"]["krb5_conf"].as_str())
        {
            std::fs::copy(krb5_conf, target_path).unwrap();
        }
        Self {
            members: description["uris"].as_array().unwrap().iter().map(parse_address).collect(),
            warehouse: to_string(&description["warehouse"]),
            version: to_string(&description["hive"]),
            directory: to_string(&description["dir"]),
            pids: parse_pids(&line),
            description,
            script,
        }
    }

    pub fn uris(&self) -> String {
        let host = if self.has_feature("kerberos") { Self::HOST } else { "127.0.0.1" };
        let format_uri = |member: &SocketAddr| format!("thrift://{host}:{}", member.port());
        self.members.iter().map(format_uri).collect::<Vec<_>>().join(",")
    }

    /// Runs `command`, which is `load` or `restart`, with the space-separated `options`.
    pub fn run_command(&mut self, command: &str, options: &str) {
        let arguments: Vec<_> =
            [command, &self.directory].into_iter().chain(options.split_whitespace()).collect();
        self.pids = parse_pids(&run_testbed_command(&arguments));
    }

    pub fn execute_sql(&self, statement: &str) -> String {
        run_testbed_command(&["sql", &self.directory, statement])
    }

    pub fn send_signal(&self, member: usize, signal: &str) {
        send_signal(self.pids[member], signal);
    }

    pub fn get_pid(&self, member: usize) -> u32 {
        self.pids[member]
    }

    pub async fn connect_client(&self) -> Client {
        Client::connect(self.members[0], BINARY).await
    }

    pub async fn start_proxy(&self, config_toml: &str) -> InProcessProxy {
        InProcessProxy::start(Arc::new(Tcp), &self.uris(), config_toml).await
    }

    /// Returns the database's JDBC URL, with the members' login.
    pub fn format_database_url(&self) -> String {
        let [url, user, password] =
            ["url", "user", "password"].map(|key| self.get_property(&format!("/database/{key}")));
        format!("{url}{}user={user}&password={password}", if url.contains('?') { '&' } else { '?' })
    }

    /// Returns once the proxy uses the database at `url`, or has failed to.
    pub async fn start_proxy_with_database(&self, url: &str) -> InProcessProxy {
        let proxy = self.start_proxy(&format!("database.url = {url:?}")).await;
        proxy.app.backend.validator.database.as_ref().unwrap().wait_for_attempt().await;
        proxy
    }
}

/// Accessors for secured testbeds. `docs/testbed.md` lists the names of the users and files.
impl Testbed {
    /// The host in the services' principals and in the server's certificate.
    pub const HOST: &str = "localhost";

    /// Reruns the current test in a subprocess and returns `true`. In that subprocess it returns
    /// `false`, and the realm is that of the most recently started testbed.
    ///
    /// The Kerberos library reads its KDC from the environment, so a test that logs in from the
    /// test process must begin with `if Testbed::rerun_in_subprocess() { return; }`.
    pub fn rerun_in_subprocess() -> bool {
        let Some((mut command, _directory)) = Self::build_subprocess_command() else {
            return false;
        };
        let test_name = std::thread::current().name().unwrap().to_owned();
        let output = command
            .args([&test_name, "--exact", "--include-ignored", "--nocapture"])
            .output()
            .unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        print!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success() && stdout.contains(" 1 passed"), "{test_name} failed");
        true
    }

    /// Returns a command that runs this executable with a private Kerberos environment, and a
    /// directory that must outlive it. Returns `None` in that subprocess.
    pub fn build_subprocess_command() -> Option<(Command, tempfile::TempDir)> {
        std::env::var_os(SUBPROCESS_VARIABLE).is_none().then(|| {
            let (mut command, directory) =
                (Command::new(std::env::current_exe().unwrap()), tempfile::tempdir().unwrap());
            command.envs(
                [SUBPROCESS_VARIABLE, "KRB5_CONFIG"]
                    .map(|name| (name, directory.path().join("krb5.conf"))),
            );
            command.env("KRB5RCACHEDIR", directory.path());
            (command, directory)
        })
    }

    /// Whether the testbed has `feature`, which is `kerberos`, `tls` or `passwords`.
    pub fn has_feature(&self, feature: &str) -> bool {
        self.description.get(feature).is_some()
    }

    /// Returns the string at the JSON `pointer` into `description`.
    pub fn get_property(&self, pointer: &str) -> &str {
        let property = self.description.pointer(pointer).and_then(Value::as_str);
        property.unwrap_or_else(|| panic!("the testbed description has no string at {pointer}"))
    }

    pub fn get_principal(&self, user: &str) -> &str {
        self.get_property(&format!("/kerberos/principals/{user}"))
    }

    pub fn get_keytab(&self, user: &str) -> PathBuf {
        self.get_property(&format!("/kerberos/keytabs/{user}")).into()
    }

    pub fn get_password(&self, user: &str) -> Secret {
        Secret::new(self.get_property(&format!("/passwords/{user}")))
    }

    /// `name` is a key of the `tls` description, such as `server_pem`.
    pub fn get_tls_file(&self, name: &str) -> PathBuf {
        self.get_property(&format!("/tls/{name}")).into()
    }

    /// Returns the log of `member`. With `--audit`, it has a line for each call.
    pub fn read_log(&self, member: usize) -> String {
        std::fs::read_to_string(Path::new(&self.directory).join(format!("member-{member}.log")))
            .unwrap()
    }

    fn get_protection(&self) -> Protections {
        let level = self.description.pointer("/kerberos/protection");
        level.map(|level| serde_json::from_value(level.clone()).unwrap()).unwrap_or_default()
    }

    /// Builds the settings for connecting to the members. `user` is the Kerberos login.
    pub fn build_connector_settings(&self, user: &str) -> ConnectorSettings {
        let tls = || TlsClient { ca: Some(self.get_tls_file("ca_pem")), ..TlsClient::default() };
        let login = || KerberosLogin {
            principal: Some(self.get_principal(user).into()),
            keytab: Some(self.get_keytab(user)),
            ..KerberosLogin::default()
        };
        ConnectorSettings {
            tls: self.has_feature("tls").then(tls),
            kerberos: self.has_feature("kerberos").then(login),
            protection: self.get_protection(),
        }
    }

    /// Builds the settings of a listener that a client of the members can use by changing only the
    /// port.
    pub fn build_acceptor_settings(&self) -> AcceptorSettings {
        let tls = || TlsServer {
            certificate: self.get_tls_file("server_pem"),
            key: Some(self.get_tls_file("server_key")),
            password: None,
            client_ca: None,
            client_ca_password: None,
        };
        let service = || KerberosService {
            principal: "hive/_HOST".into(),
            keytab: self.get_keytab("hive"),
            hostname: Some(Self::HOST.into()),
            auth_to_local: NameRules::default(),
            replay_cache: Some(Path::new(&self.directory).join("listener.rcache")),
        };
        AcceptorSettings {
            tls: self.has_feature("tls").then(tls),
            kerberos: self.has_feature("kerberos").then(service),
            tokens: None,
            passwords: self.has_feature("passwords"),
            protection: self.get_protection(),
        }
    }

    /// Connects to a member, or to a listener with the same security. `user` is the Kerberos login.
    pub async fn log_in(
        &self,
        address: SocketAddr,
        user: &str,
        credential: Credential<'_>,
    ) -> Result<Client, SecurityError> {
        let connector = SecurityConnector::new(&self.build_connector_settings(user))?;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Client::from_stream(connector.connect(socket, Self::HOST, credential).await?, BINARY))
    }

    /// Connects as `user` by Kerberos, or else by password, or else by `set_ugi`.
    pub async fn connect_client_as(&self, address: SocketAddr, user: &str) -> Client {
        if self.has_feature("kerberos") {
            self.log_in(address, user, Credential::Kerberos).await.unwrap()
        } else if self.has_feature("passwords") {
            let password = &self.get_password(user);
            self.log_in(address, user, Credential::Password { user, password }).await.unwrap()
        } else {
            self.log_in(address, user, Credential::None).await.unwrap().with_user(user).await
        }
    }
}

fn parse_pids(line: &str) -> Vec<u32> {
    serde_json::from_value(serde_json::from_str::<Value>(line).unwrap()["pids"].take()).unwrap()
}

impl Drop for Testbed {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}
