//! The entry point for transports: opens sessions, and sends each call through the layers.

use std::borrow::Cow;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceBuilder, service_fn};

use super::dispatch::Dispatcher;
use super::hive4_compat::Hive4Compat;
use super::input_limits::InputLimits;
use super::layer::{Call, MiddlewareLayer};
use super::{HostAuthorizer, Instrumentation, Peer, PendingResponse, Principal, Session};
use crate::backend::Backend;
use crate::clock::Timestamp;
use crate::consistency::Caller;
use crate::hms::{Class, Method};
use crate::response::{CallError, Response};
use crate::telemetry::AuditLog;
use crate::thrift::{Encoding, Message, View};
use crate::upstream::{Identity, Login};

pub struct Proxy {
    pub instrumentation: Instrumentation,
    pub authorizer: HostAuthorizer,
    input_limits: InputLimits,
    hive4_compat: Hive4Compat,
    backend: Arc<Backend>,
}

impl Proxy {
    pub fn new(backend: Arc<Backend>, audit_log: Option<AuditLog>) -> Self {
        let environment = &backend.environment;
        let is_enabled = environment.config().upstream.hive4_bridge;
        Self {
            instrumentation: Instrumentation { environment: environment.clone(), audit_log },
            authorizer: HostAuthorizer::new(backend.pool.clone()),
            input_limits: InputLimits(environment.clone()),
            hive4_compat: Hive4Compat { is_enabled, fetcher: backend.fetcher.clone() },
            backend,
        }
    }

    /// If a connection's first call is this proxy's own probe, returns the reply that tells the
    /// probe so. The proxy is then configured as its own upstream.
    pub fn detect_loop(&self, call: &Message) -> Option<Response> {
        let instance_id = self.backend.pool.instance_id();
        let is_probe = Method::from_name(call.name())
            .is_some_and(|method| matches!(method.class, Class::SetUser))
            && call.body().field(2).and_then(View::to_str_list) == Some(vec![instance_id]);
        is_probe.then(|| Response::from_application_exception(call, instance_id))
    }

    /// Waits until some member has been probed. The transport cancels `disconnected` when the
    /// client leaves.
    pub async fn open_session(
        &self,
        peer: Peer,
        principal: Option<Principal>,
        encoding: Encoding,
        disconnected: CancellationToken,
    ) -> Result<Session, CallError> {
        let pool = &self.backend.pool;
        let capabilities = pool.wait_for_capabilities().await?;
        let login = principal
            .as_ref()
            .map_or(Login::Anonymous, |principal| principal.to_login(&pool.config(), encoding));
        let caller = Caller {
            identity: Arc::new(Identity::new(encoding, login)),
            capabilities,
            is_lean: peer.is_lean,
        };
        Ok(Session::new(peer, principal, caller, disconnected))
    }

    /// `arrival` must be taken after the whole call has arrived. A write runs to its end only if
    /// the returned future does.
    pub fn handle_call<'a>(
        &'a self,
        session: &'a mut Session,
        message: &'a Message,
        arrival: Timestamp,
    ) -> impl Future<Output = Result<PendingResponse<'a>, CallError>> + Send + 'a {
        let call = Call {
            message: Cow::Borrowed(message),
            method: Method::from_name(message.name()),
            caller: session.begin_call(&self.backend.pool),
            session,
            arrival,
            index_message: None,
            is_follow_up: false,
        };
        ServiceBuilder::new()
            .layer_fn(|inner| service_fn(move |call| self.instrumentation.handle(call, inner)))
            .layer(MiddlewareLayer(&self.authorizer))
            .layer(MiddlewareLayer(&self.input_limits))
            .layer(MiddlewareLayer(&self.hive4_compat))
            .service(Dispatcher(&self.backend))
            .call(call)
    }
}
