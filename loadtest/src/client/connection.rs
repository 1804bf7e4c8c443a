//! One connection to a target.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use metafront::record;
use metafront::thrift::{Message, MessageDecoder, ReadError, Transport, Value};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep};

use super::discard::ReplyDiscarder;
use super::error::{CallError, expect_reply};
use super::{Call, Endpoint};
use crate::Error;

pub struct Connection {
    endpoint: Arc<Endpoint>,
    stream: Box<dyn Transport>,
    discarder: ReplyDiscarder,
    /// Expires no later than the deadline of the current call. It is reset only when it fires,
    /// since setting a timer for each call would reduce the maximum rate.
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    pub(crate) async fn open(endpoint: &Arc<Endpoint>) -> Result<Self, CallError> {
        let mut connection = Self {
            endpoint: endpoint.clone(),
            stream: endpoint.open().await.map_err(CallError::Connect)?,
            discarder: ReplyDiscarder::default(),
            timer: Box::pin(sleep(endpoint.target.timeout)),
        };
        // Hive's client also omits `set_ugi` after a SASL login.
        if let Some(user) = &endpoint.target.user
            && !endpoint.target.security.uses_sasl()
        {
            let arguments = record! { 1: user.as_str(), 2: Value::List(Vec::new()) };
            connection.send_and_discard(&Call::new("set_ugi", arguments)).await?;
        }
        Ok(connection)
    }

    /// Sends `call`, discards the reply and returns the reply's length.
    pub async fn send_and_discard(&mut self, call: &Call) -> Result<usize, CallError> {
        let Self { endpoint, stream, discarder, timer } = self;
        with_timeout(timer, endpoint.target.timeout, async {
            send_call(endpoint, stream, call).await?;
            discarder.discard_reply(stream).await
        })
        .await
    }

    /// Sends `call` and returns the reply. An exception is returned as an error.
    pub async fn fetch_reply(&mut self, call: &Call) -> Result<Message, CallError> {
        let Self { endpoint, stream, timer, .. } = self;
        let reply = with_timeout(timer, endpoint.target.timeout, async {
            send_call(endpoint, stream, call).await?;
            Ok(MessageDecoder::default().read_message(stream, usize::MAX).await?)
        })
        .await?;
        expect_reply(reply.header.kind)?;
        if !reply.is_success() {
            return Err(CallError::from_exception(&reply, reply.bytes.len()));
        }
        endpoint.write_filter.record_reply(&reply);
        Ok(reply)
    }

    /// Returns the result of `call`, or the message of its exception.
    pub async fn try_fetch_value(&mut self, call: &Call) -> Result<Result<Value, String>, Error> {
        match self.fetch_reply(call).await {
            Ok(reply) => Ok(Ok(decode_result(&reply))),
            Err(CallError::Exception { message, .. }) => Ok(Err(message)),
            Err(error) => Err(self.build_error(call, error.to_string())),
        }
    }

    /// Returns the result of a required call. Any failure ends the command.
    pub async fn fetch_value(&mut self, call: &Call) -> Result<Value, Error> {
        self.try_fetch_value(call).await?.map_err(|error| self.build_error(call, error))
    }

    fn build_error(&self, call: &Call, reason: String) -> Error {
        Error::Call {
            target: self.endpoint.target.name.clone(),
            method: call.method().into(),
            reason,
        }
    }
}

impl Endpoint {
    pub async fn connect(self: &Arc<Self>) -> Result<Connection, Error> {
        Connection::open(self).await.map_err(|error| Error::Unreachable {
            address: self.target.uris(),
            reason: error.to_string(),
        })
    }
}

/// Returns an empty struct for a void method.
pub(crate) fn decode_result(reply: &Message) -> Value {
    reply.get_return_value().and_then(Value::decode).unwrap_or(record! {})
}

async fn send_call(
    endpoint: &Endpoint,
    stream: &mut Box<dyn Transport>,
    call: &Call,
) -> Result<(), CallError> {
    let message = call.to_message(endpoint.wire_format);
    endpoint.write_filter.check_call(&message).map_err(CallError::Blocked)?;
    stream.write_all(&message.bytes).await.map_err(ReadError::Io)?;
    Ok(stream.flush().await.map_err(ReadError::Io)?)
}

async fn with_timeout<T>(
    timer: &mut Pin<Box<Sleep>>,
    timeout: Duration,
    future: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    let (deadline, mut future) = (Instant::now() + timeout, pin!(future));
    loop {
        tokio::select! {
            biased;
            result = &mut future => return result,
            () = timer.as_mut() => {}
        }
        if Instant::now() >= deadline {
            return Err(CallError::Timeout(timeout));
        }
        timer.as_mut().reset(deadline);
    }
}
