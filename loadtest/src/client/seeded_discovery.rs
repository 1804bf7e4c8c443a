//! Queries a target for the databases that `seed` created.

use std::sync::Arc;

use metafront::hms::TableName;
use metafront::hms::fields::{database, storage, table};
use metafront::record;
use metafront::thrift::Value;

use super::calls::{self, get_parameter, iter_strings};
use super::{Call, Connection, Endpoint, SEEDED_MARKER, SeededDatabases};
use crate::Error;

impl SeededDatabases {
    /// Returns the databases in `names` that are marked on every member. A call can name another
    /// catalog, so a database whose name also exists in another catalog is excluded.
    pub async fn discover(endpoint: &Endpoint, names: &[String]) -> Result<Self, Error> {
        let (mut names, mut seeded) = (names.to_vec(), Self::default());
        for member in endpoint.members() {
            let mut connection = member.connect().await?;
            seeded = Self::default();
            for name in names {
                if let Some(directories) = get_directories_if_marked(&mut connection, &name).await?
                {
                    seeded.directories.insert(name.clone(), directories);
                    seeded.find_tables_outside_directory(&mut connection, &name).await?;
                }
            }
            names = seeded.names().map(str::to_owned).collect();
        }
        Ok(seeded)
    }

    async fn find_tables_outside_directory(
        &mut self,
        connection: &mut Connection,
        database: &str,
    ) -> Result<(), Error> {
        const BATCH_SIZE: usize = 100;
        let table_names = connection.fetch_value(&calls::get_all_tables(database)).await?;
        for names in table_names.items().chunks(BATCH_SIZE) {
            let request = record! { 1: database, 2: Value::List(names.to_vec()) };
            let result =
                connection.fetch_value(&Call::new("get_table_objects_by_name", request)).await?;
            // `get_table_objects_by_name_req` wraps the list in a struct.
            for object in result.get_path(&[1]).unwrap_or(&result).items() {
                let text = |path: &[i16]| {
                    object.get_path(path).and_then(Value::as_str).unwrap_or_default()
                };
                let location = text(&[table::STORAGE, storage::LOCATION]);
                if !location.is_empty() && !self.contains_location(location) {
                    self.tables_outside_directory
                        .insert(TableName::new(database, text(&[table::NAME])));
                }
            }
        }
        Ok(())
    }

    pub async fn discover_all(endpoint: &Arc<Endpoint>) -> Result<Self, Error> {
        let names = endpoint.connect().await?.fetch_value(&calls::get_all_databases()).await?;
        Self::discover(endpoint, &iter_strings(&names).map(str::to_owned).collect::<Vec<_>>()).await
    }
}

async fn get_directories_if_marked(
    connection: &mut Connection,
    name: &str,
) -> Result<Option<Vec<String>>, Error> {
    const LOCATION_FIELDS: [i16; 2] = [3, 10];
    let Ok(object) = connection.try_fetch_value(&calls::get_database(name)).await? else {
        return Ok(None);
    };
    if get_parameter(&object, database::PARAMETERS, SEEDED_MARKER) != Some(name) {
        return Ok(None);
    }
    // Hive 2 has no catalogs, and replies with an exception.
    let catalogs = connection.try_fetch_value(&Call::new("get_catalogs", record! {})).await?.ok();
    let own_catalog = object.get_path(&[database::CATALOG]).and_then(Value::as_str);
    let catalogs =
        catalogs.iter().filter_map(|result| result.get_path(&[1])).flat_map(iter_strings);
    for catalog in catalogs.filter(|catalog| Some(*catalog) != own_catalog).collect::<Vec<_>>() {
        let lookup = calls::get_database(&format!("@{catalog}#{name}"));
        if connection.try_fetch_value(&lookup).await?.is_ok() {
            return Ok(None);
        }
    }
    let directories = LOCATION_FIELDS.iter().filter_map(|&id| object.get_path(&[id])?.as_str());
    Ok(Some(directories.filter(|uri| !uri.is_empty()).map(str::to_owned).collect()))
}
