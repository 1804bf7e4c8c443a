//! The point at which reads wait for a validation source. One poll of the source serves them all.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::clock::{AtomicTimestamp, Timestamp};

#[derive(Default)]
pub struct Barrier {
    /// The start of the last complete poll. It accounts for every write acknowledged before it.
    polled_at: AtomicTimestamp,
    /// The source covers only data from after this.
    range_start: AtomicTimestamp,
    is_unavailable: AtomicBool,
    /// Some read is waiting for a poll that starts after this.
    poll_requested_after: AtomicTimestamp,
    poll_requested: Notify,
    progressed: Notify,
}

impl Barrier {
    pub fn get_range_start(&self) -> Timestamp {
        self.range_start.get()
    }

    pub fn get_last_poll(&self) -> Timestamp {
        self.polled_at.get()
    }

    pub fn is_unavailable(&self) -> bool {
        self.is_unavailable.load(SeqCst)
    }

    /// Waits for a complete poll that started after `cutoff`. Returns `false` if the source is
    /// unavailable, or as soon as `should_give_up` returns `true`.
    pub async fn wait_for_poll(
        &self,
        cutoff: Timestamp,
        should_give_up: impl Fn() -> bool,
    ) -> bool {
        loop {
            let progressed = self.progressed.notified();
            if self.get_last_poll() > cutoff {
                return true;
            } else if self.is_unavailable() || should_give_up() {
                return false;
            }
            self.request_poll(cutoff);
            progressed.await;
        }
    }

    /// Requests a poll that starts after `cutoff`, before the next regular one is due.
    pub fn request_poll(&self, cutoff: Timestamp) {
        self.poll_requested_after.fetch_max(cutoff);
        self.poll_requested.notify_one();
    }

    pub(super) async fn wait_for_request(&self, last_poll_start: Timestamp) {
        while self.poll_requested_after.get() < last_poll_start {
            self.poll_requested.notified().await;
        }
    }

    pub(super) fn restart_range(&self, start: Timestamp) {
        self.range_start.fetch_max(start);
    }

    pub(super) fn wake_reads(&self) {
        self.progressed.notify_waiters();
    }

    /// Returns whether the source was unavailable before.
    pub(super) fn complete_poll(&self, started_at: Timestamp) -> bool {
        self.polled_at.fetch_max(started_at);
        let was_unavailable = self.is_unavailable.swap(false, SeqCst);
        self.wake_reads();
        was_unavailable
    }

    pub(super) fn mark_unavailable(&self) {
        self.is_unavailable.store(true, SeqCst);
        self.wake_reads();
    }
}
