//! Scenarios: the TOML description of what simulated clients do.

mod catalog;
mod reads;
mod workload;
mod writes;

use std::path::Path;

pub(crate) use catalog::Catalog;
use metafront::config::{parse_toml, read_toml};
pub(crate) use reads::Selection;
use serde::Deserialize;
pub(crate) use workload::{SimulatedClient, Workload};

use crate::{Error, Pacing};

macro_rules! presets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*] };
}

/// The name and TOML text of each preset.
pub const PRESETS: [(&str, &str); 8] = presets![
    "read-only",
    "spark-queries",
    "spark-etl",
    "trino",
    "iceberg",
    "crawler",
    "stampede",
    "mixed"
];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub name: String,
    /// A `DB.TABLE` pattern. The default is all tables of the seeded databases.
    pub tables: Option<String>,
    /// The maximum number of tables that discovery samples.
    #[serde(default = "default_number::<_, 200>")]
    pub max_tables: usize,
    #[serde(default = "default_number::<_, 8>")]
    pub connections: usize,
    #[serde(default)]
    pub connection_per_call: bool,
    pub user: Option<String>,
    /// Operations per second. The default is a closed loop.
    pub rate: Option<f64>,
    pub ramp_to: Option<f64>,
    /// The Zipf exponent for selecting tables and partition values. 0 is uniform.
    #[serde(default)]
    pub skew: f64,
    #[serde(rename = "operation")]
    pub operations: Vec<Operation>,
}

/// A sequence of calls that one client sends for one table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub name: String,
    #[serde(default = "default_number::<_, 1>")]
    pub weight: u32,
    pub steps: Vec<Step>,
    /// The maximum number of values of the first partition key that a range covers.
    #[serde(default = "default_number::<_, 1>")]
    pub span: u16,
    /// The maximum number of partitions that a listing requests.
    pub limit: Option<i16>,
    /// Always selects the table with the most partitions.
    #[serde(default)]
    pub largest_table: bool,
}

fn default_number<T: From<u8>, const N: u8>() -> T {
    N.into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    GetAllDatabases,
    GetDatabase,
    GetAllTables,
    GetTableMeta,
    GetFunctions,
    GetTable,
    GetTableReq,
    GetTableObjectsByName,
    GetTableStatisticsReq,
    GetPartitionNames,
    GetPartitionNamesPs,
    GetPartitions,
    GetPartitionsByFilter,
    GetPartitionsByNames,
    GetPartitionsPsWithAuth,
    GetPartition,
    /// Requests the partition that `AddPartition` will add, and expects an exception.
    GetNewPartition,
    AddPartition,
    AlterPartition,
    DropPartition,
    AlterTable,
    IcebergCommit,
}

impl Step {
    pub fn is_write(self) -> bool {
        use Step::{AddPartition, AlterPartition, AlterTable, DropPartition, IcebergCommit};
        matches!(self, AddPartition | AlterPartition | DropPartition | AlterTable | IcebergCommit)
    }
}

impl Scenario {
    pub fn from_preset(name: &str) -> Result<Self, Error> {
        Self::parse(name, Self::get_preset_text(name)?)
    }

    pub fn get_preset_text(name: &str) -> Result<&'static str, Error> {
        let text =
            PRESETS.iter().find(|(known_names, _)| *known_names == name).map(|(_, text)| *text);
        let known_names = || PRESETS.map(|(name, _)| name).join(", ");
        text.ok_or_else(|| {
            Error::Input(format!("unknown preset {name:?}: choose from {}", known_names()))
        })
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        read_toml::<Self>(path)?.into_validated(&path.display().to_string())
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        parse_toml::<Self>(Path::new(name), text)?.into_validated(name)
    }

    fn into_validated(self, name: &str) -> Result<Self, Error> {
        self.validate().map_err(|error| Error::Input(format!("{name}: {error}")))?;
        Ok(Self { name: name.into(), ..self })
    }

    pub fn get_pacing(&self) -> Pacing {
        self.rate.map_or(Pacing::ClosedLoop, |from| Pacing::Rate {
            from,
            to: self.ramp_to.unwrap_or(from),
        })
    }

    fn validate(&self) -> Result<(), String> {
        if self.operations.iter().all(|operation| operation.weight == 0) {
            return Err("a scenario requires an [[operation]] with a weight above 0".into());
        }
        if !(0.0..=10.0).contains(&self.skew) {
            return Err("skew must be between 0 and 10".into());
        }
        if self.ramp_to.is_some() && self.rate.is_none() {
            return Err("ramp_to requires rate".into());
        }
        let validate = |operation: &Operation| {
            operation.validate().map_err(|error| format!("operation {:?} {error}", operation.name))
        };
        self.operations.iter().try_for_each(validate)
    }
}

impl Operation {
    fn validate(&self) -> Result<(), &'static str> {
        if self.steps.is_empty() {
            return Err("has no steps");
        }
        if self.span == 0 || self.limit.is_some_and(|limit| limit < 1) {
            return Err("requires span and limit to be at least 1");
        }
        let mut has_added = false;
        for step in &self.steps {
            match step {
                Step::AlterPartition | Step::DropPartition if !has_added => {
                    return Err(
                        "can alter or drop only a partition that it added in an earlier step",
                    );
                }
                Step::AddPartition | Step::DropPartition => has_added = *step == Step::AddPartition,
                _ => {}
            }
        }
        Ok(())
    }

    fn is_write(&self) -> bool {
        self.steps.iter().any(|step| step.is_write())
    }
}
