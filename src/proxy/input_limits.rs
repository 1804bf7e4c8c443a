//! Rejects messages that are not calls, and calls that exceed a limit.

use std::future::ready;
use std::sync::Arc;

use tracing::warn;

use super::layer::{Call, CallService, Middleware, ResponseFuture};
use crate::environment::Environment;
use crate::response::{CallError, Response};
use crate::thrift::MessageKind;

pub(super) struct InputLimits(pub Arc<Environment>);

impl Middleware for InputLimits {
    fn handle<'a>(&'a self, call: Call<'a>, mut inner: impl CallService<'a>) -> ResponseFuture<'a> {
        const SETTING: &str = "limits.max_filter_length";
        let (message, limit) = (&*call.message, self.0.config().limits.max_filter_length.0);
        let (expected, actual) = (call.caller.identity.encoding, message.header.encoding);
        let result = if !matches!(message.header.kind, MessageKind::Call | MessageKind::Oneway) {
            Err(CallError::ProtocolViolation("the client sent a reply in place of a call"))
        } else if actual != expected {
            Err(CallError::EncodingChanged { expected, actual })
        } else if message.bytes.len() as u64 > limit
            && call.method.is_some_and(|method| method.get_filter_length(message) > limit)
        {
            self.0.telemetry.count_limit(SETTING);
            let text = format!(
                "metafront: the filter is longer than the limit of {limit} bytes ({SETTING})"
            );
            warn!("rejecting {}: {text}", message.name());
            // On a `MetaException`, Spark can fall back to pruning by itself.
            Ok(Response::from_meta_exception(message, 1, &text))
        } else {
            return inner.call(call);
        };
        Box::pin(ready(result))
    }
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;

    use super::*;
    use crate::config::Config;
    use crate::hms::{Dialect, ServerProfile};
    use crate::proxy::test_support::{build_session, send_call};
    use crate::record;
    use crate::telemetry::Outcome;
    use crate::thrift::{Encoding, Message};

    /// Sends a call through this layer alone, on a connection with the first encoding.
    async fn send_filter(filter: &str, encoding: Encoding) -> Result<Outcome, CallError> {
        let mut config = Config::default();
        config.limits.max_filter_length = ByteSize(5);
        let limits =
            InputLimits(Environment::new(config, Arc::default(), Default::default()).into());
        let session =
            build_session(ServerProfile::new(Dialect::Hive3, true, &Default::default()), "alice");
        let message =
            Message::new_call(encoding, "get_partitions_by_filter", &record! { 3: filter });
        Ok(send_call(&limits, &session, message, &record! {}).await?.0.outcome)
    }

    #[tokio::test]
    async fn only_calls_within_the_limits_reach_the_inner_service() {
        assert_eq!(send_filter("a = 1", Encoding::ALL[0]).await.unwrap(), Outcome::Hit);
        assert_eq!(send_filter("a = 12", Encoding::ALL[0]).await.unwrap(), Outcome::Rejected);
        let result = send_filter("a = 1", Encoding::ALL[1]).await;
        assert!(matches!(result, Err(CallError::EncodingChanged { .. })));
    }
}
