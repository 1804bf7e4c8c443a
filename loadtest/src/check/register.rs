//! A table that stores one version counter, which a single writer increments. Every read of the
//! table identifies the write that it observed.

use metafront::hms::TableName;
use metafront::hms::fields::{partition, storage, table};
use metafront::record;
use metafront::thrift::Value;

use crate::client::calls::{self, NO_LIMIT, build_table_call, get_parameter, set_parameter};
use crate::client::{Call, Connection};
use crate::{Error, seed};

const COUNTER: &str = "metafront.load.version";
/// A partition set initially contains the slots `0..=LAST_INITIAL_SLOT`.
const LAST_INITIAL_SLOT: u64 = 2;
/// A cache may validate a list of over 100 partitions by their names alone.
const LONG_LIST_LENGTH: u64 = 120;
const DATABASE_LOCATION: i16 = 3;
const LOCATION_PATH: [i16; 2] = [partition::STORAGE, storage::LOCATION];
/// Precedes the version in a moved partition's location.
const MOVED_SUFFIX: &str = "_moved_";

/// Where the counter is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterKind {
    TableParameter,
    PartitionParameter,
    /// Odd versions add the next slot, and even ones drop the oldest.
    PartitionSet,
    /// Each version moves the first partition of a long list to another directory.
    PartitionLocation,
}

impl RegisterKind {
    pub const ALL: [Self; 4] = [
        Self::TableParameter,
        Self::PartitionParameter,
        Self::PartitionSet,
        Self::PartitionLocation,
    ];
}

pub struct Register {
    pub name: TableName,
    kind: RegisterKind,
    /// The base object of each write. The writer never re-reads it, since that read could be stale.
    object: Value,
    pub reads: Vec<Call>,
}

fn slot_values(number: u64) -> Value {
    Value::list([format!("{number:09}")])
}

/// `reply` is one partition or a list of partitions.
fn find_first_slot(reply: &Value) -> Option<&Value> {
    let mut partitions = std::iter::once(reply).chain(reply.items());
    partitions.find(|candidate| candidate.get_path(&[partition::VALUES]) == Some(&slot_values(0)))
}

impl Register {
    pub async fn create(
        connection: &mut Connection,
        name: TableName,
        kind: RegisterKind,
    ) -> Result<Self, Error> {
        let mut object = seed::build_table(&name, 3, &[("slot", "string")]);
        set_parameter(&mut object, table::PARAMETERS, COUNTER, 0);
        connection.fetch_value(&Call::new("create_table", record! { 1: object.clone() })).await?;
        let count = if kind == RegisterKind::PartitionLocation {
            LONG_LIST_LENGTH
        } else {
            LAST_INITIAL_SLOT + 1
        };
        let initial_partitions = (0..count).map(|number| {
            let mut new = calls::build_partition(&name, &object, slot_values(number), 0);
            set_parameter(&mut new, partition::PARAMETERS, COUNTER, 0);
            new
        });
        connection.fetch_value(&calls::add_partitions(initial_partitions.collect())).await?;

        let get_table = calls::get_table_req(&name);
        let get_first = build_table_call("get_partition", &name, [slot_values(0)]);
        let mut reads = vec![
            build_table_call("get_partitions", &name, [NO_LIMIT.into()]),
            build_table_call(
                "get_partitions_by_filter",
                &name,
                ["slot >= \"0\"".into(), NO_LIMIT.into()],
            ),
        ];
        match kind {
            RegisterKind::TableParameter => {
                object = connection
                    .fetch_value(&get_table)
                    .await?
                    .get_path(&[1])
                    .cloned()
                    .unwrap_or(object);
                reads = vec![get_table];
            }
            RegisterKind::PartitionParameter => {
                object = connection.fetch_value(&get_first).await?;
                let names = Value::list([format!("slot={:09}", 0)]);
                reads.extend([
                    get_first,
                    build_table_call("get_partitions_by_names", &name, [names]),
                ]);
            }
            RegisterKind::PartitionLocation => {
                object = connection.fetch_value(&get_first).await?;
                let database = connection.fetch_value(&calls::get_database(&name.database)).await?;
                let directory = database
                    .get_path(&[DATABASE_LOCATION])
                    .and_then(Value::as_str)
                    .unwrap_or_default();
                // Only `build_write` uses this location, as the prefix of each new one.
                object.set_path(&LOCATION_PATH, format!("{directory}/{}/slot", name.table));
                let names = (0..count).map(|number| format!("slot={number:09}"));
                reads.push(build_table_call(
                    "get_partitions_by_names",
                    &name,
                    [Value::list(names)],
                ));
            }
            RegisterKind::PartitionSet => reads.push(calls::get_partition_names(&name, NO_LIMIT)),
        }
        Ok(Self { name, kind, object, reads })
    }

