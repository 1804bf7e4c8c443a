//! Classifies the errors and the completion status in replies.

use crate::thrift::{Message, View};

/// Whether the reply is an error from the database or the connection to it. HMS has no exception
/// type for these: it puts their text in whichever exception the method declares.
pub fn is_database_error(reply: &Message) -> bool {
    const ERROR_TEXTS: [&str; 10] = [
        "javax.jdo.",
        "JDODataStoreException",
        "JDOFatal",
        "org.datanucleus.",
        "java.sql.SQL",
        "PSQLException",
        "Error executing SQL query",
        "Exception thrown when executing query",
        "Connection is not available",
        "Communications link failure",
    ];
    // A constraint violation shows that the database is healthy.
    reply.get_exception_message().is_some_and(|message| {
        ERROR_TEXTS.iter().any(|text| message.contains(text)) && !message.contains("onstraint")
    })
}

/// Whether HMS failed a filter that direct SQL could not run and its ORM does not support.
pub fn is_evaluator_failure(reply: &Message) -> bool {
    const ERROR_TEXTS: [&str; 2] = [
        "Filtering is supported only on partition keys of type string",
        // The error for an empty literal, which the Hive 4 bridge adds to exclude the ORM.
        "Partition spec is incorrect",
    ];
    reply
        .get_exception_message()
        .is_some_and(|message| ERROR_TEXTS.iter().any(|text| message.contains(text)))
}

/// Whether the reply to an asynchronous call reports that the drop is still running.
pub fn is_unfinished_reply(reply: &Message) -> bool {
    /// The field id of `finished` in `AsyncOperationResp`.
    const FINISHED_FIELD: i16 = 3;
    // Versions without `asyncDrop` ignore the flag, and return nothing.
    reply
        .get_return_value()
        .is_some_and(|status| status.field(FINISHED_FIELD).and_then(View::as_bool) != Some(true))
}
