//! Hive 4 matches a partial spec with an unescaped `LIKE`, so `a_b` also matches `axb`. A client
//! that drops the returned partitions would drop that one too.

use thrift::protocol::{TListIdentifier, TType};

use crate::hms::fields::partition;
use crate::hms::partition_name::has_wildcard;
use crate::hms::{Class, Method, Output, PartitionReadSignature, SelectorField, Subject};
use crate::thrift::{Message, Value, View, with_output_protocol, write_field_header};

/// A partial spec in a positional call, for which Hive 4 may return false matches.
pub struct ExactSpec<'a> {
    values: Vec<&'a str>,
    max: Option<usize>,
    max_field: i16,
}

impl<'a> ExactSpec<'a> {
    pub fn from_call(call: &'a Message) -> Option<Self> {
        let Class::Read(Subject::Partitions(ids, Some(signature))) =
            Method::from_name(call.name())?.class
        else {
            return None;
        };
        let PartitionReadSignature {
            selector_field: SelectorField::Spec(values_field),
            output: Output::Partitions,
            max: Some(max_field),
            ..
        } = signature
        else {
            return None;
        };
        let values =
            ids.struct_path.is_empty().then(|| call.body().field(values_field))??.to_str_list()?;
        let max = call.body().field(max_field).and_then(|max| usize::try_from(max.as_i64()?).ok());
        let is_inexact = values.iter().copied().any(has_wildcard);
        is_inexact.then_some(Self { values, max: max.filter(|&max| max > 0), max_field })
    }

    /// Returns `call` without its maximum, if it has one. False matches could exhaust the maximum.
    pub fn remove_limit(&self, call: &Message) -> Option<Message> {
        let mut arguments = self.max.and_then(|_| Value::decode(call.body()))?;
        arguments.set_path(&[self.max_field], -1i16);
        Some(call.with_name_and_body(call.name(), &arguments))
    }

    /// Returns `reply` without false matches and within the maximum, or `None` if it already is.
    pub fn filter_reply(&self, reply: &Message) -> Option<Message> {
        let (partitions, max) = (reply.get_return_value()?, self.max.unwrap_or(usize::MAX));
        let kept: Vec<_> =
            partitions.items().filter(|&partition| self.matches(partition)).take(max).collect();
        partitions.list_len().filter(|&size| size > kept.len())?;
        let (header, mut body) = (&reply.header, Vec::new());
        write_field_header(partitions.protocol, 0, TType::List, &mut body);
        let list = TListIdentifier::new(TType::Struct, kept.len() as i32);
        with_output_protocol(partitions.protocol, &mut body, |out| out.write_list_begin(&list));
        kept.iter().for_each(|partition| body.extend_from_slice(partition.raw));
        body.push(0);
        Some(Message::with_encoded_body(
            header.encoding,
            header.kind,
            reply.name(),
            header.sequence,
            &body,
        ))
    }

    /// In every version, the last value of a short spec is a prefix.
    fn matches(&self, partition: View<'_>) -> bool {
        let values =
            partition.field(partition::VALUES).and_then(View::to_str_list).unwrap_or_default();
        let prefix_index = (self.values.len() < values.len()).then_some(self.values.len() - 1);
        self.values.iter().zip(values).enumerate().all(|(key_index, (expected, value))| {
            expected.is_empty()
                || *expected == value
                || Some(key_index) == prefix_index && value.starts_with(expected)
        })
    }
}
