//! `metafront serve`.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};
use tracing_subscriber::EnvFilter;

use super::error::CliError;
use super::options::ServeOptions;
use super::runtime::block_on;
use crate::admin::{Diagnostics, Finding};
use crate::app::{App, Listeners};
use crate::backend::Backend;
use crate::blocking::run_blocking;
use crate::config::LogFormat;
use crate::upstream::Tcp;

const AUDIT_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn run(options: &ServeOptions) -> Result<(), CliError> {
    let config = options.clone().into_config()?;
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(io::stderr)
        .with_target(false);
    match config.log.format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    block_on(async {
        let app = App::new(config, Arc::new(Tcp), Arc::default())?;
        serve(&app, options).await.map_err(|error| CliError::Runtime(error.to_string()))
    })
}

async fn serve(app: &App, options: &ServeOptions) -> Result<(), Box<dyn std::error::Error>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let listeners = Listeners::bind(&app.environment.config())?;
    info!("listening on {}", listeners.format_addresses());

    let stop = CancellationToken::new();
    let signals = async {
        // A second signal does not wait for the calls in flight.
        for _ in 0..2 {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            stop.cancel();
            info!("stopping");
        }
    };
    let reloads = async {
        while hangup.recv().await.is_some() {
            reload_config(app, options.clone()).await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(reloads, log_startup_diagnostics(&app.backend)) } => {}
        result = app.serve(listeners, stop.clone()) => result?,
        () = signals => {}
    }
    if let Some(audit) = app.audit_log() {
        let _ = tokio::time::timeout(AUDIT_FLUSH_TIMEOUT, audit.flush()).await;
    }
    Ok(())
}

/// Logs the main findings of `metafront doctor`.
async fn log_startup_diagnostics(backend: &Backend) {
    Diagnostics::wait_until_probed(backend).await;
    let _ = tokio::time::timeout(Duration::from_secs(1), backend.pool.wait_until_probed()).await;
    let diagnostics = Diagnostics::new(backend);
    for (index, Finding { topic, text, advice }) in
        diagnostics.list_findings().into_iter().take(3).enumerate()
    {
        let hint = advice.map_or("", |_| " `metafront doctor` has advice.");
        match index == 0 && !diagnostics.can_cache() {
            true => warn!("{topic}: {text}{hint}"),
            false => info!("{topic}: {text}{hint}"),
        }
    }
}

async fn reload_config(app: &App, options: ServeOptions) {
    app.reload_files().await;
    // Reading the file can block, and so can resolving the host names in it.
    let config = run_blocking(|| options.into_config()).await;
    let result = if config.is_ok() { "applied" } else { "refused" };
    app.environment
        .telemetry
        .get_counter("metafront_reloads_total", &[("result", result)])
        .increment(1);
    match config.map(|config| app.reload_config(config)) {
        Ok(ignored) if ignored.is_empty() => info!("the configuration is reloaded"),
        Ok(ignored) => {
            warn!(
                "the configuration is reloaded, but a change to {} needs a restart",
                ignored.join(", ")
            )
        }
        Err(error) => error!("reload failed, so the previous configuration stays in use: {error}"),
    }
}
