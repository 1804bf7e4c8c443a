//! PostgreSQL.

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgConnection};

use super::syntax::Syntax;
use crate::config::DatabaseUrl;

pub(super) static POSTGRES: Syntax = Syntax {
    session_setup: &[
        "SET default_transaction_read_only = on",
        "SET statement_timeout = '1s'",
        // Every query is a few index lookups, which cost less than planning or compiling them.
        "SET plan_cache_mode = force_generic_plan",
        "SET enable_seqscan = off",
        "SET jit = off",
    ],
    // The WAL position would not do: it advances before a commit is visible. Transaction ids can
    // repeat after a restore, but the server's start time cannot.
    status_query: "SELECT CASE WHEN pg_is_in_recovery() THEN 'replica' END, \
                   pg_postmaster_start_time() || ' ' || pg_current_snapshot()",
    text_type: "text",
    format_placeholder: |number| format!("${number}"),
};

pub(super) async fn connect(url: &DatabaseUrl) -> sqlx::Result<PgConnection> {
    let mut options =
        PgConnectOptions::from_url(&url.url)?.username(&url.user).application_name("metafront");
    if let Some(password) = &url.password {
        options = options.password(password.expose());
    }
    options.disable_statement_logging().connect().await
}
