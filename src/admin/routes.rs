//! The routes of the admin API and the status page.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::Listener;
use axum::{Json, Router, middleware};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Status;
use super::access::authorize_request;
use crate::backend::Backend;
use crate::blocking::run_blocking;
use crate::config::{Mode, TablePath, parse_object_name};
use crate::partition_cache::WarmError;
use crate::upstream::MemberReport;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// Actions take JSON, which a page in the operator's browser cannot send to another site.
#[derive(Debug, Serialize, Deserialize)]
pub struct WarmRequest {
    pub table: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WarmResponse {
    pub partitions: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ModeSetting {
    pub mode: Mode,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DrainRequest {
    pub member: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PurgeRequest {
    /// `DB` or `DB.TABLE`. Without it, everything.
    pub name: Option<String>,
}

#[derive(Clone)]
struct Admin {
    backend: Arc<Backend>,
    stopping: CancellationToken,
}

type ErrorResponse = (StatusCode, String);

/// Runs until dropped, which also closes its connections.
pub async fn serve_admin(
    mut listener: TcpListener,
    backend: Arc<Backend>,
    stopping: CancellationToken,
) {
    let admin = Admin { backend, stopping };
    let routes = Router::new()
        .route("/status", get(get_status))
        .route("/members", get(get_members))
        .route("/drain", post(|admin, request| set_drained(admin, request, true)))
        .route("/resume", post(|admin, request| set_drained(admin, request, false)))
        .route("/warm", post(warm_table))
        .route("/purge", post(purge_cache))
        .route("/mode", post(set_mode))
        .route_layer(middleware::from_fn_with_state(
            admin.backend.environment.clone(),
            authorize_request,
        ))
        .route("/mode", get(get_mode))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(get_readiness))
        .route("/metrics", get(get_metrics))
        .route("/", get(build_asset("text/html; charset=utf-8", include_str!("page/index.html"))))
        .route("/page.css", get(build_asset("text/css", include_str!("page/page.css"))))
        .route(
            "/page.js",
            get(build_asset("text/javascript; charset=utf-8", include_str!("page/page.js"))),
        );
    let service = TowerToHyperService::new(routes.with_state(admin));
    // `axum::serve` would let an idle connection hold its file descriptor indefinitely.
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let (stream, _) = Listener::accept(&mut listener).await;
        connections.spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
    }
}

/// A static file of the status page. It contains no data, because the page fetches `/status`.
fn build_asset(
    content_type: &'static str,
    text: &'static str,
) -> ([(header::HeaderName, &'static str); 2], &'static str) {
    let policy = "default-src 'self'; img-src data:; frame-ancestors 'none'";
    ([(header::CONTENT_TYPE, content_type), (header::CONTENT_SECURITY_POLICY, policy)], text)
}

async fn get_status(State(admin): State<Admin>) -> Json<Status> {
    Json(run_blocking(move || Status::collect(&admin.backend)).await)
}

async fn purge_cache(
    State(admin): State<Admin>,
    Json(request): Json<PurgeRequest>,
) -> Result<Json<PurgeRequest>, ErrorResponse> {
    let name = request.name.as_deref().map(parse_object_name).transpose();
    admin.backend.purge_cache(name.map_err(|error| (StatusCode::BAD_REQUEST, error))?);
    tracing::info!(name = request.name, "the cache is purged");
    Ok(Json(request))
}

async fn get_readiness(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    let serves_stale = || {
        !admin.backend.environment.config().cache.stale_if_error.is_zero()
            && admin.backend.pool.profile().is_some()
    };
    if admin.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if admin.backend.pool.healthy_member_count() == 0 && !serves_stale() {
        (StatusCode::SERVICE_UNAVAILABLE, "no metastore is available\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn get_metrics(State(admin): State<Admin>) -> impl IntoResponse {
    admin.backend.run_maintenance();
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4")],
        admin.backend.environment.telemetry.render_metrics(),
    )
}

async fn warm_table(
    State(admin): State<Admin>,
    Json(request): Json<WarmRequest>,
) -> Result<Json<WarmResponse>, ErrorResponse> {
    let TablePath(name) =
        request.table.parse().map_err(|error| (StatusCode::BAD_REQUEST, error))?;
    // Spawned, so that the load continues if the caller disconnects.
    let ((sender, receiver), backend) = (oneshot::channel(), admin.backend.clone());
    admin
        .backend
        .environment
        .spawn_task(async move { _ = sender.send(backend.warm_table(name).await) });
    match receiver.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))? {
        Ok(partitions) => Ok(Json(WarmResponse { partitions })),
        Err(error @ WarmError::Upstream(_)) => {
            Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
        }
        Err(error) => Err((StatusCode::UNPROCESSABLE_ENTITY, error.to_string())),
    }
}

async fn get_members(State(admin): State<Admin>) -> Json<Vec<MemberReport>> {
    Json(admin.backend.pool.report_members())
}

async fn set_drained(
    State(admin): State<Admin>,
    Json(request): Json<DrainRequest>,
    drained: bool,
) -> Result<Json<MemberReport>, ErrorResponse> {
    let address = request.member.parse().map_err(|error| (StatusCode::BAD_REQUEST, error))?;
    admin.backend.pool.drain_member(&address, drained).await.map(Json).ok_or_else(|| {
        let members: Vec<_> =
            admin.backend.pool.report_members().into_iter().map(|member| member.uri).collect();
        (StatusCode::NOT_FOUND, format!("{address} is not one of {}", members.join(", ")))
    })
}

async fn get_mode(State(admin): State<Admin>) -> Json<ModeSetting> {
    Json(ModeSetting { mode: admin.backend.environment.mode() })
}

async fn set_mode(
    State(admin): State<Admin>,
    Json(setting): Json<ModeSetting>,
) -> Json<ModeSetting> {
    admin.backend.environment.set_mode(setting.mode);
    tracing::info!("the cache's mode is now {}", setting.mode);
    Json(setting)
}
