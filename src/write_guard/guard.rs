//! Records the copies that reads get, and compares them with HMS before a write.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::conflict::{Conflict, find_lost_update};
use super::current::fetch_current;
use super::history::{Histories, History, ObjectId, ServedValue, StaleCopy, get_scope_id};
use super::read_set::{Client, ClientRecords, Exposure, WriteId};
use crate::clock::Timestamp;
use crate::consistency::{InvalidationCause, Invalidator};
use crate::environment::Environment;
use crate::fetcher::Fetcher;
use crate::hms::{
    Attributes, Change, Method, ObjectKind, ReadTarget, StaleAttributes, Subject, TableChange,
    TableName, WriteTarget, visit_partitions,
};
use crate::partition_cache::{IndexAnswer, IndexRegistry};
use crate::reply_cache::{CachedReply, ReadCall};
use crate::thrift::{Message, View};
use crate::upstream::UpstreamError;

const MIN_BUDGET_BYTES: usize = 16 << 20;

/// The rejection of an alter, as a `MetaException`.
pub struct Rejection {
    /// The field of the call's result that has this exception.
    pub field_id: i16,
    pub message: String,
}

struct ServedCopy {
    object: ObjectId,
    attributes: Attributes,
    as_of: Timestamp,
    last_served: Timestamp,
}

pub struct WriteGuard {
    environment: Arc<Environment>,
    invalidator: Arc<Invalidator>,
    fetcher: Arc<Fetcher>,
    registry: Arc<IndexRegistry>,
    /// Set by the first answer that is not validated. Until then the guard does nothing.
    is_enabled: AtomicBool,
    histories: Mutex<Histories>,
    clients: ClientRecords,
}

impl WriteGuard {
    pub fn new(
        environment: Arc<Environment>,
        invalidator: Arc<Invalidator>,
        fetcher: Arc<Fetcher>,
        registry: Arc<IndexRegistry>,
        cache_size: usize,
    ) -> Self {
        let histories = Mutex::new(Histories::new((cache_size / 8).max(MIN_BUDGET_BYTES)));
        let (is_enabled, clients) = Default::default();
        Self { environment, invalidator, fetcher, registry, is_enabled, histories, clients }
    }

    pub fn get_weight(&self) -> usize {
        self.histories.lock().weight
    }

    pub fn record_reply(&self, client: Client<'_>, reply: &CachedReply, is_validated: bool) {
        if !self.should_record(is_validated) {
            return;
        }
        let needs_tracking = !is_validated && reply.served.record_serving(client.context.arrival());
        // Finding the table in its reply would take a scan, which doubles the cost of a hit.
        if !needs_tracking && matches!(reply.target.subject, Subject::Table(..)) {
            let scope = get_scope_id(&reply.target.name, ObjectKind::Table);
            return self.clients.record_read(client, scope, is_validated);
        }
        reply.target.visit_objects(&reply.message, |name, kind, catalog, value| {
            let scope = get_scope_id(name, kind);
            self.clients.record_read(client, scope, is_validated);
            if needs_tracking {
                let catalog = client.context.normalize_catalog(catalog.map(String::from));
                let served = ServedValue::new(reply, catalog, value);
                self.histories.lock().update(scope, |history| history.insert_value(served));
            }
        });
    }

    pub fn record_partitions(&self, client: Client<'_>, answer: &IndexAnswer) {
        let IndexAnswer { index, encoder, is_validated, is_names_only, .. } = answer;
        if *is_names_only || !self.should_record(*is_validated) {
            return;
        }
        let scope = get_scope_id(&index.calls.name, ObjectKind::Partition);
        self.clients.record_read(client, scope, *is_validated);
        if *is_validated {
            return;
        }
        if index.partitions.served.record_serving(client.context.arrival()) {
            self.histories.lock().update(scope, |history| history.insert_index(index));
            // Its lifetime has changed.
            self.registry.update_entry(index);
        }
        index.partitions.record_replaced_rows(encoder.snapshot(), encoder.selection());
    }

    /// For a read that HMS answers itself.
    pub fn record_forwarded_read(&self, client: Client<'_>, call: ReadCall<'_>) {
        if self.should_record(true)
            && let Some(target) = ReadTarget::parse(call.subject, call.message.body())
        {
            for (name, kind) in target.list_requested_objects(call.message).into_iter().flatten() {
                self.clients.record_read(client, get_scope_id(&name, kind), true);
            }
        }
    }

