//! Compares the cache's answers with HMS's: all of them in shadow mode, or a sample of the hits.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;
use tracing::warn;

use super::resolver::{Provenance, Resolver};
use crate::blocking::{LARGE_REPLY_BYTES, run_blocking_if};
use crate::consistency::{
    Caller, DatabaseState, InvalidationCause, Invalidator, ReadContext, Validator, get_slots,
};
use crate::environment::Environment;
use crate::fetcher::{Consumer, Fetcher};
use crate::hms::{Change, ReadTarget, SelectorField, Subject, TableChange, is_evaluator_failure};
use crate::reply_cache::ReadCall;
use crate::telemetry::Outcome;
use crate::thrift::{Kind, Message, View};
use crate::upstream::UpstreamError;

/// A read that arrives while this many comparisons run is not verified.
const MAX_CONCURRENT_COMPARISONS: usize = 32;
/// How long a difference waits for the log to show a write that explains it.
const LOG_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Comparison {
    Same,
    Different,
    /// The cache had no answer of its own.
    Miss,
    /// A concurrent write explains the difference.
    Raced,
    Skipped,
}

/// HMS's reply, and its latency if the client waited for it.
type Reference = (Message, Option<Duration>);

pub(super) struct Verifier {
    environment: Arc<Environment>,
    invalidator: Arc<Invalidator>,
    validator: Arc<Validator>,
    fetcher: Arc<Fetcher>,
    resolver: Arc<Resolver>,
    permits: Arc<Semaphore>,
}

impl Verifier {
    pub fn new(
        environment: Arc<Environment>,
        invalidator: Arc<Invalidator>,
        validator: Arc<Validator>,
        fetcher: Arc<Fetcher>,
        resolver: Arc<Resolver>,
    ) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_CONCURRENT_COMPARISONS));
        Self { environment, invalidator, validator, fetcher, resolver, permits }
    }

    /// The client gets HMS's own reply, and waits for nothing else. Returns `None` if the call
    /// must be forwarded without a comparison.
    pub async fn shadow_read(
        self: &Arc<Self>,
        context: &ReadContext,
        call: ReadCall<'_>,
    ) -> Result<Option<Provenance>, UpstreamError> {
        let (sender, receiver) = oneshot::channel();
        if !self.spawn_comparison(context, call, async { receiver.await.ok() }) {
            return Ok(None);
        }
        let started_at = Instant::now();
        let fetched =
            self.fetcher.fetch_reply(context, call.message, Consumer::Client, || true).await?;
        let body = self.fetcher.stream_reply(fetched, move |result| {
            let _ = result.map(|reply| sender.send((reply, Some(started_at.elapsed()))));
        });
        Ok(Some(Provenance::Metastore(body, Outcome::Forward)))
    }

    /// Verifies a hit with the probability `cache.verify`.
    pub fn sample_hit(self: &Arc<Self>, context: &ReadContext, call: ReadCall<'_>) {
        let probability = self.environment.config().cache.verify;
        if probability > 0.0 && fastrand::f64() < probability {
            let (fetcher, background, message) =
                (self.fetcher.clone(), context.to_background(), call.message.clone());
            let reference = async move {
                Some((fetcher.fetch_uncached(&background, message).await.ok()??, None))
            };
            self.spawn_comparison(context, call, reference);
        }
    }

    /// Returns `false` if too many comparisons are running.
    fn spawn_comparison(
        self: &Arc<Self>,
        context: &ReadContext,
        call: ReadCall<'_>,
        reference: impl Future<Output = Option<Reference>> + Send + 'static,
    ) -> bool {
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            self.count_comparison(Comparison::Skipped);
            return false;
        };
        // HMS's reply has all its columns, so the cache's must have them too.
        let caller = Arc::new(Caller { is_lean: false, ..Caller::clone(&context.caller) });
        let context = ReadContext { caller, is_dry_run: true, ..context.to_background() };
        let (verifier, messages) =
            (self.clone(), [call.message.clone(), call.index_message.clone()]);
        self.environment.spawn_task(async move {
            let call = ReadCall { index_message: &messages[1], ..ReadCall::new(&messages[0]) };
            verifier.count_comparison(verifier.compare_answers(context, call, reference).await);
            drop(permit);
        });
        true
    }

    fn count_comparison(&self, result: Comparison) {
        self.environment
            .telemetry
            .get_counter("metafront_checks_total", &[("result", result.into())])
            .increment(1);
    }

    async fn compare_answers(
        &self,
        mut context: ReadContext,
        call: ReadCall<'_>,
        reference: impl Future<Output = Option<Reference>>,
    ) -> Comparison {
        let started_at = Instant::now();
        let Some(cached_reply) = self.read_cached_reply(&mut context, call).await else {
            return Comparison::Miss;
        };
        let cached_latency = started_at.elapsed();
        let cached_digest = compute_reply_digest(cached_reply, call.subject).await;
        let Some((reply, latency)) = reference.await else { return Comparison::Skipped };
        if is_evaluator_failure(&reply)
            || compute_reply_digest(reply, call.subject).await == cached_digest
        {
            if let Some(latency) = latency {
                let saved_seconds =
                    self.environment.telemetry.get_gauge("metafront_shadow_saved_seconds");
                saved_seconds.increment(latency.as_secs_f64() - cached_latency.as_secs_f64());
            }
            return Comparison::Same;
        }
        let Some(target) = ReadTarget::parse_cacheable(call.subject, call.message.body()) else {
            return Comparison::Skipped;
        };
        if context.policy.is_log_active() {
            self.validator.log.wait_until_applied(self.environment.clock.now(), LOG_TIMEOUT).await;
        }
        let last_change = self.invalidator.get_last_change(&get_slots(target.get_scopes()));
        if last_change.is_none_or(|changed_at| changed_at > context.arrival()) {
            return Comparison::Raced;
        }
        // The database reports no changes, so only another validation shows a concurrent write.
        if context.policy.database != DatabaseState::Inactive {
            let mut later =
                self.validator.begin_read(context.caller.clone(), self.environment.clock.now());
            (later.is_dry_run, later.policy.max_staleness) = (true, Duration::ZERO);
            let Some(reply) = self.read_cached_reply(&mut later, call).await else {
                return Comparison::Raced;
            };
            if compute_reply_digest(reply, call.subject).await != cached_digest {
                return Comparison::Raced;
            }
        }
        warn!(
            "the cached answer to {} on {} differs from the metastore's, and is evicted",
            call.method.name, target.name
        );
        self.resolver.reply_cache.remove_reply(&context, call.message);
        if !target.name.table.is_empty() {
            let change = Change::Table(target.name, TableChange::Whole);
            self.invalidator.invalidate(&[change], InvalidationCause::Difference);
        }
        Comparison::Different
    }

    /// Returns `None` unless the read is a hit: any other answer has just come from HMS itself.
    async fn read_cached_reply(
        &self,
        context: &mut ReadContext,
        call: ReadCall<'_>,
    ) -> Option<Message> {
        let provenance = self.resolver.resolve_read(context, call).await.ok()??;
        let mut response = provenance.into_response(call.message).ok()?;
        if response.outcome != Outcome::Hit {
            return None;
        }
        self.fetcher.collect_body(&mut response.body).await.ok()
    }
}

