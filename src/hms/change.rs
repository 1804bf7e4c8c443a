//! What a write may have changed, parsed from its arguments.

use std::collections::BTreeMap;

use super::fields::{partition, table};
use super::method::EmptyListEffect;
use super::name::{normalize_database, trim};
use super::table_definition::hash_layout;
use super::{Effect, PartitionKey, PartitionOperation, TableFieldIds, TableName, partition_name};
use crate::thrift::{Path, View};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Everything,
    /// Any object that is not a partition.
    AllExceptPartitions,
    Database {
        name: String,
        contents: bool,
    },
    Functions,
    Privileges,
    Table(TableName, TableChange),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableChange {
    /// The table's own object, statistics or constraints, and no partition.
    Object,
    /// The table's object was replaced. Its partitions are unchanged if `layout_hash` is.
    Replaced {
        layout_hash: u64,
    },
    Whole,
    /// These partitions were added, changed or dropped.
    Partitions(Vec<WrittenPartition>),
    SomeDropped,
    AnyPartition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrittenPartition {
    pub reference: PartitionRef,
    /// The write cannot have created the partition. If the table has no such name, the write
    /// changed a partition whose name the database's collation or the log's character set alters.
    pub must_exist: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionRef {
    Values(Vec<String>),
    Name(String),
    /// Values by key name.
    Spec(BTreeMap<String, String>),
}

impl PartitionRef {
    /// Returns the partition's name as HMS lists it, or `None` if HMS might resolve the reference
    /// to another partition: it reorders keys, and some databases ignore trailing spaces.
    pub fn to_listed_name(&self, keys: &[PartitionKey]) -> Option<String> {
        let name = match self {
            Self::Values(values) => {
                partition_name::compose(keys, values.iter().map(String::as_str))?
            }
            Self::Name(name) => name.clone(),
            Self::Spec(spec) => {
                let find_entry = |key: &PartitionKey| {
                    spec.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key.name))
                };
                partition_name::compose(
                    keys,
                    keys.iter().map_while(find_entry).map(|(_, value)| value.as_str()),
                )?
            }
        };
        let is_canonical =
            |value: &&str| trim(value) == *value && partition_name::unescape(value).is_some();
        let is_unambiguous = partition_name::split(keys, &name)?.iter().all(is_canonical);
        is_unambiguous.then_some(name)
    }

    /// Returns `None` for a malformed name, and for a spec, whose order depends on the table.
    pub fn to_values(&self) -> Option<Vec<String>> {
        match self {
            Self::Values(values) => Some(values.clone()),
            Self::Name(name) => name
                .split('/')
                .map(|pair| Some(partition_name::unescape(pair.split_once('=')?.1)?.into()))
                .collect(),
            Self::Spec(_) => None,
        }
    }
}

impl Change {
    /// Returns `Everything` if the target of the write cannot be parsed.
    pub fn from_call(effects: &[Effect], arguments: View<'_>) -> Vec<Self> {
        let mut changes = ChangeCollector(Vec::new());
        match effects.iter().try_for_each(|&effect| changes.collect_effect(effect, arguments)) {
            Some(()) => changes.0,
            None => vec![Self::Everything],
        }
    }

    pub fn from_database(raw_name: &str, contents: bool) -> Self {
        Self::Database { name: normalize_database(raw_name), contents }
    }

    /// Appends this change, merging it into the last one if both name the same table.
    pub fn append_to(self, changes: &mut Vec<Self>) {
        match (changes.last_mut(), self) {
            (
                Some(Self::Table(last, TableChange::Partitions(merged))),
                Self::Table(name, TableChange::Partitions(added)),
            ) if *last == name => {
                merged.extend(added);
            }
            (Some(last), change) if *last == change => {}
            (_, change) => changes.push(change),
        }
    }
}

struct ChangeCollector(Vec<Change>);

