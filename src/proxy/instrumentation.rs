//! Records each call in the metrics, the table usage, the slow-call log and the audit log.

use std::sync::Arc;
use std::time::Duration;

use tracing::info;

use super::layer::{Call, CallService};
use super::{Peer, Principal};
use crate::blocking::{LARGE_REPLY_BYTES, run_blocking_if};
use crate::environment::Environment;
use crate::hms::{Change, Class, Method, PartitionQuery, ReadTarget, Subject, TableName};
use crate::response::{CallError, ForwardReason, Response};
use crate::telemetry::{AuditLog, AuditRecord, Outcome, TableRead};
use crate::thrift::{Header, View};

/// Table usage counts all of a connection's first calls, and one in `SAMPLE_RATE` of its later fast hits.
const UNSAMPLED_CALL_COUNT: u64 = 64;
const SAMPLE_RATE: u32 = 32;
const FAST_LATENCY: Duration = Duration::from_millis(1);
/// Holds any reply's header and the id of its first field.
const REPLY_PREFIX_BYTES: usize = 320;
/// A write that names more objects is logged with its first ones.
const MAX_LOGGED_OBJECTS: usize = 16;
const MAX_NAME_BYTES: usize = 400;

pub struct Instrumentation {
    pub environment: Arc<Environment>,
    pub audit_log: Option<AuditLog>,
}

/// A call is recorded when its reply has been sent, so that its latency includes the transfer.
#[must_use = "the transport sends the body, and then calls `finish`"]
pub struct PendingResponse<'a> {
    instrumentation: &'a Instrumentation,
    call: Call<'a>,
    response: Response,
    /// The start of the reply, if there is an audit log.
    reply_prefix: Vec<u8>,
}

impl Instrumentation {
    /// The outermost layer.
    pub(super) async fn handle<'a>(
        &'a self,
        call: Call<'a>,
        mut inner: impl CallService<'a>,
    ) -> Result<PendingResponse<'a>, CallError> {
        let (response, error) = match inner.call(call.clone()).await {
            Ok(response) => (response, None),
            Err(error) => (Response::new(bytes::Bytes::new(), Outcome::Failed), Some(error)),
        };
        let pending =
            PendingResponse { instrumentation: self, call, response, reply_prefix: Vec::new() };
        let Some(error) = error else { return Ok(pending) };
        Box::pin(pending.finish(false)).await;
        Err(error)
    }

    /// For a connection whose calls the proxy will not see: a tunnel, or a login with an error.
    pub async fn record_unserved_login(&self, peer: Peer, result: Result<&Principal, &str>) {
        let outcome = if result.is_ok() { "sealed" } else { "refused" };
        self.environment
            .telemetry
            .get_counter("metafront_unserved_logins_total", &[("outcome", outcome)])
            .increment(1);
        let Some(audit_log) = &self.audit_log else { return };
        let record = AuditRecord {
            user: result.ok().map(|principal| &*principal.name),
            login: result.ok().map(|principal| (&principal.mechanism).into()),
            reason: result.err(),
            ..AuditRecord::new(peer.address, "login", outcome)
        };
        audit_log.write(&record).await;
    }
}

