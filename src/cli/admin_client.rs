//! The commands that call a running proxy's admin API.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Request, header};

use super::error::CliError;
use super::options::AdminToken;
use super::report::{format_json, format_status, print_line};
use crate::admin::Status;
use crate::admin::{DrainRequest, ModeSetting, PurgeRequest, WarmRequest, WarmResponse};
use crate::config::{Address, Mode, parse_socket_address};
use crate::hms::TableName;
use crate::upstream::{Health, MemberReport};

/// The connect timeout, and the total timeout of a request that is not long-running.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub(super) struct AdminClient {
    /// Address of the proxy's admin port
    #[arg(long, value_name = "ADDR", env = "METAFRONT_ADMIN", default_value = "127.0.0.1:9084", value_parser = parse_admin_address)]
    admin: SocketAddr,
    #[command(flatten)]
    token: AdminToken,
}

fn parse_admin_address(text: &str) -> Result<SocketAddr, String> {
    parse_socket_address(text.trim_start_matches("http://").trim_end_matches('/'))
}

impl AdminClient {
    pub fn print_status(&self, json: bool) -> Result<(), CliError> {
        let status: Status = self.send_request("status", None::<()>)?;
        print_line(if json { format_json(&status) } else { format_status(&status) });
        Ok(())
    }

    pub fn purge_cache(&self, name: Option<String>) -> Result<(), CliError> {
        let PurgeRequest { name } = self.send_request("purge", Some(PurgeRequest { name }))?;
        print_line(format!(
            "purged {}: the next read goes to the metastore",
            name.as_deref().unwrap_or("the entire cache")
        ));
        Ok(())
    }

    pub fn warm_table(&self, name: &TableName) -> Result<(), CliError> {
        let request = WarmRequest { table: format!("{}.{}", name.database, name.table) };
        let warmed: WarmResponse = self
            .send_request("warm", Some(request))
            .map_err(|error| CliError::Runtime(format!("cannot warm {name}: {error}")))?;
        print_line(format!("{name} is warm: {} partitions", warmed.partitions));
        Ok(())
    }

    pub fn set_mode(&self, mode: Mode) -> Result<(), CliError> {
        let setting: ModeSetting = self.send_request("mode", Some(ModeSetting { mode }))?;
        print_line(format!("the cache's mode is now {}", setting.mode));
        Ok(())
    }

    pub fn set_drained(&self, member: &Address, drained: bool) -> Result<(), CliError> {
        let action = if drained { "drain" } else { "resume" };
        let report: MemberReport =
            self.send_request(action, Some(DrainRequest { member: member.to_string() }))?;
        print_line(match report.drained {
            true => format!(
                "{member} is drained: it has no calls in flight, and receives none until \
                 `metafront resume`"
            ),
            false => format!("{member} is in the pool, and is {}", report.health),
        });
        let members: Vec<MemberReport> = self.send_request("members", None::<()>)?;
        if members.iter().all(|member| member.drained || member.health != Health::Up) {
            eprintln!("metafront: no member is available, so calls will fail after upstream.wait");
        }
        Ok(())
    }

    /// Sends a POST if there is a `body`, and otherwise a GET.
    fn send_request<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<impl Serialize>,
    ) -> Result<T, CliError> {
        let is_long_running = ["warm", "drain"].contains(&path);
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_connect(Some(REQUEST_TIMEOUT))
            .timeout_global((!is_long_running).then_some(REQUEST_TIMEOUT))
            .build()
            .new_agent();
        let mut request = Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("http://{}/{path}", self.admin))
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = self.token.read()? {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let request = request
            .body(body.as_ref().map(format_json).unwrap_or_default())
            .map_err(|_| CliError::Runtime("the admin token must be one line of text".into()))?;
        let build_error = |error| {
            CliError::Runtime(format!(
                "no response from a proxy at {} ({error}): pass its admin address in --admin",
                self.admin
            ))
        };
        let mut response = agent.run(request).map_err(build_error)?;
        if response.status().is_success() {
            return response.body_mut().read_json().map_err(build_error);
        }
        let message = response.body_mut().read_to_string().map_err(build_error)?;
        Err(CliError::Runtime(if message.is_empty() {
            response.status().to_string()
        } else {
            message
        }))
    }
}
