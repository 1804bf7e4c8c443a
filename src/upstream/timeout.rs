//! The timeout and the failover deadline of one call.

use std::time::Duration;

use tokio::time::Instant;

use super::connection::{build_io_error, with_timeout};
use super::member::Member;
use super::member_set::MemberSet;
use crate::config::UpstreamConfig;
use crate::thrift::ReadError;

const INTERNAL_CALL_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub(super) struct CallTimeout {
    pub started_at: Instant,
    /// When the wait for the next chunk of the reply began.
    pub last_progress_at: Instant,
    /// Applies even while the member passes its health checks.
    pub limit: Duration,
    pub limit_name: &'static str,
    /// False for a sent write, because only its member can report the outcome.
    pub is_abortable: bool,
    pub can_fail_over: bool,
    pub waits_during_outage: bool,
}

/// When a call on an ejected member is aborted.
#[derive(Debug, PartialEq, Eq)]
enum FailoverDeadline {
    Never,
    /// Based on `upstream.hang_timeout`, because the call has an alternative to this member.
    HangTimeout(Instant),
    /// Based on `upstream.wait`, because the call has no alternative.
    OutageTimeout(Instant),
}

impl CallTimeout {
    pub fn for_internal_call() -> Self {
        let now = Instant::now();
        Self {
            started_at: now,
            last_progress_at: now,
            limit: INTERNAL_CALL_TIMEOUT,
            limit_name: "internal call timeout",
            is_abortable: true,
            can_fail_over: true,
            waits_during_outage: true,
        }
    }

    /// Runs `operation` on `member` until it completes, or `limit` or the failover deadline passes.
    pub async fn run<T>(
        &self,
        members: &MemberSet,
        member: &Member,
        operation: impl Future<Output = Result<T, ReadError>>,
    ) -> Result<T, ReadError> {
        let compute_deadline = || {
            let unavailable_since = member.status.lock().unavailable_since;
            self.compute_deadline(unavailable_since, members.serving_count(), &members.config())
        };
        let failover = members.sleep_until_deadline(|| match compute_deadline() {
            FailoverDeadline::Never => None,
            FailoverDeadline::HangTimeout(deadline) | FailoverDeadline::OutageTimeout(deadline) => {
                Some(deadline)
            }
        });
        tokio::select! {
            biased;
            result = with_timeout(self.limit, self.limit_name, operation) => return result,
            () = failover => {}
        }
        let (setting, value) = match compute_deadline() {
            FailoverDeadline::OutageTimeout(_) => ("upstream.wait", members.config().wait),
            _ => ("upstream.hang_timeout", members.config().hang_timeout),
        };
        let elapsed = self.last_progress_at.elapsed();
        Err(build_io_error(format!(
            "member ejected, and no response for {elapsed:.1?} ({setting} = {value:?})"
        )))
    }

    /// The deadline is `max(unavailable_since, last_progress_at)` plus the larger of the configured
    /// timeout and the call's run time before the ejection, which is the work that an abort discards.
    fn compute_deadline(
        &self,
        unavailable_since: Option<Instant>,
        serving_count: usize,
        config: &UpstreamConfig,
    ) -> FailoverDeadline {
        let Some(unavailable_since) = unavailable_since.filter(|_| self.is_abortable) else {
            return FailoverDeadline::Never;
        };
        let start = unavailable_since.max(self.last_progress_at);
        let run_time = unavailable_since.saturating_duration_since(self.started_at);
        let has_alternative = match serving_count {
            0 => !self.waits_during_outage,
            _ => self.can_fail_over,
        };
        match has_alternative {
            true => FailoverDeadline::HangTimeout(start + config.hang_timeout.max(run_time)),
            false => FailoverDeadline::OutageTimeout(start + config.wait.max(run_time)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FailoverDeadline::{HangTimeout, Never, OutageTimeout};
    use super::*;

    fn add_seconds(timeout: CallTimeout, seconds: u64) -> Instant {
        timeout.started_at + Duration::from_secs(seconds)
    }

    /// `ejected_after` is in seconds from the start of the call.
    fn compute_deadline(
        timeout: CallTimeout,
        ejected_after: u64,
        serving_count: usize,
    ) -> FailoverDeadline {
        let (hang_timeout, wait) = (Duration::from_secs(3), Duration::from_secs(30));
        let config = UpstreamConfig { hang_timeout, wait, ..UpstreamConfig::default() };
        timeout.compute_deadline(Some(add_seconds(timeout, ejected_after)), serving_count, &config)
    }

    #[test]
    fn a_sent_write_and_a_call_on_a_healthy_member_have_no_deadline() {
        let read = CallTimeout::for_internal_call();
        assert_eq!(read.compute_deadline(None, 2, &UpstreamConfig::default()), Never);
        assert_eq!(compute_deadline(CallTimeout { is_abortable: false, ..read }, 1, 1), Never);
    }

    #[test]
    fn run_time_and_progress_extend_the_deadline() {
        let read = CallTimeout::for_internal_call();
        assert_eq!(compute_deadline(read, 1, 1), HangTimeout(add_seconds(read, 4)));
        assert_eq!(compute_deadline(read, 20, 1), HangTimeout(add_seconds(read, 40)));
        let streaming = CallTimeout { last_progress_at: add_seconds(read, 10), ..read };
        assert_eq!(compute_deadline(streaming, 1, 1), HangTimeout(add_seconds(read, 13)));
    }

    #[test]
    fn a_call_without_an_alternative_gets_the_outage_timeout() {
        let read = CallTimeout::for_internal_call();
        assert_eq!(compute_deadline(read, 1, 0), OutageTimeout(add_seconds(read, 31)));
        let last_attempt = CallTimeout { can_fail_over: false, ..read };
        assert_eq!(compute_deadline(last_attempt, 1, 1), OutageTimeout(add_seconds(read, 31)));
        let stale_allowed = CallTimeout { waits_during_outage: false, ..read };
        assert_eq!(compute_deadline(stale_allowed, 1, 0), HangTimeout(add_seconds(read, 4)));
    }
}