impl PendingResponse<'_> {
    /// Returns the next bytes of the reply in two parts, or `None` after the last.
    pub async fn read_chunk(&mut self) -> Result<Option<[&[u8]; 2]>, CallError> {
        let chunk = self.response.body.read_chunk().await?;
        if let (Some(chunk), Some(_)) = (chunk, &self.instrumentation.audit_log) {
            let missing_length = REPLY_PREFIX_BYTES - self.reply_prefix.len();
            self.reply_prefix.extend(chunk.into_iter().flatten().take(missing_length));
        }
        Ok(chunk)
    }

    /// `is_sent` says whether the client got the whole reply.
    pub async fn finish(mut self, is_sent: bool) {
        let (environment, response) = (&self.instrumentation.environment, &mut self.response);
        match response.outcome {
            _ if !is_sent => response.outcome = Outcome::Failed,
            Outcome::Hit | Outcome::Stale => response.reason = None,
            Outcome::Miss if response.body.has_overflowed() => {
                (response.outcome, response.reason) =
                    (Outcome::Forward, Some(ForwardReason::TooLarge));
            }
            _ => {}
        }
        let (outcome, latency) =
            (response.outcome, environment.clock.now().duration_since(self.call.arrival));
        environment.telemetry.record_call(self.call.method, outcome, latency);
        response.reason.inspect(|reason| environment.telemetry.count_forward(reason.to_label()));
        if outcome != Outcome::Hit
            || latency > FAST_LATENCY
            || self.call.session.call_count <= UNSAMPLED_CALL_COUNT
        {
            self.record_usage(latency, 1);
        } else if fastrand::u32(..SAMPLE_RATE) == 0 {
            self.record_usage(latency, SAMPLE_RATE);
        }
        let is_slow = latency > FAST_LATENCY && {
            let threshold = environment.config().log.slow_call;
            !threshold.is_zero()
                && latency >= threshold
                && environment.telemetry.may_log_slow_call()
        };
        if is_slow || self.instrumentation.audit_log.is_some() {
            Box::pin(self.write_logs(latency, is_slow)).await;
        }
    }

    fn record_usage(&self, latency: Duration, weight: u32) {
        let (call, telemetry) = (&self.call, &self.instrumentation.environment.telemetry);
        let Some(Class::Read(subject)) = call.get_class() else { return };
        let (is_hit, arguments) = (self.response.outcome == Outcome::Hit, call.message.body());
        if is_hit {
            telemetry.record_time_saved(
                self.response.metastore_latency.saturating_sub(latency) * weight,
            );
        }
        let Some(ReadTarget { name: table, .. }) = ReadTarget::parse_cacheable(subject, arguments)
        else {
            return;
        };
        let is_full_scan = matches!(subject, Subject::Partitions(ids, Some(signature))
            if PartitionQuery::parse(ids, signature, arguments, call.caller.capabilities.profile.dialect)
                .is_some_and(|query| query.selects_all() && !query.is_names_only() && query.max.is_none()));
        if !table.table.is_empty() {
            let user = is_full_scan.then(|| self.get_user());
            let full_scan_client =
                user.as_ref().map(|user| (user.as_deref(), call.session.peer.address.ip()));
            telemetry.usage.record_read(TableRead {
                table,
                weight,
                is_hit,
                latency,
                full_scan_client,
            });
        }
    }

    async fn write_logs(&mut self, latency: Duration, is_slow: bool) {
        let (Call { session, message, method, .. }, user) = (&self.call, self.get_user());
        let (method, call) = (*method, message.clone().into_owned());
        let is_large = call.bytes.len() > LARGE_REPLY_BYTES;
        let objects = run_blocking_if(is_large, move || list_objects(method, call.body())).await;
        if is_slow {
            info!(
                client = %session.peer.address,
                user,
                method = message.name(),
                objects = Some(objects.join(", ")).filter(|objects| !objects.is_empty()),
                outcome = self.response.outcome.into_str(),
                reason = self.response.reason.map(ForwardReason::to_label),
                seconds = latency.as_millis() as f64 / 1e3,
                "slow call"
            );
        }
        let Some(audit_log) = &self.instrumentation.audit_log else { return };
        let mechanism = session.principal.as_ref().map(|principal| (&principal.mechanism).into());
        let record = AuditRecord {
            user: user.as_deref(),
            login: mechanism.or(user.as_ref().map(|_| "set_ugi")),
            objects,
            exception: Header::is_exception_prefix(&self.reply_prefix),
            reason: self.response.reason.map(ForwardReason::to_label),
            seconds: Some(latency.as_micros() as f64 / 1e6),
            ..AuditRecord::new(
                session.peer.address,
                message.name(),
                self.response.outcome.into_str(),
            )
        };
        audit_log.write(&record).await;
    }

    /// Returns the user as of the end of the call, which may have been `set_ugi`.
    fn get_user(&self) -> Option<String> {
        let (session, caller) = (self.call.session, self.call.session.get_caller());
        session
            .principal
            .as_ref()
            .map(|principal| &*principal.name)
            .or(caller.identity.user())
            .map(truncate_name)
    }
}

/// Returns the databases, tables or token owner that the call names. No other argument is logged.
fn list_objects(method: Option<&Method>, arguments: View<'_>) -> Vec<String> {
    let format_name = |TableName { database, table }: &TableName| match table.is_empty() {
        true => Some(truncate_name(database)).filter(|database| !database.is_empty()),
        false => Some(truncate_name(&format!("{database}.{table}"))),
    };
    let Some(method) = method else { return Vec::new() };
    match method.class {
        _ if method.issues_token => {
            Vec::from_iter(arguments.field(1).and_then(View::as_str).map(truncate_name))
        }
        Class::Read(subject) => Vec::from_iter(
            ReadTarget::parse(subject, arguments).and_then(|target| format_name(&target.name)),
        ),
        Class::Write(effects) => {
            let names =
                Change::from_call(effects, arguments).into_iter().filter_map(
                    |change| match change {
                        Change::Table(name, _) => format_name(&name),
                        Change::Database { name, .. } => Some(truncate_name(&name)),
                        _ => None,
                    },
                );
            names.take(MAX_LOGGED_OBJECTS).collect()
        }
        _ => Vec::new(),
    }
}

fn truncate_name(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}
