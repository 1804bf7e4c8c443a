//! A call as the layers see it, and the adapter that makes a tower layer of a `Middleware`.

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{Layer, Service};

use super::Session;
use crate::clock::Timestamp;
use crate::consistency::Caller;
use crate::hms::{Class, Method};
use crate::response::{CallError, Response};
use crate::thrift::Message;

#[derive(Clone)]
pub(super) struct Call<'a> {
    pub message: Cow<'a, Message>,
    /// `None` for a method that is not in the method table.
    pub method: Option<&'static Method>,
    pub session: &'a Session,
    pub caller: Arc<Caller>,
    pub arrival: Timestamp,
    /// The call as the partition index must read it, if that differs from `message`.
    pub index_message: Option<Box<Message>>,
    /// A follow-up to a write. It bypasses the cache, and is sent even if the client has left.
    pub is_follow_up: bool,
}

impl Call<'_> {
    pub fn get_class(&self) -> Option<Class> {
        self.method.map(|method| method.class)
    }

    /// Returns another call on behalf of the same client.
    pub fn with_message(&self, message: Message) -> Self {
        let (method, caller) = (Method::from_name(message.name()), self.caller.clone());
        Self { message: Cow::Owned(message), method, caller, index_message: None, ..*self }
    }
}

pub(super) type ResponseFuture<'a> = BoxFuture<'a, Result<Response, CallError>>;

/// The rest of the stack. It holds only references, so building it for each call costs nothing, and
/// it is always ready: limits are applied by the pool, which hits do not reach.
pub(super) trait CallService<'a>:
    Service<Call<'a>, Response = Response, Error = CallError, Future = ResponseFuture<'a>>
    + Copy
    + Send
    + Sync
    + 'a
{
}

impl<'a, S> CallService<'a> for S where
    S: Service<Call<'a>, Response = Response, Error = CallError, Future = ResponseFuture<'a>>
        + Copy
        + Send
        + Sync
        + 'a
{
}

/// One step on a call's way. A step that has nothing to do returns the future of `inner` as it is.
pub(super) trait Middleware {
    fn handle<'a>(&'a self, call: Call<'a>, inner: impl CallService<'a>) -> ResponseFuture<'a>;
}

pub(super) struct MiddlewareLayer<'a, M>(pub &'a M);

impl<'a, M, S> Layer<S> for MiddlewareLayer<'a, M> {
    type Service = MiddlewareService<'a, M, S>;

    fn layer(&self, inner: S) -> Self::Service {
        MiddlewareService { middleware: self.0, inner }
    }
}

pub(super) struct MiddlewareService<'a, M, S> {
    middleware: &'a M,
    inner: S,
}

impl<M, S: Copy> Copy for MiddlewareService<'_, M, S> {}

impl<M, S: Copy> Clone for MiddlewareService<'_, M, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, M: Middleware, S: CallService<'a>> Service<Call<'a>> for MiddlewareService<'a, M, S> {
    type Response = Response;
    type Error = CallError;
    type Future = ResponseFuture<'a>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, call: Call<'a>) -> ResponseFuture<'a> {
        self.middleware.handle(call, self.inner)
    }
}
