//! Invalidation scopes: those that a read depends on, and those that a write changes.

use smallvec::SmallVec;

use super::name::split_catalog;
use super::{Change, Subject, TableChange, TableFieldIds, TableName};
use crate::thrift::View;

/// A part of the catalog. A write to a scope invalidates every reply that depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope<'a> {
    Everything,
    /// Everything but the contents of partitions.
    AllExceptPartitions,
    Databases,
    Database(&'a str),
    /// All objects in a database. Only creating or dropping the database changes this scope.
    Contents(&'a str),
    /// The table objects of a database.
    Tables(&'a str),
    AllTables,
    /// Anything about a table, its partitions included.
    Table(&'a str, &'a str),
    Functions,
    Privileges,
}

/// The object that one read requests.
#[derive(Clone, Debug)]
pub struct ReadTarget {
    pub subject: Subject,
    /// The catalog as the call gives it, not normalized.
    pub catalog: Option<String>,
    /// The parts that the call does not name are empty.
    pub name: TableName,
}

impl ReadTarget {
    /// Returns `None` if the call lacks a name, or if its reply depends on the caller's
    /// transaction.
    pub fn parse_cacheable(subject: Subject, arguments: View<'_>) -> Option<Self> {
        let get_write_ids =
            |ids: TableFieldIds| arguments.get_path(ids.struct_path)?.field(ids.write_ids?);
        Self::parse(subject, arguments)
            .filter(|_| subject.get_table_field_ids().and_then(get_write_ids).is_none())
    }

    /// Returns `None` if the call lacks a name that `subject` requires.
    pub fn parse(subject: Subject, arguments: View<'_>) -> Option<Self> {
        let get_string = |path| arguments.get_path(path).and_then(View::as_str);
        let (catalog, database, table) = match subject {
            Subject::Databases | Subject::AllTables | Subject::Functions => (None, "", ""),
            Subject::Database(path) | Subject::TableNames(path) => (None, get_string(path)?, ""),
            Subject::Tables { database, catalog, .. } => {
                (catalog.and_then(get_string), get_string(database)?, "")
            }
            Subject::Table(ids, _)
            | Subject::Statistics(ids)
            | Subject::Constraints(ids)
            | Subject::Relations(ids)
            | Subject::Partitions(ids, _) => {
                let parent = arguments.get_path(ids.struct_path)?;
                let get_string = |id| parent.field(id).and_then(View::as_str);

                (
                    ids.catalog.and_then(get_string),
                    get_string(ids.database)?,
                    get_string(ids.table)?,
                )
            }
        };
        let catalog = split_catalog(database).0.or(catalog).map(str::to_owned);
        Some(Self { subject, catalog, name: TableName::new(database, table) })
    }

    /// Returns the catalog and table that one struct of a call names.
    pub fn parse_table(
        ids: TableFieldIds,
        parent: View<'_>,
    ) -> Option<(Option<String>, TableName)> {
        let get_string = |id| parent.field(id).and_then(View::as_str);
        let catalog =
            split_catalog(get_string(ids.database)?).0.or(ids.catalog.and_then(get_string));
        Some((catalog.map(str::to_owned), ids.parse_name(parent)?))
    }

    pub fn get_scopes(&self) -> SmallVec<Scope<'_>, 4> {
        let database = self.name.database.as_str();
        let mut scopes: SmallVec<_, 4> = match self.subject {
            Subject::Databases => [Scope::Databases].into(),
            Subject::Database(_) => [Scope::Database(database)].into(),
            Subject::TableNames(_) | Subject::Tables { .. } => [Scope::Tables(database)].into(),
            Subject::AllTables | Subject::Relations(_) => [Scope::AllTables].into(),
            Subject::Functions => [Scope::Functions].into(),
            Subject::Table(..)
            | Subject::Statistics(_)
            | Subject::Constraints(_)
            | Subject::Partitions(..) => {
                [Scope::Contents(database), Scope::Table(database, &self.name.table)].into()
            }
        };
        scopes.extend([Scope::Everything, Scope::AllExceptPartitions]);
        scopes
    }
}

impl Change {
    pub fn get_scopes(&self) -> SmallVec<Scope<'_>, 6> {
        match self {
            Self::Everything => [Scope::Everything].into(),
            Self::AllExceptPartitions => [Scope::AllExceptPartitions].into(),
            Self::Functions => [Scope::Functions].into(),
            Self::Privileges => [Scope::Privileges].into(),
            Self::Database { name, contents: false } => {
                [Scope::Databases, Scope::Database(name)].into()
            }
            Self::Database { name, contents: true } => [
                Scope::Databases,
                Scope::Database(name),
                Scope::Contents(name),
                Scope::Tables(name),
                Scope::AllTables,
                Scope::Functions,
            ]
            .into(),
            Self::Table(TableName { database, table }, table_change) => match table_change {
                TableChange::Object | TableChange::Replaced { .. } | TableChange::Whole => {
                    [Scope::Table(database, table), Scope::Tables(database), Scope::AllTables]
                        .into()
                }
                TableChange::Partitions(_)
                | TableChange::SomeDropped
                | TableChange::AnyPartition => [Scope::Table(database, table)].into(),
            },
        }
    }
}
