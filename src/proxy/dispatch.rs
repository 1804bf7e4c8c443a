//! The innermost service: passes each call to the backend according to its class, and answers the
//! calls that change the session.

use std::task::{Context, Poll};

use tower::Service;

use super::layer::{Call, ResponseFuture};
use crate::backend::{Backend, CallOrigin};
use crate::config::MethodKind;
use crate::hms::{Class, Effect};
use crate::record;
use crate::reply_cache::ReadCall;
use crate::response::{Body, CallError, Response};
use crate::telemetry::Outcome;
use crate::thrift::{MessageKind, Value, View};
use crate::upstream::CallKind;

#[derive(Clone, Copy)]
pub(super) struct Dispatcher<'a>(pub &'a Backend);

impl<'a> Service<Call<'a>> for Dispatcher<'a> {
    type Response = Response;
    type Error = CallError;
    type Future = ResponseFuture<'a>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call<'a>) -> ResponseFuture<'a> {
        let dispatcher = *self;
        match (call.method, call.get_class()) {
            // A future of its own, so that a hit does not carry the state of every other path.
            (Some(method), Some(Class::Read(subject))) if !call.is_follow_up => {
                Box::pin(async move {
                    let (origin, message) = (build_origin(&call), &*call.message);
                    let index_message = call.index_message.as_deref().unwrap_or(message);
                    dispatcher
                        .0
                        .read(&origin, ReadCall { message, method, subject, index_message })
                        .await
                })
            }
            _ => Box::pin(dispatcher.handle_uncached(call)),
        }
    }
}

impl Dispatcher<'_> {
    async fn handle_uncached(self, call: Call<'_>) -> Result<Response, CallError> {
        let (message, identity) = (&*call.message, &call.caller.identity);
        let kind = match call.get_class().unwrap_or_else(|| self.classify_unknown(message.name())) {
            Class::Write(effects) => {
                return self.0.write(&build_origin(&call), message, call.method, effects).await;
            }
            Class::SetUser => return self.set_user(&call).await,
            // The setting becomes part of the identity, and is replayed on each connection that serves it.
            Class::SetConf => {
                let response = self.forward(&call, CallKind::Setting).await?;
                if is_success(&response) {
                    call.session.set_identity(identity.with_setting(message));
                }
                return Ok(response);
            }
            Class::Shutdown => {
                call.session.set_identity(identity.without_settings());
                return Ok(Response::new(Body::default(), Outcome::Local));
            }
            Class::Oneway => CallKind::Oneway,
            _ if call.method.is_none() && message.header.kind == MessageKind::Oneway => {
                CallKind::Oneway
            }
            Class::Read(_) | Class::UncachedRead | Class::LogRead => CallKind::Read,
            Class::Passthrough => CallKind::Write,
        };
        self.forward(&call, kind).await
    }

    fn classify_unknown(self, name: &str) -> Class {
        match self.0.environment.config().methods.get(name) {
            Some(MethodKind::Read) => Class::UncachedRead,
            Some(MethodKind::Passthrough) => Class::Passthrough,
            Some(MethodKind::Write) => Class::Write(&[Effect::Everything]),
            None => Class::from_unknown_name(name),
        }
    }

    async fn forward(self, call: &Call<'_>, kind: CallKind) -> Result<Response, CallError> {
        Ok(Response::new(
            self.0.forward(&build_origin(call), &call.message, kind).await?,
            Outcome::Passthrough,
        ))
    }

    /// Answered locally, so that a client that only gets hits opens no upstream connection.
    async fn set_user(self, call: &Call<'_>) -> Result<Response, CallError> {
        let Call { message, session, caller, .. } = call;
        // As in HMS, it changes nothing for an authenticated client.
        let sets_user = caller.capabilities.profile.sets_user && session.principal.is_none();
        if sets_user && caller.identity.user().is_some() {
            return Err(CallError::ProtocolViolation("the client called set_ugi twice"));
        }
        let user = message.body().field(1).and_then(View::as_str).filter(|user| !user.is_empty());
        let Some((user, mut groups)) =
            user.zip(message.body().field(2).and_then(View::to_str_list))
        else {
            let error = CallError::ProtocolViolation(
                "the client's set_ugi names no user that the proxy can read",
            );
            if session.principal.is_some() {
                return Err(error);
            }
            // HMS rejects it, each version in its own way.
            let response = self.forward(call, CallKind::Setting).await?;
            return if sets_user && is_success(&response) { Err(error) } else { Ok(response) };
        };
        if sets_user {
            session.set_identity(caller.identity.with_user(user, message));
        } else {
            groups.push(user);
        }
        let result = record! { 0: Value::list(groups) };
        Ok(Response::new(Body::from_value(message, MessageKind::Reply, &result), Outcome::Local))
    }
}

fn build_origin<'a>(call: &Call<'a>) -> CallOrigin<'a> {
    CallOrigin {
        caller: call.caller.clone(),
        arrival: call.arrival,
        address: call.session.peer.address,
        read_set: &call.session.read_set,
        cancellation: (!call.is_follow_up).then_some(&call.session.disconnected),
    }
}

fn is_success(response: &Response) -> bool {
    response.body.as_message().is_some_and(|reply| reply.is_success())
}
