//! Tests of the `metafront` binary: flags, config files, logs, signals and the admin port.

mod admin;
mod doctor;
mod logs;
mod serving;
mod settings;

use std::net::SocketAddr;
use std::process::Command;

use metafront_test_support::ProxyProcess;
use metafront_test_support::fake_metastore::FakeMetastore;
use tokio::net::TcpSocket;

const METAFRONT: &str = env!("CARGO_BIN_EXE_metafront");

async fn start_proxy() -> (FakeMetastore, ProxyProcess) {
    start_proxy_with_config("").await
}

async fn start_proxy_with_config(settings: &str) -> (FakeMetastore, ProxyProcess) {
    let (hms, file) = (FakeMetastore::new(1), write_temp_file(settings));
    let upstream = format!("thrift://{}", hms.listen().await);
    let proxy =
        ProxyProcess::start(METAFRONT, &["--upstream", &upstream, "--config", get_path(&file)]);
    proxy.wait_for_log_line("Authorization: ");
    (hms, proxy)
}

fn write_temp_file(contents: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

fn get_path(file: &tempfile::NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// Returns an address that refuses connections while the socket is alive. The socket is bound but
/// does not listen, so a concurrent test cannot be assigned the same port.
fn reserve_closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Returns the exit code, and stdout followed by stderr.
fn run_cli(arguments: &[&str]) -> (i32, String) {
    run_cli_with_env(&[], arguments)
}

fn run_cli_with_env(environment: &[(&str, &str)], arguments: &[&str]) -> (i32, String) {
    let output =
        Command::new(METAFRONT).envs(environment.iter().copied()).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}
