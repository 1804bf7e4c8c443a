//! Compares a table or a database, as HMS returned it, with its rows. No I/O.
//!
//! Both sides are reduced to a digest of their values and the values' positions. The comparison
//! therefore does not depend on when the reply was fetched, and a field or row that the mapping
//! lacks makes it fail.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;
use parking_lot::Mutex;

use super::connection::{Parameter, Row};
use super::mapping::{Column, DATABASE, Layout, Mapping, TABLE};
use super::syntax::Syntax;
use crate::hms::Dialect;
use crate::thrift::{Kind, View};

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// The object in a cached reply.
#[derive(Debug)]
pub struct StoredObject {
    pub(super) is_table: bool,
    /// The values of `Mapping::name_columns`. Hive 2 has no catalog.
    names: Vec<String>,
    digest: u64,
    /// The values of `Mapping::id_columns` as last read, which let the query avoid joins.
    ids: Mutex<[i64; 4]>,
}

pub(super) enum Comparison {
    Equal,
    Different,
    /// The query used other ids than the object has. They are corrected now, so run it again.
    OutdatedIds,
}

impl StoredObject {
    pub fn from_table(table: View<'_>) -> Self {
        Self::new(true, table)
    }

    pub fn from_database(database: View<'_>) -> Self {
        Self::new(false, database)
    }

    fn new(is_table: bool, object: View<'_>) -> Self {
        let mapping = get_mapping(is_table);
        let names = mapping
            .name_columns
            .iter()
            .map_while(|(id, _)| object.field(*id)?.as_str().map(String::from));
        let fields = object.fields().filter(|field| !mapping.derived_fields.contains(&field.id));
        let digests = fields.map(|field| digest_view(&mut vec![field.id], "", field.value));
        Self {
            is_table,
            names: names.collect(),
            digest: digests.fold(0, u64::wrapping_add),
            ids: Mutex::default(),
        }
    }

    /// Whether both objects have the same stored values.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    pub(super) fn get_ids(&self) -> [i64; 4] {
        *self.ids.lock()
    }

    /// Returns the parameters of the statement that `build_query` returns.
    pub(super) fn list_parameters(&self, ids: [i64; 4], dialect: Dialect) -> Vec<Parameter<'_>> {
        list_parameters(self.is_table, &self.names, ids, dialect)
    }

    /// `rows` is the result of a query with `ids`.
    pub(super) fn compare_rows(&self, rows: &[Row], ids: [i64; 4], dialect: Dialect) -> Comparison {
        let (mapping, mut digest) = (get_mapping(self.is_table), 0u64);
        let mut add_value = |path: &[i16], key: &str, value: &Option<String>| {
            digest = digest
                .wrapping_add(value.as_deref().map_or(0, |value| digest_value(path, key, value)));
        };
        for row in rows {
            let (values, key) = (&row[2..], row[1].as_deref().unwrap_or_default());
            let Some(child) = row[0]
                .as_ref()
                .and_then(|index| mapping.children.get(index.parse::<usize>().ok()?))
            else {
                let (id_values, values) = values.split_at(mapping.id_columns.len());
                let actual_ids = std::array::from_fn(|index| {
                    id_values.get(index).and_then(|id| id.as_ref()?.parse().ok()).unwrap_or(NO_ID)
                });
                if actual_ids != ids {
                    *self.ids.lock() = actual_ids;
                    return Comparison::OutdatedIds;
                }
                list_columns(mapping, dialect)
                    .zip(values)
                    .for_each(|(column, value)| add_value(column.0, "", value));
                continue;
            };
            match (child.layout, &values[0]) {
                (Layout::Unmapped, _) | (_, None) => return Comparison::Different,
                (Layout::Map | Layout::List([_]), value) => add_value(child.path, key, value),
                (Layout::List(columns), _) => (1..)
                    .zip(&values[..columns.len()])
                    .for_each(|(id, value)| add_value(&[child.path, &[id]].concat(), key, value)),
            }
        }
        if digest == self.digest { Comparison::Equal } else { Comparison::Different }
    }
}

/// Stands for a NULL reference. No row has this id.
const NO_ID: i64 = -1;

fn get_mapping(is_table: bool) -> &'static Mapping {
    if is_table { &TABLE } else { &DATABASE }
}

