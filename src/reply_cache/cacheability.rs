//! Which calls and replies may be cached, as far as they show it themselves. No I/O.

use std::time::Duration;

use crate::config::CacheConfig;
use crate::database::StoredObject;
use crate::hms::fields::{database, table};
use crate::hms::{
    Dialect, ReadTarget, ServerProfile, Subject, TableName, is_cacheable_table, is_remote_database,
    may_have_unlogged_writes,
};
use crate::response::ForwardReason;
use crate::thrift::{Message, View};

pub(super) fn parse_target(subject: Subject, call: &Message) -> Result<ReadTarget, ForwardReason> {
    ReadTarget::parse_cacheable(subject, call.body()).ok_or_else(|| {
        match ReadTarget::parse(subject, call.body()) {
            Some(_) => ForwardReason::WriteIds,
            None => ForwardReason::UnusualCall,
        }
    })
}

/// Returns the longest time for which a client may get a cached reply about the object `name`.
pub(super) fn get_client_ttl(
    config: &CacheConfig,
    name: &TableName,
) -> Result<Duration, ForwardReason> {
    // A database's collation may match such a name to an object that writes spell differently.
    if !(name.database.is_ascii() && name.table.is_ascii()) {
        return Err(ForwardReason::UnusualCall);
    }
    config.get_ttl(name).ok_or(ForwardReason::Excluded)
}

/// Returns the longest time for which the tables in `reply` allow it to be cached.
pub(super) fn get_reply_ttl(
    config: &CacheConfig,
    target: &ReadTarget,
    reply: &Message,
    allows_iceberg: bool,
) -> Result<Duration, ForwardReason> {
    let result = reply.get_return_value().ok_or(ForwardReason::Exception)?;
    let (Subject::Table(_, path) | Subject::Tables { tables: path, .. }) = target.subject else {
        return Ok(Duration::MAX);
    };
    let mut tables = result.get_path(path).ok_or(ForwardReason::Exception)?.iter_flattened();
    tables.try_fold(Duration::MAX, |min_ttl, object| {
        if !is_cacheable_table(object, allows_iceberg) {
            return Err(ForwardReason::TableKind);
        }
        let name = object.field(table::NAME).and_then(View::as_str).unwrap_or(&target.name.table);
        let ttl = config.get_ttl(&TableName::new(&target.name.database, name));
        Ok(min_ttl.min(ttl.ok_or(ForwardReason::Excluded)?))
    })
}

/// Whether only the reply's database or table shows that it may be cached.
pub(super) fn depends_on_parent(subject: Subject, profile: &ServerProfile) -> bool {
    match subject {
        Subject::Databases | Subject::Database(_) | Subject::AllTables | Subject::Functions => {
            false
        }
        Subject::Partitions(..) => true,
        _ => profile.newest_dialect >= Dialect::Hive4,
    }
}

/// Whether the reply holds an object that can be written without an event that names it.
pub(super) fn has_unlogged_writes(subject: Subject, reply: &Message) -> bool {
    let result = reply.get_return_value();
    let (path, parameters) = match subject {
        Subject::Database(_) if result.is_some_and(is_remote_database) => return true,
        Subject::Database(_) => (&[][..], database::PARAMETERS),
        Subject::Table(_, path) | Subject::Tables { tables: path, .. } => (path, table::PARAMETERS),
        _ => return false,
    };
    let objects = result.and_then(|result| result.get_path(path)).into_iter();
    objects
        .flat_map(View::iter_flattened)
        .any(|object| may_have_unlogged_writes(object.field(parameters)))
}

/// Returns the reply's one table or database, unless the reply may depend on more than its rows.
pub(super) fn parse_stored_object(
    subject: Subject,
    call: &Message,
    reply: &Message,
) -> Option<StoredObject> {
    // Flags request statistics or files along with the object.
    let mut fields = call.body().fields().flat_map(|argument| argument.value.fields());
    if fields.any(|field| field.value.as_bool() == Some(true)) {
        return None;
    }
    match subject {
        Subject::Table(_, path) => {
            Some(StoredObject::from_table(reply.get_return_value()?.get_path(path)?))
        }
        Subject::Database(_) => Some(StoredObject::from_database(reply.get_return_value()?)),
        _ => None,
    }
}

/// Whether the reply reports "not found" by omitting a table.
pub(super) fn omits_tables(subject: Subject, call: &Message, reply: &Message) -> bool {
    let Subject::Tables { tables, .. } = subject else { return false };
    reply.get_return_value().and_then(|result| result.get_path(tables)?.list_len())
        < subject.get_requested_tables(call.body()).and_then(View::list_len)
}
