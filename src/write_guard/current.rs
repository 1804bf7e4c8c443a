//! Reads the current versions of a write's objects from HMS.

use std::collections::{BTreeMap, BTreeSet};

use super::history::ObjectId;
use crate::consistency::ReadContext;
use crate::fetcher::Fetcher;
use crate::hms::calls::TableCalls;
use crate::hms::{
    Attributes, Method, ObjectKind, TableDefinition, WriteTarget, partition_name, visit_partitions,
};
use crate::partition_cache::BATCH_SIZE;
use crate::thrift::{Message, MessageKind, View};
use crate::upstream::UpstreamError;

/// Objects that no longer exist are omitted. Returns `None` if HMS failed in another way.
pub(super) async fn fetch_current(
    fetcher: &Fetcher,
    context: &ReadContext,
    WriteTarget { kind, name, .. }: &WriteTarget<'_>,
    objects: BTreeSet<&ObjectId>,
) -> Result<Option<BTreeMap<ObjectId, Attributes>>, UpstreamError> {
    let (profile, mut current) = (context.profile(), BTreeMap::new());
    for objects in Vec::from_iter(objects).chunk_by(|a, b| a.0 == b.0) {
        let calls = TableCalls {
            encoding: context.encoding(),
            catalog: objects[0].0.clone(),
            name: name.clone(),
        };
        let mut insert = |values, view: View<'_>| {
            current.insert((calls.catalog.clone(), values), Attributes::parse(*kind, view));
        };
        let call = match kind {
            ObjectKind::Database => calls.get_database(),
            ObjectKind::Function => calls.get_function(),
            ObjectKind::Table | ObjectKind::Partition => calls.get_table(),
        };
        let Some(reply) = fetcher.fetch_uncached(context, call).await?.filter(is_conclusive) else {
            return Ok(None);
        };
        let object = match kind {
            ObjectKind::Database | ObjectKind::Function => reply.get_return_value(),
            ObjectKind::Table | ObjectKind::Partition => TableCalls::parse_table(&reply),
        };
        let Some(object) = object else { continue };
        if *kind != ObjectKind::Partition {
            insert(Vec::new(), object);
            continue;
        }
        let Some(TableDefinition { keys, .. }) = TableDefinition::parse(object, profile.dialect)
        else {
            return Ok(None);
        };
        let compose_name =
            |id: &&ObjectId| partition_name::compose(&keys, id.1.iter().map(String::as_str));
        let names: Vec<_> = objects.iter().filter_map(compose_name).collect();
        for names in
            names.chunks(profile.partition_limit.unwrap_or(BATCH_SIZE).clamp(1, BATCH_SIZE))
        {
            let call = calls.get_partitions_by_names(names.iter().map(String::as_str));
            let Some(reply) = fetcher.fetch_uncached(context, call).await?.filter(is_conclusive)
            else {
                return Ok(None);
            };
            reply
                .get_return_value()
                .into_iter()
                .for_each(|list| visit_partitions(list, &mut insert));
        }
    }
    Ok(Some(current))
}

/// Any exception but a `MetaException` means "not found".
fn is_conclusive(reply: &Message) -> bool {
    let failure_field =
        Method::from_name(reply.name()).and_then(|method| method.meta_exception_field);
    reply.header.kind == MessageKind::Reply
        && reply.body().get_single_field().is_some_and(|(id, _)| Some(id) != failure_field)
}
