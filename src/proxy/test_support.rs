//! Sends calls through one layer alone, over a mock inner service. No I/O.

use std::borrow::Cow;
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tower::{Layer, ServiceExt, service_fn};

use super::layer::{Call, Middleware, MiddlewareLayer, ResponseFuture};
use super::{Peer, Session};
use crate::clock::Timestamp;
use crate::config::{Address, UpstreamConfig};
use crate::consistency::Caller;
use crate::hms::{Method, ServerProfile};
use crate::response::{Body, CallError, Response};
use crate::security::SecurityConnector;
use crate::telemetry::Outcome;
use crate::thrift::{Encoding, Message, MessageKind, Value};
use crate::upstream::{Identity, Link, Login, Network, Pool, PoolCapabilities};

pub(super) const ENCODING: Encoding = Encoding::ALL[0];

struct UnusedNetwork;

impl Network for UnusedNetwork {
    fn resolve<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        panic!("unexpected resolution of {address:?}")
    }

    fn connect(&self, endpoint: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Link>>> {
        panic!("unexpected connection to {endpoint}")
    }
}

pub(super) fn build_pool(config: UpstreamConfig) -> Arc<Pool> {
    let security = SecurityConnector::new(&config.to_connector_settings()).unwrap();
    Pool::new(config, Arc::new(UnusedNetwork), security, Arc::default(), Arc::default()).into()
}

/// Returns the session of a remote, unauthenticated client that has named `user`.
pub(super) fn build_session(profile: ServerProfile, user: &str) -> Session {
    let capabilities = PoolCapabilities::new(profile, ENCODING, Timestamp::NEVER).into();
    let identity = Identity::new(ENCODING, Login::claimed(ENCODING, user)).into();
    let peer = Peer { address: ([192, 0, 2, 1], 1).into(), is_lean: false };
    Session::new(peer, None, Caller { identity, capabilities, is_lean: false }, Default::default())
}

/// Returns the response of `layer`, and the calls that reached the inner service. That service
/// answers each call with the struct `result`, as an `Outcome::Hit`.
pub(super) async fn send_call(
    layer: &impl Middleware,
    session: &Session,
    message: Message,
    result: &Value,
) -> Result<(Response, Vec<Message>), CallError> {
    let inner_calls = Mutex::new(Vec::new());
    let inner = service_fn(|call: Call<'_>| {
        let body = Body::from_value(&call.message, MessageKind::Reply, result);
        inner_calls.lock().push(call.message.into_owned());
        Box::pin(ready(Ok(Response::new(body, Outcome::Hit)))) as ResponseFuture<'_>
    });
    let call = Call {
        method: Method::from_name(message.name()),
        message: Cow::Owned(message),
        session,
        caller: session.get_caller(),
        arrival: Timestamp::NEVER,
        index_message: None,
        is_follow_up: false,
    };
    let response = MiddlewareLayer(layer).layer(inner).oneshot(call).await?;
    Ok((response, inner_calls.into_inner()))
}
