//! `metafront-load record` and `metafront-load replay`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use metafront::config::parse_socket_address;

use super::options::{Targets, Threads, get_default_thread_count, parse_nonzero_duration};
use super::output::{Output, Status, write_stdout};
use super::progress::{StatusLine, run_with_progress};
use crate::recording::{Recorder, Replay, Summary};
use crate::report::{format_count, sanitize_line};
use crate::runtime::build_runtime;
use crate::{Control, Error};

#[derive(Debug, Args)]
#[command(mut_arg("user", |user| user.hide(true)))]
pub struct RecordOptions {
    /// Recording file to create. It must not exist
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Address on which to accept clients
    #[arg(long, default_value = "127.0.0.1:9085", value_name = "ADDRESS", value_parser = parse_socket_address)]
    listen: SocketAddr,
    /// Stop after this duration [default: until Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = parse_nonzero_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    targets: Targets,
}

impl RecordOptions {
    pub fn run(self) -> Result<Status, Error> {
        let (target, control) = (self.targets.resolve_single()?, Control::default());
        if target.user.is_some() {
            return Err(Error::Input(
                "record does not accept --user: each client sends its own set_ugi".into(),
            ));
        }
        let (summary, _) = build_runtime(get_default_thread_count())?.block_on(async {
            let recorder = Recorder::bind(self.listen, &target, &self.file).await?;
            if let Some(duration) = self.duration {
                let control = control.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(duration).await;
                    control.stop();
                });
            }
            let recording = async {
                eprintln!(
                    "Listening on thrift://{} for clients. Press Ctrl-C to stop.",
                    recorder.address()
                );
                let line = StatusLine::new("{wide_msg}", 0);
                recorder
                    .run(&control, |summary| line.show(&format_summary(summary).join(" ")))
                    .await
            };
            run_with_progress(&control, recording).await
        })?;
        format_summary(&summary)
            .iter()
            .for_each(|line| write_stdout(&(sanitize_line(line) + "\n")));
        Ok(Status::Passed)
    }
}

fn format_summary(summary: &Summary) -> Vec<String> {
    let [calls, masked] = [summary.calls, summary.masked].map(format_count);
    let mut lines = vec![format!("Recorded {calls} calls, {masked} with masked values.")];
    let dropped = summary.dropped.iter();
    lines.extend(
        dropped
            .map(|(reason, occurrences)| format!("Dropped {occurrences} connections: {reason}.")),
    );
    let unrecorded =
        summary.unrecorded.iter().map(|(method, occurrences)| format!("{occurrences} x {method}"));
    let unrecorded = unrecorded.collect::<Vec<_>>().join(", ");
    lines.extend(
        (!unrecorded.is_empty()).then(|| format!("Relayed but not recorded: {unrecorded}.")),
    );
    lines
}

#[derive(Debug, Args)]
pub struct ReplayOptions {
    /// A file written by `record`
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Speed factor: 2 replays twice as fast, and max replays without delays
    #[arg(long, default_value = "1", value_name = "FACTOR", value_parser = parse_speed)]
    speed: f64,
    /// Also send writes and drops to databases that `seed` did not create. This can destroy data
    #[arg(long)]
    write_outside_seeded_databases: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    output: Output,
}

fn parse_speed(text: &str) -> Result<f64, String> {
    let speed =
        if text == "max" { Some(f64::INFINITY) } else { text.trim_end_matches('x').parse().ok() };
    speed.filter(|&speed| speed > 0.0).ok_or("expected a factor above zero, or max".into())
}

impl ReplayOptions {
    pub fn run(self) -> Result<Status, Error> {
        self.output.check_paths(Some(&self.file))?;
        let replay = Replay {
            file: self.file,
            targets: self.targets.resolve_all()?,
            speed: Some(self.speed).filter(|speed| speed.is_finite()),
            write_anywhere: self.write_outside_seeded_databases,
        };
        let control = Control::default();
        let (results, interrupted) = build_runtime(self.threads.count)?
            .block_on(run_with_progress(&control, replay.run(&control)))?;
        self.output.write_results(results, interrupted)
    }
}