    /// Builds the call that increments the counter to `version`.
    pub fn build_write(&self, version: u64) -> Call {
        let (name, mut object) = (&self.name, self.object.clone());
        match self.kind {
            RegisterKind::TableParameter => {
                set_parameter(&mut object, table::PARAMETERS, COUNTER, version);
                calls::alter_table(name, object)
            }
            RegisterKind::PartitionParameter => {
                set_parameter(&mut object, partition::PARAMETERS, COUNTER, version);
                build_table_call("alter_partition", name, [object])
            }
            RegisterKind::PartitionLocation => {
                let prefix =
                    object.get_path(&LOCATION_PATH).and_then(Value::as_str).unwrap_or_default();
                object.set_path(&LOCATION_PATH, format!("{prefix}{MOVED_SUFFIX}{version}"));
                build_table_call("alter_partition", name, [object])
            }
            RegisterKind::PartitionSet if version.is_multiple_of(2) => {
                calls::drop_partition(name, slot_values(version / 2 - 1))
            }
            RegisterKind::PartitionSet => {
                let values = slot_values(LAST_INITIAL_SLOT + version.div_ceil(2));
                calls::add_partitions(vec![calls::build_partition(name, &object, values, 0)])
            }
        }
    }

    /// Returns `None` if `reply` matches no version.
    pub fn parse_version(&self, reply: &Value) -> Option<u64> {
        match self.kind {
            RegisterKind::TableParameter => {
                get_parameter(reply.get_path(&[1])?, table::PARAMETERS, COUNTER)?.parse().ok()
            }
            RegisterKind::PartitionParameter => {
                get_parameter(find_first_slot(reply)?, partition::PARAMETERS, COUNTER)?.parse().ok()
            }
            RegisterKind::PartitionLocation => {
                let location =
                    find_first_slot(reply)?.get_path(&LOCATION_PATH).and_then(Value::as_str);
                let directory = location.unwrap_or_default().rsplit('/').next()?;
                directory
                    .split_once(MOVED_SUFFIX)
                    .map_or(Some(0), |(_, version)| version.parse().ok())
            }
            RegisterKind::PartitionSet => {
                let number = |item: &Value| match item.as_str() {
                    Some(name) => name.strip_prefix("slot=")?.parse::<u32>().ok(),
                    None => {
                        item.get_path(&[partition::VALUES])?.items().first()?.as_str()?.parse().ok()
                    }
                };
                // HMS lists a concurrently dropped partition without its values.
                let is_complete = |item: &&Value| {
                    item.get_path(&[partition::VALUES])
                        .map_or(item.as_str().is_some(), |values| !values.items().is_empty())
                };
                let mut slots = reply
                    .items()
                    .iter()
                    .filter(is_complete)
                    .map(number)
                    .collect::<Option<Vec<_>>>()?;
                slots.sort_unstable();
                let (low, high) = (u64::from(*slots.first()?), u64::from(*slots.last()?));
                // HMS lists in several queries, so `low` and `high` may be from different versions.
                let version = (2 * high.checked_sub(LAST_INITIAL_SLOT)?).min(2 * low + 1);
                slots.windows(2).all(|pair| pair[1] - pair[0] == 1).then_some(version)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listing_tolerates_a_concurrent_drop_but_not_a_gap() {
        let (name, kind) = (TableName::new("db", "t"), RegisterKind::PartitionSet);
        let register = Register { name, kind, object: record! {}, reads: Vec::new() };
        let version = |values: [Value; 4]| {
            register.parse_version(&Value::list(values.map(|value| record! { 1: value })))
        };
        assert_eq!(version([2, 3, 4, 5].map(slot_values)), Some(5));
        assert_eq!(
            version([Value::List(Vec::new()), slot_values(3), slot_values(4), slot_values(5)]),
            Some(6)
        );
        assert_eq!(version([1, 3, 4, 5].map(slot_values)), None);
    }
}
