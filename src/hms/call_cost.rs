//! Estimates the cost of a call for a metastore.

use super::{Class, Method, Output, SelectorField, Subject};
use crate::thrift::{Message, View};

/// HMS builds this many objects in a few milliseconds.
const MAX_LIGHT_OBJECT_COUNT: usize = 100;
const MAX_LIGHT_CALL_LENGTH: usize = 1 << 20;

/// Whether the call may make HMS build many objects, which takes much of its heap and time.
pub fn is_heavy(call: &Message) -> bool {
    let is_light =
        |count: Option<usize>| count.is_some_and(|count| count <= MAX_LIGHT_OBJECT_COUNT);
    let get_field = |struct_path, id| call.body().get_path(struct_path)?.field(id);
    match Method::from_name(call.name()).map(|method| method.class) {
        Some(Class::Read(Subject::Partitions(ids, Some(signature)))) => {
            let max = signature.max.and_then(|id| get_field(ids.struct_path, id)?.as_i64());
            let count = match signature.selector_field {
                SelectorField::Names(id) => get_field(ids.struct_path, id).and_then(View::list_len),
                _ => max.and_then(|max| usize::try_from(max).ok()).filter(|&max| max > 0),
            };
            matches!(signature.output, Output::Partitions | Output::Specs) && !is_light(count)
        }
        Some(Class::Read(Subject::Partitions(_, None))) => true,
        Some(Class::Read(subject @ Subject::Tables { .. })) => {
            !is_light(subject.get_requested_tables(call.body()).and_then(View::list_len))
        }
        _ => call.bytes.len() > MAX_LIGHT_CALL_LENGTH,
    }
}
