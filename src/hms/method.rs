//! The columns of the method table.

use super::{Dialect, TableName};
use crate::thrift::{Message, Path, View};

/// All that depends on a method's name.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// The method's index in `Method::all`.
    pub index: usize,
    pub name: &'static str,
    pub class: Class,
    /// Every version logs an event whenever the call succeeds.
    pub is_always_logged: bool,
    pub creates_table: bool,
    /// Returns a delegation token for the owner in argument 1.
    pub issues_token: bool,
    /// Needs the member that issued the delegation token, unless members share a token store.
    pub uses_token_store: bool,
    /// HMS may leave the connection's database transaction open even if the call succeeds.
    pub may_leave_transaction_open: bool,
    /// A partition read without a signature that returns only names or values.
    pub is_names_only: bool,
    /// The result field of `NoSuchObjectException`, in the lookups that engines use to test for
    /// existence. In Hive 2.3 to 4.2, these end their transaction before they throw it.
    pub clean_not_found_field: Option<i16>,
    /// The result field of `MetaException`, in the reads that the write guard sends.
    pub meta_exception_field: Option<i16>,
    /// The request field of Hive 4.3's `asyncDrop`, with which HMS replies before the drop commits.
    pub async_drop_field: Option<i16>,
    /// The fields that name a single function, with the function in the table's field.
    pub function_name: Option<TableFieldIds>,
    /// The argument that replaces the function.
    pub new_function_field: Option<i16>,
    /// Set if Hive 4.0.1 removed the method, so that only older clients call it. Its replacement
    /// has the suffix `_req`, takes a struct of the old arguments under the same ids, and has the
    /// same exception ids.
    pub legacy: Option<LegacyReturnType>,
}

/// What a method that Hive 4.0.1 removed returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LegacyReturnType {
    Void,
    Table,
    TableList,
}

impl Method {
    pub(super) const fn new(name: &'static str, class: Class) -> Self {
        Self {
            index: 0,
            name,
            class,
            is_always_logged: false,
            creates_table: false,
            issues_token: false,
            uses_token_store: false,
            may_leave_transaction_open: false,
            is_names_only: false,
            clean_not_found_field: None,
            meta_exception_field: None,
            async_drop_field: None,
            function_name: None,
            new_function_field: None,
            legacy: None,
        }
    }

    /// Returns the length in bytes of the call's partition filter, or 0 if it has none.
    pub fn get_filter_length(&self, call: &Message) -> u64 {
        let Class::Read(Subject::Partitions(
            ids,
            Some(PartitionReadSignature { selector_field: SelectorField::Filter(id), .. }),
        )) = self.class
        else {
            return 0;
        };
        let filter =
            call.body().get_path(ids.struct_path).and_then(|parent| parent.field(id)?.as_bytes());
        filter.map_or(0, |filter| filter.len() as u64)
    }

