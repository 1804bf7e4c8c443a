//! Decides whether a connection may be reused after a call.
//!
//! HMS keeps one database transaction for each connection. Some methods throw without ending it,
//! and every later write on that connection is then acknowledged but never committed. Closing the
//! connection rolls the transaction back.

use crate::hms::{Method, is_database_error};
use crate::thrift::{Header, Message, MessageKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionState {
    Clean,
    /// HMS may hold an open transaction, or other state, for the connection.
    Dirty,
}

impl ConnectionState {
    pub fn after_reply(method: Option<&Method>, reply: &Message) -> Self {
        if reply.is_success() {
            return Self::after_success(method);
        }
        let is_not_found = method.is_some_and(|method| is_clean_not_found(method, reply));
        // Thrift rejects an unknown method before HMS's handler runs.
        if is_not_found || reply.is_unknown_method() { Self::Clean } else { Self::Dirty }
    }

    /// `prefix` is the start of a reply that was too large to buffer.
    pub fn after_stream(method: Option<&Method>, prefix: &[u8]) -> Self {
        match Header::is_exception_prefix(prefix) {
            Some(false) => Self::after_success(method),
            Some(true) | None => Self::Dirty,
        }
    }

    fn after_success(method: Option<&Method>) -> Self {
        match method {
            Some(method) if !method.may_leave_transaction_open => Self::Clean,
            _ => Self::Dirty,
        }
    }
}

/// Whether `reply` is a `NoSuchObjectException` that HMS throws after ending its transaction.
fn is_clean_not_found(method: &Method, reply: &Message) -> bool {
    let Some(exception_field) = method.clean_not_found_field else { return false };
    reply.header.kind == MessageKind::Reply
        && reply.body().get_single_field().is_some_and(|(id, _)| id == exception_field)
        && !is_database_error(reply)
}

#[cfg(test)]
mod tests {
    use super::ConnectionState::{Clean, Dirty};
    use super::MessageKind::{Exception, Reply};
    use super::*;
    use crate::record;
    use crate::thrift::Encoding;

    #[test]
    fn connection_is_clean_only_if_the_reply_shows_that_no_transaction_is_open() {
        for (name, kind, body, after_reply, after_stream) in [
            ("get_table", Reply, record! { 0: "table" }, Clean, Clean),
            ("add_index", Reply, record! { 0: "index" }, Dirty, Dirty),
            ("unlisted_method", Reply, record! {}, Dirty, Dirty),
            // Field 1 is a `MetaException`, and field 2 is a `NoSuchObjectException`.
            ("get_table", Reply, record! { 1: record! { 1: "failed" } }, Dirty, Dirty),
            ("get_table", Reply, record! { 2: record! { 1: "not found" } }, Clean, Dirty),
            ("get_table", Reply, record! { 2: record! { 1: "JDOFatal" } }, Dirty, Dirty),
            ("get_partitions", Reply, record! { 1: record! { 1: "not found" } }, Dirty, Dirty),
            // Type 1 is `UNKNOWN_METHOD`, and type 6 is `INTERNAL_ERROR`.
            ("get_table", Exception, record! { 2: 1 }, Clean, Dirty),
            ("get_table", Exception, record! { 2: 6 }, Dirty, Dirty),
        ] {
            let (method, reply) =
                (Method::from_name(name), Message::new(Encoding::ALL[0], kind, name, 0, &body));
            assert_eq!(
                ConnectionState::after_reply(method, &reply),
                after_reply,
                "{name}: {body:?}"
            );
            assert_eq!(
                ConnectionState::after_stream(method, &reply.bytes),
                after_stream,
                "{name}: {body:?}"
            );
            assert_eq!(ConnectionState::after_stream(method, &reply.bytes[..4]), Dirty);
        }
    }
}
