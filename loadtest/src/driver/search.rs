//! The search for the highest rate that meets a p99 limit.

use std::time::Duration;

use crate::Outcome;
use crate::results::{Search, Trial};

/// The search ends when the lowest failed rate is within this factor of the highest passed rate.
const PRECISION: f64 = 1.05;
const MAX_TRIALS: usize = 24;
const MAX_ERROR_RATIO: f64 = 0.001;

pub(super) struct Searcher {
    search: Search,
    initial_rate: f64,
    lowest_failed: Option<f64>,
    was_generator_bottleneck: bool,
    /// The outcome of the highest rate that passed, or else of the last trial.
    reported_outcome: Outcome,
}

impl Searcher {
    pub fn new(p99: Duration, initial_rate: f64) -> Self {
        let search = Search { p99_ms: p99.as_secs_f64() * 1e3, ..Search::default() };
        Self {
            search,
            initial_rate,
            lowest_failed: None,
            was_generator_bottleneck: false,
            reported_outcome: Outcome::default(),
        }
    }

    /// Doubles the rate until a trial fails, then bisects.
    pub fn next_rate(&self) -> Option<f64> {
        match (self.search.highest_rate, self.lowest_failed) {
            _ if self.search.trials.len() == MAX_TRIALS => None,
            (None, None) => Some(self.initial_rate),
            (Some(passed), None) => Some(passed * 2.0),
            (None, Some(failed)) => (failed > 1.0).then_some((failed / 4.0).max(1.0)),
            (Some(passed), Some(failed)) => {
                (failed > passed * PRECISION).then(|| (passed * failed).sqrt())
            }
        }
    }

    pub fn record_trial(&mut self, rate: f64, outcome: Outcome) {
        let total = &outcome.total;
        let passed = total.p99_ms <= self.search.p99_ms
            && outcome.missed == 0
            && total.errors as f64 <= total.count as f64 * MAX_ERROR_RATIO;
        self.search.trials.push(Trial { rate, p99_ms: total.p99_ms, errors: total.errors, passed });
        if passed {
            self.search.highest_rate = Some(rate);
        } else {
            (self.lowest_failed, self.was_generator_bottleneck) =
                (Some(rate), outcome.generator.was_bottleneck);
        }
        if passed || self.search.highest_rate.is_none() {
            self.reported_outcome = outcome;
        }
    }

    /// Reports `partial_outcome` if no trial completed.
    pub fn finish(mut self, partial_outcome: Outcome) -> Outcome {
        if self.search.trials.is_empty() {
            self.reported_outcome = partial_outcome;
        }
        if self.was_generator_bottleneck {
            self.reported_outcome.generator.was_bottleneck = true;
            let note = "The load generator was a bottleneck at the next rate, so the server may sustain more.";
            self.reported_outcome.notes.push(note.into());
        }
        Outcome { search: Some(self.search), ..self.reported_outcome }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search_rate(capacity: f64) -> Option<f64> {
        let mut searcher = Searcher::new(Duration::from_millis(10), 100.0);
        while let Some(rate) = searcher.next_rate() {
            let mut outcome = Outcome::default();
            outcome.total.p99_ms = if rate <= capacity { 9.0 } else { 11.0 };
            searcher.record_trial(rate, outcome);
        }
        searcher.finish(Outcome::default()).search.unwrap().highest_rate
    }

    #[test]
    fn converges_within_five_percent_from_above_or_below() {
        for capacity in [3.0, 99.0, 1234.0, 250_000.0] {
            assert!((capacity / PRECISION..=capacity).contains(&search_rate(capacity).unwrap()));
        }
        assert_eq!(search_rate(0.5), None);
    }
}