    /// Whether `call` starts or polls an asynchronous drop, so that its reply implies no event.
    pub fn is_asynchronous_call(&self, call: &Message) -> bool {
        self.async_drop_field.and_then(|id| call.body().get_path(&[1, id])?.as_bool()) == Some(true)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Class {
    /// May be served from the cache.
    Read(Subject),
    /// Changes something that may be cached.
    Write(&'static [Effect]),
    /// Never cached, and changes nothing, so it may be sent twice.
    UncachedRead,
    /// Changes only what is never cached. Like a write, it is sent once.
    Passthrough,
    /// Reads the notification log.
    LogRead,
    /// Has no reply.
    Oneway,
    SetUser,
    SetConf,
    /// Has no reply, and resets the connection's settings.
    Shutdown,
}

impl Class {
    /// Classifies a method that is neither in the table nor in the configuration.
    pub fn from_unknown_name(name: &str) -> Self {
        // Some of Hive's own `get_` methods have side effects, so the call is sent only once.
        if name.starts_with("get_") {
            Self::Passthrough
        } else {
            Self::Write(&[Effect::Everything])
        }
    }
}

/// The ids of the fields that name a table in a call.
#[derive(Clone, Copy, Debug)]
pub struct TableFieldIds {
    /// The path to the struct that contains these fields, or to a list of such structs.
    pub struct_path: Path,
    pub catalog: Option<i16>,
    pub database: i16,
    pub table: i16,
    /// A list of write ids, which makes the reply depend on the caller's transaction.
    pub write_ids: Option<i16>,
}

impl TableFieldIds {
    pub(super) const fn new(struct_path: Path, database: i16, table: i16) -> Self {
        Self { struct_path, catalog: None, database, table, write_ids: None }
    }

    pub(super) const fn with_catalog(self, id: i16) -> Self {
        Self { catalog: Some(id), ..self }
    }

    pub(super) const fn with_write_ids(self, id: i16) -> Self {
        Self { write_ids: Some(id), ..self }
    }

    pub(super) fn parse_name(&self, parent: View<'_>) -> Option<TableName> {
        Some(TableName::new(
            parent.field(self.database)?.as_str()?,
            parent.field(self.table)?.as_str()?,
        ))
    }
}

/// What a read's reply describes.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Databases,
    Database(Path),
    /// Names of one database's tables.
    TableNames(Path),
    /// Table objects of one database, at the path `tables` in the return value.
    Tables {
        database: Path,
        catalog: Option<Path>,
        tables: Path,
    },
    /// Names of tables in any database.
    AllTables,
    /// One table, at the path in the return value.
    Table(TableFieldIds, Path),
    Functions,
    Statistics(TableFieldIds),
    Constraints(TableFieldIds),
    /// Foreign keys, which change with the tables at either end.
    Relations(TableFieldIds),
    /// Has a signature if the partition index can serve the read.
    Partitions(TableFieldIds, Option<PartitionReadSignature>),
}

impl Subject {
    /// Returns the ids of the fields that name the table, if the subject is one table.
    pub fn get_table_field_ids(self) -> Option<TableFieldIds> {
        match self {
            Self::Table(ids, _)
            | Self::Statistics(ids)
            | Self::Constraints(ids)
            | Self::Relations(ids)
            | Self::Partitions(ids, _) => Some(ids),
            _ => None,
        }
    }

    /// Returns the list of table names in a call for several tables.
    pub fn get_requested_tables(self, arguments: View<'_>) -> Option<View<'_>> {
        // In both methods, the list of names is the field after the database.
        let Self::Tables { database: [struct_path @ .., id], .. } = self else { return None };
        arguments.get_path(struct_path)?.field(id + 1)
    }

    /// Whether `dialect` logs every write to this subject.
    pub fn is_logged(self, dialect: Dialect) -> bool {
        match self {
            // No version logs `alter_function`.
            Self::Functions => false,
            Self::Database(_) => dialect >= Dialect::Hive3,
            Self::Statistics(_) | Self::Constraints(_) | Self::Relations(_) => {
                dialect >= Dialect::Hive4
            }
            Self::Databases
            | Self::TableNames(_)
            | Self::Tables { .. }
            | Self::AllTables
            | Self::Table(..)
            | Self::Partitions(..) => true,
        }
    }
}

/// The arguments and reply of a partition read. Field ids are in the struct that names the table.
#[derive(Clone, Copy, Debug)]
pub struct PartitionReadSignature {
    pub selector_field: SelectorField,
    pub output: Output,
    pub max: Option<i16>,
    /// The return value is a struct with the result as its first field.
    pub is_wrapped: bool,
    /// The flag that skips columns. The parameter patterns are the next two fields.
    pub skip_columns: Option<i16>,
    /// Fields that have no effect on a table that the index supports.
    pub ignored_fields: &'static [i16],
    /// Fields that have no effect while they are false or empty.
    pub ignored_if_empty: &'static [i16],
    /// Clients modify the returned partitions and write them back.
    pub precedes_writes: bool,
    /// HMS fails the call if it names no catalog.
    pub needs_catalog: bool,
    /// Some version builds the reply through its ORM instead of direct SQL.
    pub uses_orm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectorField {
    All,
    Filter(i16),
    /// Values for the leading keys. An empty value matches any.
    Spec(i16),
    Names(i16),
    Values(i16),
    Name(i16),
}

impl SelectorField {
    pub fn get_field_id(self) -> Option<i16> {
        match self {
            Self::All => None,
            Self::Filter(id)
            | Self::Spec(id)
            | Self::Names(id)
            | Self::Values(id)
            | Self::Name(id) => Some(id),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Partitions,
    Partition,
    Names,
    Count,
    /// One `PartitionSpec` that holds the list.
    Specs,
}

impl PartitionReadSignature {
    /// Returns the path from the return value to the result.
    pub fn get_result_path(self) -> Path {
        if self.is_wrapped { &[1] } else { &[] }
    }

    pub(super) const fn new(selector_field: SelectorField, output: Output) -> Self {
        let is_single = matches!(output, Output::Partition);
        Self {
            selector_field,
            output,
            max: None,
            is_wrapped: false,
            skip_columns: None,
            ignored_fields: &[],
            ignored_if_empty: &[],
            precedes_writes: is_single,
            needs_catalog: false,
            uses_orm: is_single || matches!(selector_field, SelectorField::Spec(_)),
        }
    }

    pub(super) const fn with_max(self, id: i16) -> Self {
        Self { max: Some(id), ..self }
    }

    pub(super) const fn with_wrapper(self) -> Self {
        Self { is_wrapped: true, ..self }
    }

    pub(super) const fn with_skip_columns(self, id: i16) -> Self {
        Self { skip_columns: Some(id), ..self }
    }

    pub(super) const fn with_ignored_fields(self, ignored_fields: &'static [i16]) -> Self {
        Self { ignored_fields, ..self }
    }

    pub(super) const fn with_ignored_if_empty(self, ids: &'static [i16]) -> Self {
        Self { ignored_if_empty: ids, ..self }
    }

    pub(super) const fn with_auth(self, ignored_fields: &'static [i16]) -> Self {
        Self { precedes_writes: true, uses_orm: true, ignored_fields, ..self }
    }

    pub(super) const fn with_required_catalog(self) -> Self {
        Self { needs_catalog: true, ..self }
    }
}

/// What a write may change, and the arguments that identify it.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Everything,
    /// Everything, if the call has this field.
    EverythingIf(Path),
    Database(Path),
    /// A database and all objects in it.
    WholeDatabase(Path),
    Functions,
    Privileges,
    /// A table's own object, statistics or constraints.
    Table(TableFieldIds),
    /// A table and all its partitions.
    WholeTable(TableFieldIds),
    /// Replaces a table with the object in field `table`, possibly under another name.
    AlterTable {
        ids: TableFieldIds,
        table: i16,
        cascade: Option<i16>,
        context: Option<i16>,
    },
    /// Writes the partitions that are listed by their `values` or `names`.
    Partitions {
        ids: TableFieldIds,
        values: &'static [Path],
        names: &'static [Path],
        if_empty: EmptyListEffect,
        operation: PartitionOperation,
    },
}

/// What a write does to the partitions that it lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionOperation {
    AddOrDrop,
    /// Changes their statistics or data.
    Update,
    /// Replaces each with the object in the call that has the same values.
    Alter,
    /// Replaces the partition at the first of the `values` paths with the object in the call.
    Rename,
}

/// What a write to partitions does if it lists none.
#[derive(Clone, Copy, Debug)]
pub enum EmptyListEffect {
    Nothing,
    DropsSome,
    ChangesAny,
}
