//! The audit log: one JSON line for each call. HMS's audit log does not record cache hits.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tracing::{error, info};

/// When the queue is full, a connection waits for the writer before it reads its next call.
const MAX_QUEUED_LINES: usize = 16_384;
/// The writer sleeps between batches, so that most calls do not have to wake its thread.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Serialize)]
pub struct AuditRecord<'a> {
    pub time: Timestamp,
    pub client: SocketAddr,
    pub user: Option<&'a str>,
    /// The mechanism that identified `user`.
    pub login: Option<&'a str>,
    pub method: &'a str,
    pub objects: Vec<String>,
    pub outcome: &'a str,
    /// Omitted if there was no reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

impl<'a> AuditRecord<'a> {
    pub fn new(client: SocketAddr, method: &'a str, outcome: &'a str) -> Self {
        Self {
            time: Timestamp::now(),
            client,
            user: None,
            login: None,
            method,
            objects: Vec::new(),
            outcome,
            exception: None,
            reason: None,
            seconds: None,
        }
    }
}

enum Command {
    Line(Vec<u8>),
    Reopen,
    /// The writer drops the sender after it has written all earlier lines.
    Flush(oneshot::Sender<()>),
}

pub struct AuditLog(mpsc::Sender<Command>);

impl AuditLog {
    pub fn open(path: &Path, lost_lines: metrics::Counter) -> io::Result<Self> {
        let writer = Writer {
            file: open_for_append(path)?,
            path: path.to_owned(),
            lost_lines,
            is_failing: false,
        };
        let (sender, commands) = mpsc::channel(MAX_QUEUED_LINES);
        std::thread::Builder::new().name("audit".into()).spawn(|| writer.run(commands))?;
        Ok(Self(sender))
    }

    pub async fn write(&self, record: &AuditRecord<'_>) {
        let mut line = Vec::with_capacity(256);
        serde_json::to_writer(&mut line, record).expect("every field is serializable as JSON");
        line.push(b'\n');
        let _ = self.0.send(Command::Line(line)).await;
    }

    /// Reopens the path, for log rotation.
    pub async fn reopen(&self) {
        let _ = self.0.send(Command::Reopen).await;
        self.flush().await;
    }

    pub async fn flush(&self) {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(Command::Flush(sender)).await;
        let _ = receiver.await;
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path);
    file.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

struct Writer {
    file: File,
    path: PathBuf,
    lost_lines: metrics::Counter,
    is_failing: bool,
}

impl Writer {
    fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let (mut batch, mut lines) = (Vec::new(), Vec::new());
        while commands.blocking_recv_many(&mut batch, MAX_QUEUED_LINES) > 0 {
            for command in batch.drain(..) {
                match command {
                    Command::Line(line) => lines.extend_from_slice(&line),
                    Command::Flush(_sender) => self.write_lines(&mut lines),
                    Command::Reopen => {
                        self.write_lines(&mut lines);
                        match open_for_append(&self.path) {
                            Ok(file) => self.file = file,
                            Err(error) => error!(
                                "cannot reopen log.audit, keeping the previous file: {error}"
                            ),
                        }
                    }
                }
            }
            self.write_lines(&mut lines);
            std::thread::sleep(BATCH_INTERVAL);
        }
    }

    fn write_lines(&mut self, lines: &mut Vec<u8>) {
        if lines.is_empty() {
            return;
        }
        let result = self.file.write_all(lines);
        if result.is_err() {
            self.lost_lines.increment(lines.iter().filter(|&&byte| byte == b'\n').count() as u64);
        }
        lines.clear();
        let path = self.path.display();
        match (std::mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => {
                error!("cannot write the audit log {path}, dropping lines: {error}")
            }
            (true, Ok(())) => info!("writes to the audit log {path} have resumed"),
            _ => {}
        }
    }
}
