//! A small pool of connections, each of which has proved that it reaches the metastore's database.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::{Connection, DatabaseError, Parameter};
use super::object::{Comparison, StoredObject, build_query, list_parameters};
use crate::config::DatabaseUrl;
use crate::hms::{Dialect, TableName};

/// Object comparisons that run at once. The commit token has one more connection.
const MAX_COMPARISONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For one operation, including its wait for a connection.
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);

/// How HMS identifies its database.
#[derive(Clone, Debug)]
pub enum DatabaseIdentity {
    Uuid(String),
    /// The location of the database `default`, for Hive 2, which has no UUID.
    DefaultLocation(String),
}

struct Session {
    connection: Connection,
    schema: Dialect,
    /// For a database and for a table.
    object_queries: [Arc<str>; 2],
}

pub struct Database {
    url: DatabaseUrl,
    identity: DatabaseIdentity,
    idle_sessions: Mutex<Vec<Session>>,
    permits: Semaphore,
}

impl Database {
    /// Fails unless the database is the primary, has a known schema and `identity`, and grants
    /// access to every table that is needed.
    pub async fn connect(
        url: DatabaseUrl,
        identity: DatabaseIdentity,
    ) -> Result<Self, DatabaseError> {
        let database = Self {
            url,
            identity,
            idle_sessions: Mutex::default(),
            permits: Semaphore::new(MAX_COMPARISONS),
        };
        let session = timeout(CONNECT_TIMEOUT, database.open_session()).await;
        database
            .idle_sessions
            .lock()
            .push(session.map_err(|_| DatabaseError::Timeout(CONNECT_TIMEOUT))??);
        Ok(database)
    }

    /// Returns a value that differs after every commit, if the server has an exact one.
    pub async fn query_token(&self) -> Result<Option<String>, DatabaseError> {
        with_timeout(async {
            let mut session = self.take_session().await?;
            let token = session.connection.query_token().await?;
            self.idle_sessions.lock().push(session);
            Ok(token)
        })
        .await
    }

    /// Returns whether the object's rows now have exactly its values.
    pub async fn compare_object(&self, object: &StoredObject) -> Result<bool, DatabaseError> {
        with_timeout(async {
            let _permit = self.permits.acquire().await;
            let (mut session, mut comparison) =
                (self.take_session().await?, Comparison::OutdatedIds);
            for _ in 0..2 {
                let (sql, ids) = (
                    session.object_queries[usize::from(object.is_table)].clone(),
                    object.get_ids(),
                );
                let rows = session
                    .connection
                    .query_rows(sql, &object.list_parameters(ids, session.schema))
                    .await?;
                comparison = object.compare_rows(&rows, ids, session.schema);
                if !matches!(comparison, Comparison::OutdatedIds) {
                    break;
                }
            }
            self.idle_sessions.lock().push(session);
            Ok(matches!(comparison, Comparison::Equal))
        })
        .await
    }

    /// Returns whether any catalog has this table.
    pub async fn has_table(&self, name: &TableName) -> Result<bool, DatabaseError> {
        with_timeout(async {
            let _permit = self.permits.acquire().await;
            let mut session = self.take_session().await?;
            let [database, table] = [1, 2].map(session.connection.syntax.format_placeholder);
            let sql = format!(
                r#"SELECT t."TBL_NAME" FROM "DBS" d JOIN "TBLS" t ON t."DB_ID" = d."DB_ID"
                   WHERE d."NAME" = {database} AND t."TBL_NAME" = {table}"#
            );
            let parameters = [Parameter::Text(&name.database), Parameter::Text(&name.table)];
            let rows = session.connection.query_rows(sql.into(), &parameters).await?;
            self.idle_sessions.lock().push(session);
            Ok(!rows.is_empty())
        })
        .await
    }

    /// A session that fails or is cancelled is not returned to the pool.
    async fn take_session(&self) -> Result<Session, DatabaseError> {
        let idle_session = self.idle_sessions.lock().pop();
        match idle_session {
            Some(session) => Ok(session),
            None => Box::pin(self.open_session()).await,
        }
    }

    async fn open_session(&self) -> Result<Session, DatabaseError> {
        let mut connection = Connection::open(&self.url).await?;
        connection.query_token().await?;
        let version = connection.query_value(r#"SELECT "SCHEMA_VERSION" FROM "VERSION""#).await?;
        let schema = match version.split('.').take(2).collect::<Vec<_>>()[..] {
            ["2", "3"] => Dialect::Hive2,
            ["3", "0" | "1"] => Dialect::Hive3,
            ["4", "0" | "1" | "2"] => Dialect::Hive4,
            _ => return Err(DatabaseError::UnknownSchema(version)),
        };
        let (property, expected, sql) = match &self.identity {
            DatabaseIdentity::Uuid(uuid) => (
                "UUID",
                uuid,
                r#"SELECT "PROPERTY_VALUE" FROM "METASTORE_DB_PROPERTIES" WHERE "PROPERTY_KEY" = 'guid'"#,
            ),
            DatabaseIdentity::DefaultLocation(location) => (
                "default location",
                location,
                r#"SELECT "DB_LOCATION_URI" FROM "DBS" WHERE "NAME" = 'default'"#,
            ),
        };
        let actual = connection.query_value(sql).await?;
        if actual != *expected {
            return Err(DatabaseError::OtherDatabase {
                property,
                expected: expected.clone(),
                actual,
            });
        }
        let object_queries =
            [false, true].map(|is_table| build_query(is_table, connection.syntax, schema));
        // Shows a missing privilege now, and prepares the statements.
        for (is_table, sql) in [false, true].into_iter().zip(&object_queries) {
            connection
                .query_rows(sql.clone(), &list_parameters(is_table, &[], [0; 4], schema))
                .await?;
        }
        Ok(Session { connection, schema, object_queries })
    }
}

async fn with_timeout<T>(
    operation: impl Future<Output = Result<T, DatabaseError>>,
) -> Result<T, DatabaseError> {
    timeout(QUERY_TIMEOUT, operation).await.map_err(|_| DatabaseError::Timeout(QUERY_TIMEOUT))?
}
