//! `metafront-load seed`.

use clap::Args;

use super::options::Targets;
use super::output::{Status, write_stdout};
use super::progress::{StatusLine, run_with_progress};
use crate::report::{format_count, sanitize_line};
use crate::seed::{self, CatalogSpec};
use crate::{Control, Error, Target, block_on};

#[derive(Debug, Args)]
pub struct Options {
    /// Catalog size preset, which the flags below override
    #[arg(long, default_value = "small", value_parser = CatalogSpec::PRESETS.map(|(name, _)| name))]
    preset: String,
    /// Name of the first database. The others get the suffixes _1, _2 and so on
    #[arg(long, default_value = seed::DATABASE, value_name = "NAME")]
    database: String,
    /// Number of databases
    #[arg(long, value_name = "N")]
    databases: Option<u32>,
    /// Number of partitioned tables per database
    #[arg(long, value_name = "N")]
    tables: Option<u32>,
    /// Number of Iceberg tables per database
    #[arg(long, value_name = "N")]
    iceberg_tables: Option<u32>,
    /// Number of columns per table
    #[arg(long, value_name = "N")]
    columns: Option<u32>,
    /// Number of partitions per table
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// Number of values of the second partition key per date
    #[arg(long, value_name = "N")]
    partitions_per_day: Option<u32>,
    /// Number of tables to populate concurrently
    #[arg(long, value_name = "N")]
    connections: Option<u32>,
    /// Drop the seeded databases that --database names
    #[arg(long)]
    remove: bool,
    /// Also make the metastore delete the directories of those databases
    #[arg(long, requires = "remove")]
    delete_directories: bool,
    #[command(flatten)]
    targets: Targets,
}

impl Options {
    pub fn run(self) -> Result<Status, Error> {
        let target = self.targets.resolve_single()?;
        if self.remove { self.remove(&target) } else { self.create(&target) }
    }

    fn build_spec(&self) -> CatalogSpec {
        let preset = CatalogSpec::PRESETS.iter().find(|(name, _)| *name == self.preset);
        let (_, preset) = preset.expect("clap accepts only preset names");
        CatalogSpec {
            databases: self.databases.unwrap_or(preset.databases),
            tables: self.tables.unwrap_or(preset.tables),
            iceberg_tables: self.iceberg_tables.unwrap_or(preset.iceberg_tables),
            columns: self.columns.unwrap_or(preset.columns),
            partitions: self.partitions.unwrap_or(preset.partitions),
            partitions_per_day: self.partitions_per_day.unwrap_or(preset.partitions_per_day),
            connections: self.connections.unwrap_or(preset.connections),
        }
    }

    fn create(&self, target: &Target) -> Result<Status, Error> {
        let (spec, control) = (self.build_spec(), Control::default());
        let line = StatusLine::new("{bar:30} {msg}, {eta} left", spec.count_objects());
        let on_progress = |increment| {
            line.bar.inc(increment);
            let [done, total] = [line.bar.position(), spec.count_objects()].map(format_count);
            line.show(&format!("{done} of {total} tables and partitions"));
        };
        let creating = control.run_until_stopped(seed::create_catalog(
            target,
            &spec,
            &self.database,
            &on_progress,
        ));
        let (names, _) =
            block_on(run_with_progress(&control, async { creating.await.transpose() }))?;
        line.bar.finish_and_clear();
        let Some(names) = names else {
            write_stdout(
                "Interrupted. Repeat the command to resume, or add --remove to drop the databases.\n",
            );
            return Ok(Status::Interrupted);
        };
        let CatalogSpec { tables, iceberg_tables, partitions, .. } = spec;
        for name in names {
            write_stdout(&format!(
                "{name}: {tables} tables with {} partitions each, and {iceberg_tables} Iceberg tables\n",
                format_count(partitions.into())
            ));
        }
        Ok(Status::Passed)
    }

    fn remove(&self, target: &Target) -> Result<Status, Error> {
        let removed =
            block_on(seed::remove_catalog(target, &self.database, self.delete_directories))?;
        if removed.is_empty() {
            write_stdout("No seeded database matches --database.\n");
        }
        for (name, directory) in removed {
            let action = if self.delete_directories { "was deleted" } else { "was kept" };
            write_stdout(&format!(
                "Removed {name}. Its directory {} {action}.\n",
                sanitize_line(&directory)
            ));
        }
        Ok(Status::Passed)
    }
}
