//! Cancellation and progress reporting for a running command.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::results::Point;
use crate::statistics::SharedStatistics;

#[derive(Clone, Default)]
pub struct Control {
    stop: CancellationToken,
    abort: CancellationToken,
    current_target: Arc<Mutex<Option<(String, SharedStatistics)>>>,
}

/// The progress of the target that is currently under load.
pub struct Progress {
    pub target: String,
    pub elapsed: Duration,
    pub latest: Point,
    pub errors: u64,
}

impl Control {
    /// Starts no more operations, and lets the running ones complete.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Stops, and also cancels the calls in flight.
    pub fn abort(&self) {
        self.stop.cancel();
        self.abort.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn get_progress(&self) -> Option<Progress> {
        let (target, statistics) = self.current_target.lock().clone()?;
        let (elapsed, latest, errors) = statistics.lock().get_progress();
        Some(Progress { target, elapsed, latest, errors })
    }

    pub async fn run_until_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(future).await
    }

    pub async fn run_until_aborted<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.abort.run_until_cancelled(future).await
    }

    pub(crate) fn set_current_target(&self, target: &str, statistics: &SharedStatistics) {
        *self.current_target.lock() = Some((target.into(), statistics.clone()));
    }
}