async fn compute_reply_digest(reply: Message, subject: Subject) -> u64 {
    let unordered_depth = match subject {
        Subject::Partitions(_, Some(signature))
            if matches!(signature.selector_field, SelectorField::Spec(_)) =>
        {
            Some(1 + usize::from(signature.is_wrapped))
        }
        Subject::Tables { tables, .. } => Some(1 + tables.len()),
        Subject::AllTables | Subject::TableNames(_) | Subject::Functions => Some(1),
        _ => None,
    };
    run_blocking_if(reply.bytes.len() > LARGE_REPLY_BYTES, move || {
        compute_digest(reply.body(), unordered_depth)
    })
    .await
}

/// Values that decode alike have the same digest. The order of the list at `unordered_depth` is ignored.
fn compute_digest(value: View<'_>, unordered_depth: Option<usize>) -> u64 {
    let hasher = foldhash::quality::FixedState::default();
    let digest_child =
        |child| compute_digest(child, unordered_depth.and_then(|depth| depth.checked_sub(1)));
    let sum = match value.kind {
        Kind::Struct => value
            .fields()
            .map(|field| hasher.hash_one((field.id, digest_child(field.value))))
            .fold(0, u64::wrapping_add),
        Kind::Map => value
            .entries()
            .map(|(key, value)| hasher.hash_one((digest_child(key), digest_child(value))))
            .fold(0, u64::wrapping_add),
        Kind::List if unordered_depth != Some(0) => {
            value.items().fold(1, |previous, item| hasher.hash_one((previous, digest_child(item))))
        }
        Kind::List | Kind::Set => value.items().map(digest_child).fold(0, u64::wrapping_add),
        _ => return hasher.hash_one((value.as_bool(), value.raw)),
    };
    hasher.hash_one(sum)
}