    /// A new reply that equals an earlier one proves that the earlier one was never stale.
    pub fn record_fill(&self, reply: &CachedReply) {
        if self.is_enabled.load(SeqCst) {
            reply.target.visit_objects(&reply.message, |name, kind, _, value: View<'_>| {
                self.histories.lock().update_existing(get_scope_id(name, kind), |history| {
                    history.confirm_value(value.raw, reply.as_of);
                });
            });
        }
    }

    /// Copies of a dropped table's partitions say nothing about a new table of the same name.
    pub fn record_created_table(&self, name: &TableName) {
        self.histories
            .lock()
            .update_existing(get_scope_id(name, ObjectKind::Partition), History::clear);
    }

    /// Call while the write's targets are marked as being written.
    pub async fn check_write(
        &self,
        client: Client<'_>,
        method: &Method,
        call: &Message,
        changes: &[Change],
    ) -> Result<Option<Rejection>, UpstreamError> {
        if !self.is_enabled.load(SeqCst) {
            return Ok(None);
        }
        for target in WriteTarget::list(method, call.body(), changes) {
            if let Some(conflict) = self.find_conflict(client, &target, changes).await? {
                self.invalidate_copies(changes);
                self.environment
                    .telemetry
                    .get_counter("metafront_refused_writes_total", &[])
                    .increment(1);
                let message = conflict.format_message(&target, client.context.shares_replies());
                return Ok(Some(Rejection {
                    field_id: target.kind.get_meta_exception_field(),
                    message,
                }));
            }
        }
        Ok(None)
    }

    fn should_record(&self, is_validated: bool) -> bool {
        let is_enabled = self.is_enabled.load(SeqCst);
        if !is_validated && !is_enabled {
            self.is_enabled.store(true, SeqCst);
        }
        is_enabled || !is_validated
    }

    async fn find_conflict(
        &self,
        client: Client<'_>,
        target: &WriteTarget<'_>,
        changes: &[Change],
    ) -> Result<Option<Conflict>, UpstreamError> {
        let Some((mut copies, evicted_until)) = self.collect_copies(target) else {
            return Ok(None);
        };
        let (scope, objects) =
            (get_scope_id(&target.name, target.kind), Vec::from_iter(target.objects.keys()));
        let write = WriteId {
            scope,
            objects: foldhash::quality::FixedState::default().hash_one((scope, objects)),
        };
        let writer = self.clients.get_writer(client, write);
        let classify =
            |copy: &StaleCopy| writer.classify_exposure(copy.last_served, client.context.arrival());
        // A read of some of a table's partitions does not show that this one was among them.
        let is_relevant = |copy: &&StaleCopy| {
            target.kind == ObjectKind::Partition || classify(copy) != Exposure::None
        };
        let list_stale = |history: &mut History| -> Vec<StaleCopy> {
            let altered = target.objects.iter().filter(|(_, written)| written.is_some());
            altered
                .flat_map(|(values, _)| history.list_stale_copies(values))
                .filter(is_relevant)
                .cloned()
                .collect()
        };
        let known_stale = self.histories.lock().update(scope, list_stale);
        let objects = copies.iter().map(|copy| &copy.object);
        let objects = objects.chain(known_stale.iter().map(|copy| &copy.object)).collect();
        let Some(current) = fetch_current(&self.fetcher, client.context, target, objects).await?
        else {
            return Ok(target.is_alter().then_some(Conflict::Unreadable));
        };
        let stale_copies = self.histories.lock().update(scope, |history| {
            // A concurrent write may have compared them, and then changed what HMS returned.
            copies.retain(|copy| copy.as_of > history.get_compared_until(&copy.object.1));
            for ServedCopy { object, attributes, as_of, last_served } in &copies {
                let stale = current
                    .get(object)
                    .map(|current| StaleAttributes::between(attributes, current));
                let (object, attributes) = (object.clone(), stale.unwrap_or_default());
                history.record_comparison(
                    *as_of,
                    StaleCopy { object, last_served: *last_served, attributes },
                );
            }
            list_stale(history)
        });
        if !copies.is_empty() {
            // A copy is compared once, so it must not be served again even if the write is not sent.
            self.invalidate_copies(changes);
        }

        let lost_update = stale_copies
            .iter()
            .find_map(|copy| find_lost_update(target, copy, &current, classify(copy)));
        let (conflict, change) = match lost_update {
            Some((attribute, change)) => (Conflict::LostUpdate(attribute), change),
            None if !target.is_alter() => return Ok(None),
            None if writer.may_hold_evicted(evicted_until) => (Conflict::Evicted, 0),
            None => {
                self.clients.record_accepted_alter(client, write);
                return Ok(None);
            }
        };
        self.clients.record_rejection(client, write, self.environment.clock.tick(), change);
        Ok(Some(conflict))
    }

    /// Returns the served copies of the target's objects, and the time up to which some may be missing.
    fn collect_copies(&self, target: &WriteTarget<'_>) -> Option<(Vec<ServedCopy>, Timestamp)> {
        let scope = get_scope_id(&target.name, target.kind);
        let (indexes, values, compared_until, mut evicted_until) =
            self.histories.lock().update_existing(scope, |history| {
                let objects = target.objects.keys();
                let compared_until: BTreeMap<_, _> =
                    objects.map(|values| (values, history.get_compared_until(values))).collect();
                let indexes = history.remove_evicted_indexes();
                (indexes, history.values.clone(), compared_until, history.evicted_until)
            })?;
        let mut copies = Vec::new();
        let mut add_copy = |object: ObjectId, view: View<'_>, as_of, last_served| {
            if compared_until.get(&object.1).is_some_and(|until| as_of > *until) {
                let attributes = Attributes::parse(target.kind, view);
                copies.push(ServedCopy { object, attributes, as_of, last_served });
            }
        };
        for value in &values {
            let last_served = value.served.get_last_served();
            let mut add_object = |values, view| {
                add_copy((value.catalog.clone(), values), view, value.as_of, last_served)
            };
            match target.kind {
                ObjectKind::Partition => visit_partitions(value.get_view(), add_object),
                _ => add_object(Vec::new(), value.get_view()),
            }
        }
        for index in indexes {
            let (versions, until) = index.partitions.list_served_versions(&compared_until);
            evicted_until = evicted_until.max(until);
            for version in versions {
                let view = View::from_struct(index.calls.encoding.protocol, &version.bytes);
                add_copy(
                    (index.calls.catalog.clone(), version.values),
                    view,
                    version.as_of,
                    version.last_served,
                );
            }
        }
        Some((copies, evicted_until))
    }

    /// Invalidates the written objects, and keeps the partitions of an altered table.
    fn invalidate_copies(&self, changes: &[Change]) {
        let narrow = |change: &Change| match change {
            Change::Table(name, TableChange::Whole | TableChange::Replaced { .. }) => {
                Change::Table(name.clone(), TableChange::Object)
            }
            change => change.clone(),
        };
        self.invalidator
            .invalidate(&Vec::from_iter(changes.iter().map(narrow)), InvalidationCause::Guard);
    }
}
