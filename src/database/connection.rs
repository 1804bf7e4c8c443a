//! One session with the database, of any engine. Every result is read as text.

use std::sync::Arc;
use std::time::Duration;

use sqlx::mysql::MySqlConnection;
use sqlx::postgres::PgConnection;
use sqlx::{AssertSqlSafe, Executor, Row as _};

use super::mysql::{self, MARIADB, MYSQL};
use super::postgres::{self, POSTGRES};
use super::syntax::Syntax;
use crate::config::{DatabaseUrl, Engine};

pub(super) type Row = Vec<Option<String>>;

#[derive(Clone, Copy)]
pub(super) enum Parameter<'a> {
    Text(&'a str),
    Id(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Driver(#[from] sqlx::Error),
    #[error("the database did not respond within {0:?}")]
    Timeout(Duration),
    #[error("the server is a replica or is read-only, so it may lag: name the primary")]
    Replica,
    #[error("the schema version {0:?} is not one of 2.3, 3.0, 3.1, 4.0, 4.1 and 4.2")]
    UnknownSchema(String),
    #[error(
        "this is not the metastore's database: its {property} is {actual:?}, and HMS reports {expected:?}"
    )]
    OtherDatabase { property: &'static str, expected: String, actual: String },
}

enum Driver {
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

pub(super) struct Connection {
    driver: Driver,
    pub syntax: &'static Syntax,
    /// The server is known to commit without changing its token.
    has_inexact_token: bool,
}

/// Runs the same code with whichever driver is in use.
macro_rules! with_driver {
    ($driver:expr, $connection:ident => $body:expr) => {
        match $driver {
            Driver::Postgres($connection) => $body,
            Driver::MySql($connection) => $body,
        }
    };
}

impl Connection {
    pub async fn open(url: &DatabaseUrl) -> Result<Self, DatabaseError> {
        let mut connection = match url.engine {
            Engine::Postgres => Self {
                driver: Driver::Postgres(postgres::connect(url).await?),
                syntax: &POSTGRES,
                has_inexact_token: false,
            },
            Engine::MySql => {
                let mut driver = mysql::connect(url).await?;
                let has_inexact_token = mysql::has_binary_log_filter(&mut driver).await;
                Self { driver: Driver::MySql(driver), syntax: &MYSQL, has_inexact_token }
            }
        };
        if connection.query_value("SELECT version()").await?.contains("MariaDB") {
            connection.syntax = &MARIADB;
        }
        for &statement in connection.syntax.session_setup {
            with_driver!(&mut connection.driver, driver => _ = driver.execute(statement).await?);
        }
        Ok(connection)
    }

    /// `sql` is prepared once for each connection. It must select only text, and contain no user input.
    pub async fn query_rows(
        &mut self,
        sql: Arc<str>,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, DatabaseError> {
        with_driver!(&mut self.driver, driver => {
            let query = parameters.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, parameter| match *parameter {
                Parameter::Text(text) => query.bind(text),
                Parameter::Id(id) => query.bind(id),
            });
            let rows = driver.fetch_all(query).await?;
            let rows = rows.iter().map(|row| (0..row.len()).map(|index| row.try_get_unchecked(index)).collect());
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Returns the first value of the result, or an empty string.
    pub async fn query_value(&mut self, sql: &str) -> Result<String, DatabaseError> {
        let rows = self.query_rows(sql.into(), &[]).await?;
        Ok(rows.into_iter().flatten().next().flatten().unwrap_or_default())
    }

    /// Returns the commit token, if the server has an exact one. Fails on a replica.
    pub async fn query_token(&mut self) -> Result<Option<String>, DatabaseError> {
        match self.query_rows(self.syntax.status_query.into(), &[]).await?.as_mut_slice() {
            [row] if row[0].is_none() => {
                Ok(row.pop().flatten().filter(|_| !self.has_inexact_token))
            }
            _ => Err(DatabaseError::Replica),
        }
    }
}
