//! The Hive 4 bridge: translates the calls of older clients before they reach the cache. What
//! depends on the member that gets a call is translated in `upstream`.

use std::sync::Arc;

use tracing::warn;

use super::layer::{Call, CallService, Middleware, ResponseFuture};
use super::session::ClientVersion;
use crate::blocking::{LARGE_REPLY_BYTES, run_blocking_if};
use crate::cache::attach_guard;
use crate::fetcher::Fetcher;
use crate::hms::bridge::{
    ExactSpec, FilterCall, FilterError, Replacement, managed, rewrite_like_patterns,
};
use crate::hms::calls::TableCalls;
use crate::hms::{Class, Dialect, Method, PartitionKey, ReadTarget, Subject, TableDefinition};
use crate::record;
use crate::response::{CallError, Response};
use crate::thrift::Message;

pub(super) struct Hive4Compat {
    pub is_enabled: bool,
    pub fetcher: Arc<Fetcher>,
}

impl Middleware for Hive4Compat {
    fn handle<'a>(&'a self, call: Call<'a>, mut inner: impl CallService<'a>) -> ResponseFuture<'a> {
        let Some(&Method { class, legacy, .. }) = call.method.filter(|_| self.is_enabled) else {
            return inner.call(call);
        };
        let profile = &call.caller.capabilities.profile;
        let has_hive4 = profile.newest_dialect == Dialect::Hive4;
        match class {
            Class::Read(_) if legacy.is_some() => {
                *call.session.client_version.lock() = ClientVersion::Legacy;
                let Some(replacement) = Replacement::from_call(&call.message, profile) else {
                    return inner.call(call);
                };
                // It goes through the cache as its replacement, and so shares that call's entry.
                let response = inner.call(call.with_message(replacement.call.clone()));
                let original = call.message.into_owned();
                Box::pin(self.rewrite_reply(response, move |reply| {
                    replacement.restore_reply(&original, reply)
                }))
            }
            Class::Read(Subject::Table(..)) => {
                let mut version = call.session.client_version.lock();
                if *version == ClientVersion::Unknown {
                    *version = ClientVersion::Current;
                }
                drop(version);
                inner.call(call)
            }
            Class::Read(subject @ Subject::Partitions(..)) if has_hive4 => {
                Box::pin(self.read_partitions(call, subject, inner))
            }
            Class::Write(_) if has_hive4 => match managed::Alter::from_call(&call.message) {
                Some(alter) => Box::pin(self.alter_managed_table(call, alter, inner)),
                None => inner.call(call),
            },
            _ => inner.call(call),
        }
    }
}

