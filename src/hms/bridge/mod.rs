//! Translates the calls of older clients for Hive 4. See `docs/hive4.md`.

mod comparison;
mod filter;
pub mod managed;
mod pattern;
mod spec;

use thrift::protocol::TType;

pub use filter::{FilterCall, FilterError, rewrite_like_patterns};
pub use spec::ExactSpec;

use super::name::split_catalog;
use super::{LegacyReturnType, Method, ServerProfile};
use crate::record;
use crate::thrift::{Message, Value, write_field_header};

/// The field id of the catalog in `GetTableRequest` and `GetTablesRequest`.
const CATALOG_FIELD: i16 = 4;

/// A call of a legacy method, translated to the method that replaced it.
pub struct Replacement {
    pub call: Message,
    /// The new call wraps a value of this type in a struct.
    return_type: Option<TType>,
}

impl Replacement {
    pub fn from_call(call: &Message, profile: &ServerProfile) -> Option<Self> {
        let method = profile.lacks_legacy_methods.then(|| Method::from_name(call.name()))??;
        let return_type = match method.legacy? {
            LegacyReturnType::Void => None,
            LegacyReturnType::Table => Some(TType::Struct),
            LegacyReturnType::TableList => Some(TType::List),
        };
        let mut request = Value::decode(call.body())?;
        let database = call.body().field(1).and_then(|database| database.as_str());
        if return_type.is_some()
            && let Some((Some(catalog), database)) = database.map(split_catalog)
        {
            request.set_path(&[1], if database == "!" { "" } else { database });
            request.set_path(&[CATALOG_FIELD], catalog);
        }
        Some(Self {
            call: call.with_name_and_body(&format!("{}_req", method.name), &record! { 1: request }),
            return_type,
        })
    }

    /// Converts `reply` to the reply that the `original` call would have had.
    pub fn restore_reply(&self, original: &Message, reply: &Message) -> Message {
        let mut unwrapped = Vec::new();
        let wrapped = reply.get_return_value().and_then(|result| result.field(1));
        let body = match self.return_type.zip(wrapped) {
            Some((kind, value)) => {
                write_field_header(value.protocol, 0, kind, &mut unwrapped);
                match managed::restore_managed_tables(value) {
                    Some(tables) => tables.encode(value.protocol, &mut unwrapped),
                    None => unwrapped.extend_from_slice(value.raw),
                }
                unwrapped.push(0);
                &unwrapped
            }
            None => reply.body().raw,
        };
        let (name, header) = (original.name(), &original.header);
        Message::with_encoded_body(header.encoding, reply.header.kind, name, header.sequence, body)
    }
}
