//! Decides how new cached data must be for one read, for replies and partitions alike. No I/O.

use std::time::Duration;

use crate::clock::Timestamp;

/// What confirms that cached data is still current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValidationSource {
    /// The metastore's database shows every change to the data.
    Database,
    /// The notification log reports every write to the data.
    Log,
    /// Only the data's age does, because the operator allows stale answers.
    Age,
    /// Nothing does, so the data must be fetched after the read arrived.
    Refetch,
}

impl ValidationSource {
    /// Whether it can confirm data of any age.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Database | Self::Log)
    }
}

/// Which sources, if they are available, see every change to some data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub is_logged: bool,
    /// It depends only on what the database stores.
    pub is_stored: bool,
    /// It can be compared with its rows.
    pub is_comparable: bool,
}

impl Coverage {
    pub const PARTITION_INDEX: Self =
        Self { is_logged: true, is_stored: true, is_comparable: false };
}

/// When and how cached data was last known to be current.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    /// Taken before the data was requested from HMS.
    pub as_of: Timestamp,
    /// The start of the last comparison that found it equal to its rows.
    pub compared_at: Timestamp,
    /// The last invalidation of anything that it depends on, or `None` while a write runs.
    pub last_change: Option<Timestamp>,
    pub ttl: Duration,
    pub coverage: Coverage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    /// The source may confirm the data once the read has passed its barrier.
    NeedsBarrier,
    /// The data is fresh if it still equals its rows.
    NeedsComparison,
    Stale,
}

/// How a read applies each configured age limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgeLimits {
    #[default]
    Configured,
    /// A background refresh replaces data at half of each limit.
    Halved,
    /// During an outage, `cache.stale_if_error` is added to each limit.
    Extended(Duration),
}

