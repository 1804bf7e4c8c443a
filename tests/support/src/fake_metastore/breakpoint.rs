//! Pauses one call inside the fake metastore until the test releases it.

use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The call has not read or modified the catalog yet.
    Received,
    /// The reply is computed but not yet sent.
    Applied,
}

/// The test's half of a breakpoint. Dropping it closes the call's connection.
pub struct Breakpoint {
    reached: oneshot::Receiver<()>,
    release: oneshot::Sender<()>,
}

/// The metastore's half of a breakpoint.
pub(super) struct Trigger {
    method: String,
    stage: Stage,
    reached: oneshot::Sender<()>,
    release: oneshot::Receiver<()>,
}

pub(super) fn create_pair(method: &str, stage: Stage) -> (Breakpoint, Trigger) {
    let (reached_sender, reached_receiver) = oneshot::channel();
    let (release_sender, release_receiver) = oneshot::channel();
    (
        Breakpoint { reached: reached_receiver, release: release_sender },
        Trigger {
            method: method.into(),
            stage,
            reached: reached_sender,
            release: release_receiver,
        },
    )
}

impl Breakpoint {
    pub async fn wait_until_reached(&mut self) {
        (&mut self.reached).await.unwrap();
    }

    pub fn release(self) {
        let _ = self.release.send(());
    }

    /// Closes the call's connection without a reply, now or when the call arrives.
    pub fn close_connection(self) {}
}

impl Trigger {
    pub fn matches(&self, method: &str, stage: Stage) -> bool {
        self.method == method && self.stage == stage
    }

    /// Returns `None` if the `Breakpoint` was dropped instead of released.
    pub async fn wait_for_release(self) -> Option<()> {
        let _ = self.reached.send(());
        self.release.await.ok()
    }
}
