//! A decoded partition read. A call with any unrecognized or non-canonical argument is not decoded.

use super::name::{split_catalog, trim};
use super::{Dialect, Output, PartitionReadSignature, SelectorField, TableFieldIds};
use crate::thrift::{Kind, Message, Value, View};

#[derive(Clone, Debug)]
pub struct PartitionQuery<'a> {
    pub signature: PartitionReadSignature,
    pub selector: Selector<'a>,
    /// At least 1.
    pub max: Option<usize>,
    pub skip_columns: bool,
    /// SQL patterns over the keys of each partition's parameters.
    pub include: Option<&'a str>,
    pub exclude: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub enum Selector<'a> {
    All,
    Filter(&'a str),
    Spec(Vec<&'a str>),
    Names(Vec<&'a str>),
    Values(Vec<&'a str>),
}

impl<'a> PartitionQuery<'a> {
    /// Returns the query of a `get_partitions` without a maximum.
    pub fn everything() -> Self {
        let signature = PartitionReadSignature::new(SelectorField::All, Output::Partitions);
        Self {
            signature,
            selector: Selector::All,
            max: None,
            skip_columns: false,
            include: None,
            exclude: None,
        }
    }

    pub fn parse(
        ids: TableFieldIds,
        signature: PartitionReadSignature,
        arguments: View<'a>,
        dialect: Dialect,
    ) -> Option<Self> {
        if !ids.struct_path.is_empty() && arguments.fields().count() != 1 {
            return None;
        }
        let mut query = Self { signature, ..Self::everything() };
        let mut has_selector = signature.selector_field == SelectorField::All;
        let (mut catalog, mut database, mut table) = (None, None, None);
        for field in arguments.get_path(ids.struct_path)?.fields() {
            let (id, value) = (field.id, field.value);
            let parse_pattern =
                || value.as_str().map(|text| Some(text).filter(|text| !text.is_empty()));
            match signature.skip_columns.map(|first| id.wrapping_sub(first)) {
                Some(0) => query.skip_columns = value.as_bool()?,
                Some(1) => query.include = parse_pattern()?,
                Some(2) => query.exclude = parse_pattern()?,
                _ if id == ids.database => database = value.as_str(),
                _ if id == ids.table => table = value.as_str(),
                _ if Some(id) == ids.catalog => catalog = Some(value.as_str()?),
                _ if Some(id) == signature.max => query.max = parse_max(value, signature.output)?,
                _ if Some(id) == signature.selector_field.get_field_id() => {
                    query.selector = parse_selector(signature.selector_field, value)?;
                    has_selector = true;
                }
                _ if signature.ignored_fields.contains(&id) => {}
                _ if signature.ignored_if_empty.contains(&id)
                    && (value.as_bool() == Some(false) || value.list_len() == Some(0)) => {}
                _ => return None,
            }
        }
        let (prefix, database) = split_catalog(database?);
        if prefix.is_some() && (dialect == Dialect::Hive2 || ids.catalog.is_some()) {
            return None;
        }
        // HMS trims and lower-cases names only on some code paths, and a spec echoes the call's
        // names.
        let is_canonical = |name: &str| {
            let has_uppercase = name.bytes().any(|byte| byte.is_ascii_uppercase());
            let is_plain = !name.is_empty()
                && name.is_ascii()
                && trim(name) == name
                && !name.contains(['@', '#']);
            is_plain && !(has_uppercase && signature.output == Output::Specs)
        };
        let is_catalog_canonical = match prefix.or(catalog) {
            Some(catalog) => {
                is_canonical(catalog) && !catalog.bytes().any(|byte| byte.is_ascii_uppercase())
            }
            None => !signature.needs_catalog,
        };
        (has_selector && is_catalog_canonical && is_canonical(database) && is_canonical(table?))
            .then_some(query)
    }

    /// Whether the reply holds partitions exactly as `get_partitions_by_names` gives them.
    pub fn returns_whole_partitions(&self) -> bool {
        matches!(self.signature.output, Output::Partitions | Output::Partition)
            && !self.skip_columns
            && self.include.is_none()
            && self.exclude.is_none()
    }

    /// Whether the partition names suffice to build the reply.
    pub fn is_names_only(&self) -> bool {
        matches!(self.signature.output, Output::Names | Output::Count)
    }

    /// Whether the query selects every partition of any table.
    pub fn selects_all(&self) -> bool {
        match &self.selector {
            Selector::All => true,
            Selector::Spec(values) => values.iter().all(|value| value.is_empty()),
            _ => false,
        }
    }

    /// Returns `call` restricted to the given partition. HMS authorizes and audits both the same
    /// way.
    pub fn narrow_call(
        &self,
        ids: TableFieldIds,
        call: &Message,
        name: &str,
        values: Vec<String>,
    ) -> Option<Message> {
        let mut arguments = Value::decode(call.body())?;
        let mut set_field =
            |id: i16, value: Value| arguments.set_path(&[ids.struct_path, &[id]].concat(), value);
        match self.signature.selector_field {
            SelectorField::Filter(id) => set_field(id, "".into()),
            SelectorField::Spec(id) => set_field(id, Value::list(values)),
            SelectorField::Names(id) => set_field(id, Value::list([name])),
            SelectorField::All | SelectorField::Values(_) | SelectorField::Name(_) => {}
        }
        self.limit_call(ids, &Message::new_call(call.header.encoding, call.name(), &arguments), 1)
    }

    /// Returns `call` with a maximum of `max` partitions, if its signature has a maximum.
    pub fn limit_call(&self, ids: TableFieldIds, call: &Message, max: i16) -> Option<Message> {
        let mut arguments = Value::decode(call.body())?;
        if let Some(id) = self.signature.max {
            let max = if self.signature.output == Output::Specs {
                Value::I32(max.into())
            } else {
                Value::I16(max)
            };
            arguments.set_path(&[ids.struct_path, &[id]].concat(), max);
        }
        Some(Message::new_call(call.header.encoding, call.name(), &arguments))
    }
}

fn parse_selector(selector_field: SelectorField, value: View<'_>) -> Option<Selector<'_>> {
    let parse_nonempty_list = || value.to_str_list().filter(|strings| !strings.is_empty());
    Some(match selector_field {
        SelectorField::All => Selector::All,
        SelectorField::Filter(_) => match value.as_str()? {
            "" => Selector::All,
            filter => Selector::Filter(filter),
        },
        SelectorField::Spec(_) => Selector::Spec(parse_nonempty_list()?),
        SelectorField::Names(_) => Selector::Names(parse_nonempty_list()?),
        SelectorField::Values(_) => Selector::Values(parse_nonempty_list()?),
        SelectorField::Name(_) => Selector::Names(vec![value.as_str()?]),
    })
}

/// Rejects 0, which means "all" in some versions and "none" in others, and numbers wider than 16
/// bits, which HMS truncates.
fn parse_max(value: View<'_>, output: Output) -> Option<Option<usize>> {
    let expected_kind = if output == Output::Specs { Kind::I32 } else { Kind::I16 };
    let max = i16::try_from(value.as_i64()?)
        .ok()
        .filter(|&max| max != 0 && value.kind == expected_kind)?;
    Some(usize::try_from(max).ok())
}
