//! MySQL and MariaDB.

use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::{ConnectOptions, Executor, Row};

use super::syntax::Syntax;
use crate::config::DatabaseUrl;

const SET_READ_ONLY: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY";

pub(super) static MYSQL: Syntax = Syntax {
    session_setup: &[
        SET_READ_ONLY,
        "SET sql_mode = 'ANSI_QUOTES', autocommit = 1, max_execution_time = 1000",
    ],
    // Without GTIDs and the binary log there is no token. The binary log's position would not do:
    // it advances before a commit is visible.
    status_query: "SELECT IF(@@global.read_only OR @@global.innodb_read_only, 'replica', NULL), \
                   IF(@@global.gtid_mode = 'ON' AND @@global.log_bin, \
                      CONCAT(@@global.server_uuid, ' ', @@global.gtid_executed), NULL)",
    text_type: "CHAR",
    format_placeholder: |_| "?".into(),
};

pub(super) static MARIADB: Syntax = Syntax {
    session_setup: &[
        SET_READ_ONLY,
        "SET sql_mode = 'ANSI_QUOTES', autocommit = 1, max_statement_time = 1",
    ],
    status_query: "SELECT IF(CAST(@@global.read_only AS CHAR) IN ('0', 'OFF') \
                             AND NOT @@global.innodb_read_only, NULL, 'replica'), NULL",
    ..MYSQL
};

pub(super) async fn connect(url: &DatabaseUrl) -> sqlx::Result<MySqlConnection> {
    let mut options = MySqlConnectOptions::from_url(&url.url)?.username(&url.user);
    if let Some(password) = &url.password {
        options = options.password(password.expose());
    }
    options.disable_statement_logging().connect().await
}

/// A transaction that a filter keeps out of the binary log gets no GTID. Only a login with the
/// privilege `REPLICATION CLIENT` can see the filters.
pub(super) async fn has_binary_log_filter(connection: &mut MySqlConnection) -> bool {
    // MySQL 8.2 renamed the statement.
    for statement in ["SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"] {
        if let Ok(Some(row)) = connection.fetch_optional(statement).await {
            let is_set =
                |column| row.try_get_unchecked(column).is_ok_and(|names: &str| !names.is_empty());
            return is_set("Binlog_Do_DB") || is_set("Binlog_Ignore_DB");
        }
    }
    false
}
