//! Creates a test catalog in marked databases, and removes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use jiff::ToSpan;
use metafront::hms::TableName;
use metafront::record;
use metafront::thrift::Value;
use parking_lot::Mutex;

use crate::Error;
use crate::client::calls::{self, iter_strings};
use crate::client::{
    Call, Connection, Endpoint, SEEDED_MARKER, SeededDatabases, Target, WriteFilter,
};

pub const DATABASE: &str = "metafront_load";

const FIRST_DAY: jiff::civil::Date = jiff::civil::date(2023, 1, 1);
const PARTITION_BATCH_SIZE: usize = 200;
const COLUMN_TYPES: [&str; 8] =
    ["bigint", "string", "double", "string", "int", "timestamp", "string", "boolean"];
const PARQUET: &str = "org.apache.hadoop.hive.ql.io.parquet";

/// The size of a catalog. Table counts are per database; column and partition counts are per table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CatalogSpec {
    pub databases: u32,
    pub tables: u32,
    pub iceberg_tables: u32,
    pub columns: u32,
    pub partitions: u32,
    /// The number of `country` values for each `event_date`.
    pub partitions_per_day: u32,
    /// The number of tables that are populated concurrently.
    pub connections: u32,
}

impl CatalogSpec {
    pub const TINY: Self = Self {
        databases: 1,
        tables: 3,
        iceberg_tables: 2,
        columns: 10,
        partitions: 20,
        partitions_per_day: 2,
        connections: 1,
    };

    pub const PRESETS: [(&str, Self); 5] = [
        ("tiny", Self::TINY),
        (
            "small",
            Self { tables: 10, columns: 20, partitions: 150, partitions_per_day: 5, ..Self::TINY },
        ),
        ("many-tables", Self { databases: 20, tables: 100, partitions: 10, ..Self::TINY }),
        (
            "wide",
            Self { tables: 1, columns: 1000, partitions: 365, partitions_per_day: 1, ..Self::TINY },
        ),
        (
            "reference",
            Self {
                tables: 1,
                columns: 20,
                partitions: 182_500,
                partitions_per_day: 500,
                ..Self::TINY
            },
        ),
    ];

    /// Returns the total number of tables and partitions.
    pub fn count_objects(&self) -> u64 {
        let partitioned = u64::from(self.tables) * (1 + u64::from(self.partitions));
        u64::from(self.databases).saturating_mul(partitioned + u64::from(self.iceberg_tables))
    }

    fn validate(&self) -> Result<(), &'static str> {
        if [self.databases, self.columns, self.partitions_per_day, self.connections].contains(&0) {
            return Err(
                "--databases, --columns, --partitions-per-day and --connections must be above 0",
            );
        }
        if self.partitions / self.partitions_per_day > 25_000 {
            return Err("--partitions spans more than 25,000 days: increase --partitions-per-day");
        }
        Ok(())
    }
}

/// Yields `stem`, `stem_1`, `stem_2` and so on, so that a larger catalog extends a smaller one.
fn generate_names(stem: &str, count: u32) -> impl Iterator<Item = String> + Send {
    (0..count).map(move |number| if number == 0 { stem.into() } else { format!("{stem}_{number}") })
}

/// Creates only the missing objects, so an interrupted run can be repeated. Calls `on_progress`
/// with each count of completed tables and partitions. Returns the database names.
pub async fn create_catalog(
    target: &Target,
    spec: &CatalogSpec,
    database: &str,
    on_progress: &(dyn Fn(u64) + Sync),
) -> Result<Vec<String>, Error> {
    spec.validate().map_err(|error| Error::Input(error.into()))?;
    let names: Vec<_> =
        generate_names(&normalize_database_name(database)?, spec.databases).collect();
    let endpoint = create_databases(&target.probe_endpoint().await?, &names).await?;
    let tables = names.iter().flat_map(|database| {
        let partitioned_tables = generate_names("events", spec.tables).map(|name| (name, false));
        let iceberg = generate_names("iceberg", spec.iceberg_tables).map(|name| (name, true));
        partitioned_tables
            .chain(iceberg)
            .map(|(name, is_iceberg)| (TableName::new(database, &name), is_iceberg))
    });
    let tables = Mutex::new(tables);
    let next_table = || tables.lock().next();
    try_join_all((0..spec.connections).map(async |_| {
        let mut connection = endpoint.connect().await?;
        while let Some((name, is_iceberg)) = next_table() {
            populate_table(&mut connection, &name, is_iceberg, spec, on_progress).await?;
        }
        Ok::<_, Error>(())
    }))
    .await?;
    drop(tables);
    Ok(names)
}

fn normalize_database_name(database: &str) -> Result<String, Error> {
    let is_valid =
        !database.is_empty() && database.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let build_error = || {
        Error::Input(format!(
            "database name {database:?} must consist of letters, digits and underscores"
        ))
    };
    is_valid.then(|| database.to_lowercase()).ok_or_else(build_error)
}

/// Returns an endpoint that may write to the databases. Creates none if any of `names` is an
/// existing database without the marker.
async fn create_databases(
    endpoint: &Arc<Endpoint>,
    names: &[String],
) -> Result<Arc<Endpoint>, Error> {
    let mut connection = endpoint
        .with_write_filter(WriteFilter::for_seeding(SeededDatabases::default()))
        .connect()
        .await?;
    let existing = connection.fetch_value(&calls::get_all_databases()).await?;
    let existing: BTreeSet<_> = iter_strings(&existing).collect();
    let (present, absent): (Vec<_>, Vec<_>) =
        names.iter().cloned().partition(|name| existing.contains(name.as_str()));
    require_seeded(endpoint, &present).await?;
    for name in absent.iter().map(String::as_str) {
        let description = "Created by metafront-load seed. It may be removed at any time.";
        let object = record! { 1: name, 2: description, 4: Value::map([(SEEDED_MARKER, name)]) };
        connection.fetch_value(&Call::new("create_database", record! { 1: object })).await?;
    }
    Ok(endpoint.with_write_filter(WriteFilter::for_seeded(require_seeded(endpoint, names).await?)))
}

