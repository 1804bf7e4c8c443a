//! Where HMS authorizes each user, it also decides who gets partitions from the shared index.

use crate::hms::{Output, PartitionQuery, TableFieldIds, partition_name};
use crate::partition_index::Snapshot;
use crate::thrift::{Message, View};

/// Returns a cheap read of the same kind as `call`, which HMS must allow before the index answers.
pub(super) fn build_probe(
    query: &PartitionQuery<'_>,
    ids: TableFieldIds,
    call: &Message,
    snapshot: &Snapshot,
) -> Option<Message> {
    if matches!(query.signature.output, Output::Count | Output::Partition)
        || snapshot.names.count() == 0
    {
        return None;
    }
    // Always the same partition, so that one cached result serves all of the user's queries.
    let name = snapshot.names.get_name(0);
    let escaped_values = partition_name::split(&snapshot.definition.keys, name)?;
    let values =
        escaped_values.iter().map(|value| partition_name::unescape(value).map(String::from));
    query.narrow_call(ids, call, name, values.collect::<Option<_>>()?)
}

/// A filter hook that HMS has not reported would deny access by omitting the partition.
pub(super) fn is_probe_allowed(query: &PartitionQuery<'_>, reply: &Message) -> bool {
    let list = reply
        .get_return_value()
        .and_then(|result| result.get_path(query.signature.get_result_path()));
    list.and_then(View::list_len) > Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;
    use crate::hms::{Class, Dialect, Method, Subject, TableDefinition};
    use crate::partition_index::{PartitionIndex, PartitionNames};
    use crate::record;
    use crate::thrift::{Encoding, MessageKind, Value};

    fn build_query(method: &str) -> (TableFieldIds, PartitionQuery<'static>) {
        let Class::Read(Subject::Partitions(ids, Some(signature))) =
            Method::from_name(method).unwrap().class
        else {
            panic!("expected a PartitionReadSignature for {method}");
        };
        (ids, PartitionQuery { signature, ..PartitionQuery::everything() })
    }

    fn encode_reply(result: Value) -> Message {
        Message::new(Encoding::ALL[0], MessageKind::Reply, "", 0, &result)
    }

    /// Returns the arguments of the probe for a table whose partitions have these `names`.
    fn build_probe_arguments(method: &str, names: &[&str]) -> Option<Value> {
        let table = encode_reply(
            record! { 7: record! {}, 8: Value::list([record! { 1: "key", 2: "string" }]) },
        );
        let definition = TableDefinition::parse(table.body(), Dialect::Hive3).unwrap();
        let list = encode_reply(record! { 0: Value::list(names.iter().copied()) });
        let names =
            PartitionNames::new(list.get_return_value().unwrap(), &definition.keys).unwrap();
        let (index, as_of) = (PartitionIndex::default(), Clock::default().tick());
        index.install_listing((definition.into(), as_of), (names.into(), as_of));
        let (ids, query) = build_query(method);
        let call = Message::new_call(Encoding::ALL[0], method, &record! { 1: "db", 2: "t" });
        Value::decode(build_probe(&query, ids, &call, &index.get_snapshot().unwrap())?.body())
    }

    #[test]
    fn probe_selects_only_the_first_partition_and_only_for_list_reads() {
        let names = &["key=a%2Fb", "key=c"];
        let expected = record! { 1: "db", 2: "t", 3: Value::list(["a/b"]), 4: 1i16 };
        assert_eq!(build_probe_arguments("get_partitions_ps", names), Some(expected));
        assert_eq!(build_probe_arguments("get_partitions_ps", &[]), None);
        assert_eq!(build_probe_arguments("get_partition", names), None);
        assert_eq!(build_probe_arguments("get_num_partitions_by_filter", names), None);
    }

    #[test]
    fn probe_is_allowed_only_if_the_reply_has_a_partition() {
        let is_allowed =
            |method, result| is_probe_allowed(&build_query(method).1, &encode_reply(result));
        let build_list = |count| Value::list(vec![record! {}; count]);
        assert!(is_allowed("get_partitions", record! { 0: build_list(1) }));
        assert!(is_allowed("get_partitions_req", record! { 0: record! { 1: build_list(1) } }));
        assert!(!is_allowed("get_partitions", record! { 0: build_list(0) }));
        assert!(!is_allowed("get_partitions", record! { 2: record! { 1: "denied" } }));
    }
}
