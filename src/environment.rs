//! What every component needs from the process: configuration, time, metrics and background tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arc_swap::{ArcSwap, Guard};
use tokio_util::sync::CancellationToken;

use crate::clock::{AtomicTimestamp, Clock, Timestamp};
use crate::config::{Config, Mode};
use crate::telemetry::Telemetry;

pub struct Environment {
    pub clock: Arc<Clock>,
    pub telemetry: Arc<Telemetry>,
    config: ArcSwap<Config>,
    /// Separate from `config`, because the admin API can change it.
    mode: AtomicU8,
    rules_changed_at: AtomicTimestamp,
    stop_tasks: CancellationToken,
}

impl Environment {
    /// Cancelling `stop_tasks` stops every task that `spawn_task` has started.
    pub fn new(config: Config, clock: Arc<Clock>, stop_tasks: CancellationToken) -> Self {
        Self {
            clock,
            telemetry: Arc::default(),
            mode: AtomicU8::new(config.cache.mode as u8),
            config: ArcSwap::from_pointee(config),
            rules_changed_at: AtomicTimestamp::default(),
            stop_tasks,
        }
    }

    pub fn config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    pub fn replace_config(&self, config: Config) {
        let config = Arc::new(config);
        let previous = self.config.swap(config.clone());
        // A mode that the admin API has set survives a reload that does not change `cache.mode`.
        if config.cache.mode != previous.cache.mode {
            self.set_mode(config.cache.mode);
        }
        if config.cache.rules != previous.cache.rules {
            self.rules_changed_at.fetch_max(self.clock.tick());
        }
    }

    /// When a reload last changed `cache.rules`.
    pub fn rules_changed_at(&self) -> Timestamp {
        self.rules_changed_at.get()
    }

    pub fn mode(&self) -> Mode {
        [Mode::On, Mode::Off, Mode::Shadow][usize::from(self.mode.load(Relaxed))]
    }

    /// Takes effect from each connection's next call. Writes and events invalidate in every mode.
    pub fn set_mode(&self, mode: Mode) {
        self.mode.store(mode as u8, Relaxed);
    }

    /// Runs work that outlives the call that started it.
    pub fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop_tasks.clone().run_until_cancelled_owned(task));
    }
}
