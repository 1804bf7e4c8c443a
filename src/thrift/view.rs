//! Reads parts of a message without copying. Accessors return `None` for malformed input.

use std::ops::Range;

use super::Protocol;
use super::scan::measure_value;
use super::token::{Cursor, Kind};

/// The field ids that lead from a struct to a nested value.
pub type Path = &'static [i16];

/// One encoded value. `raw` contains exactly its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View<'a> {
    pub protocol: Protocol,
    pub kind: Kind,
    pub raw: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub id: i16,
    pub header: &'a [u8],
    pub value: View<'a>,
}

impl<'a> View<'a> {
    pub fn from_struct(protocol: Protocol, raw: &'a [u8]) -> Self {
        Self { protocol, kind: Kind::Struct, raw }
    }

    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        let mut cursor = self.create_cursor(self.kind == Kind::Struct);
        let mut previous_id = 0;
        std::iter::from_fn(move || {
            let start = cursor.rest;
            let (id, kind) = cursor.read_field_header(previous_id).ok()??;
            previous_id = id;
            let header = &start[..start.len() - cursor.rest.len()];
            Some(Field { id, header, value: read_value(&mut cursor, kind)? })
        })
    }

    /// Returns the last field with this `id`, which is the one that a Thrift reader keeps.
    pub fn field(self, id: i16) -> Option<Self> {
        self.fields().filter(|field| field.id == id).last().map(|field| field.value)
    }

    /// Returns the id and value of the only field of a union or a reply, without scanning the
    /// value.
    pub fn get_single_field(self) -> Option<(i16, Self)> {
        let mut cursor = self.create_cursor(self.kind == Kind::Struct);
        let (id, kind) = cursor.read_field_header(0).ok()??;
        let (_stop, raw) = cursor.rest.split_last()?;
        Some((id, Self { protocol: self.protocol, kind, raw }))
    }

    pub fn get_path(self, path: &[i16]) -> Option<Self> {
        path.iter().try_fold(self, |view, &id| view.field(id))
    }

    /// Visits every value at `path`, descending into all elements of each list on the path.
    pub fn visit_path(self, path: &[i16], visit: &mut dyn FnMut(Self)) {
        match path.split_first() {
            None => visit(self),
            Some((&id, rest)) => {
                for inner in self.iter_flattened().filter_map(|element| element.field(id)) {
                    inner.visit_path(rest, visit);
                }
            }
        }
    }

    /// Iterates over the elements of a list, or yields any other value once.
    pub fn iter_flattened(self) -> impl Iterator<Item = Self> {
        self.items().chain((self.kind != Kind::List).then_some(self))
    }

    /// Returns the declared element count of a list or set.
    pub fn list_len(self) -> Option<usize> {
        self.read_list_header().map(|(_, _, size)| size)
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let (mut cursor, kind, size) =
            self.read_list_header().unwrap_or((self.create_cursor(false), Kind::Byte, 0));
        (0..size).map_while(move |_| read_value(&mut cursor, kind))
    }

    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut cursor = self.create_cursor(self.kind == Kind::Map);
        let ([key, value], size) = cursor.read_map_header().unwrap_or(([Kind::Byte; 2], 0));
        (0..size).map_while(move |_| {
            Some((read_value(&mut cursor, key)?, read_value(&mut cursor, value)?))
        })
    }

    /// Returns the value for `key` in a map of strings.
    pub fn get_map_value(self, key: &str) -> Option<&'a str> {
        self.entries()
            .filter(|(entry_key, _)| entry_key.as_bytes() == Some(key.as_bytes()))
            .last()?
            .1
            .as_str()
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        let mut cursor = self.create_cursor(self.kind == Kind::Bytes);
        let length = cursor.read_length().ok()?;
        cursor.take(length).ok()
    }

    pub fn as_str(self) -> Option<&'a str> {
        std::str::from_utf8(self.as_bytes()?).ok()
    }

    /// Returns the elements of a list, or `None` unless all are strings.
    pub fn to_str_list(self) -> Option<Vec<&'a str>> {
        let strings: Vec<_> = self.items().map_while(Self::as_str).collect();
        (strings.len() == self.list_len()?).then_some(strings)
    }

    pub fn as_i64(self) -> Option<i64> {
        let is_integer = matches!(self.kind, Kind::I16 | Kind::I32 | Kind::I64);
        self.create_cursor(is_integer).read_integer(self.kind).ok()
    }

    pub fn as_bool(self) -> Option<bool> {
        match self.kind {
            Kind::InlineBool(value) => Some(value),
            Kind::Bool => Some(self.raw == [1]),
            _ => None,
        }
    }

    /// Returns the range of `part` in `self.raw`, of which it must be a subslice.
    pub fn get_range(self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.raw.as_ptr().addr();
        start..start + part.len()
    }

    fn read_list_header(self) -> Option<(Cursor<'a>, Kind, usize)> {
        let mut cursor = self.create_cursor(matches!(self.kind, Kind::List | Kind::Set));
        let (kind, size) = cursor.read_list_header().ok()?;
        Some((cursor, kind, size))
    }

    fn create_cursor(self, is_expected_kind: bool) -> Cursor<'a> {
        Cursor { protocol: self.protocol, rest: if is_expected_kind { self.raw } else { &[] } }
    }
}

#[inline]
fn read_value<'a>(cursor: &mut Cursor<'a>, kind: Kind) -> Option<View<'a>> {
    let raw = cursor.take(measure_value(cursor.protocol, kind, cursor.rest)?).ok()?;
    Some(View { protocol: cursor.protocol, kind, raw })
}
