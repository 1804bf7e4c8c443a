//! Request coalescing: all callers that need the same value wait for one fetch of it.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::select_all;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::SetOnce;

use crate::clock::{Clock, Timestamp};

/// A caller cannot use a fetch that started before its cutoff. With this many of those running, it
/// waits, and shares the next fetch with all who waited. With a limit of 1, the second of two
/// overlapping callers would take up to twice as long as it would alone.
const MAX_FETCHES_PER_KEY: usize = 2;

/// The running fetches of each key, in the order of their start.
type Registry<T> = Mutex<HashMap<Arc<[u8]>, SmallVec<Arc<Fetch<T>>, MAX_FETCHES_PER_KEY>>>;

struct Fetch<T> {
    as_of: Timestamp,
    /// Holds `None` if the leader dropped its permit.
    result: SetOnce<Option<T>>,
    has_followers: SetOnce<()>,
}

pub struct SingleFlight<T>(Arc<Registry<T>>);

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

pub enum Role<T> {
    /// The caller fetches, and passes the result to the permit. Dropping it releases the followers.
    Leader(FetchPermit<T>),
    /// The caller has waited for another's fetch. `None` if that leader dropped its permit.
    Follower(Option<T>),
}

impl<T: Clone> SingleFlight<T> {
    /// Follows a fetch of `key` that started after `cutoff`, or else leads a new one.
    pub async fn join(&self, key: &[u8], cutoff: Timestamp, clock: &Clock) -> Role<T> {
        loop {
            let running = {
                let mut registry = self.0.lock();
                let running = registry.get(key).cloned().unwrap_or_default();
                if let Some(usable) = running.iter().find(|fetch| fetch.as_of > cutoff) {
                    let _ = usable.has_followers.set(());
                } else if running.len() < MAX_FETCHES_PER_KEY {
                    let (as_of, key) = (clock.tick(), Arc::<[u8]>::from(key));
                    let (result, has_followers) = (SetOnce::new(), SetOnce::new());
                    let fetch = Arc::new(Fetch { as_of, result, has_followers });
                    registry.entry(key.clone()).or_default().push(fetch.clone());
                    return Role::Leader(FetchPermit { registry: self.0.clone(), key, fetch });
                }
                running
            };
            if let Some(usable) = running.iter().find(|fetch| fetch.as_of > cutoff) {
                return Role::Follower(usable.result.wait().await.clone());
            }
            select_all(running.iter().map(|fetch| Box::pin(fetch.result.wait()))).await;
        }
    }
}

pub struct FetchPermit<T> {
    registry: Arc<Registry<T>>,
    key: Arc<[u8]>,
    fetch: Arc<Fetch<T>>,
}

impl<T> FetchPermit<T> {
    /// Taken before the fetch is sent, so that a write during the fetch invalidates the result.
    pub fn as_of(&self) -> Timestamp {
        self.fetch.as_of
    }

    pub fn has_followers(&self) -> bool {
        self.fetch.has_followers.initialized()
    }

    pub fn complete(self, result: T) {
        self.publish_result(Some(result));
    }

    /// Unregisters first, so that a caller that the result wakes can start its own fetch.
    fn publish_result(&self, result: Option<T>) {
        let mut registry = self.registry.lock();
        if let Some(running) = registry.get_mut(&self.key) {
            running.retain(|fetch| !Arc::ptr_eq(fetch, &self.fetch));
            if running.is_empty() {
                registry.remove(&self.key);
            }
        }
        drop(registry);
        let _ = self.fetch.result.set(result);
    }
}

impl<T> Drop for FetchPermit<T> {
    fn drop(&mut self) {
        if !self.fetch.result.initialized() {
            self.publish_result(None);
        }
    }
}
