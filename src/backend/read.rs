//! The read path: applies the cache's mode and the outage policy, and records what is served.

use std::sync::Arc;

use super::forward::CallOrigin;
use super::resolver::{Provenance, Resolver};
use super::verifier::Verifier;
use crate::config::Mode;
use crate::consistency::{AgeLimits, ReadContext};
use crate::environment::Environment;
use crate::reply_cache::ReadCall;
use crate::response::{CallError, ForwardReason, Response};
use crate::telemetry::Outcome;
use crate::upstream::{Pool, Request, UpstreamError};
use crate::write_guard::{Client, WriteGuard};

pub(super) struct ReadPath {
    pub environment: Arc<Environment>,
    pub pool: Arc<Pool>,
    pub resolver: Arc<Resolver>,
    pub verifier: Arc<Verifier>,
    pub guard: Arc<WriteGuard>,
}

impl ReadPath {
    pub async fn read(
        &self,
        origin: &CallOrigin<'_>,
        context: &mut ReadContext,
        call: ReadCall<'_>,
    ) -> Result<Response, CallError> {
        // An authorization result is never served beyond its age limit.
        if context.policy.stale_if_error.is_zero() || !context.shares_replies() {
            self.serve_read(origin, context, call).await
        } else {
            Box::pin(self.serve_fresh_or_stale(origin, context, call)).await
        }
    }

    /// Tries for a fresh answer, then for a stale one, and only then waits for a member.
    async fn serve_fresh_or_stale(
        &self,
        origin: &CallOrigin<'_>,
        context: &mut ReadContext,
        call: ReadCall<'_>,
    ) -> Result<Response, CallError> {
        for is_outage in [false, true] {
            if is_outage != (self.pool.healthy_member_count() == 0)
                || self.environment.mode() != Mode::On
            {
                continue;
            }
            let mut attempt = ReadContext { waits_for_member: false, ..context.clone() };
            if is_outage {
                attempt.policy.age_limits = AgeLimits::Extended(context.policy.stale_if_error);
            }
            match self.serve_read(origin, &mut attempt, call).await {
                Err(CallError::Upstream(UpstreamError::Unavailable)) => {}
                Ok(response @ Response { outcome: Outcome::Hit | Outcome::Miss, .. })
                    if is_outage =>
                {
                    return Ok(Response { outcome: Outcome::Stale, ..response });
                }
                result => return result,
            }
        }
        self.serve_read(origin, context, call).await
    }

    async fn serve_read(
        &self,
        origin: &CallOrigin<'_>,
        context: &mut ReadContext,
        call: ReadCall<'_>,
    ) -> Result<Response, CallError> {
        let provenance = match self.environment.mode() {
            Mode::On => self.resolver.resolve_read(context, call).await?,
            Mode::Shadow => Box::pin(self.verifier.shadow_read(context, call)).await?,
            Mode::Off => {
                context.record_reason(ForwardReason::CacheOff);
                None
            }
        };
        let provenance = match provenance {
            Some(provenance) => provenance,
            None => Box::pin(self.forward_read(origin, context, call)).await?,
        };
        let client = Client { context, read_set: origin.read_set };
        match &provenance {
            Provenance::ReplyCache(reply, _) | Provenance::Fill(reply) => {
                self.guard.record_reply(client, reply, context.policy.is_validated(reply.as_of));
            }
            Provenance::Index(answer) => self.guard.record_partitions(client, answer),
            Provenance::Metastore(..) => self.guard.record_forwarded_read(client, call),
        }
        let mut response = provenance.into_response(call.message)?;
        response.reason = context.reason;
        if response.outcome == Outcome::Hit && context.policy.age_limits == AgeLimits::Configured {
            self.verifier.sample_hit(context, call);
        }
        Ok(response)
    }

    async fn forward_read(
        &self,
        origin: &CallOrigin<'_>,
        context: &ReadContext,
        call: ReadCall<'_>,
    ) -> Result<Provenance, UpstreamError> {
        let request = context.build_request(call.message, &self.environment.clock);
        let reply = self
            .pool
            .send(Request { cancellation: origin.cancellation.cloned(), ..request })
            .await?;
        Ok(Provenance::Metastore(reply.into(), Outcome::Forward))
    }
}