fn list_columns(mapping: &Mapping, dialect: Dialect) -> impl Iterator<Item = &Column> {
    mapping.columns.iter().filter(move |column| column.1 <= dialect)
}

fn count_name_columns(mapping: &Mapping, dialect: Dialect) -> usize {
    mapping.name_columns.len() - usize::from(dialect == Dialect::Hive2)
}

pub(super) fn list_parameters(
    is_table: bool,
    names: &[String],
    ids: [i64; 4],
    dialect: Dialect,
) -> Vec<Parameter<'_>> {
    let mapping = get_mapping(is_table);
    let names = (0..count_name_columns(mapping, dialect))
        .map(|index| names.get(index).map_or("", String::as_str));
    names
        .map(Parameter::Text)
        .chain(mapping.children.iter().map(|child| Parameter::Id(ids[child.id_index])))
        .collect()
}

/// Returns one statement, and so one snapshot, with all of an object's rows. Each row has the index
/// of its child table, its list index or map key, and its values. The object's own row has NULL
/// for the first two, and then its ids and its columns.
pub(super) fn build_query(is_table: bool, syntax: &Syntax, dialect: Dialect) -> Arc<str> {
    let (mapping, mut placeholders) = (get_mapping(is_table), (1..).map(syntax.format_placeholder));
    let own_columns = mapping
        .id_columns
        .iter()
        .copied()
        .chain(list_columns(mapping, dialect).map(|column| column.2));
    let own_columns: Vec<_> =
        ["NULL", "NULL"].into_iter().chain(own_columns).map(String::from).collect();
    let format_select = |columns: &[String]| {
        let casts = columns.iter().map(|column| format!("CAST({column} AS {})", syntax.text_type));
        let padding = std::iter::repeat_n("NULL".to_owned(), own_columns.len() - columns.len());
        format!("SELECT {}", casts.chain(padding).collect::<Vec<_>>().join(", "))
    };
    let names =
        mapping.name_columns[..count_name_columns(mapping, dialect)].iter().zip(&mut placeholders);
    let conditions: Vec<_> =
        names.map(|((_, column), placeholder)| format!("{column} = {placeholder}")).collect();
    let mut sql = format!(
        "{} FROM {} WHERE {}",
        format_select(&own_columns),
        mapping.from,
        conditions.join(" AND ")
    );
    for ((index, child), placeholder) in mapping.children.iter().enumerate().zip(placeholders) {
        let names = match child.layout {
            Layout::Map => vec!["PARAM_KEY", "PARAM_VALUE"],
            Layout::List(columns) => [&["INTEGER_IDX"], columns].concat(),
            Layout::Unmapped => Vec::new(),
        };
        let columns: Vec<_> = [index.to_string()]
            .into_iter()
            .chain(names.iter().map(|name| format!("\"{name}\"")))
            .collect();
        sql += &format!(
            " UNION ALL {} FROM \"{}\" WHERE \"{}\" = {placeholder}",
            format_select(&columns),
            child.name,
            child.parent_column
        );
    }
    sql.into()
}

/// `key` is the value's list index or map key.
fn digest_value(path: &[i16], key: &str, value: &str) -> u64 {
    HASHER.hash_one((path, key, value))
}

fn digest_view(path: &mut Vec<i16>, key: &str, view: View<'_>) -> u64 {
    let mut digest = 0u64;
    match view.kind {
        Kind::Struct => {
            for field in view.fields() {
                path.push(field.id);
                digest = digest.wrapping_add(digest_view(path, key, field.value));
                path.pop();
            }
        }
        Kind::List | Kind::Set => {
            for (index, item) in view.items().enumerate() {
                digest = digest.wrapping_add(digest_view(path, &index.to_string(), item));
            }
        }
        Kind::Map => {
            for (key, value) in view.entries() {
                digest =
                    digest.wrapping_add(digest_view(path, key.as_str().unwrap_or_default(), value));
            }
        }
        _ => {
            let number =
                view.as_bool().map(i64::from).or(view.as_i64()).map(|number| number.to_string());
            // No column equals a value of any other type.
            digest = view
                .as_str()
                .or(number.as_deref())
                .map_or(1, |value| digest_value(path, key, value));
        }
    }
    digest
}
