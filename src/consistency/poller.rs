//! Reads the notification log over its own connection, so that the barrier never queues behind a miss.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::cursor::{Cursor, Discontinuity};
use super::{InvalidationCause, Invalidator, LogUnavailable, NotificationLog};
use crate::blocking::run_blocking_if;
use crate::environment::Environment;
use crate::hms::{Change, Dialect, Event, TableName, calls};
use crate::thrift::{Message, View};
use crate::upstream::{Pool, PoolCapabilities, UnpooledConnection, UpstreamError};

/// Events requested in one call. One event can list thousands of partitions.
const PAGE_SIZES: RangeInclusive<usize> = 16..=512;
const MAX_PAGE_BYTES: usize = 8 << 20;
/// Decoding a page of this size takes about a millisecond.
const LARGE_PAGE_BYTES: usize = 64 * 1024;
/// A log with this many discontinuities in a row cannot be followed.
const MAX_DISCONTINUITIES: u32 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Each denied poll leaves a stack trace in the metastore's log.
const MAX_DENIED_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
enum PollError {
    #[error(transparent)]
    Unreachable(#[from] UpstreamError),
    #[error("{0}")]
    Denied(String),
    #[error(transparent)]
    Discontinuity(#[from] Discontinuity),
}

pub struct LogPoller<'a> {
    environment: &'a Environment,
    pool: &'a Arc<Pool>,
    log: &'a NotificationLog,
    invalidator: &'a Invalidator,
    event_counter: metrics::Counter,
    connection: Option<UnpooledConnection>,
    cursor: Option<Cursor>,
    page_size: usize,
    denial_count: u32,
    discontinuity_count: u32,
}

impl<'a> LogPoller<'a> {
    pub fn new(
        environment: &'a Environment,
        pool: &'a Arc<Pool>,
        log: &'a NotificationLog,
        invalidator: &'a Invalidator,
    ) -> Self {
        Self {
            environment,
            pool,
            log,
            invalidator,
            event_counter: environment.telemetry.get_counter("metafront_log_events_total", &[]),
            connection: None,
            cursor: None,
            page_size: *PAGE_SIZES.start(),
            denial_count: 0,
            discontinuity_count: 0,
        }
    }

    /// Follows the log until dropped.
    pub async fn run(mut self) {
        loop {
            let epoch = self.pool.membership_epoch();
            let Ok(capabilities) = self.pool.wait_for_capabilities().await else { continue };
            if capabilities.profile.has_notification_log {
                self.poll_and_wait(&capabilities, epoch).await;
            } else {
                (self.connection, self.cursor) = (None, None);
                self.log.clear_expected_events();
                self.pool.wait_for_next_epoch(epoch).await;
            }
        }
    }

    /// Short enough that a read that allows some staleness never waits for the log.
    fn get_poll_interval(&self) -> Duration {
        let max_staleness = self.environment.config().cache.max_staleness;
        max_staleness
            .filter(|limit| !limit.is_zero())
            .map_or(POLL_INTERVAL, |limit| (limit / 2).clamp(POLL_INTERVAL / 25, POLL_INTERVAL))
    }

    async fn poll_and_wait(&mut self, capabilities: &PoolCapabilities, epoch: u64) {
        let (log, started_at) = (self.log, self.environment.clock.tick());
        let mut result = self.apply_new_events(capabilities).await;
        // A denial and a database outage look the same, until another call is tried.
        if let (Err(PollError::Denied(_)), Some(connection)) = (&result, &mut self.connection) {
            let reply =
                connection.send_call(&calls::build_health_check(capabilities.encoding)).await;
            if !reply.is_ok_and(|reply| reply.is_success()) {
                result = Err(UpstreamError::Unavailable.into());
            }
        }
        if matches!(result, Err(PollError::Discontinuity(_))) {
            self.discontinuity_count += 1;
            if self.discontinuity_count >= MAX_DISCONTINUITIES {
                self.cursor = None;
                result =
                    Err(PollError::Denied("the current event id does not match the events".into()));
            }
        }
        log.clear_backlog();
        match result {
            Ok(()) => {
                if let Some(table) = log.take_missing_event(started_at) {
                    warn!(
                        "a write to {table} left no event: the log is not used until a metastore restarts"
                    );
                    self.reset_and_flush(InvalidationCause::MissingEvent);
                    self.disable_log(LogUnavailable::MissingEvent(table));
                    return self.pool.wait_for_next_epoch(epoch).await;
                }
                if log.barrier.complete_poll(started_at) {
                    info!("the notification log is followed again");
                }
                (self.denial_count, self.discontinuity_count) = (0, 0);
                let _ = timeout(self.get_poll_interval(), log.barrier.wait_for_request(started_at))
                    .await;
            }
            Err(PollError::Discontinuity(discontinuity)) => {
                warn!(
                    "the notification log has lost events ({discontinuity}), so the cache is flushed"
                );
                self.reset_and_flush(match discontinuity {
                    Discontinuity::Gap => InvalidationCause::LogGap,
                    Discontinuity::Reset => InvalidationCause::LogReset,
                });
            }
            Err(PollError::Unreachable(error)) => {
                debug!("cannot read the notification log: {error}");
                log.clear_expected_events();
                self.connection = None;
                sleep(RETRY_INTERVAL).await;
            }
            Err(PollError::Denied(message)) => {
                if self.disable_log(LogUnavailable::Denied(message.clone())) {
                    let user = self.environment.config().upstream.get_service_user().to_owned();
                    warn!(
                        "HMS denies access to its notification log ({message:?}), so only cache.max_staleness \
                         allows caching: add this machine to hadoop.proxyuser.{user}.hosts in its core-site.xml"
                    );
                }
                self.denial_count += 1;
                let backoff = RETRY_INTERVAL.saturating_mul(4u32.saturating_pow(self.denial_count));
                let next_epoch = self.pool.wait_for_next_epoch(epoch);
                let _ = timeout(backoff.min(MAX_DENIED_INTERVAL), next_epoch).await;
            }
        }
    }

