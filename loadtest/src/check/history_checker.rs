//! Checks each read against the writes that were acknowledged before it started. Performs no I/O.

use std::time::{Duration, Instant};

use crate::Latencies;
use crate::results::{Consistency, RuleResult};

const MAX_EXAMPLES: usize = 5;

#[derive(Default)]
struct History {
    /// The highest version that was sent.
    sent: u64,
    /// Element N is the time at which version N + 1 was acknowledged.
    acknowledged: Vec<Instant>,
    /// The highest version that is known to have been stored.
    confirmed: u64,
    /// Reads that missed an unconfirmed write. They count as stale unless that write was lost.
    pending_stale_reads: Vec<StaleRead>,
}

struct StaleRead {
    endpoint: usize,
    age: Duration,
    description: String,
}

#[derive(Default)]
pub struct Findings {
    pub counts: Consistency,
    ages: Latencies,
    /// The age and description of the stalest read.
    stalest: Option<(Duration, String)>,
}

impl Findings {
    pub fn add_example(&mut self, text: String) {
        if self.counts.examples.len() < MAX_EXAMPLES {
            self.counts.examples.push(text);
        }
    }

    pub fn summarize(&self) -> Consistency {
        let mut counts = self.counts.clone();
        (counts.stale_p50_ms, counts.stale_max_ms) =
            (self.ages.quantile_ms(0.5), self.ages.quantile_ms(1.0));
        counts.examples.extend(self.stalest.iter().map(|(_, description)| description.clone()));
        counts
    }
}

pub struct HistoryChecker {
    registers: Vec<History>,
    pub endpoints: Vec<Findings>,
}

impl HistoryChecker {
    pub fn new(registers: usize, endpoints: usize) -> Self {
        Self {
            registers: (0..registers).map(|_| History::default()).collect(),
            endpoints: (0..endpoints).map(|_| Findings::default()).collect(),
        }
    }

    pub fn record_send(&mut self, register: usize, version: u64) {
        self.registers[register].sent = version;
    }

    pub fn record_acknowledgement(&mut self, register: usize, time: Instant) {
        self.registers[register].acknowledged.push(time);
    }

    /// Records whether the last acknowledged write was stored.
    pub fn record_outcome(&mut self, register: usize, was_stored: bool) {
        let history = &mut self.registers[register];
        let pending_stale_reads = std::mem::take(&mut history.pending_stale_reads);
        if was_stored {
            history.confirmed += 1;
            pending_stale_reads
                .into_iter()
                .for_each(|stale_read| self.record_stale_read(stale_read));
        } else {
            history.acknowledged.pop();
        }
    }

    pub fn record_read(
        &mut self,
        register: usize,
        endpoint: usize,
        started: Instant,
        observed_version: Option<u64>,
        read_description: &str,
    ) {
        let (history, findings) = (&mut self.registers[register], &mut self.endpoints[endpoint]);
        findings.counts.reads += 1;
        let Some(version) = observed_version.filter(|&version| version <= history.sent) else {
            findings.counts.mismatches += 1;
            return findings.add_example(format!(
                "{read_description} returned a value that matches no write."
            ));
        };
        let Some(&acknowledged_at) =
            history.acknowledged.get(version as usize).filter(|&&time| time < started)
        else {
            return;
        };
        let (age, next) = (started - acknowledged_at, version + 1);
        let description = format!(
            "{read_description} returned version {version}, {age:.1?} after version {next} was acknowledged."
        );
        let stale_read = StaleRead { endpoint, age, description };
        if version < history.confirmed {
            self.record_stale_read(stale_read)
        } else {
            history.pending_stale_reads.push(stale_read)
        }
    }

    fn record_stale_read(&mut self, StaleRead { endpoint, age, description }: StaleRead) {
        let findings = &mut self.endpoints[endpoint];
        findings.counts.stale_reads += 1;
        findings.ages.record(age);
        findings.stalest = findings.stalest.take().max(Some((age, description)));
    }

    pub fn evaluate_rules(&self, max_staleness: Duration) -> Vec<RuleResult> {
        let sum = |get_count: fn(&Consistency) -> u64| {
            self.endpoints.iter().map(|findings| get_count(&findings.counts)).sum::<u64>()
        };
        let rule_result =
            |rule: &str, actual, passed| RuleResult { rule: rule.into(), actual, passed };
        let (reads, writes) = (sum(|counts| counts.reads), sum(|counts| counts.writes));
        let (mismatches, compared) =
            (sum(|counts| counts.mismatches), sum(|counts| counts.compared));
        let (lost, duplicates) =
            (sum(|counts| counts.lost_writes), sum(|counts| counts.duplicate_writes));
        let stalest =
            self.endpoints.iter().filter_map(|findings| Some(findings.stalest.as_ref()?.0)).max();
        let age = stalest.map(|age| format!(", the oldest by {age:.1?}")).unwrap_or_default();
        let freshness = match max_staleness {
            Duration::ZERO => "no stale read".into(),
            limit => format!("no read stale by more than {limit:?}"),
        };
        let unread_endpoints =
            self.endpoints.iter().filter(|findings| findings.counts.reads == 0).count();
        vec![
            rule_result(
                "every endpoint was read during writes",
                format!(
                    "{reads} reads, {writes} writes, {unread_endpoints} endpoints without a reply"
                ),
                unread_endpoints == 0 && writes > 0,
            ),
            rule_result(
                "equal replies",
                format!("{mismatches} mismatched, {compared} compared"),
                mismatches == 0,
            ),
            rule_result(
                &freshness,
                format!("{} of {reads} stale{age}", sum(|counts| counts.stale_reads)),
                stalest.is_none_or(|age| age <= max_staleness),
            ),
            rule_result("no lost write", format!("{lost} lost"), lost == 0),
            rule_result("no duplicate write", format!("{duplicates} duplicated"), duplicates == 0),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_is_stale_only_if_started_after_a_stored_write_was_acknowledged() {
        let (start, mut checker) = (Instant::now(), HistoryChecker::new(1, 1));
        let at_ms = |ms| start + Duration::from_millis(ms);
        checker.record_send(0, 1);
        checker.record_acknowledgement(0, at_ms(10));
        checker.record_read(0, 0, at_ms(20), Some(0), "of a lost write");
        checker.record_outcome(0, false);
        checker.record_acknowledgement(0, at_ms(100));
        checker.record_read(0, 0, at_ms(99), Some(0), "overlapping");
        checker.record_read(0, 0, at_ms(99), Some(1), "overlapping");
        checker.record_read(0, 0, at_ms(130), Some(0), "stale");
        checker.record_outcome(0, true);
        checker.record_read(0, 0, at_ms(140), Some(2), "never written");

        let actual = checker.endpoints[0].summarize();
        assert_eq!(
            (actual.stale_reads, actual.stale_max_ms.round(), actual.mismatches),
            (1, 30.0, 1)
        );
        let is_fresh = |limit| checker.evaluate_rules(Duration::from_millis(limit))[2].passed;
        assert!(is_fresh(30) && !is_fresh(29));
    }
}
