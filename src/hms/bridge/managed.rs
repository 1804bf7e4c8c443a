//! Hive 4 stores a managed table as an external one that it purges, and flags it as translated.
//! Spark checks only the type: it rejects truncating such a table, and loses its rows in a rename.

use crate::hms::fields::{serde, storage, table};
use crate::hms::name::split_catalog;
use crate::hms::{Class, Effect, Method, TableFieldIds, TableName};
use crate::thrift::{Message, Value, View};

const MANAGED: &str = "MANAGED_TABLE";
/// The serde parameter from which Spark reads a datasource table's directory, ignoring its
/// location.
const PATH: &str = "path";
const SERDE_PARAMETERS: [i16; 3] = [table::STORAGE, storage::SERDE, serde::PARAMETERS];

/// Returns which of Hive 4's two translation flags are set, or `None` unless Spark created `table`.
fn get_translation_flags(table: View<'_>) -> Option<[bool; 2]> {
    let parameters = table.field(table::PARAMETERS)?;
    parameters.get_map_value("spark.sql.create.version")?;
    let is_set =
        |key| parameters.get_map_value(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    Some(["TRANSLATED_TO_EXTERNAL", "external.table.purge"].map(is_set))
}

fn is_translated(table: View<'_>) -> bool {
    get_translation_flags(table) == Some([true; 2])
}

/// Returns a table or a list of tables with Spark's translated tables changed back to managed ones,
/// or `None` if there are none. They keep their flags, by which `Alter` recognizes them.
pub(super) fn restore_managed_tables(tables: View<'_>) -> Option<Value> {
    tables.iter_flattened().any(is_translated).then_some(())?;
    let restore_table = |view| {
        let mut table = Value::decode(view)?;
        if is_translated(view) {
            table.set_path(&[table::TYPE], MANAGED);
            table.set_entry(&[table::PARAMETERS], "EXTERNAL", None);
        }
        Some(table)
    };
    match tables.list_len() {
        Some(_) => tables.items().map(restore_table).collect::<Option<_>>().map(Value::List),
        None => restore_table(tables),
    }
}

/// A positional alter of a translated table.
pub struct Alter {
    /// The call, with the table as Hive 4 stores it.
    pub call: Message,
    /// The table's catalog and new name, if HMS will move its files and Spark cannot know where.
    pub moved_to: Option<(Option<String>, TableName)>,
}

impl Alter {
    pub fn from_call(call: &Message) -> Option<Self> {
        let Class::Write(&[Effect::AlterTable { ids, table: table_field, .. }]) =
            Method::from_name(call.name())?.class
        else {
            return None;
        };
        let new_table = ids.struct_path.is_empty().then(|| call.body().field(table_field))??;
        // An alter that turns purging off must not make the table a managed one.
        get_translation_flags(new_table).filter(|[was_translated, _]| *was_translated)?;
        let (catalog, _) = split_catalog(call.body().field(ids.database)?.as_str()?);
        let moved_to = TableFieldIds::new(&[], table::DATABASE, table::NAME)
            .parse_name(new_table)
            .filter(|new_name| Some(new_name) != ids.parse_name(call.body()).as_ref())
            .filter(|_| {
                is_translated(new_table)
                    && new_table
                        .get_path(&SERDE_PARAMETERS)
                        .and_then(|map| map.get_map_value(PATH))
                        .is_some()
            })
            .map(|name| (catalog.map(str::to_owned), name));
        if new_table.field(table::TYPE)?.as_str()? != MANAGED {
            return Some(Self { call: call.clone(), moved_to });
        }
        let mut arguments = Value::decode(call.body())?;
        arguments.set_path(&[table_field, table::TYPE], "EXTERNAL_TABLE");
        arguments.set_entry(&[table_field, table::PARAMETERS], "EXTERNAL", Some("TRUE"));
        Some(Self { call: call.with_name_and_body(call.name(), &arguments), moved_to })
    }
}

/// Returns a translated table with its `path` set to its location, or `None` if they are equal.
pub fn with_path_at_location(view: View<'_>) -> Option<Value> {
    let location = view.get_path(&[table::STORAGE, storage::LOCATION])?.as_str()?;
    view.get_path(&SERDE_PARAMETERS)?
        .get_map_value(PATH)
        .filter(|&path| path != location && is_translated(view))?;
    let mut table = Value::decode(view)?;
    table.set_entry(&SERDE_PARAMETERS, PATH, Some(location));
    Some(table)
}
