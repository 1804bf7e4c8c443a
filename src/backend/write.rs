//! The write path: mark the targets, run the write guard, forward, invalidate, and only then answer.

use std::sync::Arc;

use tracing::warn;

use super::forward::CallOrigin;
use super::restore_columns::restore_columns;
use crate::blocking::run_blocking_if;
use crate::consistency::{InvalidationCause, Invalidator, Validator};
use crate::environment::Environment;
use crate::hms::{Change, Effect, Method, is_unfinished_reply};
use crate::reply_cache::ReplyCache;
use crate::response::{CallError, Response};
use crate::telemetry::Outcome;
use crate::thrift::{Message, MessageKind};
use crate::upstream::{CallKind, Pool, UpstreamError, UpstreamReply};
use crate::write_guard::{Client, Rejection, WriteGuard};

/// Parsing the targets of a call of this size takes about a millisecond.
const LARGE_CALL_BYTES: usize = 1 << 20;

/// What is known of a write once its exchange with HMS has ended.
enum WriteStatus {
    NotApplied,
    /// It succeeded or failed, and HMS will change nothing more.
    Finished,
    /// HMS may yet apply it, and will not report when.
    Unknown,
}

pub(super) struct WritePath {
    pub environment: Arc<Environment>,
    pub pool: Arc<Pool>,
    pub invalidator: Arc<Invalidator>,
    pub validator: Arc<Validator>,
    pub reply_cache: Arc<ReplyCache>,
    pub guard: Arc<WriteGuard>,
}

impl WritePath {
    /// `method` is `None` for a method that is not in the method table.
    pub async fn write(
        &self,
        origin: &CallOrigin<'_>,
        call: &Message,
        method: Option<&'static Method>,
        effects: &'static [Effect],
    ) -> Result<Response, CallError> {
        let (clock, log) = (&self.environment.clock, &self.validator.log);
        let context = &self.validator.begin_read(origin.caller.clone(), origin.arrival);
        let restored_call = match origin.caller.is_lean {
            true => restore_columns(&self.reply_cache, context, call, effects).await?,
            false => None,
        };
        let call = restored_call.as_ref().unwrap_or(call);
        let is_oneway = method.is_none() && call.header.kind == MessageKind::Oneway;
        let request = origin.build_request(
            call,
            if is_oneway { CallKind::Oneway } else { CallKind::Write },
            clock,
        );
        if method.is_none()
            && !is_oneway
            && context.policy.is_log_active()
            && !self.environment.config().methods.contains_key(call.name())
        {
            // The log will show what it changed, and later reads wait for that.
            let result = self.pool.send(request).await;
            log.record_opaque_write(clock.tick());
            return Ok(Response::new(result?, Outcome::Write));
        }

        let (message, is_large) = (call.clone(), call.bytes.len() > LARGE_CALL_BYTES);
        let changes: Arc<[Change]> =
            run_blocking_if(is_large, move || Change::from_call(effects, message.body()))
                .await
                .into();
        // While the write only waits for a member, its targets can still be served.
        self.pool.wait_until_available(request.waiting_since).await?;
        let cause = method.map_or(InvalidationCause::UnknownMethod, InvalidationCause::Write);
        let running_write = self.invalidator.begin_write(changes.clone(), cause);
        if let Some(method) = method {
            let client = Client { context, read_set: origin.read_set };
            if let Some(result) =
                self.guard.check_write(client, method, call, &changes).await.transpose()
            {
                running_write.cancel();
                let Rejection { field_id, message } = result?;
                warn!(client = %origin.address, "{message}");
                return Ok(Response::from_meta_exception(call, field_id, &message));
            }
        }
        let is_asynchronous = method.is_some_and(|method| method.is_asynchronous_call(call));
        let should_commit =
            method.is_some_and(|method| method.is_always_logged) && !is_asynchronous;
        let expected_event = match changes.last() {
            Some(Change::Table(name, _)) if should_commit && log.is_active(context.profile()) => {
                Some(log.expect_event(name.clone()))
            }
            _ => None,
        };

        let (started_at, database) = (clock.tick(), self.validator.database.as_ref());
        let result = self.pool.send(request).await;
        if matches!(&result, Ok(UpstreamReply::Buffered(reply)) if reply.is_success()) {
            expected_event.inspect(|event| event.mark_committed(clock.tick()));
            if let (Some(Method { creates_table: true, .. }), [Change::Table(name, _)]) =
                (method, &*changes)
            {
                // First, so that the guard also drops the partitions that this discards.
                self.invalidator.invalidate(&changes, cause);
                self.guard.record_created_table(name);
                if let Some(database) = database {
                    database.expect_table(name).await;
                }
            }
            if let Some(database) = database.filter(|_| should_commit) {
                database.expect_commit(started_at).await;
            }
        }
        match classify_result(&result, is_asynchronous) {
            WriteStatus::NotApplied => running_write.cancel(),
            WriteStatus::Unknown => running_write.quarantine(),
            WriteStatus::Finished => {
                drop(running_write);
                // Its event would delay the next read, or invalidate what that has just loaded.
                log.barrier.request_poll(clock.now());
            }
        }
        Ok(Response::new(result?, Outcome::Write))
    }
}

fn classify_result(
    result: &Result<UpstreamReply, UpstreamError>,
    is_asynchronous: bool,
) -> WriteStatus {
    match result {
        Ok(UpstreamReply::Buffered(reply)) if reply.is_unknown_method() => WriteStatus::NotApplied,
        Ok(UpstreamReply::Buffered(reply)) if is_asynchronous && is_unfinished_reply(reply) => {
            WriteStatus::Unknown
        }
        Ok(UpstreamReply::Buffered(_) | UpstreamReply::Streaming(_)) => WriteStatus::Finished,
        Ok(UpstreamReply::None) => WriteStatus::Unknown,
        Err(error) if error.may_have_run() => WriteStatus::Unknown,
        Err(_) => WriteStatus::NotApplied,
    }
}
