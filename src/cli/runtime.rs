use super::error::CliError;

/// Runs `future` on a new Tokio runtime, and returns without waiting for blocking tasks.
pub(super) fn block_on(future: impl Future<Output = Result<(), CliError>>) -> Result<(), CliError> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| CliError::Runtime(format!("cannot start the Tokio runtime: {error}")))?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
