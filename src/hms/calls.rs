//! Builds the proxy's internal calls, with methods that every version has.

use super::TableName;
use crate::record;
use crate::thrift::{Encoding, Message, Value, View};

/// The client capability without which HMS does not return an insert-only table.
pub const INSERT_ONLY_TABLES: i32 = 2;

/// Builds internal calls about one table.
#[derive(Clone, Debug)]
pub struct TableCalls {
    pub encoding: Encoding,
    /// `None` for the default catalog.
    pub catalog: Option<String>,
    pub name: TableName,
}

impl TableCalls {
    pub fn get_database(&self) -> Message {
        Message::new_call(self.encoding, "get_database", &record! { 1: self.format_database() })
    }

    pub fn get_table(&self) -> Message {
        let mut request = record! { 1: self.name.database.as_str(), 2: self.name.table.as_str() };
        request.set_path(&[3], record! { 1: Value::list([INSERT_ONLY_TABLES]) });
        if let Some(catalog) = &self.catalog {
            request.set_path(&[4], catalog.as_str());
        }
        Message::new_call(self.encoding, "get_table_req", &record! { 1: request })
    }

    pub fn parse_table(reply: &Message) -> Option<View<'_>> {
        reply.get_return_value()?.field(1)
    }

    /// Requests the function whose name is `name.table`.
    pub fn get_function(&self) -> Message {
        let arguments = record! { 1: self.format_database(), 2: self.name.table.as_str() };
        Message::new_call(self.encoding, "get_function", &arguments)
    }

    pub fn get_partition_names(&self) -> Message {
        self.build_positional_call("get_partition_names", Value::I16(-1))
    }

    pub fn get_partitions_by_names<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Message {
        self.build_positional_call("get_partitions_by_names", Value::list(names))
    }

    fn build_positional_call(&self, method: &str, third_argument: Value) -> Message {
        let arguments =
            record! { 1: self.format_database(), 2: self.name.table.as_str(), 3: third_argument };
        Message::new_call(self.encoding, method, &arguments)
    }

    /// Returns the database argument of a positional call, with the catalog prefix if there is one.
    pub fn format_database(&self) -> String {
        match &self.catalog {
            Some(catalog) => format!("@{catalog}#{}", self.name.database),
            None => self.name.database.clone(),
        }
    }
}

pub fn set_ugi(encoding: Encoding, user: &str) -> Message {
    Message::new_call(encoding, "set_ugi", &record! { 1: user, 2: Value::List(Vec::new()) })
}

/// The token is never renewed, so its owner is also its renewer.
pub fn get_delegation_token(encoding: Encoding, owner: &str) -> Message {
    Message::new_call(encoding, "get_delegation_token", &record! { 1: owner, 2: owner })
}

/// Queries the database, matches nothing, and needs no privilege.
pub fn build_health_check(encoding: Encoding) -> Message {
    Message::new_call(encoding, "get_databases", &record! { 1: "metafronthealthcheck" })
}

/// Needs Hive 3 or later. The first call on a new database creates the UUID.
pub fn get_database_uuid(encoding: Encoding) -> Message {
    Message::new_call(encoding, "get_metastore_db_uuid", &record! {})
}

pub fn get_default_database(encoding: Encoding) -> Message {
    Message::new_call(encoding, "get_database", &record! { 1: "default" })
}

/// Uses only the connection's worker thread, not the database.
pub fn build_ping(encoding: Encoding) -> Message {
    Message::new_call(encoding, "getStatus", &record! {})
}

pub fn get_log_position(encoding: Encoding) -> Message {
    Message::new_call(encoding, "get_current_notificationEventId", &record! {})
}

pub fn get_log_events(encoding: Encoding, after_id: i64, max_events: usize) -> Message {
    Message::new_call(
        encoding,
        "get_next_notification",
        &record! { 1: record! { 1: after_id, 2: max_events as i32 } },
    )
}

/// `HiveMetaStoreAuthorizer` allows this call only for superusers.
pub fn get_role_names(encoding: Encoding) -> Message {
    Message::new_call(encoding, "get_role_names", &record! {})
}
