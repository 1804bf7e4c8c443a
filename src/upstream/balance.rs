//! Selects the member for a call. No I/O.

use std::time::Duration;

use crate::config::Balance;
use crate::hms::Method;

/// A member is penalized only if its latency exceeds this multiple of the fastest member's.
const LATENCY_TOLERANCE: f64 = 1.5;
/// Multiples of this fraction spread evenly over 0 to 1, so weights hold over short runs too.
const GOLDEN_FRACTION: u32 = 0x9e37_79b9;

/// A snapshot of a serving member, taken for one call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub call_count: usize,
    pub has_capacity: bool,
    pub latency: RelativeLatency,
    /// The fraction of its normal traffic that the member gets. Below 1 during a slow start.
    pub weight: f64,
    /// The call's previous attempt failed on this member.
    pub has_failed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Selection {
    /// An index into the candidates.
    Member(usize),
    /// No eligible member has capacity.
    Wait,
}

/// `sequence` increases with each selection. It rotates ties and applies the weights.
pub(super) fn select_member(
    balance: Balance,
    mut candidates: &[Candidate],
    sequence: u32,
) -> Selection {
    if balance == Balance::Priority {
        let preferred =
            candidates.iter().position(|member| member.weight >= 1.0 && !member.has_failed);
        candidates = &candidates[..preferred.map_or(candidates.len(), |index| index + 1)];
    }
    let min_latency =
        candidates.iter().map(|member| member.latency.0).fold(f64::INFINITY, f64::min);
    let sample = f64::from(sequence.wrapping_mul(GOLDEN_FRACTION)) / f64::from(u32::MAX);
    let compute_rank = |index: usize, member: &Candidate| {
        let penalty = ((member.latency.0 - min_latency).exp() / LATENCY_TOLERANCE).max(1.0);
        let (cost, order) = match balance {
            Balance::Priority => (0, index),
            Balance::LeastLoaded => (
                ((member.call_count + 1) as f64 * penalty * 100.0) as u64,
                (index + sequence as usize) % candidates.len(),
            ),
        };
        (member.has_failed, sample > member.weight, cost, order)
    };
    let eligible = candidates.iter().enumerate().filter(|(_, member)| member.has_capacity);
    let best = eligible.min_by_key(|&(index, member)| compute_rank(index, member));
    best.map_or(Selection::Wait, |(index, _)| Selection::Member(index))
}

/// The logarithm of a member's latency relative to the pool's baseline for the same methods.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RelativeLatency(f64);

/// The moving average of the logarithm of each method's latency, over the whole pool.
#[derive(Default)]
pub(super) struct LatencyBaseline(foldhash::HashMap<usize, f64>);

impl LatencyBaseline {
    pub fn record_call(
        &mut self,
        method: &Method,
        elapsed: Duration,
        member: &mut RelativeLatency,
    ) {
        let log_latency = elapsed.max(Duration::from_micros(10)).as_secs_f64().ln();
        let baseline = self.0.entry(method.index).or_insert(log_latency);
        // An outlier usually reflects the size of a table, not the speed of the member.
        let deviation = (log_latency - *baseline).clamp(-2.0, 2.0);
        *baseline += deviation / 50.0;
        member.0 += (deviation - member.0) / 10.0;
    }
}

#[cfg(test)]
mod tests {
    use super::Balance::{LeastLoaded, Priority};
    use super::*;

    const IDLE: Candidate = Candidate {
        call_count: 0,
        has_capacity: true,
        latency: RelativeLatency(0.0),
        weight: 1.0,
        has_failed: false,
    };
    const BUSY: Candidate = Candidate { call_count: 5, ..IDLE };
    const FULL: Candidate = Candidate { has_capacity: false, ..IDLE };
    const FAILED: Candidate = Candidate { has_failed: true, ..IDLE };

    /// Returns how many of 100 consecutive selections choose the first candidate.
    fn count_first(balance: Balance, candidates: &[Candidate]) -> usize {
        let selections = (0..100).map(|sequence| select_member(balance, candidates, sequence));
        selections.filter(|selection| *selection == Selection::Member(0)).count()
    }

    #[test]
    fn least_loaded_prefers_fewer_calls_and_rotates_ties() {
        assert_eq!(count_first(LeastLoaded, &[BUSY, IDLE]), 0);
        assert_eq!(count_first(LeastLoaded, &[IDLE, IDLE]), 50);
        assert_eq!(count_first(LeastLoaded, &[BUSY, FULL]), 100);
    }

    #[test]
    fn latency_counts_only_beyond_the_tolerance() {
        let build_slow = |factor: f64| Candidate { latency: RelativeLatency(factor.ln()), ..IDLE };
        assert_eq!(count_first(LeastLoaded, &[build_slow(1.4), IDLE]), 50);
        assert_eq!(count_first(LeastLoaded, &[build_slow(2.0), IDLE]), 0);
    }

    #[test]
    fn priority_waits_for_the_first_member() {
        assert_eq!(count_first(Priority, &[BUSY, IDLE]), 100);
        assert_eq!(select_member(Priority, &[FULL, IDLE], 0), Selection::Wait);
    }

    #[test]
    fn a_failed_member_is_selected_only_without_an_alternative() {
        for balance in [LeastLoaded, Priority] {
            assert_eq!(select_member(balance, &[FAILED, BUSY], 0), Selection::Member(1));
            assert_eq!(select_member(balance, &[FAILED, FULL], 0), Selection::Member(0));
            assert_eq!(select_member(balance, &[], 0), Selection::Wait);
        }
    }

    #[test]
    fn slow_start_limits_a_member_to_its_weight() {
        let count = count_first(Priority, &[Candidate { weight: 0.2, ..IDLE }, IDLE]);
        assert!((18..=22).contains(&count), "{count}");
    }
}
