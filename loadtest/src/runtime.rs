//! Tokio runtimes for the commands, and for synchronous callers of the library.

use tokio::runtime::{Builder, Runtime};

use crate::Error;

/// Runs `future` to completion from code that has no runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    build_local_runtime().block_on(future)
}

pub fn build_local_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("the runtime can be built")
}

pub fn build_runtime(thread_count: usize) -> Result<Runtime, Error> {
    let runtime =
        Builder::new_multi_thread().worker_threads(thread_count.max(1)).enable_all().build();
    runtime.map_err(|error| Error::Input(format!("cannot start {thread_count} threads: {error}")))
}
