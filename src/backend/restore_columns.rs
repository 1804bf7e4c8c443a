//! Partitions that are written back through the lean listener get their columns again.

use std::sync::Arc;

use thrift::protocol::TType;

use crate::consistency::ReadContext;
use crate::hms::calls::TableCalls;
use crate::hms::fields::{partition, storage, table};
use crate::hms::{Effect, PartitionOperation, ReadTarget};
use crate::reply_cache::ReplyCache;
use crate::response::CallError;
use crate::thrift::{Message, View, write_field_header};

/// A Hive 4 request with this flag carries one column list for all its partitions.
const SKIP_COLUMNS_PATH: [i16; 2] = [1, 8];

/// Returns the call with the table's columns in each partition that has none, or `None` if all have.
/// Hive's own client does the same as it reads, so this is for clients that do not.
pub(super) async fn restore_columns(
    reply_cache: &Arc<ReplyCache>,
    context: &ReadContext,
    call: &Message,
    effects: &[Effect],
) -> Result<Option<Message>, CallError> {
    let (arguments, header) = (call.body(), &call.header);
    let [effect @ Effect::Partitions { ids, operation, .. }] = *effects else { return Ok(None) };
    let skips_columns =
        arguments.get_path(&SKIP_COLUMNS_PATH).and_then(View::as_bool) == Some(true);
    if skips_columns && !matches!(operation, PartitionOperation::Rename) {
        return Ok(None);
    }
    let mut lean_descriptors: Vec<_> = (effect.list_partitions(arguments).into_iter())
        .filter_map(|(parent, partition)| Some((parent, partition.field(partition::STORAGE)?)))
        .filter(|(_, descriptor)| descriptor.field(storage::COLUMNS).is_none())
        .collect();
    if lean_descriptors.is_empty() {
        return Ok(None);
    }

    let context = context.with_min_timestamp(context.arrival());
    let (mut body, mut copied_length, mut last_table) = (Vec::new(), 0, None);
    lean_descriptors.sort_by_key(|(_, descriptor)| arguments.get_range(descriptor.raw).start);
    for (parent, descriptor) in lean_descriptors {
        let Some(table_id) = ReadTarget::parse_table(ids, parent) else { continue };
        if last_table.as_ref().is_none_or(|(last_id, _)| *last_id != table_id) {
            let (catalog, name) = table_id.clone();
            let get_table = TableCalls { encoding: header.encoding, catalog, name }.get_table();
            last_table = Some((table_id, reply_cache.fetch_cached(&context, &get_table).await?));
        }
        let columns = last_table.as_ref().and_then(|(_, reply)| {
            TableCalls::parse_table(&reply.as_ref()?.message)?
                .get_path(&[table::STORAGE, storage::COLUMNS])
        });
        let columns = columns.ok_or(CallError::ProtocolViolation(
            "the client wrote a partition without columns to a table that cannot be read",
        ))?;
        // Decoders accept fields in any order, and no other field header changes if this one is last.
        let stop_offset = arguments.get_range(descriptor.raw).end - 1;
        body.extend_from_slice(&arguments.raw[copied_length..stop_offset]);
        write_field_header(header.encoding.protocol, storage::COLUMNS, TType::List, &mut body);
        body.extend_from_slice(columns.raw);
        copied_length = stop_offset;
    }
    body.extend_from_slice(&arguments.raw[copied_length..]);
    Ok(Some(Message::with_encoded_body(
        header.encoding,
        header.kind,
        call.name(),
        header.sequence,
        &body,
    )))
}
