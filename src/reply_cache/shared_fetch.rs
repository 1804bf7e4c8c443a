//! Reads that no source can validate. HMS answers each with a fetch that starts after the read
//! arrived, and concurrent identical reads share that fetch. Nothing is stored.

use std::sync::Arc;

use crate::cache::{Role, SingleFlight};
use crate::consistency::ReadContext;
use crate::environment::Environment;
use crate::fetcher::{Consumer, Fetcher};
use crate::hms::is_heavy;
use crate::response::Body;
use crate::thrift::Message;
use crate::upstream::UpstreamError;

pub enum SharedFetch {
    /// The reply to another read's call.
    Followed(Message),
    Led(Body),
    /// Nothing was sent, because the fetch that the read waited for failed or hangs.
    Abandoned,
}

pub struct SharedFetches {
    environment: Arc<Environment>,
    fetcher: Arc<Fetcher>,
    fetches: SingleFlight<Message>,
}

impl SharedFetches {
    pub fn new(environment: Arc<Environment>, fetcher: Arc<Fetcher>) -> Self {
        Self { environment, fetcher, fetches: SingleFlight::default() }
    }

    pub async fn fetch_reply(
        &self,
        context: &ReadContext,
        call: &Message,
    ) -> Result<SharedFetch, UpstreamError> {
        let key = context.build_key(call);
        let join = self.fetches.join(&key, context.arrival(), &self.environment.clock);
        // A light call that takes this long has hung, and another member may answer at once.
        let hang_timeout = self.environment.config().upstream.hang_timeout;
        let role = match is_heavy(call) {
            true => join.await,
            false => tokio::time::timeout(hang_timeout, join).await.unwrap_or(Role::Follower(None)),
        };
        let permit = match role {
            Role::Leader(permit) => permit,
            Role::Follower(reply) => {
                return Ok(reply.map_or(SharedFetch::Abandoned, SharedFetch::Followed));
            }
        };
        let should_buffer = || permit.has_followers();
        let fetched =
            self.fetcher.fetch_reply(context, call, Consumer::Client, should_buffer).await?;
        Ok(SharedFetch::Led(self.fetcher.stream_reply(fetched, move |result| {
            if let Ok(reply) = result {
                permit.complete(reply);
            }
        })))
    }
}