impl Hive4Compat {
    /// Gives an older client the partitions that Hive 3 would, or an exception.
    async fn read_partitions<'a>(
        &'a self,
        call: Call<'a>,
        subject: Subject,
        mut inner: impl CallService<'a>,
    ) -> Result<Response, CallError> {
        let (message, dialect) = (&*call.message, call.caller.capabilities.profile.dialect);
        let version = *call.session.client_version.lock();
        // Hive's clients name their user, and read a table before its partitions. One that skips the
        // table has reconnected in between, and a current client would not use a positional method.
        let is_legacy = version == ClientVersion::Legacy
            || version == ClientVersion::Unknown && call.caller.identity.user().is_some();
        if is_legacy && let Some(spec) = ExactSpec::from_call(message) {
            let unlimited_call = spec
                .remove_limit(message)
                .map_or_else(|| call.clone(), |new| call.with_message(new));
            let original = message.clone();
            let filter_reply = move |reply: &Message| {
                let filtered =
                    ExactSpec::from_call(&original).and_then(|spec| spec.filter_reply(reply));
                filtered.unwrap_or_else(|| reply.clone())
            };
            return Box::pin(self.rewrite_reply(inner.call(unlimited_call), filter_reply)).await;
        }
        let parsed = match is_legacy {
            true => FilterCall::parse(message),
            false => FilterCall::parse_if_old_pattern(message).map(|_| None),
        };
        let (mut translated, mut index_message) = (None, None);
        match parsed {
            Err(error) => return Ok(reject_filter(message, &error)),
            Ok(None) => {}
            Ok(Some(filter)) => {
                // A client that is only presumed to be older may mean SQL's wildcards.
                if version == ClientVersion::Legacy
                    && let Err(error) = filter.check_patterns_are_old()
                {
                    return Ok(reject_filter(message, &error));
                }
                let keys = match filter.needs_key_types() {
                    true => Box::pin(self.fetch_partition_keys(&call, subject, inner)).await?,
                    false => None,
                };
                // The index evaluates the client's own filter, which is simpler than its translation.
                index_message = filter.quote_keywords(dialect);
                translated = match filter.translate(dialect, keys.as_deref()) {
                    Ok(translated) => translated,
                    Err(error) => return Ok(reject_filter(message, &error)),
                };
                index_message =
                    index_message.or_else(|| translated.as_ref().map(|_| message.clone()));
            }
        }
        // Each Hive 4 member will get the patterns in this form.
        let index_message =
            rewrite_like_patterns(index_message.as_ref().unwrap_or(message), dialect)
                .or(index_message);
        let call =
            translated.map_or_else(|| call.clone(), |translated| call.with_message(translated));
        inner.call(Call { index_message: index_message.map(Box::new), ..call }).await
    }

    /// Returns `None` if HMS does not return the table that `call` names.
    async fn fetch_partition_keys<'a>(
        &self,
        call: &Call<'a>,
        subject: Subject,
        mut inner: impl CallService<'a>,
    ) -> Result<Option<Vec<PartitionKey>>, CallError> {
        let Some(ReadTarget { catalog, name, .. }) =
            ReadTarget::parse(subject, call.message.body())
        else {
            return Ok(None);
        };
        let get_table =
            TableCalls { encoding: call.caller.identity.encoding, catalog, name }.get_table();
        let mut response = inner.call(call.with_message(get_table)).await?;
        let reply = self.fetcher.collect_body(&mut response.body).await?;
        Ok(TableCalls::parse_table(&reply)
            .and_then(|table| Some(TableDefinition::parse(table, Dialect::Hive4)?.keys)))
    }

    async fn rewrite_reply(
        &self,
        response: ResponseFuture<'_>,
        rewrite: impl FnOnce(&Message) -> Message + Send + 'static,
    ) -> Result<Response, CallError> {
        let mut response = response.await?;
        let reply = self.fetcher.collect_body(&mut response.body).await?;
        // The original holds the memory reservation for both.
        let is_large = reply.bytes.len() > LARGE_REPLY_BYTES;
        let bytes =
            run_blocking_if(is_large, move || attach_guard(rewrite(&reply).bytes, reply)).await;
        response.body.replace_bytes(bytes);
        Ok(response)
    }

    async fn alter_managed_table<'a>(
        &self,
        call: Call<'a>,
        alter: managed::Alter,
        mut inner: impl CallService<'a>,
    ) -> Result<Response, CallError> {
        let response = inner.call(call.with_message(alter.call)).await?;
        if let Some((catalog, name)) = alter.moved_to
            && response.body.as_message().is_some_and(|reply| reply.is_success())
        {
            let calls = TableCalls { encoding: call.caller.identity.encoding, catalog, name };
            let follow_up = Call { is_follow_up: true, ..call };
            if !matches!(self.update_serde_path(follow_up, &calls, inner).await, Ok(true)) {
                warn!(
                    "{} was renamed, but Spark may not find its files: check its serde property `path`",
                    calls.name
                );
            }
        }
        Ok(response)
    }

    /// Only HMS knows where a rename has moved the files. Returns whether Spark will look there.
    async fn update_serde_path<'a>(
        &self,
        call: Call<'a>,
        calls: &TableCalls,
        mut inner: impl CallService<'a>,
    ) -> Result<bool, CallError> {
        let mut response = inner.call(call.with_message(calls.get_table())).await?;
        let reply = self.fetcher.collect_body(&mut response.body).await?;
        let Some(table) = TableCalls::parse_table(&reply) else { return Ok(false) };
        let Some(table) = managed::with_path_at_location(table) else { return Ok(true) };
        let arguments = record! { 1: calls.format_database(), 2: &*calls.name.table, 3: table };
        let response = inner
            .call(call.with_message(Message::new_call(calls.encoding, "alter_table", &arguments)))
            .await?;
        Ok(response.body.as_message().is_some_and(|reply| reply.is_success()))
    }
}

