//! Relays the bytes of a connection that the proxy cannot read.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::copy_bidirectional_with_sizes;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::thrift::Transport;

const BUFFER_BYTES: usize = 64 * 1024;
/// When the proxy stops, a reply that has been idle for this long is assumed to be complete.
const REPLY_END_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) async fn run_tunnel(
    client: impl Transport,
    upstream: impl Transport,
    backend: &Backend,
    stop: &CancellationToken,
) {
    let (has_traffic, awaits_reply) = (AtomicBool::new(false), AtomicBool::new(false));
    let record_traffic = |is_call| {
        has_traffic.store(true, Relaxed);
        awaits_reply.store(is_call, Relaxed);
    };
    let mut client = InspectReader::new(client, |_| record_traffic(true));
    let mut upstream = InspectReader::new(upstream, |bytes| {
        record_traffic(false);
        if !bytes.is_empty() {
            backend.record_opaque_reply();
        }
    });
    let wait_until_idle = async |duration, waits_for_reply: bool| loop {
        tokio::time::sleep(duration).await;
        if !has_traffic.swap(false, Relaxed) && !(waits_for_reply && awaits_reply.load(Relaxed)) {
            return;
        }
    };
    let stopped = async {
        stop.cancelled().await;
        wait_until_idle(REPLY_END_TIMEOUT, true).await;
    };
    let idle_timeout = backend.environment.config().limits.idle_timeout;
    tokio::select! {
        _ = copy_bidirectional_with_sizes(&mut client, &mut upstream, BUFFER_BYTES, BUFFER_BYTES) => {}
        () = wait_until_idle(idle_timeout, false) => {}
        () = stopped => {}
    }
}
