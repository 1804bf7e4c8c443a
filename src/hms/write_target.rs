//! Finds the objects that clients read and then write back whole, in writes and in replies.

use std::collections::BTreeMap;

use super::PartitionOperation::{Alter, Rename};
use super::fields::{database, function, partition, storage, table};
use super::{
    Change, Class, Effect, Method, Output, ReadTarget, Subject, TableChange, TableFieldIds,
    TableName,
};
use crate::thrift::{Kind, Message, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Table,
    Partition,
    Database,
    Function,
}

impl ObjectKind {
    /// Returns the result field in which the alters of this kind declare a `MetaException`.
    pub fn get_meta_exception_field(self) -> i16 {
        if self == Self::Database { 1 } else { 2 }
    }
}

/// One database, function or table that a write changes, or some partitions of one table.
#[derive(Debug)]
pub struct WriteTarget<'a> {
    /// `table` is empty for a database, and is the function's name for a function.
    pub name: TableName,
    pub kind: ObjectKind,
    /// The object that an alter sends, by partition values. The key is empty for other kinds.
    pub objects: BTreeMap<Vec<String>, Option<View<'a>>>,
}

impl<'a> WriteTarget<'a> {
    pub fn list(method: &Method, arguments: View<'a>, changes: &[Change]) -> Vec<Self> {
        let get_name = |ids: TableFieldIds| ids.parse_name(arguments.get_path(ids.struct_path)?);
        let to_target = |name, kind| Self { name, kind, objects: [(Vec::new(), None)].into() };
        let parse_change = |change: &Change| match change {
            Change::Database { name, .. } => {
                Some(to_target(TableName::new(name, ""), ObjectKind::Database))
            }
            Change::Functions => {
                Some(to_target(get_name(method.function_name?)?, ObjectKind::Function))
            }
            Change::Table(name, TableChange::Partitions(written)) => {
                let values = written.iter().filter_map(|partition| partition.reference.to_values());
                let objects = values.map(|values| (values, None)).collect();
                Some(Self { name: name.clone(), kind: ObjectKind::Partition, objects })
            }
            Change::Table(_, TableChange::SomeDropped | TableChange::AnyPartition) => None,
            Change::Table(name, _) => Some(to_target(name.clone(), ObjectKind::Table)),
            Change::Everything | Change::AllExceptPartitions | Change::Privileges => None,
        };
        let mut targets: Vec<_> = changes.iter().filter_map(parse_change).collect();
        // An alter's first change is to the object that it replaces.
        if let Some(target) = targets.first_mut() {
            let replacements = parse_replacements(method, arguments).into_iter().flatten();
            target.objects.extend(replacements.map(|(values, object)| (values, Some(object))));
        }
        targets
    }

    pub fn is_alter(&self) -> bool {
        self.objects.values().any(Option::is_some)
    }
}

/// Returns the objects that an alter sends, each with the values of the partition that it replaces.
fn parse_replacements<'a>(
    method: &Method,
    arguments: View<'a>,
) -> Option<Vec<(Vec<String>, View<'a>)>> {
    let Class::Write(&[effect]) = method.class else { return None };
    let object = match effect {
        Effect::AlterTable { ids, table, .. } => {
            arguments.get_path(ids.struct_path)?.field(table)?
        }
        // In both methods, the database object is the field after its name.
        Effect::Database([struct_path @ .., id]) => {
            arguments.get_path(struct_path)?.field(id + 1)?
        }
        Effect::Functions => arguments.field(method.new_function_field?)?,
        Effect::Partitions { ids, values, operation: operation @ (Alter | Rename), .. } => {
            let partitions =
                effect.list_partitions(arguments).into_iter().map(|(_, replacement)| {
                    let replaced = match operation {
                        Rename => arguments.get_path(ids.struct_path)?.get_path(values[0]),
                        _ => replacement.field(partition::VALUES),
                    };
                    Some((parse_values(replaced?)?, replacement))
                });
            return Some(partitions.flatten().collect());
        }
        _ => return None,
    };
    Some(vec![(Vec::new(), object)])
}

