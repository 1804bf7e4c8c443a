//! Times single calls, for benchmarks that choose each call themselves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metafront::thrift::Encoding;
use tokio::runtime::Runtime;

use super::call::WireFormat;
use super::{Call, CallError, Connection, Endpoint, Target, WriteFilter};
use crate::Error;
use crate::runtime::build_local_runtime;

pub struct CallTimer {
    endpoint: Arc<Endpoint>,
    connection: Connection,
    runtime: Runtime,
}

impl CallTimer {
    /// Sends no probe, so that the target's cache stays cold. The encoding is unframed binary
    /// unless `target.encoding` is set.
    pub fn connect(target: impl Into<Target>) -> Result<Self, Error> {
        Self::connect_with_filter(target, WriteFilter::default())
    }

    /// Like `connect`, but also sends the writes that `write_filter` allows.
    pub fn connect_with_filter(
        target: impl Into<Target>,
        write_filter: WriteFilter,
    ) -> Result<Self, Error> {
        let (target, runtime) = (target.into(), build_local_runtime());
        let encoding = target.encoding.unwrap_or(Encoding::ALL[0]);
        let wire_format = WireFormat { encoding, has_get_table: true };
        let endpoint = Endpoint::new(target, wire_format, write_filter);
        let connection = runtime.block_on(endpoint.connect())?;
        Ok(Self { endpoint, connection, runtime })
    }

    /// Returns the time from the call's first byte to the reply's last byte, and the reply's
    /// length.
    pub fn time_call(&mut self, call: &Call) -> Result<(Duration, usize), CallError> {
        // Encoding is cached here, so that it is not timed.
        call.to_message(self.endpoint.wire_format);
        self.runtime.block_on(async {
            let started = Instant::now();
            let bytes = self.connection.send_and_discard(call).await?;
            Ok((started.elapsed(), bytes))
        })
    }

    /// Returns the time to open a new connection, log in, send `call` and close.
    pub fn time_cycle(&mut self, call: &Call) -> Result<Duration, CallError> {
        self.runtime.block_on(async {
            let started = Instant::now();
            Connection::open(&self.endpoint).await?.send_and_discard(call).await?;
            Ok(started.elapsed())
        })
    }
}
