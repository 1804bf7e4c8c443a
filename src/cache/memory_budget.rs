//! A limit on the bytes that many tasks hold at once, outside the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// The total of its live reservations.
#[derive(Debug, Default)]
pub struct MemoryBudget(Arc<AtomicUsize>);

impl MemoryBudget {
    /// Starts an empty reservation, which may grow until the total reaches `limit_bytes`.
    pub fn reserve(&self, limit_bytes: usize) -> Reservation {
        Reservation { total_bytes: self.0.clone(), limit_bytes, reserved_bytes: 0 }
    }
}

#[derive(Debug)]
pub struct Reservation {
    total_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
    reserved_bytes: usize,
}

impl Reservation {
    /// Adds `bytes`, and returns whether all reservations together are still within the limit.
    pub fn grow(&mut self, bytes: usize) -> bool {
        self.reserved_bytes += bytes;
        self.total_bytes.fetch_add(bytes, Relaxed) + bytes <= self.limit_bytes
    }

    /// Whether it would be within the limit if it were the only reservation.
    pub fn fits_alone(&self) -> bool {
        self.reserved_bytes <= self.limit_bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.reserved_bytes, Relaxed);
    }
}

/// Keeps `guard`, such as a reservation, alive as long as any slice of `bytes`.
pub fn attach_guard(bytes: impl Into<Bytes>, guard: impl Send + 'static) -> Bytes {
    struct Guarded<G>(Bytes, G);
    impl<G> AsRef<[u8]> for Guarded<G> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Guarded(bytes.into(), guard))
}
