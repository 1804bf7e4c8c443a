//! The measurements of one command. These types are also the JSON file format, which every later
//! release must read: add fields with a default, and never rename or remove a JSON key.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;

const FORMAT: &str = "metafront-load results";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    pub format: String,
    pub version: u32,
    pub tool_version: String,
    /// The name of the scenario, the path of the recording, or `check`.
    pub workload: String,
    pub started: String,
    pub settings: BTreeMap<String, String>,
    pub interrupted: bool,
    pub notes: Vec<String>,
    pub targets: Vec<Outcome>,
    /// The results of the thresholds and of the rules of `check`.
    #[serde(rename = "verdicts")]
    pub rule_results: Vec<RuleResult>,
}

/// The measurements of one target.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub name: String,
    pub uris: String,
    pub encoding: String,
    /// Such as `plain` or `Kerberos over TLS`.
    pub security: String,
    /// The time under load.
    pub seconds: f64,
    /// The statistics of all calls.
    pub total: Row,
    pub methods: Vec<Row>,
    pub operations: Vec<Row>,
    pub timeline: Vec<Point>,
    pub errors: Vec<ErrorSummary>,
    /// The number of operations that were due and never started, or were aborted before a reply.
    pub missed: u64,
    /// The number of Iceberg commit attempts that conflicted with a concurrent commit.
    pub conflicts: u64,
    pub generator: Generator,
    pub notes: Vec<String>,
    pub search: Option<Search>,
    pub consistency: Option<Consistency>,
}

/// The statistics of one method or operation. Counts and latencies include failures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub name: String,
    pub count: u64,
    pub errors: u64,
    /// The count per second.
    pub rate: f64,
    /// The total size of the replies.
    pub bytes: u64,
    pub mean_ms: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
    /// Pairs of a quantile and its latency in milliseconds.
    pub distribution: Vec<(f64, f64)>,
}

/// The calls that completed in one interval of the timeline.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    pub start_s: f64,
    pub seconds: f64,
    pub calls: u64,
    pub errors: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorSummary {
    pub method: String,
    pub message: String,
    pub count: u64,
}

/// The utilization of the load generator.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Generator {
    /// The fraction of the time that its threads were busy.
    pub busy: f64,
    /// The p99 start delay of operations for which a connection was available.
    pub lag_p99_ms: f64,
    /// The fraction of operations that waited for a connection.
    pub queued: f64,
    #[serde(rename = "was_limit")]
    pub was_bottleneck: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub p99_ms: f64,
    /// In operations per second. `None` if no trial passed.
    pub highest_rate: Option<f64>,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub rate: f64,
    pub p99_ms: f64,
    pub errors: u64,
    #[serde(rename = "held")]
    pub passed: bool,
}

/// The findings of `check` for one endpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Consistency {
    pub reads: u64,
    pub stale_reads: u64,
    pub stale_p50_ms: f64,
    pub stale_max_ms: f64,
    pub compared: u64,
    /// Replies that differed from the first endpoint's or matched no write, and invalid writes that
    /// succeeded.
    #[serde(rename = "different")]
    pub mismatches: u64,
    pub writes: u64,
    pub lost_writes: u64,
    #[serde(rename = "doubled_writes")]
    pub duplicate_writes: u64,
    /// Descriptions of the first few violations.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleResult {
    pub rule: String,
    #[serde(rename = "found")]
    pub actual: String,
    pub passed: bool,
}

impl Results {
    pub(crate) fn new(workload: &str) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            tool_version: env!("CARGO_PKG_VERSION").into(),
            workload: workload.into(),
            started: format!("{:.0}", jiff::Timestamp::now()),
            ..Self::default()
        }
    }

    pub fn all_passed(&self) -> bool {
        self.rule_results.iter().all(|rule_result| rule_result.passed)
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|error| Error::for_file(path, error))?;
        let text = text.trim_start_matches('\u{feff}');
        FileHeader::check_format(text, FORMAT, VERSION)
            .map_err(|error| Error::for_file(path, error))?;
        serde_json::from_str(text).map_err(|error| Error::for_file(path, error))
    }
}

impl Outcome {
    pub fn find_method(&self, name: &str) -> Option<&Row> {
        self.methods.iter().find(|row| row.name == name)
    }
}

/// The fields that identify the format of a stored file.
#[derive(Serialize, Deserialize)]
pub(crate) struct FileHeader {
    pub format: String,
    pub version: u32,
}

impl FileHeader {
    pub fn check_format(json: &str, format: &str, max_version: u32) -> Result<(), String> {
        match serde_json::from_str::<Self>(json).ok().filter(|header| header.format == format) {
            None => Err(format!("not a complete {format} file")),
            Some(Self { version, .. }) if version > max_version => Err(format!(
                "format version {version} is newer than the supported version {max_version}: upgrade metafront-load"
            )),
            Some(_) => Ok(()),
        }
    }
}
