//! The progress line and signal handling of a running command.

use std::io::IsTerminal;
use std::pin::pin;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use crate::Progress;
use crate::report::{format_count, format_milliseconds, format_number, sanitize_line};
use crate::{Control, Error};

/// How long calls in flight may continue after a signal. A second signal aborts them at once.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an abort may take before the command exits without results.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// A line that is redrawn on a terminal, and otherwise printed every `LOG_INTERVAL`.
pub struct StatusLine {
    pub bar: ProgressBar,
    logged_at: Mutex<Instant>,
}

impl StatusLine {
    pub fn new(template: &str, length: u64) -> Self {
        let style = ProgressStyle::with_template(template).expect("a valid template");
        Self { bar: ProgressBar::new(length).with_style(style), logged_at: Instant::now().into() }
    }

    pub fn show(&self, text: &str) {
        let mut logged_at = self.logged_at.lock();
        self.bar.set_message(sanitize_line(text));
        if !std::io::stderr().is_terminal() && logged_at.elapsed() >= LOG_INTERVAL {
            eprintln!("{}", sanitize_line(text));
            *logged_at = Instant::now();
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Runs `future`, shows its progress, and stops `control` on SIGINT or SIGTERM. Also returns
/// whether a signal arrived.
pub async fn run_with_progress<T>(
    control: &Control,
    future: impl Future<Output = Result<T, Error>>,
) -> Result<(T, bool), Error> {
    let listen =
        |kind| signal(kind).map_err(|error| Error::Input(format!("cannot catch signals: {error}")));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut wait_for_signal =
        async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
    let mut was_signalled = false;
    let stopping = async {
        wait_for_signal().await;
        was_signalled = true;
        control.stop();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, wait_for_signal()).await;
        control.abort();
        tokio::time::sleep(ABORT_TIMEOUT).await;
    };
    let value = tokio::select! {
        biased;
        () = stopping => Err(Error::Input(format!("interrupted, and a target did not reply within {ABORT_TIMEOUT:?}"))),
        value = pin!(future) => value,
        never = show_progress(control) => never,
    }?;
    Ok((value, was_signalled))
}

async fn show_progress<T>(control: &Control) -> T {
    let mut line = None;
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        let measured = control.get_progress().filter(|progress| progress.latest.seconds > 0.0);
        let Some(Progress { target, elapsed, latest, errors }) = measured else {
            continue;
        };
        line.get_or_insert_with(|| StatusLine::new("{wide_msg}", 0)).show(&format!(
            "{:>4} s  {target}  {} calls/s  p99 {}  {} errors",
            elapsed.as_secs(),
            format_number(latest.calls as f64 / latest.seconds),
            format_milliseconds(latest.p99_ms),
            format_count(errors),
        ));
    }
}
