//! Printing and saving results, and the exit status.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::report::{self, Thresholds};
use crate::{Error, Results};

#[derive(Clone, Copy, Debug)]
pub enum Status {
    Passed = 0,
    Failed = 1,
    /// The status that clap uses for an invalid flag.
    NotRun = 2,
    Interrupted = 130,
}

/// Ignores errors, so that a closed pipe does not prevent the result files from being written.
pub fn write_stdout(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the results as a self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    pub thresholds: Thresholds,
}

impl Output {
    /// Fails before the run if an output path is not writable, or is the same file as `input` or as
    /// the other output.
    pub fn check_paths(&self, input: Option<&Path>) -> Result<(), Error> {
        let mut used_paths: Vec<_> =
            input.and_then(|path| path.canonicalize().ok()).into_iter().collect();
        for path in self.json.iter().chain(&self.html).filter(|path| !path.starts_with("/dev")) {
            let existed = path.symlink_metadata().is_ok();
            let opened = File::options().append(true).create(true).open(path);
            let canonical_path = opened
                .and_then(|_| path.canonicalize())
                .map_err(|error| Error::for_file(path, error))?;
            if !existed {
                std::fs::remove_file(path).map_err(|error| Error::for_file(path, error))?;
            }
            if used_paths.contains(&canonical_path) {
                return Err(Error::for_file(
                    path,
                    "the path is given twice, so one file would overwrite the other",
                ));
            }
            used_paths.push(canonical_path);
        }
        Ok(())
    }

    pub fn write_results(&self, mut results: Results, interrupted: bool) -> Result<Status, Error> {
        results.interrupted |= interrupted;
        for rule_result in
            results.targets.iter().flat_map(|outcome| self.thresholds.evaluate(outcome))
        {
            // Saved results may already contain this rule result.
            let is_same = |rule: &str| rule_result.rule.ends_with(rule);
            if !results
                .rule_results
                .iter()
                .any(|saved| is_same(&saved.rule) && saved.actual == rule_result.actual)
            {
                results.rule_results.push(rule_result);
            }
        }
        write_stdout(&report::render_text(&results));
        let save = |path: &Option<PathBuf>, contents: &dyn Fn() -> String| match path {
            Some(path) => {
                std::fs::write(path, contents()).map_err(|error| Error::for_file(path, error))
            }
            None => Ok(()),
        };
        let json = save(&self.json, &|| {
            serde_json::to_string(&results).expect("results are serializable") + "\n"
        });
        json.and(save(&self.html, &|| report::render_html(&results)))?;
        Ok(match results.all_passed() {
            _ if interrupted => Status::Interrupted,
            true => Status::Passed,
            false => Status::Failed,
        })
    }
}