async fn require_seeded(endpoint: &Endpoint, names: &[String]) -> Result<SeededDatabases, Error> {
    let seeded = SeededDatabases::discover(endpoint, names).await?;
    match names.iter().find(|name| !seeded.contains(name)) {
        None => Ok(seeded),
        Some(name) => Err(Error::Input(format!(
            "`seed` did not create the database {name} on {}, so it will not be modified",
            endpoint.target.name
        ))),
    }
}

/// Builds an external Parquet table without a location, so HMS uses the database's directory.
pub(crate) fn build_table(name: &TableName, columns: u32, keys: &[(&str, &str)]) -> Value {
    let column = |index: u32| {
        record! { 1: format!("column_{index:02}"), 2: COLUMN_TYPES[index as usize % COLUMN_TYPES.len()] }
    };
    let format = Value::map([("serialization.format", "1")]);
    let storage = record! {
        1: Value::list((0..columns).map(column)),
        3: format!("{PARQUET}.MapredParquetInputFormat"),
        4: format!("{PARQUET}.MapredParquetOutputFormat"),
        5: false,
        6: -1,
        7: record! { 2: format!("{PARQUET}.serde.ParquetHiveSerDe"), 3: format },
        8: Value::List(Vec::new()),
        9: Value::List(Vec::new()),
        10: Value::map::<&str, &str>([]),
    };
    record! {
        1: name.table.as_str(),
        2: name.database.as_str(),
        3: "metafront-load",
        7: storage,
        8: Value::list(keys.iter().map(|&(name, kind)| record! { 1: name, 2: kind })),
        9: Value::map([("EXTERNAL", "TRUE"), ("numRows", "0")]),
        12: "EXTERNAL_TABLE",
    }
}

async fn populate_table(
    connection: &mut Connection,
    name: &TableName,
    is_iceberg: bool,
    spec: &CatalogSpec,
    on_progress: &(dyn Fn(u64) + Sync),
) -> Result<(), Error> {
    let keys = [("event_date", "date"), ("country", "string")];
    let mut object = build_table(name, spec.columns, if is_iceberg { &[] } else { &keys });
    if is_iceberg {
        let parameters = metafront::hms::fields::table::PARAMETERS;
        calls::set_parameter(&mut object, parameters, "table_type", "ICEBERG");
        calls::set_parameter(&mut object, parameters, "metadata_location", "none.metadata.json");
    }
    match connection.try_fetch_value(&calls::get_table_req(name)).await? {
        Ok(result) => object = result.get_path(&[1]).cloned().unwrap_or(object),
        Err(_) => drop(
            connection
                .fetch_value(&Call::new("create_table", record! { 1: object.clone() }))
                .await?,
        ),
    }
    on_progress(1);
    if is_iceberg {
        return Ok(());
    }
    let present =
        connection.fetch_value(&calls::get_partition_names(name, calls::NO_LIMIT)).await?;
    let present: BTreeSet<_> = iter_strings(&present).collect();
    for start in (0..spec.partitions).step_by(PARTITION_BATCH_SIZE) {
        let numbers = start..spec.partitions.min(start.saturating_add(PARTITION_BATCH_SIZE as u32));
        let missing = numbers.clone().filter_map(|number| {
            let day = FIRST_DAY + i64::from(number / spec.partitions_per_day).days();
            let country = format!("C{:03}", number % spec.partitions_per_day);
            let is_new = !present.contains(format!("event_date={day}/country={country}").as_str());
            let values = Value::list([day.to_string(), country]);
            is_new.then(|| calls::build_partition(name, &object, values, number.into()))
        });
        let missing: Vec<_> = missing.collect();
        if !missing.is_empty() {
            connection.fetch_value(&calls::add_partitions(missing)).await?;
        }
        on_progress(numbers.len() as u64);
    }
    Ok(())
}

/// Drops the marked databases named `database` or `database_N`, and returns their names and
/// directories. Deleting the directories is opt-in because one may contain files that predate
/// `seed`.
pub async fn remove_catalog(
    target: &Target,
    database: &str,
    delete_directories: bool,
) -> Result<Vec<(String, String)>, Error> {
    let (stem, endpoint) = (normalize_database_name(database)?, target.probe_endpoint().await?);
    let all_databases = endpoint.connect().await?.fetch_value(&calls::get_all_databases()).await?;
    let is_numbered =
        |rest: &str| rest.strip_prefix('_').is_some_and(|suffix| suffix.parse::<u32>().is_ok());
    let matches_stem = |name: &&str| {
        name.strip_prefix(&stem).is_some_and(|rest| rest.is_empty() || is_numbered(rest))
    };
    let names: Vec<_> =
        iter_strings(&all_databases).filter(matches_stem).map(str::to_owned).collect();
    if names.contains(&stem) {
        require_seeded(&endpoint, &[stem]).await?;
    }
    let seeded = SeededDatabases::discover(&endpoint, &names).await?;
    let mut connection =
        endpoint.with_write_filter(WriteFilter::for_seeding(seeded.clone())).connect().await?;
    let mut removed = Vec::new();
    for name in seeded.names() {
        let arguments = record! { 1: name, 2: delete_directories, 3: true };
        connection.fetch_value(&Call::new("drop_database", arguments)).await?;
        removed.push((name.into(), seeded.get_directory(name).unwrap_or_default().into()));
    }
    Ok(removed)
}
