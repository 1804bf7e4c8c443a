//! `metafront doctor`: probes the pool as `serve` would, and prints the diagnostics.

use std::sync::Arc;
use std::time::Duration;

use super::error::CliError;
use super::options::UpstreamOptions;
use super::report::{format_findings, format_json, print_line};
use super::runtime::block_on;
use crate::admin::Diagnostics;
use crate::app::App;
use crate::upstream::{Health, Tcp};

const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) fn run(options: UpstreamOptions, json: bool) -> Result<(), CliError> {
    let config = options.into_config()?;
    block_on(async {
        let app = App::new(config, Arc::new(Tcp), Arc::default())?;
        let _tasks = app.spawn_background_tasks();
        let _ = tokio::time::timeout(PROBE_TIMEOUT, app.pool.wait_until_probed()).await;
        if app.pool.healthy_member_count() > 0 {
            Diagnostics::wait_until_probed(&app.backend).await;
        }
        let findings = Diagnostics::new(&app.backend).list_findings();
        print_line(if json { format_json(&findings) } else { format_findings(&findings, true) });
        let members = app.pool.report_members();
        if let Some(member) = members.iter().find(|member| member.health == Health::Mismatched) {
            return Err(CliError::Runtime(format!(
                "{} serves another catalog than the pool",
                member.uri
            )));
        }
        match members.iter().all(|member| member.health == Health::Up) {
            true => Ok(()),
            false => Err(CliError::Runtime("not every member is available".into())),
        }
    })
}
