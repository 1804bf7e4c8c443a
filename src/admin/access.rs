//! Authorizes the requests that act on the proxy or show the names of tables and users.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::config::Config;
use crate::environment::Environment;
use crate::security::Secret;

pub(super) async fn authorize_request(
    State(environment): State<Arc<Environment>>,
    request: Request,
    next: Next,
) -> Response {
    let denial = find_denial(&environment.config(), &request);
    match denial {
        Some(denial) => denial,
        None => next.run(request).await,
    }
}

fn find_denial(config: &Config, request: &Request) -> Option<Response> {
    let get_header =
        |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let forbid = |message: &'static str| Some((StatusCode::FORBIDDEN, message).into_response());
    match &config.admin_token {
        Some(token) => {
            let bearer_token = get_header(header::AUTHORIZATION).and_then(|value| {
                let (scheme, bearer_token) = value.split_once(' ')?;
                scheme.eq_ignore_ascii_case("bearer").then(|| Secret::new(bearer_token))
            });
            let message = "this request needs the admin token: set METAFRONT_ADMIN_TOKEN, or send it as a bearer token";
            (bearer_token.as_ref() != Some(token)).then(|| {
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message)
                    .into_response()
            })
        }
        None if !config.admin.ip().is_loopback() => forbid(
            "the admin port is not on loopback, so this request needs a token: set admin_token for the proxy",
        ),
        // A site can point its own name at loopback, and so reach this port from a browser.
        None if get_header(header::HOST).is_some_and(|host| !is_local_or_ip_address(&host)) => {
            forbid("without an admin_token, the Host header must be localhost or an IP address")
        }
        None => None,
    }
}

fn is_local_or_ip_address(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}