/// Whether a read has passed a source's barrier. The source covers data from after the timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierState {
    Before(Timestamp),
    After(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DatabaseState {
    #[default]
    Inactive,
    /// The server has no exact commit token, so only comparable data can be validated.
    WithoutToken,
    WithToken(BarrierState),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FreshnessPolicy {
    pub arrival: Timestamp,
    /// Data from at or before this is stale, whatever validates it.
    pub min_timestamp: Timestamp,
    pub max_staleness: Duration,
    pub stale_if_error: Duration,
    /// When the last write ended whose target only the log can name.
    pub last_opaque_write: Timestamp,
    pub age_limits: AgeLimits,
    /// `None` unless the notification log is active.
    pub log: Option<BarrierState>,
    pub database: DatabaseState,
    /// `cache.validation` is `"log"`, so the database validates only what the log omits.
    pub prefers_log: bool,
}

impl FreshnessPolicy {
    pub fn select_source(&self, coverage: Coverage) -> ValidationSource {
        let can_use_log = coverage.is_logged && self.is_log_active();
        let can_use_database = match self.database {
            DatabaseState::Inactive => false,
            DatabaseState::WithoutToken => coverage.is_stored && coverage.is_comparable,
            DatabaseState::WithToken(_) => coverage.is_stored,
        };
        if can_use_database && !(can_use_log && self.prefers_log) {
            ValidationSource::Database
        } else if can_use_log {
            ValidationSource::Log
        } else if self.max_staleness.is_zero() && self.stale_if_error.is_zero() {
            ValidationSource::Refetch
        } else {
            ValidationSource::Age
        }
    }

    pub fn is_log_active(&self) -> bool {
        self.log.is_some()
    }

    /// Returns `None` if the source has no barrier.
    pub fn get_barrier_state(&mut self, source: ValidationSource) -> Option<&mut BarrierState> {
        match (source, &mut self.database) {
            (ValidationSource::Database, DatabaseState::WithToken(state)) => Some(state),
            (ValidationSource::Log, _) => self.log.as_mut(),
            (ValidationSource::Database | ValidationSource::Age | ValidationSource::Refetch, _) => {
                None
            }
        }
    }

    /// Whether the read accepts only data that was validated after it arrived.
    pub fn is_strict(&self) -> bool {
        self.get_max_age(self.max_staleness).is_zero()
    }

    /// Whether fresh data that was fetched at `as_of` is as new as HMS's own answer would be.
    pub fn is_validated(&self, as_of: Timestamp) -> bool {
        as_of > self.arrival || self.is_strict()
    }

    /// Returns the timestamp at which data reaches the configured age `limit`.
    pub fn get_age_cutoff(&self, limit: Duration) -> Timestamp {
        self.arrival.saturating_sub(self.get_max_age(limit))
    }

    /// The last validation, or else the fetch, must have started after the returned timestamp.
    pub fn get_validation_cutoff(&self) -> Timestamp {
        self.get_age_cutoff(self.max_staleness).max(self.last_opaque_write.min(self.arrival))
    }

    /// Unchanged data from after the returned timestamp is fresh.
    pub fn get_freshness_cutoff(&self, ttl: Duration, source: ValidationSource) -> Timestamp {
        self.get_source_cutoff(source).max(self.min_timestamp).max(self.get_age_cutoff(ttl))
    }

    /// Returns the policy as if the barrier had passed. Use it for estimates, never to serve data.
    pub fn assume_barrier_passed(mut self, source: ValidationSource) -> Self {
        if let Some(state @ &mut BarrierState::Before(start)) = self.get_barrier_state(source) {
            *state = BarrierState::After(start);
        }
        self
    }

    pub fn evaluate(
        &self,
        Evidence { as_of, compared_at, last_change, ttl, coverage }: Evidence,
    ) -> Freshness {
        let (source, current_at) = (self.select_source(coverage), as_of.max(compared_at));
        let min_as_of = self.min_timestamp.max(self.get_age_cutoff(ttl));
        if last_change.is_none_or(|changed_at| as_of <= changed_at.max(min_as_of)) {
            Freshness::Stale
        } else if current_at > self.get_source_cutoff(source) {
            Freshness::Fresh
        } else if current_at > self.assume_barrier_passed(source).get_source_cutoff(source) {
            Freshness::NeedsBarrier
        } else if source == ValidationSource::Database && coverage.is_comparable {
            Freshness::NeedsComparison
        } else {
            Freshness::Stale
        }
    }

    /// Data that was current after the returned timestamp is confirmed by its source or its age.
    fn get_source_cutoff(mut self, source: ValidationSource) -> Timestamp {
        match self.get_barrier_state(source) {
            Some(&mut BarrierState::After(start)) => start.min(self.get_validation_cutoff()),
            Some(BarrierState::Before(_)) | None => self.get_validation_cutoff(),
        }
    }

    fn get_max_age(&self, limit: Duration) -> Duration {
        match self.age_limits {
            AgeLimits::Configured => limit,
            AgeLimits::Halved => limit / 2,
            AgeLimits::Extended(extension) => limit + extension,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Freshness::{Fresh, NeedsBarrier, Stale};
    use super::*;
    use crate::clock::Clock;

    const TTL: Duration = Duration::from_secs(100);

    fn build_policy(max_staleness_seconds: u64) -> FreshnessPolicy {
        let max_staleness = Duration::from_secs(max_staleness_seconds);
        FreshnessPolicy { arrival: Clock::default().now(), max_staleness, ..Default::default() }
    }

    fn subtract_seconds(policy: &FreshnessPolicy, seconds: u64) -> Timestamp {
        policy.arrival.saturating_sub(Duration::from_secs(seconds))
    }

    const LOGGED: Coverage = Coverage::PARTITION_INDEX;
    const COMPARABLE: Coverage = Coverage { is_comparable: true, ..LOGGED };

    fn build_evidence(as_of: Timestamp, coverage: Coverage) -> Evidence {
        let (compared_at, last_change) = (Timestamp::NEVER, Some(Timestamp::NEVER));
        Evidence { as_of, compared_at, last_change, ttl: TTL, coverage }
    }

    /// Evaluates logged, unchanged data of each age, in seconds.
    fn evaluate_ages<const N: usize>(policy: FreshnessPolicy, ages: [u64; N]) -> [Freshness; N] {
        ages.map(|age| policy.evaluate(build_evidence(subtract_seconds(&policy, age), LOGGED)))
    }

    #[test]
    fn database_is_preferred_where_it_can_validate_unless_the_operator_prefers_the_log() {
        use ValidationSource::{Database, Log};
        let barrier = BarrierState::Before(Timestamp::NEVER);
        let mut policy = FreshnessPolicy { log: Some(barrier), ..build_policy(0) };
        let unlogged = Coverage { is_logged: false, ..LOGGED };
        let select = |policy: &FreshnessPolicy| {
            [COMPARABLE, LOGGED, unlogged].map(|coverage| policy.select_source(coverage))
        };
        policy.database = DatabaseState::WithoutToken;
        assert_eq!(select(&policy), [Database, Log, ValidationSource::Refetch]);
        policy.database = DatabaseState::WithToken(barrier);
        assert_eq!(select(&policy), [Database; 3]);
        policy.prefers_log = true;
        assert_eq!(select(&policy), [Log, Log, Database]);
    }

    #[test]
    fn commit_makes_data_stale_until_it_is_compared_with_its_rows() {
        let mut policy = build_policy(0);
        let [as_of, committed_at, compared_at] =
            [30, 20, 10].map(|age| subtract_seconds(&policy, age));
        policy.database = DatabaseState::WithToken(BarrierState::Before(committed_at));
        assert_eq!(policy.evaluate(build_evidence(as_of, LOGGED)), Stale);
        assert_eq!(policy.evaluate(build_evidence(as_of, COMPARABLE)), Freshness::NeedsComparison);
        let compared = Evidence { compared_at, ..build_evidence(as_of, COMPARABLE) };
        assert_eq!(policy.evaluate(compared), NeedsBarrier);
        assert_eq!(
            policy.assume_barrier_passed(ValidationSource::Database).evaluate(compared),
            Fresh
        );
        assert_eq!(
            policy.evaluate(Evidence { last_change: Some(committed_at), ..compared }),
            Stale
        );
    }

    #[test]
    fn default_policy_accepts_nothing_from_before_the_read() {
        assert_eq!(build_policy(0).select_source(LOGGED), ValidationSource::Refetch);
        assert_eq!(evaluate_ages(build_policy(0), [0, 1]), [Stale, Stale]);
    }

    #[test]
    fn log_validates_only_after_the_barrier_and_within_its_range_and_the_ttl() {
        let mut policy = build_policy(0);
        policy.log = Some(BarrierState::Before(subtract_seconds(&policy, 50)));
        assert_eq!(evaluate_ages(policy, [49, 50]), [NeedsBarrier, Stale]);
        assert_eq!(
            evaluate_ages(policy.assume_barrier_passed(ValidationSource::Log), [49, 50]),
            [Fresh, Stale]
        );
        assert_eq!(policy.select_source(Coverage::default()), ValidationSource::Refetch);
        policy.log = Some(BarrierState::After(Timestamp::NEVER));
        assert_eq!(evaluate_ages(policy, [99, 100]), [Fresh, Stale]);
    }

    #[test]
    fn max_staleness_is_an_upper_bound_that_refreshes_halve_and_outages_extend() {
        let extended = AgeLimits::Extended(Duration::from_secs(7));
        for (age_limits, limit) in
            [(AgeLimits::Configured, 10), (AgeLimits::Halved, 5), (extended, 17)]
        {
            let policy = FreshnessPolicy { age_limits, ..build_policy(10) };
            assert_eq!(evaluate_ages(policy, [limit - 1, limit]), [Fresh, Stale]);
        }
    }

    #[test]
    fn writes_override_every_source() {
        let mut policy = build_policy(10);
        let as_of = subtract_seconds(&policy, 2);
        for last_change in [None, Some(as_of)] {
            assert_eq!(
                policy.evaluate(Evidence { last_change, ..build_evidence(as_of, LOGGED) }),
                Stale
            );
        }
        policy.log = Some(BarrierState::Before(Timestamp::NEVER));
        policy.last_opaque_write = as_of;
        assert_eq!(evaluate_ages(policy, [1, 2]), [Fresh, NeedsBarrier]);
        policy.min_timestamp = as_of;
        assert_eq!(
            evaluate_ages(policy.assume_barrier_passed(ValidationSource::Log), [1, 2]),
            [Fresh, Stale]
        );
    }
}
