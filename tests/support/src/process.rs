//! The metafront binary as a child process, on ephemeral ports.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

pub struct ProxyProcess {
    pub address: SocketAddr,
    pub lean_address: SocketAddr,
    pub admin_address: SocketAddr,
    child: Child,
    log_lines: Receiver<String>,
}

impl ProxyProcess {
    pub fn start(binary: &str, flags: &[&str]) -> Self {
        Self::start_with(Command::new(binary), flags)
    }

    /// `command` runs the binary. `serve`, the listen addresses and `flags` are appended to it.
    pub fn start_with(mut command: Command, flags: &[&str]) -> Self {
        let listen_flags = ["--listen", "--lean-listen", "--admin"]
            .into_iter()
            .flat_map(|flag| [flag, "127.0.0.1:0"]);
        command
            .arg("serve")
            .args(listen_flags)
            .args(flags)
            .env_remove("RUST_LOG")
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (line_sender, log_lines) = channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|line| line_sender.send(line))
        });
        let line = log_lines
            .iter()
            .find(|line| line.contains("listening on"))
            .expect("the proxy exited before it logged its addresses");
        let mut addresses = line
            .split("://")
            .skip(1)
            .map(|suffix| suffix.split(',').next().unwrap().parse().unwrap());
        let mut next_address = || addresses.next().unwrap();
        Self {
            address: next_address(),
            lean_address: next_address(),
            admin_address: next_address(),
            child,
            log_lines,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Consumes log lines until one contains `text`, and returns that line.
    pub fn wait_for_log_line(&self, text: &str) -> String {
        let mut lines =
            std::iter::from_fn(|| self.log_lines.recv_timeout(Duration::from_mins(2)).ok());
        lines
            .find(|line| line.contains(text))
            .unwrap_or_else(|| panic!("the proxy exited or timed out before it logged {text:?}"))
    }

    /// Returns the log lines that have been received and not yet consumed.
    pub fn drain_log_lines(&self) -> impl Iterator<Item = String> {
        self.log_lines.try_iter()
    }

    /// Returns the status and body of `GET path` on the admin port.
    pub fn http_get(&self, path: &str) -> (u16, String) {
        self.send_http_request("GET", path, "")
    }

    pub fn warm(&self, table: &str) {
        let (status, body) = self.send_http_request(
            "POST",
            "/warm",
            &serde_json::json!({ "table": table }).to_string(),
        );
        assert_eq!(status, 200, "{body}");
    }

    pub fn send_http_request(&self, method: &str, path: &str, json: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.admin_address).unwrap();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", json.len());
        stream
            .write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{json}").as_bytes())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn get_metric(&self, series: &str) -> u64 {
        crate::sum_metric(&self.http_get("/metrics").1, series)
    }

    /// Returns `field` of `/proc/PID/status`, such as `VmRSS`, in bytes.
    pub fn get_memory_bytes(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        1024 * line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    }

    pub fn send_signal(&self, signal: &str) {
        crate::testbed::send_signal(self.pid(), signal);
    }

    /// Waits for the process to exit. Returns its status and the unconsumed log lines.
    pub fn wait_for_exit(mut self) -> (ExitStatus, Vec<String>) {
        (self.child.wait().unwrap(), self.log_lines.iter().collect())
    }
}

impl Drop for ProxyProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
