//! The clock that orders fetches and invalidations.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::Instant;

/// A logical counter value that also tells the time, in nanoseconds.
///
/// Cached data carries the timestamp that was taken before it was requested. A read derives a
/// cutoff from the writes and age limits that concern it, and uses only data from after the cutoff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Earlier than every timestamp that a clock returns.
    pub const NEVER: Self = Self(0);

    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_nanos(duration)))
    }

    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A timestamp that threads share and that never decreases.
#[derive(Debug, Default)]
pub struct AtomicTimestamp(AtomicU64);

impl AtomicTimestamp {
    pub fn get(&self) -> Timestamp {
        Timestamp(self.0.load(SeqCst))
    }

    /// Returns the previous value.
    pub fn fetch_max(&self, timestamp: Timestamp) -> Timestamp {
        Timestamp(self.0.fetch_max(timestamp.0, SeqCst))
    }
}

#[derive(Debug)]
pub struct Clock {
    origin: Instant,
    offset_nanos: AtomicU64,
    last_tick: AtomicU64,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            // Any age can be subtracted from the first timestamp without saturating.
            offset_nanos: AtomicU64::new(1 << 62),
            last_tick: AtomicU64::new(0),
        }
    }
}

impl Clock {
    /// Returns a timestamp at or after every tick so far. It writes nothing, so hits do not contend.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.get_elapsed_nanos().max(self.last_tick.load(SeqCst)))
    }

    /// Returns a timestamp strictly after every earlier result of `now` and `tick`.
    pub fn tick(&self) -> Timestamp {
        let elapsed = self.get_elapsed_nanos();
        let next = |last: u64| last.max(elapsed) + 1;
        Timestamp(next(self.last_tick.update(SeqCst, SeqCst, next)))
    }

    pub fn to_instant(&self, timestamp: Timestamp) -> Instant {
        let now = Instant::now();
        now.checked_sub(self.now().duration_since(timestamp)).unwrap_or(now)
    }

    /// Ages all cached data by `duration`, so that a test of expiry need not sleep.
    pub fn advance(&self, duration: Duration) {
        self.offset_nanos.fetch_add(to_nanos(duration), SeqCst);
    }

    fn get_elapsed_nanos(&self) -> u64 {
        to_nanos(self.origin.elapsed()) + self.offset_nanos.load(SeqCst)
    }
}

fn to_nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
