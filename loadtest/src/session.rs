//! The connection of one simulated client. It times each call, and reconnects after a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metafront::thrift::Value;

use crate::client::{Call, CallError, Connection, Endpoint, decode_result};
use crate::statistics::SharedStatistics;

/// A failed call. The statistics record the error message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallFailure {
    /// The target replied with an exception, or the write filter blocked the call.
    Definite,
    /// No reply arrived, so the call may or may not have been applied.
    Indeterminate,
}

pub struct Session {
    endpoint: Arc<Endpoint>,
    pub statistics: SharedStatistics,
    pub connection_per_call: bool,
    /// How long after its scheduled time the current operation started. It is added to the latency
    /// of each call.
    pub start_delay: Duration,
    /// Calls that are repeated on each new connection.
    pub setup_calls: Vec<Call>,
    connection: Option<Connection>,
}

impl Session {
    pub fn new(endpoint: &Arc<Endpoint>, statistics: &SharedStatistics) -> Self {
        Self {
            endpoint: endpoint.clone(),
            statistics: statistics.clone(),
            connection_per_call: false,
            start_delay: Duration::ZERO,
            setup_calls: Vec::new(),
            connection: None,
        }
    }

    pub async fn get_connection(&mut self) -> Result<&mut Connection, CallError> {
        if self.connection.is_none() {
            // Boxing keeps this rarely used state out of the future of every call.
            let opening = Box::pin(async {
                let mut connection = Connection::open(&self.endpoint).await?;
                for call in &self.setup_calls {
                    connection.send_and_discard(call).await?;
                }
                Ok::<_, CallError>(connection)
            });
            self.connection = Some(opening.await?);
        }
        Ok(self.connection.as_mut().expect("the connection was opened above"))
    }

    /// Sends `call` and discards the reply.
    pub async fn send(&mut self, call: &Call) -> Result<(), CallFailure> {
        self.send_with_options(call, false).await
    }

    /// If `allow_exception` is set, an exception counts as a success.
    pub async fn send_with_options(
        &mut self,
        call: &Call,
        allow_exception: bool,
    ) -> Result<(), CallFailure> {
        let started = Instant::now();
        let result = match async { self.get_connection().await?.send_and_discard(call).await }.await
        {
            Err(CallError::Exception { bytes, .. }) if allow_exception => Ok(bytes),
            result => result,
        };
        self.record_result(call, started, result.map(|bytes| (bytes, ())))
    }

    /// Sends a call that must fail, so its exception is not an error. Returns whether it succeeded.
    pub async fn send_invalid(&mut self, call: &Call) -> Result<bool, CallFailure> {
        let started = Instant::now();
        let result = match async { self.get_connection().await?.send_and_discard(call).await }.await
        {
            Err(CallError::Exception { bytes, .. }) => Ok((bytes, false)),
            result => result.map(|bytes| (bytes, true)),
        };
        self.record_result(call, started, result)
    }

    /// Returns the result of `call`. The latency excludes decoding.
    pub async fn fetch(&mut self, call: &Call) -> Result<Value, CallFailure> {
        let started = Instant::now();
        let result = async { self.get_connection().await?.fetch_reply(call).await }.await;
        let reply =
            self.record_result(call, started, result.map(|reply| (reply.bytes.len(), reply)))?;
        Ok(decode_result(&reply))
    }

    fn record_result<T>(
        &mut self,
        call: &Call,
        started: Instant,
        result: Result<(usize, T), CallError>,
    ) -> Result<T, CallFailure> {
        let now = Instant::now();
        let bytes = result.as_ref().map(|(bytes, _)| *bytes);
        self.statistics.lock().record_call(
            call.method(),
            now,
            now - started + self.start_delay,
            bytes,
        );
        let is_connection_error = bytes.is_err_and(CallError::is_connection_error);
        if is_connection_error || self.connection_per_call {
            self.connection = None;
        }
        let failure =
            if is_connection_error { CallFailure::Indeterminate } else { CallFailure::Definite };
        result.map(|(_, value)| value).map_err(|_| failure)
    }
}