fn parse_values(values: View<'_>) -> Option<Vec<String>> {
    Some(values.to_str_list()?.into_iter().map(str::to_owned).collect())
}

/// Visits the partitions in a returned value: bare, in a response struct, or in a list of specs.
pub fn visit_partitions<'a>(return_value: View<'a>, mut visit: impl FnMut(Vec<String>, View<'a>)) {
    for path in [&[][..], &[1], &[5, 1]] {
        return_value.visit_path(path, &mut |value| {
            for object in value.iter_flattened() {
                // A reply that skipped the columns holds no copy to write back.
                let columns = object.get_path(&[partition::STORAGE, storage::COLUMNS]);
                if columns.and_then(View::list_len) > Some(0)
                    && let Some(values) = object.field(partition::VALUES).and_then(parse_values)
                {
                    visit(values, object);
                }
            }
        });
    }
}

impl ReadTarget {
    /// Visits each whole object in `reply` with its name and catalog. Partitions are one value.
    pub fn visit_objects<'a>(
        &'a self,
        reply: &'a Message,
        mut visit: impl FnMut(&TableName, ObjectKind, Option<&str>, View<'a>),
    ) {
        let (Some(return_value), catalog) = (reply.get_return_value(), self.catalog.as_deref())
        else {
            return;
        };
        let get_string = |id| return_value.field(id).and_then(View::as_str);
        match self.subject {
            Subject::Table(_, path) => return_value
                .get_path(path)
                .into_iter()
                .for_each(|object| visit(&self.name, ObjectKind::Table, catalog, object)),
            Subject::Tables { tables, .. } => {
                for object in return_value.get_path(tables).into_iter().flat_map(View::items) {
                    let table =
                        object.field(table::NAME).and_then(View::as_str).unwrap_or_default();
                    let name = TableName::new(&self.name.database, table);
                    visit(&name, ObjectKind::Table, catalog, object);
                }
            }
            Subject::Partitions(..) if self.returns_partitions(reply.name()) => {
                visit(&self.name, ObjectKind::Partition, catalog, return_value);
            }
            Subject::Database(_) => {
                visit(
                    &self.name,
                    ObjectKind::Database,
                    get_string(database::CATALOG),
                    return_value,
                );
            }
            Subject::Functions if return_value.kind == Kind::Struct => {
                if let Some((database, function_name)) =
                    get_string(function::DATABASE).zip(get_string(function::NAME))
                {
                    let name = TableName::new(database, function_name);
                    visit(&name, ObjectKind::Function, get_string(function::CATALOG), return_value);
                }
            }
            _ => {}
        }
    }

    /// Returns the objects that `call` requests by name, or the table whose partitions it requests.
    pub fn list_requested_objects(self, call: &Message) -> Option<Vec<(TableName, ObjectKind)>> {
        Some(vec![match self.subject {
            Subject::Table(..) => (self.name, ObjectKind::Table),
            Subject::Tables { .. } => {
                let names = self.subject.get_requested_tables(call.body())?.to_str_list()?;
                let to_object =
                    |table| (TableName::new(&self.name.database, table), ObjectKind::Table);
                return Some(names.into_iter().map(to_object).collect());
            }
            Subject::Database(_) => (self.name, ObjectKind::Database),
            Subject::Partitions(..) if self.returns_partitions(call.name()) => {
                (self.name, ObjectKind::Partition)
            }
            Subject::Functions => {
                let ids = Method::from_name(call.name())?.function_name?;
                (ids.parse_name(call.body().get_path(ids.struct_path)?)?, ObjectKind::Function)
            }
            _ => return None,
        }])
    }

    /// Whether the reply contains partitions, and not only their names, values or count.
    fn returns_partitions(&self, method_name: &str) -> bool {
        match self.subject {
            Subject::Partitions(_, Some(signature)) => {
                !matches!(signature.output, Output::Names | Output::Count)
            }
            Subject::Partitions(_, None) => {
                Method::from_name(method_name).is_none_or(|method| !method.is_names_only)
            }
            _ => false,
        }
    }
}
