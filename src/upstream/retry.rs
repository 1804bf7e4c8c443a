//! Decides whether a failed call is retried on another member.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use tower::retry::budget::{Budget, TpsBudget};

use super::connection::build_io_error;
use super::error::UpstreamError;
use super::member::Member;
use super::request::{Attempt, CallKind};
use super::sender::{CompletedAttempt, UpstreamReply};
use crate::config::UpstreamConfig;
use crate::hms::is_database_error;
use crate::telemetry::Telemetry;

/// A read that crashes a member must not be sent to every other member.
const MAX_SENDS: u32 = 3;
/// An unsent call has no effect, so it may be attempted on every member of a large pool.
const MAX_ATTEMPTS: u32 = 8;
const BASE_BACKOFF: Duration = Duration::from_millis(5);

/// Allows, in ten seconds, retries of a fifth of all calls plus those of two members at capacity.
pub(super) fn build_budget(config: &UpstreamConfig) -> TpsBudget {
    let min_per_second = (u32::from(config.max_connections) / 5).max(10);
    TpsBudget::new(Duration::from_secs(10), min_per_second, 0.2)
}

/// A retry holds the member that failed.
#[derive(Debug)]
enum RetryDecision<'a> {
    Fail,
    /// The call did not reach the member.
    RetryUnsent(&'a Arc<Member>),
    /// The member may have run the call, so the retry is charged to the budget.
    Resend(&'a Arc<Member>),
}

fn decide_retry(error: &UpstreamError, kind: CallKind, is_last: bool) -> RetryDecision<'_> {
    match error {
        _ if is_last => RetryDecision::Fail,
        UpstreamError::NotSent { member, .. } => RetryDecision::RetryUnsent(member),
        UpstreamError::ReplyLost { member, .. } if kind.is_idempotent() => {
            RetryDecision::Resend(member)
        }
        UpstreamError::ReplyLost { .. }
        | UpstreamError::Unavailable
        | UpstreamError::Overloaded(_)
        | UpstreamError::Cancelled
        | UpstreamError::Denied(_)
        | UpstreamError::EncodingMismatch { .. } => RetryDecision::Fail,
    }
}

/// The retry state of one call.
#[derive(Clone)]
pub(super) struct RetryPolicy<'a> {
    budget: &'a TpsBudget,
    telemetry: &'a Telemetry,
    attempt_count: u32,
    send_count: u32,
}

impl<'a> RetryPolicy<'a> {
    pub fn new(budget: &'a TpsBudget, telemetry: &'a Telemetry) -> Self {
        budget.deposit();
        Self { budget, telemetry, attempt_count: 0, send_count: 0 }
    }
}

impl tower::retry::Policy<Attempt, UpstreamReply, UpstreamError> for RetryPolicy<'_> {
    type Future = Sleep;

    fn retry(
        &mut self,
        attempt: &mut Attempt,
        result: &mut Result<UpstreamReply, UpstreamError>,
    ) -> Option<Sleep> {
        let error = result.as_ref().err()?;
        let member = match decide_retry(error, attempt.request.kind, attempt.is_last) {
            RetryDecision::Fail => return None,
            RetryDecision::RetryUnsent(member) => member,
            RetryDecision::Resend(member) => {
                if !self.budget.withdraw() {
                    self.telemetry.count_limit("retry_budget");
                    return None;
                }
                self.send_count += 1;
                member
            }
        };
        self.telemetry.get_counter("metafront_retries_total", &[]).increment(1);
        self.attempt_count += 1;
        attempt.is_last =
            self.attempt_count + 1 == MAX_ATTEMPTS || self.send_count + 1 == MAX_SENDS;
        attempt.failed_member = Some(member.clone());
        // A terminating member does not close its port immediately.
        Some(sleep(BASE_BACKOFF * (1 << self.attempt_count)))
    }

    fn clone_request(&mut self, attempt: &Attempt) -> Option<Attempt> {
        Some(attempt.clone())
    }
}

/// Turns a read's database error into a retryable failure, even if HMS reports it as "not found".
/// The reply is returned if it comes on a retry and the member then passes a health check.
pub(super) async fn classify_reply(
    completed: CompletedAttempt,
) -> Result<UpstreamReply, UpstreamError> {
    let CompletedAttempt { reply, member, attempt } = completed;
    if !matches!(&reply, UpstreamReply::Buffered(message) if is_database_error(message)) {
        member.status.lock().consecutive_failures = 0;
        return Ok(reply);
    }
    if attempt.request.kind != CallKind::Read {
        member.request_health_check();
        return Ok(reply);
    }
    if let Some(failed_member) = &attempt.failed_member
        && member.passes_next_health_check().await
    {
        // The call caused the error, so the previous member was not at fault.
        failed_member.decrement_failures();
        return Ok(reply);
    }
    member.record_failure();
    let cause = build_io_error(format!("database error in {}", attempt.request.call.name()));
    Err(UpstreamError::ReplyLost { member, cause })
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::CallKind::{Oneway, Read, Setting, Write};
    use super::RetryDecision::{Fail, Resend, RetryUnsent};
    use super::*;

    fn build_member() -> Arc<Member> {
        Arc::new(Member::new("hms:1".parse().unwrap(), metrics::Counter::noop(), 1))
    }

    #[test]
    fn only_an_idempotent_call_is_resent_after_a_lost_reply() {
        let cause = build_io_error("connection reset");
        let error = UpstreamError::ReplyLost { member: build_member(), cause };
        assert_matches!(decide_retry(&error, Write, false), Fail);
        assert_matches!(decide_retry(&error, Oneway, false), Fail);
        assert_matches!(decide_retry(&error, Read, false), Resend(_));
        assert_matches!(decide_retry(&error, Setting, false), Resend(_));
        assert_matches!(decide_retry(&error, Read, true), Fail);
    }

    #[test]
    fn an_unsent_call_is_retried_until_the_last_attempt() {
        let cause = build_io_error("connection refused");
        let error = UpstreamError::NotSent { member: build_member(), cause };
        for kind in [Read, Write, Setting, Oneway] {
            assert_matches!(decide_retry(&error, kind, false), RetryUnsent(_));
            assert_matches!(decide_retry(&error, kind, true), Fail);
        }
    }

    #[test]
    fn an_error_that_no_member_caused_is_not_retried() {
        for error in [
            UpstreamError::Unavailable,
            UpstreamError::Overloaded("upstream.max_queue"),
            UpstreamError::Cancelled,
            UpstreamError::Denied("wrong password".into()),
        ] {
            assert_matches!(decide_retry(&error, Read, false), Fail);
        }
    }
}