    fn reset_and_flush(&mut self, cause: InvalidationCause) {
        self.cursor = None;
        self.log.clear_expected_events();
        self.invalidator.invalidate(&[Change::Everything], cause);
    }

    /// Returns whether the log was available before.
    fn disable_log(&mut self, reason: LogUnavailable) -> bool {
        self.connection = None;
        self.log.disable(reason, &self.environment.clock)
    }

    /// Requests the log's current position, and applies every event up to it.
    async fn apply_new_events(&mut self, capabilities: &PoolCapabilities) -> Result<(), PollError> {
        let (clock, encoding) = (&self.environment.clock, capabilities.encoding);
        let mut was_interrupted = self.connection.is_none();
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.pool.open_unpooled(encoding).await?),
        };
        let reply = connection.send_call(&calls::get_log_position(encoding)).await?;
        let position = parse_result(&reply)?.as_i64().ok_or_else(build_malformed_error)?;
        let cursor = self.cursor.get_or_insert_with(|| {
            debug!(position, "following the notification log");
            self.log.restart_range(clock.tick());
            // The last event, if there is one, will later show that this is still the same log.
            was_interrupted = true;
            Cursor::new(position, capabilities.profile.dialect == Dialect::Hive2)
        });
        let Some(mut after_id) = cursor.get_read_start(position, was_interrupted)? else {
            return Ok(());
        };
        let mut overlap_start = cursor.get_read_start(position, true)?.filter(|&id| id < after_id);
        let mut highest_id = None;
        loop {
            self.log.publish_backlog(cursor.get_backlog(position));
            let (page_size, started_at) = (self.page_size, clock.now());
            let call = calls::get_log_events(encoding, after_id.max(0), page_size);
            let reply = connection.send_call(&call).await;
            let should_grow = reply.as_ref().is_ok_and(|reply| reply.bytes.len() <= MAX_PAGE_BYTES);
            self.page_size = (if should_grow { page_size * 2 } else { page_size / 2 })
                .clamp(*PAGE_SIZES.start(), *PAGE_SIZES.end());
            let reply = reply?;
            let page: Vec<_> =
                parse_events(&reply)?.iter().map(|event| (event.id, event.fingerprint())).collect();
            let is_new = cursor.advance(after_id, &page)?;
            let new_count = is_new.iter().filter(|&&is_new| is_new).count();
            self.event_counter.increment(new_count as u64);
            let is_large = reply.bytes.len() > LARGE_PAGE_BYTES;
            let (changes, truncated_tables) =
                run_blocking_if(is_large, move || decode_new_events(&reply, &is_new)).await;
            for name in truncated_tables {
                self.invalidator.quarantine_table(name);
            }
            if !changes.is_empty() {
                self.invalidator.invalidate(&changes, InvalidationCause::LogEvent);
                self.log.record_logged_changes(&changes);
            }
            // A short page's time is mostly the fixed cost of the call.
            let micros = clock.now().duration_since(started_at).as_micros() as u64;
            let is_short = page.len() < *PAGE_SIZES.start();
            self.log.set_micros_per_event(if is_short { 0 } else { micros / page.len() as u64 });
            // Hive 2's sequence has moved and returned to the same position, so read the overlap.
            if let Some(id) = overlap_start.take().filter(|_| new_count > 0) {
                after_id = id;
                continue;
            }
            let last_id = page.last().map(|&(id, _)| id);
            let has_advanced = last_id > highest_id;
            highest_id = highest_id.max(last_id);
            let has_more = |&id: &i64| id < position || page.len() >= page_size && id == position;
            match last_id.filter(|id| has_advanced && has_more(id)) {
                // Pages overlap by one id, since a page may end between two events that share it.
                Some(id) => after_id = id - 1,
                None => return Ok(cursor.finish_poll(position, highest_id)?),
            }
        }
    }
}

/// Both calls return a struct with one field.
fn parse_result(reply: &Message) -> Result<View<'_>, PollError> {
    if let Some(message) = reply.get_exception_message() {
        return Err(PollError::Denied(message.to_owned()));
    }
    let field = reply.get_return_value().and_then(View::get_single_field);
    field.map(|(_, value)| value).ok_or_else(build_malformed_error)
}

fn parse_events(reply: &Message) -> Result<Vec<Event<'_>>, PollError> {
    let events = parse_result(reply)?.items().map(Event::from_view);
    events.collect::<Option<_>>().ok_or_else(build_malformed_error)
}

fn build_malformed_error() -> PollError {
    PollError::Denied("the reply is malformed".into())
}

/// Returns the changes, merged for each run of events on one table, and the truncated tables.
fn decode_new_events(reply: &Message, is_new: &[bool]) -> (Vec<Change>, Vec<TableName>) {
    let (mut changes, mut truncated_tables) = (Vec::new(), Vec::new());
    let events = parse_events(reply).unwrap_or_default();
    for (event, _) in events.iter().zip(is_new).filter(|(_, is_new)| **is_new) {
        let decoded = event.decode();
        truncated_tables.extend(decoded.truncated_table);
        decoded.changes.into_iter().for_each(|change| change.append_to(&mut changes));
    }
    (changes, truncated_tables)
}
