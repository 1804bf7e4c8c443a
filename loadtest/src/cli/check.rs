//! `metafront-load check`.

use std::time::Duration;

use clap::Args;
use metafront::config::parse_duration;

use super::options::{Targets, get_default_thread_count, parse_nonzero_duration};
use super::output::{Output, Status};
use super::progress::run_with_progress;
use crate::check::ConsistencyCheck;
use crate::runtime::build_runtime;
use crate::{Control, Error, seed};

#[derive(Debug, Args)]
#[command(
    after_help = "Pass the metastore itself as the first --target: the other targets are compared with it."
)]
pub struct Options {
    /// A seeded database, in which the check creates and drops its tables
    #[arg(long, default_value = seed::DATABASE, value_name = "NAME")]
    database: String,
    /// How long writers and readers run
    #[arg(long, default_value = "20s", value_name = "TIME", value_parser = parse_nonzero_duration)]
    duration: Duration,
    /// Number of writers, each with its own table. Four cover every kind of write
    #[arg(long, default_value_t = 4, value_name = "N")]
    writers: u8,
    /// Number of readers per target
    #[arg(long, default_value_t = 2, value_name = "N")]
    readers: u8,
    /// Name or URI of a target that receives writes. Can be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    write_to: Vec<String>,
    /// Maximum allowed staleness of a read
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = parse_duration)]
    max_staleness: Duration,
    /// Count a write as lost if the first target does not return it within this time plus
    /// --max-staleness
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = parse_duration)]
    lost_after: Duration,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    output: Output,
}

impl Options {
    pub fn run(self) -> Result<Status, Error> {
        self.output.check_paths(None)?;
        let check = ConsistencyCheck {
            targets: self.targets.resolve_all()?,
            write_to: self.write_to,
            database: self.database.to_lowercase(),
            duration: self.duration,
            writers: self.writers.into(),
            readers: self.readers.into(),
            max_staleness: self.max_staleness,
            lost_after: self.lost_after,
        };
        let control = Control::default();
        let checking = run_with_progress(&control, check.run(&control));
        let (results, interrupted) =
            build_runtime(get_default_thread_count())?.block_on(checking)?;
        self.output.write_results(results, interrupted)
    }
}
