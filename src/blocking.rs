//! Keeps long computations off the threads that serve hits.

/// Processing a reply of this size takes about a millisecond.
pub(crate) const LARGE_REPLY_BYTES: usize = 128 * 1024;

pub(crate) async fn run_blocking_if<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if is_slow { run_blocking(work).await } else { work() }
}

pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this future.
        Err(_) => std::future::pending().await,
    }
}
