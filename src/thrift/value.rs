//! Owned Thrift values, for the calls and replies that the proxy builds. The `thrift` crate encodes
//! them.

use std::collections::BTreeMap;

use thrift::protocol::{
    TBinaryOutputProtocol, TCompactOutputProtocol, TFieldIdentifier, TListIdentifier,
    TMapIdentifier, TOutputProtocol, TSetIdentifier, TStructIdentifier, TType,
};

use super::{Kind, Protocol, View};

/// Two values are equal if a Thrift reader would decode them to equal objects. An empty container
/// is encoded with string elements, because readers use the element type only to skip.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Bool(bool),
    Byte(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    /// The bits of an `f64`.
    Double(u64),
    Bytes(Vec<u8>),
    Struct(BTreeMap<i16, Value>),
    List(Vec<Value>),
    Set(Vec<Value>),
    Map(BTreeMap<Value, Value>),
}

/// A Thrift struct, written as `record! { 1: "db", 2: "table" }`.
#[macro_export]
macro_rules! record {
    ($($id:literal : $value:expr),* $(,)?) => {
        $crate::thrift::Value::Struct([$(($id, $crate::thrift::Value::from($value))),*].into())
    };
}

impl Value {
    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn map<K: Into<Self>, V: Into<Self>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Returns `None` for malformed bytes, and for UUIDs, which no metastore call has.
    pub fn decode(view: View<'_>) -> Option<Self> {
        let items = || view.items().map(Self::decode).collect::<Option<_>>();
        Some(match view.kind {
            Kind::Bool | Kind::InlineBool(_) => Self::Bool(view.as_bool()?),
            Kind::Byte => Self::Byte(*view.raw.first()? as i8),
            Kind::I16 => Self::I16(view.as_i64()? as i16),
            Kind::I32 => Self::I32(view.as_i64()? as i32),
            Kind::I64 => Self::I64(view.as_i64()?),
            Kind::Double => Self::Double(match view.protocol {
                Protocol::Binary => u64::from_be_bytes(view.raw.try_into().ok()?),
                Protocol::Compact => u64::from_le_bytes(view.raw.try_into().ok()?),
            }),
            Kind::Bytes => Self::Bytes(view.as_bytes()?.to_vec()),
            Kind::Uuid => return None,
            Kind::Struct => Self::Struct(
                view.fields()
                    .map(|field| Some((field.id, Self::decode(field.value)?)))
                    .collect::<Option<_>>()?,
            ),
            Kind::List => Self::List(items()?),
            Kind::Set => Self::Set(items()?),
            Kind::Map => Self::Map(
                view.entries()
                    .map(|(key, value)| Some((Self::decode(key)?, Self::decode(value)?)))
                    .collect::<Option<_>>()?,
            ),
        })
    }

    pub fn encode(&self, protocol: Protocol, out: &mut Vec<u8>) {
        with_output_protocol(protocol, out, |out| self.write(out));
    }

    pub fn get_path(&self, path: &[i16]) -> Option<&Self> {
        path.iter().try_fold(self, |value, id| match value {
            Self::Struct(fields) => fields.get(id),
            _ => None,
        })
    }

    fn get_path_mut(&mut self, path: &[i16]) -> Option<&mut Self> {
        path.iter().try_fold(self, |value, id| match value {
            Self::Struct(fields) => fields.get_mut(id),
            _ => None,
        })
    }

    /// Sets the field at `path`, if the structs that lead to it exist.
    pub fn set_path(&mut self, path: &[i16], value: impl Into<Self>) {
        if let Some((id, parent_path)) = path.split_last()
            && let Some(Self::Struct(fields)) = self.get_path_mut(parent_path)
        {
            fields.insert(*id, value.into());
        }
    }

