//! The arrival schedule: the time at which each operation is due.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pacing {
    /// Each connection starts its next operation when the previous one completes.
    ClosedLoop,
    /// An open loop, in operations per second. The rate changes linearly over the run.
    Rate { from: f64, to: f64 },
}

impl Pacing {
    pub fn fixed_rate(rate: f64) -> Self {
        Self::Rate { from: rate, to: rate }
    }

    pub(crate) fn to_schedule(self, length: Duration) -> Option<Schedule> {
        let Self::Rate { from, to } = self else { return None };
        Some(Schedule { rate: from, slope: (to - from) / length.as_secs_f64() })
    }
}

impl std::fmt::Display for Pacing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ClosedLoop => write!(f, "closed loop"),
            Self::Rate { from, to } if from == to => write!(f, "{from} operations/s"),
            Self::Rate { from, to } => write!(f, "{from} to {to} operations/s"),
        }
    }
}

/// Computes each start time from the operation's number, so a backlog uses no memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    rate: f64,
    slope: f64,
}

impl Schedule {
    /// Returns the number of operations that are due before `time`.
    pub fn count_due_before(self, time: Duration) -> u64 {
        let time = time.as_secs_f64();
        // Rounding must not add an operation.
        (time * (self.rate + self.slope * time / 2.0) - 1e-6).ceil() as u64
    }

    pub fn get_start_time(self, number: u64) -> Duration {
        let number = number as f64;
        let current_rate = (self.rate.powi(2) + 2.0 * self.slope * number).max(0.0).sqrt();
        Duration::try_from_secs_f64(2.0 * number / (self.rate + current_rate)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ramp_has_the_mean_rate_and_consistent_start_times() {
        let length = Duration::from_secs(10);
        for (from, to) in [(100.0, 100.0), (1.0, 199.0), (190.0, 10.0)] {
            let schedule = Pacing::Rate { from, to }.to_schedule(length).unwrap();
            assert_eq!(schedule.count_due_before(length), 1000);
            for number in 0..1000 {
                let just_after = schedule.get_start_time(number) + Duration::from_micros(10);
                assert_eq!(schedule.count_due_before(just_after), number + 1);
            }
        }
    }
}
