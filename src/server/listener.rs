//! Accepts connections, as many as the limit and the process's file descriptors allow.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::ConnectionHandler;
use crate::config::Config;
use crate::proxy::Peer;
use crate::upstream::Tcp;

/// Trino opens a connection for each call, so bursts are long.
const BACKLOG: u32 = 4096;
/// Under the 30 s that Kubernetes gives a pod to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// For the admin port, name lookups and files.
const SPARE_DESCRIPTORS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({setting}): {cause}")]
pub struct BindError {
    setting: &'static str,
    address: SocketAddr,
    cause: io::Error,
}

pub fn bind_listener(address: SocketAddr, setting: &'static str) -> Result<TcpListener, BindError> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|cause| BindError { setting, address, cause })
}

/// Accepts until `stop`, and then lets the calls in flight finish. It owns the connections' tasks.
pub async fn accept_clients(
    handler: Arc<ConnectionHandler>,
    main: TcpListener,
    lean: Option<TcpListener>,
    stop: CancellationToken,
) {
    let environment = &handler.backend().environment;
    let descriptor_limit = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
    let descriptor_limit = usize::try_from(descriptor_limit).unwrap_or(usize::MAX);
    let gauge = environment.telemetry.get_gauge("metafront_client_connections");
    let (mut connections, mut last_warning) = (JoinSet::new(), None::<Instant>);
    let mut warn_throttled = |cause: &dyn Display| {
        if last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            last_warning = Some(Instant::now());
            warn!("cannot accept more connections: {cause}");
        }
    };
    loop {
        let (result, is_lean) = tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            result = main.accept() => (result, false),
            Some(result) = async { Some(lean.as_ref()?.accept().await) } => (result, true),
        };
        let (mut stream, address) = match result {
            Ok(accepted) => accepted,
            Err(error) => {
                warn_throttled(&error);
                handler.backend().pool.close_idle_connections();
                tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        let (max_connections, setting) =
            get_connection_limit(&environment.config(), descriptor_limit);
        if connections.len() >= max_connections {
            environment.telemetry.count_limit(setting);
            warn_throttled(&format_args!("{max_connections} are open ({setting})"));
            continue;
        }
        // A token of its own, so that connections do not contend for one list of waiters.
        let (handler, gauge, stop) = (handler.clone(), gauge.clone(), stop.child_token());
        connections.spawn(async move {
            gauge.increment(1);
            if Tcp::configure_socket(&stream).is_ok() {
                handler.serve_client(&mut stream, Peer { address, is_lean }, &stop).await;
            }
            gauge.decrement(1);
        });
    }
    drop((main, lean));
    let drain = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_err() {
        warn!("stopping with {} calls unfinished", connections.len());
    }
}

/// Descriptors are reserved for the members, so that the accepted clients can be served.
fn get_connection_limit(config: &Config, descriptor_limit: usize) -> (usize, &'static str) {
    let upstream_count =
        config.upstream.uris.0.len() * (usize::from(config.upstream.max_connections) + 2);
    let reserved_count =
        (upstream_count + SPARE_DESCRIPTORS).min(descriptor_limit / 2 + SPARE_DESCRIPTORS / 4);
    (config.limits.max_connections, "limits.max_connections")
        .min((descriptor_limit.saturating_sub(reserved_count), "ulimit -n"))
}
