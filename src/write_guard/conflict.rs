//! Whether an alter would undo a change that a stale copy lacked. No I/O.

use std::collections::BTreeMap;

use super::history::{ObjectId, StaleCopy};
use super::read_set::Exposure;
use crate::hms::{Attributes, ObjectKind, WriteTarget};

pub(super) enum Conflict {
    /// The write would lose this attribute.
    LostUpdate(String),
    Evicted,
    /// HMS failed to return the current object.
    Unreadable,
}

impl Conflict {
    /// Without `may_name_attribute`, HMS has not yet authorized this user to see the object.
    pub fn format_message(&self, target: &WriteTarget<'_>, may_name_attribute: bool) -> String {
        let cause = match self {
            Self::LostUpdate(attribute) => &format!(
                "its {} was changed by another writer, and this write may be based on a cached \
                 copy from before that",
                if may_name_attribute { attribute } else { "metadata" }
            ),
            Self::Evicted => {
                "this write may be based on a cached copy that the proxy has evicted, and cannot \
                 compare with the metastore"
            }
            Self::Unreadable => {
                "this write may be based on a cached copy, and the metastore failed to return the \
                 current object"
            }
        };
        format!(
            "metafront rejected the alter of {}: {cause}. Only this metadata change was rejected: data \
             that the statement has already written stays. Read it again and retry.",
            target.name.to_string().trim_end_matches('.')
        )
    }
}

/// Returns the attribute that the write would lose, and a hash of the attributes that it changes.
pub(super) fn find_lost_update(
    target: &WriteTarget<'_>,
    StaleCopy { object, attributes: stale, .. }: &StaleCopy,
    current: &BTreeMap<ObjectId, Attributes>,
    exposure: Exposure,
) -> Option<(String, u64)> {
    let written = Attributes::parse(target.kind, (*target.objects.get(&object.1)?)?);
    let current = current.get(object)?;
    let change = written.hash_changed_names(current);
    let attribute = match exposure {
        Exposure::Retried(rejected_change) if rejected_change == change => None,
        Exposure::Stale => stale.find_overwritten(&written, current),
        Exposure::Reread if target.kind == ObjectKind::Partition => {
            stale.find_overwritten(&written, current)
        }
        // A new statistic, such as `numFiles`, often equals an old one by chance.
        Exposure::None => {
            stale.list_reverted(&written, current).find(|name| !Attributes::is_parameter(name))
        }
        Exposure::Retried(_) | Exposure::RetriedEarlier | Exposure::Reread => {
            stale.list_reverted(&written, current).next()
        }
    }?;
    Some(match &object.1[..] {
        [] => (attribute.to_owned(), change),
        values => (format!("{attribute} in partition {values:?}"), change),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Timestamp;
    use crate::hms::ObjectKind::{Partition, Table};
    use crate::hms::{StaleAttributes, TableName};
    use crate::record;
    use crate::thrift::{Encoding, Message, Value};

    /// Writes `value` to an attribute that another writer has changed from "stale" to "current".
    fn find_conflict(
        kind: ObjectKind,
        build_object: fn(&str) -> Value,
        value: &str,
        exposure: Exposure,
    ) -> Option<(String, u64)> {
        let [stale, current, written] = ["stale", "current", value]
            .map(|value| Message::new_call(Encoding::ALL[0], "", &build_object(value)));
        let [stale, current] =
            [stale, current].map(|object| Attributes::parse(kind, object.body()));
        let (object, attributes) =
            (ObjectId::default(), StaleAttributes::between(&stale, &current));
        let copy = StaleCopy { object: object.clone(), last_served: Timestamp::NEVER, attributes };
        let objects = [(Vec::new(), Some(written.body()))].into();
        let target = WriteTarget { name: TableName::new("db", "t"), kind, objects };
        find_lost_update(&target, &copy, &[(object, current)].into(), exposure)
    }

    #[test]
    fn exposure_decides_whether_a_revert_or_an_overwrite_conflicts() {
        let owner: fn(&str) -> Value = |value| record! { 3: value };
        let table_parameter: fn(&str) -> Value =
            |value| record! { 9: Value::map([("numFiles", value)]) };
        let partition_parameter: fn(&str) -> Value =
            |value| record! { 7: Value::map([("numFiles", value)]) };
        let (attribute, change) = find_conflict(Table, owner, "stale", Exposure::Stale).unwrap();
        assert_eq!(attribute, "owner");
        for (kind, build_object, exposure, expected) in [
            (Table, owner, Exposure::Stale, [true, true, false]),
            (Table, owner, Exposure::Reread, [true, false, false]),
            (Partition, partition_parameter, Exposure::Reread, [true, true, false]),
            (Table, owner, Exposure::None, [true, false, false]),
            (Table, table_parameter, Exposure::None, [false, false, false]),
            (Table, table_parameter, Exposure::RetriedEarlier, [true, false, false]),
            (Table, owner, Exposure::Retried(change), [false, false, false]),
            (Table, owner, Exposure::Retried(!change), [true, false, false]),
        ] {
            let has_conflict = |value| find_conflict(kind, build_object, value, exposure).is_some();
            assert_eq!(
                ["stale", "new", "current"].map(has_conflict),
                expected,
                "{kind:?}, {exposure:?}"
            );
        }
    }

    #[test]
    fn message_names_the_attribute_only_for_an_authorized_user() {
        let target =
            WriteTarget { name: TableName::new("db", "t"), kind: Table, objects: [].into() };
        let conflict = Conflict::LostUpdate("column \"salary\"".into());
        assert!(conflict.format_message(&target, true).contains("salary"));
        assert!(!conflict.format_message(&target, false).contains("salary"));
    }
}
