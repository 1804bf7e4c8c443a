//! The command line.

mod check;
mod options;
mod output;
mod progress;
mod recording;
mod run;
mod seed;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use output::{Output, Status};

use crate::report::sanitize_line;
use crate::{Error, Results};

/// A load-test harness for the Hive Metastore and its proxies.
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Example:\n  metafront-load run --target thrift://hms1:9083 --preset read-only --duration 30s --html run.html"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Create or remove a test catalog in marked databases
    Seed(seed::Options),
    /// Run a load test against one or more targets
    Run(run::Options),
    /// Relay client traffic to a metastore, and record the calls with secrets masked
    Record(recording::RecordOptions),
    /// Replay a recording against one or more targets
    Replay(recording::ReplayOptions),
    /// Detect stale reads, mismatched replies, and lost or duplicate writes
    Check(check::Options),
    /// Print saved results, side by side if there are several files
    Report {
        /// Result files written by --json
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
}

pub fn main() -> ExitCode {
    // Each client needs a file descriptor. If this fails, the results report any exhaustion.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let status = match Cli::parse().command {
        Command::Seed(options) => options.run(),
        Command::Run(options) => options.run(),
        Command::Record(options) => options.run(),
        Command::Replay(options) => options.run(),
        Command::Check(options) => options.run(),
        Command::Report { files, output } => run_report(&files, &output),
    };
    let status = status.unwrap_or_else(|error| {
        eprintln!("metafront-load: {}", sanitize_line(&error.to_string()));
        Status::NotRun
    });
    ExitCode::from(status as u8)
}

fn run_report(files: &[PathBuf], output: &Output) -> Result<Status, Error> {
    files.iter().try_for_each(|file| output.check_paths(Some(file)))?;
    output.write_results(merge_results(files)?, false)
}

fn merge_results(files: &[PathBuf]) -> Result<Results, Error> {
    let mut merged = Results::read(&files[0])?;
    let prefix_target_names = |results: &mut Results, file: &PathBuf| {
        let stem = file.file_stem().unwrap_or_default().display();
        results
            .targets
            .iter_mut()
            .for_each(|outcome| outcome.name = format!("{stem}: {}", outcome.name));
    };
    if files.len() > 1 {
        prefix_target_names(&mut merged, &files[0]);
    }
    for file in &files[1..] {
        let mut results = Results::read(file)?;
        prefix_target_names(&mut results, file);
        if (&results.workload, &results.settings) != (&merged.workload, &merged.settings) {
            merged.notes.push(format!(
                "{} has a different workload or different settings.",
                file.display()
            ));
        }
        merged.interrupted |= results.interrupted;
        merged.targets.extend(results.targets);
        merged.notes.extend(results.notes);
        merged.rule_results.extend(results.rule_results);
    }
    Ok(merged)
}