    /// Sets or removes an entry of the map at `path`, if there is one.
    pub fn set_entry(&mut self, path: &[i16], key: &str, value: Option<&str>) {
        match (self.get_path_mut(path), value) {
            (Some(Self::Map(entries)), Some(value)) => {
                drop(entries.insert(key.into(), value.into()))
            }
            (Some(Self::Map(entries)), None) => drop(entries.remove(&key.into())),
            _ => {}
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) | Self::Set(items) => items,
            _ => &[],
        }
    }

    pub fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        let get_element_type =
            |first: Option<&Self>| first.map_or(TType::String, Self::get_thrift_type);
        match self {
            Self::Bool(value) => out.write_bool(*value),
            Self::Byte(value) => out.write_i8(*value),
            Self::I16(value) => out.write_i16(*value),
            Self::I32(value) => out.write_i32(*value),
            Self::I64(value) => out.write_i64(*value),
            Self::Double(bits) => out.write_double(f64::from_bits(*bits)),
            Self::Bytes(bytes) => out.write_bytes(bytes),
            Self::Struct(fields) => {
                out.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, value) in fields {
                    out.write_field_begin(&build_field_identifier(*id, value.get_thrift_type()))?;
                    value.write(out)?;
                    out.write_field_end()?;
                }
                out.write_field_stop()?;
                out.write_struct_end()
            }
            Self::List(items) => {
                let size = items.len() as i32;
                out.write_list_begin(&TListIdentifier::new(get_element_type(items.first()), size))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Set(items) => {
                let size = items.len() as i32;
                out.write_set_begin(&TSetIdentifier::new(get_element_type(items.first()), size))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Map(entries) => {
                let (key, value) = entries.first_key_value().unzip();
                let size = entries.len() as i32;
                out.write_map_begin(&TMapIdentifier::new(
                    get_element_type(key),
                    get_element_type(value),
                    size,
                ))?;
                entries.iter().try_for_each(|(key, value)| key.write(out).and(value.write(out)))
            }
        }
    }

    fn get_thrift_type(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::Byte(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(_) => TType::List,
            Self::Set(_) => TType::Set,
            Self::Map(_) => TType::Map,
        }
    }
}

/// Runs `write` on an encoder that appends to `out`.
pub fn with_output_protocol(
    protocol: Protocol,
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut dyn TOutputProtocol) -> thrift::Result<()>,
) {
    // The scanner enforces limits. Here, exceeding one could only cause a panic.
    let unlimited = thrift::TConfiguration::no_limits();
    match protocol {
        Protocol::Binary => write(&mut TBinaryOutputProtocol::with_config(out, true, unlimited)),
        Protocol::Compact => write(&mut TCompactOutputProtocol::with_config(out, unlimited)),
    }
    .expect("writing to memory cannot fail");
}

/// Appends a field header that is valid after any other field. `field_type` must not be boolean.
pub fn write_field_header(protocol: Protocol, id: i16, field_type: TType, out: &mut Vec<u8>) {
    with_output_protocol(protocol, out, |out| {
        out.write_field_begin(&build_field_identifier(0, field_type))
    });
    // The compact protocol writes id 0 in its long form, which has no delta from the previous id.
    out.truncate(out.len() - if protocol == Protocol::Binary { 2 } else { 1 });
    Value::I16(id).encode(protocol, out);
}

fn build_field_identifier(id: i16, field_type: TType) -> TFieldIdentifier {
    TFieldIdentifier { name: None, field_type, id: Some(id) }
}

macro_rules! impl_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

impl_from!(bool => Bool, i16 => I16, i32 => I32, i64 => I64, &str => Bytes, String => Bytes);

impl std::fmt::Debug for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Byte(value) => write!(f, "{value}i8"),
            Self::I16(value) => write!(f, "{value}i16"),
            Self::I32(value) => value.fmt(f),
            Self::I64(value) => write!(f, "{value}i64"),
            Self::Double(bits) => f64::from_bits(*bits).fmt(f),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Self::Struct(fields) => fields.fmt(f),
            Self::List(items) | Self::Set(items) => items.fmt(f),
            Self::Map(entries) => entries.fmt(f),
        }
    }
}
