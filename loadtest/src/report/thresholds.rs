//! Limits that set the exit status.

use std::time::Duration;

use metafront::config::parse_duration;

use super::format::{format_milliseconds, format_number};
use crate::results::{Outcome, RuleResult};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Thresholds per target (exit status 1 if one fails)")]
pub struct Thresholds {
    /// Maximum p99 latency of all calls
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub max_p99: Option<Duration>,
    /// Maximum percentage of failed or missed calls, such as 0.1%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub max_errors: Option<f64>,
    /// Minimum number of calls per second
    #[arg(long, value_name = "CALLS")]
    pub min_rate: Option<f64>,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    // The percent sign is required, because 0.01 could be a fraction or a percentage.
    let number = text.trim().strip_suffix('%').or((text.trim() == "0").then_some("0"));
    let percent = number.and_then(|number| number.trim().parse().ok());
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or("expected a percentage from 0% to 100%, such as 0.1%".into())
}

impl Thresholds {
    /// `report` recognizes a saved rule result by its text. Rewording a rule here would list it
    /// twice for files from earlier releases.
    pub fn evaluate(&self, outcome: &Outcome) -> Vec<RuleResult> {
        let (total, mut rule_results) = (&outcome.total, Vec::new());
        let mut add = |rule: String, actual: String, passed| {
            rule_results.push(RuleResult {
                rule: format!("{}: {rule}", outcome.name),
                actual,
                passed,
            });
        };
        if total.errors == total.count {
            add("some call succeeds".into(), format!("none of {} did", total.count), false);
        }
        if let Some(search) = &outcome.search {
            let actual =
                search.highest_rate.map(|rate| format!("{} operations/s", format_number(rate)));
            let rule =
                format!("highest rate with p99 at most {}", format_milliseconds(search.p99_ms));
            add(rule, actual.clone().unwrap_or("none".into()), actual.is_some());
        }
        let operations: u64 = outcome.operations.iter().map(|row| row.count).sum();
        let calls_per_operation = (total.count / operations.max(1)).max(1);
        let missed = outcome.missed.saturating_mul(calls_per_operation);
        if let Some(limit) = self.max_p99.map(|limit| limit.as_secs_f64() * 1e3) {
            // Missed calls have no recorded latency, and count as slower than all others.
            let (actual, passed) = match missed.saturating_mul(99) > total.count {
                true => (format!("over 1% missed ({})", outcome.missed), false),
                false => (format_milliseconds(total.p99_ms), total.p99_ms <= limit),
            };
            add(format!("p99 at most {}", format_milliseconds(limit)), actual, passed);
        }
        if let Some(limit) = self.max_errors {
            let failed = total.errors.saturating_add(missed);
            let percent = 100.0 * failed as f64 / total.count.saturating_add(missed).max(1) as f64;
            add(
                format!("errors at most {limit}%"),
                format!("{percent:.3}% ({failed})"),
                percent <= limit,
            );
        }
        if let Some(limit) = self.min_rate {
            add(
                format!("at least {} calls/s", format_number(limit)),
                format_number(total.rate),
                total.rate >= limit,
            );
        }
        rule_results
    }
}