/// On a `MetaException`, Spark can fall back to pruning by itself.
fn reject_filter(call: &Message, error: &FilterError) -> Response {
    let message = format!("metafront: cannot translate the filter for Hive 4: {error}");
    warn!("rejecting {}: {message}", call.name());
    Response::from_meta_exception(call, 1, &message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environment::Environment;
    use crate::hms::ServerProfile;
    use crate::proxy::Session;
    use crate::proxy::test_support::{ENCODING, build_pool, build_session, send_call};
    use crate::thrift::Value;

    fn open_session() -> Session {
        let profile = ServerProfile::new(Dialect::Hive4, true, &Default::default());
        build_session(ServerProfile { lacks_legacy_methods: true, ..profile }, "alice")
    }

    /// Returns the client's reply and the calls to the inner service, which returns `value`.
    async fn call_method(
        session: &Session,
        method: &str,
        arguments: Value,
        value: Value,
    ) -> (Message, Vec<Message>) {
        let environment = Environment::new(Default::default(), Arc::default(), Default::default());
        let fetcher = Fetcher::new(environment.into(), build_pool(Default::default()), 1 << 20);
        let layer = Hive4Compat { is_enabled: true, fetcher: fetcher.into() };
        let call = Message::new_call(ENCODING, method, &arguments);
        let (response, inner_calls) =
            send_call(&layer, session, call, &record! { 0: value }).await.unwrap();
        (response.body.as_message().unwrap(), inner_calls)
    }

    #[tokio::test]
    async fn removed_method_is_replaced_and_marks_the_client_as_legacy() {
        let (session, table) = (&open_session(), record! { 1: "t" });
        let (reply, inner_calls) = call_method(
            session,
            "get_table",
            record! { 1: "db", 2: "t" },
            record! { 1: table.clone() },
        )
        .await;
        assert_eq!((inner_calls[0].name(), reply.name()), ("get_table_req", "get_table"));
        assert_eq!(reply.get_return_value().and_then(Value::decode), Some(table));
        // `_` is a literal in Hive 3 and a wildcard in Hive 4.
        let arguments = record! { 1: "db", 2: "t", 3: "key like \"a_b\"" };
        let (reply, inner_calls) =
            call_method(session, "get_partitions_by_filter", arguments, record! {}).await;
        assert!(reply.get_exception_message().unwrap().contains("ambiguous"));
        assert!(inner_calls.is_empty());
    }

    #[tokio::test]
    async fn partial_spec_is_matched_exactly_unless_the_client_is_current() {
        let build_partitions = |values: &[&str]| {
            Value::list(values.iter().map(|&value| record! { 1: Value::list([value]) }))
        };
        let (session, matches) = (&open_session(), &["axb", "a_b"][..]);
        for (expected_max, expected_values) in [(-1, &["a_b"][..]), (2, matches)] {
            let arguments = record! { 1: "db", 2: "t", 3: Value::list(["a_b"]), 4: 2i16 };
            let (reply, inner_calls) =
                call_method(session, "get_partitions_ps", arguments, build_partitions(matches))
                    .await;
            assert_eq!(inner_calls[0].body().field(4).unwrap().as_i64(), Some(expected_max));
            assert_eq!(
                reply.get_return_value().and_then(Value::decode),
                Some(build_partitions(expected_values))
            );
            // This marks the client as current for the second iteration.
            call_method(session, "get_table_req", record! {}, record! {}).await;
        }
    }
}
