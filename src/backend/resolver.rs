//! Finds the answer to a read: in the partition cache, else in the reply cache, else nowhere.

use std::sync::Arc;
use std::time::Duration;

use crate::consistency::{ReadContext, ValidationSource};
use crate::fetcher::Consumer;
use crate::hms::Subject;
use crate::partition_cache::{IndexAnswer, PartitionCache, PartitionResult};
use crate::reply_cache::{
    CachedReply, LookupResult, ReadCall, ReplyCache, SharedFetch, SharedFetches,
};
use crate::response::{Body, CallError, ForwardReason, Response};
use crate::telemetry::Outcome;
use crate::thrift::Message;
use crate::upstream::UpstreamError;

/// An answer, by where it came from.
pub(super) enum Provenance {
    /// The reply to an equivalent call, with `Outcome::Miss` if this read caused that call.
    ReplyCache(Arc<CachedReply>, Outcome),
    /// The reply to this very call.
    Fill(Arc<CachedReply>),
    Index(Box<IndexAnswer>),
    /// HMS sent it after the read arrived, and it is not a cache entry yet.
    Metastore(Body, Outcome),
}

impl Provenance {
    pub fn into_response(self, call: &Message) -> Result<Response, CallError> {
        let (body, outcome, metastore_latency) = match self {
            Self::ReplyCache(reply, outcome) => {
                (Body::from_shared_reply(call, &reply.message), outcome, reply.latency)
            }
            Self::Fill(reply) => {
                (reply.message.bytes.clone().into(), Outcome::Miss, Duration::ZERO)
            }
            Self::Index(answer) => {
                let outcome = if answer.is_hit { Outcome::Hit } else { Outcome::Miss };
                (Body::from_encoder(call, answer.encoder)?, outcome, answer.metastore_latency)
            }
            Self::Metastore(body, outcome) => (body, outcome, Duration::ZERO),
        };
        Ok(Response { body, outcome, reason: None, metastore_latency })
    }
}

pub(super) struct Resolver {
    pub partition_cache: Arc<PartitionCache>,
    pub reply_cache: Arc<ReplyCache>,
    pub shared_fetches: SharedFetches,
}

impl Resolver {
    /// Returns `None`, with the reason in `context`, if the call must be forwarded.
    pub async fn resolve_read(
        &self,
        context: &mut ReadContext,
        call: ReadCall<'_>,
    ) -> Result<Option<Provenance>, UpstreamError> {
        let partition_result = match call.subject {
            Subject::Partitions(_, Some(_)) => {
                Box::pin(self.partition_cache.read_partitions(context, call)).await?
            }
            _ => PartitionResult::NotIndexed,
        };
        let result = match partition_result {
            PartitionResult::Index(answer) => return Ok(Some(Provenance::Index(answer))),
            PartitionResult::Fallback(result) => result,
            PartitionResult::NotIndexed if context.caller.identity.has_settings() => {
                LookupResult::Bypass(ForwardReason::ConnectionSettings)
            }
            PartitionResult::NotIndexed if !context.may_cache_for_user => {
                LookupResult::Bypass(ForwardReason::Authorization)
            }
            PartitionResult::NotIndexed => {
                match context.policy.select_source(context.get_coverage(call.subject)) {
                    ValidationSource::Refetch => {
                        return Box::pin(self.share_fetch(context, call.message)).await;
                    }
                    ValidationSource::Database | ValidationSource::Log | ValidationSource::Age => {
                        self.reply_cache.get_or_fetch(context, call, Consumer::Client).await?
                    }
                }
            }
        };
        Ok(Some(match result {
            LookupResult::Probed(reply) if reply.as_of > context.arrival() => {
                Provenance::ReplyCache(reply, Outcome::Miss)
            }
            LookupResult::Hit(reply) | LookupResult::Probed(reply) => {
                self.reply_cache.schedule_refresh(context, call.message, &reply);
                Provenance::ReplyCache(reply, Outcome::Hit)
            }
            LookupResult::Filled(reply) => Provenance::Fill(reply),
            LookupResult::Filling(body, _) => Provenance::Metastore(body, Outcome::Miss),
            LookupResult::Streaming(body) => Provenance::Metastore(body, Outcome::Forward),
            LookupResult::Bypass(reason) => {
                context.record_reason(reason);
                return Ok(None);
            }
        }))
    }

    async fn share_fetch(
        &self,
        context: &mut ReadContext,
        call: &Message,
    ) -> Result<Option<Provenance>, UpstreamError> {
        context.record_reason(ForwardReason::NoValidation);
        if context.is_dry_run {
            return Ok(None);
        }
        Ok(match self.shared_fetches.fetch_reply(context, call).await? {
            SharedFetch::Followed(reply) => {
                Some(Provenance::Metastore(Body::from_shared_reply(call, &reply), Outcome::Hit))
            }
            SharedFetch::Led(body) => Some(Provenance::Metastore(body, Outcome::Forward)),
            SharedFetch::Abandoned => None,
        })
    }
}