impl ChangeCollector {
    fn collect_effect(&mut self, effect: Effect, arguments: View<'_>) -> Option<()> {
        let parse_database = |path, contents| {
            Some(Change::from_database(arguments.get_path(path)?.as_str()?, contents))
        };
        match effect {
            Effect::Everything => self.0.push(Change::Everything),
            Effect::EverythingIf(path) => {
                self.0.extend(arguments.get_path(path).map(|_| Change::Everything))
            }
            Effect::Database(path) => self.0.push(parse_database(path, false)?),
            Effect::WholeDatabase(path) => self.0.push(parse_database(path, true)?),
            Effect::Functions => self.0.push(Change::Functions),
            Effect::Privileges => self.0.push(Change::Privileges),
            Effect::Table(ids) => {
                self.collect_tables(ids, arguments, |_| Some(TableChange::Object))?
            }
            Effect::WholeTable(ids) => {
                self.collect_tables(ids, arguments, |_| Some(TableChange::Whole))?
            }
            Effect::AlterTable { ids, table, cascade, context } => {
                let parent = arguments.get_path(ids.struct_path)?;
                let new_table = parent.field(table)?;
                let old_name = ids.parse_name(parent)?;
                let new_name =
                    TableFieldIds::new(&[], table::DATABASE, table::NAME).parse_name(new_table)?;
                let cascades = cascade.and_then(|id| parent.field(id)?.as_bool()) == Some(true)
                    || context
                        .and_then(|id| parent.get_path(&[id, 1])?.get_map_value("CASCADE"))
                        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
                if cascades || new_name != old_name {
                    self.push_table(old_name, TableChange::Whole);
                    self.push_table(new_name, TableChange::Whole);
                } else {
                    self.push_table(
                        old_name,
                        TableChange::Replaced { layout_hash: hash_layout(new_table) },
                    );
                }
            }
            Effect::Partitions { ids, values, names, if_empty, operation } => {
                let must_exist =
                    matches!(operation, PartitionOperation::Update | PartitionOperation::Alter);
                self.collect_tables(ids, arguments, |parent| {
                    parse_listed_partitions(parent, values, names, if_empty, must_exist)
                })?;
            }
        }
        Some(())
    }

    fn collect_tables(
        &mut self,
        ids: TableFieldIds,
        arguments: View<'_>,
        parse_change: impl Fn(View<'_>) -> Option<TableChange>,
    ) -> Option<()> {
        let mut is_parsed = true;
        arguments.visit_path(ids.struct_path, &mut |value| {
            for parent in value.iter_flattened() {
                match ids.parse_name(parent).zip(parse_change(parent)) {
                    Some((name, table_change)) => self.push_table(name, table_change),
                    None => is_parsed = false,
                }
            }
        });
        is_parsed.then_some(())
    }

    fn push_table(&mut self, name: TableName, table_change: TableChange) {
        Change::Table(name, table_change).append_to(&mut self.0);
    }
}

fn parse_listed_partitions(
    parent: View<'_>,
    values: &[Path],
    names: &[Path],
    if_empty: EmptyListEffect,
    must_exist: bool,
) -> Option<TableChange> {
    let mut listed = Vec::new();
    for path in values {
        parent.visit_path(path, &mut |list| {
            let values =
                list.to_str_list().map(|texts| texts.into_iter().map(str::to_owned).collect());
            listed.push(values.map(PartitionRef::Values));
        });
    }
    for path in names {
        parent.visit_path(path, &mut |value| {
            listed.extend(
                value
                    .iter_flattened()
                    .map(|name| Some(PartitionRef::Name(name.as_str()?.to_owned()))),
            );
        });
    }
    let to_written = |reference: Option<_>| {
        reference.map(|reference| WrittenPartition { reference, must_exist })
    };
    Some(match if_empty {
        EmptyListEffect::DropsSome if listed.is_empty() => TableChange::SomeDropped,
        EmptyListEffect::ChangesAny if listed.is_empty() => TableChange::AnyPartition,
        _ => TableChange::Partitions(listed.into_iter().map(to_written).collect::<Option<_>>()?),
    })
}

impl Effect {
    /// Returns the partition objects in a call, each after the struct that names its table.
    pub fn list_partitions(self, arguments: View<'_>) -> Vec<(View<'_>, View<'_>)> {
        let Self::Partitions { ids, values, .. } = self else { return Vec::new() };
        let mut partitions_with_parent = Vec::new();
        arguments.visit_path(ids.struct_path, &mut |value| {
            for parent in value.iter_flattened() {
                // A list of values is the first field of its partition, if it is in one.
                for path in values.iter().filter_map(|path| path.strip_suffix(&[partition::VALUES]))
                {
                    parent.visit_path(path, &mut |partitions| {
                        partitions_with_parent
                            .extend(partitions.iter_flattened().map(|object| (parent, object)))
                    });
                }
            }
        });
        partitions_with_parent
    }
}
