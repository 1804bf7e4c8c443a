//! Splits an encoded partition into a template, which many partitions share, and a few row bytes.
//! Assembling them restores the original bytes, including unknown fields.

use std::ops::Range;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use thrift::protocol::TType;

use crate::hms::TableDefinition;
use crate::hms::fields::{partition, serde, storage};
use crate::thrift::{Field, Kind, Protocol, View, write_field_header};

/// While a table has fewer templates than this, non-numeric strings are assumed to repeat.
const MAX_OPTIMISTIC_TEMPLATES: usize = 64;
/// Marks a segment of row bytes whose length follows in four more bytes.
const LONG_SEGMENT: u8 = u8::MAX;

#[derive(Debug)]
pub(super) struct Template {
    skeleton: Skeleton,
    columns: Option<Arc<ColumnList>>,
    pub parameter_keys: Box<[Box<str>]>,
    pub is_orm_equivalent: bool,
}

/// The shared bytes, and each placeholder with the length of the shared run before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Skeleton {
    shared: Vec<u8>,
    placeholders: Vec<(u32, Placeholder)>,
    columns_hash: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Placeholder {
    RowBytes,
    Name,
    Columns,
}

/// The columns field of a storage descriptor, with the header of the next field. In the compact
/// protocol, that header changes when the columns are omitted.
#[derive(Debug)]
struct ColumnList {
    hash: u64,
    encoded: Box<[u8]>,
    emptied: Box<[u8]>,
    omitted: Box<[u8]>,
}

/// How to encode a partition's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Columns {
    Keep,
    Empty,
    /// Omits the columns if they have this hash.
    OmitIf(u64),
}

impl Template {
    #[inline]
    pub fn assemble(
        &self,
        mut row_bytes: &[u8],
        name: &[u8],
        columns: Columns,
        write: &mut impl FnMut(&[u8]),
    ) {
        let mut shared = &self.skeleton.shared[..];
        for &(run_length, placeholder) in &self.skeleton.placeholders {
            let (before, after) = shared.split_at(run_length as usize);
            write(before);
            shared = after;
            write(match placeholder {
                Placeholder::RowBytes => take_segment(&mut row_bytes),
                Placeholder::Name => name,
                Placeholder::Columns => self.columns.as_ref().map_or(&[], |list| match columns {
                    Columns::Empty => &list.emptied,
                    Columns::OmitIf(hash) if hash == list.hash => &list.omitted,
                    _ => &list.encoded,
                }),
            });
        }
        write(shared);
    }

    pub fn has_columns(&self) -> bool {
        self.columns.is_some()
    }

    /// A column list counts in full for each template, although it is stored once.
    fn get_weight(&self) -> usize {
        let skeleton = 2 * (self.skeleton.shared.len() + size_of_val(&*self.skeleton.placeholders));
        size_of::<Self>() + skeleton + self.columns.as_ref().map_or(0, |list| list.encoded.len())
    }
}

#[inline]
fn take_segment<'a>(row_bytes: &mut &'a [u8]) -> &'a [u8] {
    let (length, rest) = match row_bytes {
        [LONG_SEGMENT, a, b, c, d, rest @ ..] => {
            (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest)
        }
        _ => (usize::from(row_bytes[0]), &row_bytes[1..]),
    };
    let (segment, rest) = rest.split_at(length);
    *row_bytes = rest;
    segment
}

fn write_segment(segment: &[u8], row_bytes: &mut Vec<u8>) {
    match u8::try_from(segment.len()) {
        Ok(length) if length < LONG_SEGMENT => row_bytes.push(length),
        _ => {
            row_bytes.push(LONG_SEGMENT);
            row_bytes.extend_from_slice(&(segment.len() as u32).to_le_bytes());
        }
    }
    row_bytes.extend_from_slice(segment);
}

/// Stores each column list once for all tables, for as long as a template uses it.
#[derive(Debug, Default)]
pub struct ColumnListInterner(Mutex<HashMap<u64, Weak<ColumnList>>>);

impl ColumnListInterner {
    fn intern(&self, hash: u64, encoded: &[u8], columns: Field<'_>) -> Arc<ColumnList> {
        let mut column_lists = self.0.lock();
        if let Some(list) =
            column_lists.get(&hash).and_then(Weak::upgrade).filter(|list| *list.encoded == *encoded)
        {
            return list;
        }
        let protocol = columns.value.protocol;
        let next_header = &encoded[columns.header.len() + columns.value.raw.len()..];
        let empty_list: &[u8] =
            if protocol == Protocol::Binary { &[12, 0, 0, 0, 0] } else { &[12] };
        let mut omitted = Vec::new();
        write_field_header(protocol, storage::LOCATION, TType::String, &mut omitted);
        let list = Arc::new(ColumnList {
            hash,
            encoded: encoded.into(),
            emptied: [columns.header, empty_list, next_header].concat().into(),
            omitted: omitted.into(),
        });
        if column_lists.len() == column_lists.capacity() {
            column_lists.retain(|_, list| list.strong_count() > 0);
        }
        column_lists.insert(hash, Arc::downgrade(&list));
        list
    }
}

/// The templates of one table.
#[derive(Debug, Default)]
pub(super) struct TemplateSet {
    templates: hashbrown::HashTable<Arc<Template>>,
    weight: usize,
}

impl TemplateSet {
    /// Appends the partition's row bytes to `row_bytes`, and returns its template.
    pub fn extract_template(
        &mut self,
        extractor: &TemplateExtractor<'_>,
        name: &[u8],
        column_lists: &ColumnListInterner,
        row_bytes: &mut Vec<u8>,
    ) -> Arc<Template> {
        let start = row_bytes.len();
        let mut skeleton = extractor.build_skeleton(name, true, row_bytes);
        if self.templates.len() >= MAX_OPTIMISTIC_TEMPLATES
            && self.find_template(&skeleton, extractor).is_none()
        {
            row_bytes.truncate(start);
            skeleton = extractor.build_skeleton(name, false, row_bytes);
        }
        if let Some(template) = self.find_template(&skeleton, extractor) {
            return template.clone();
        }
        let keys =
            extractor.partition.field(partition::PARAMETERS).into_iter().flat_map(View::entries);
        let template = Arc::new(Template {
            columns: extractor
                .columns
                .map(|(encoded, field)| column_lists.intern(skeleton.columns_hash, encoded, field)),
            // The copy has no spare capacity.
            skeleton: skeleton.clone(),
            parameter_keys: keys.map(|(key, _)| key.as_str().unwrap_or_default().into()).collect(),
            is_orm_equivalent: extractor
                .partition
                .field(partition::STORAGE)
                .is_some_and(TableDefinition::is_storage_orm_equivalent),
        });
        if self.templates.len() == self.templates.capacity() {
            self.templates.retain(|template| Arc::strong_count(template) > 1);
            self.weight = self.templates.iter().map(|template| template.get_weight()).sum();
        }
        self.weight += template.get_weight();
        self.templates.insert_unique(skeleton.compute_hash(), template.clone(), |template| {
            template.skeleton.compute_hash()
        });
        template
    }

    fn find_template(
        &self,
        skeleton: &Skeleton,
        extractor: &TemplateExtractor<'_>,
    ) -> Option<&Arc<Template>> {
        self.templates.find(skeleton.compute_hash(), |template| {
            template.skeleton == *skeleton
                && template.columns.as_ref().map(|list| &*list.encoded)
                    == extractor.columns.map(|(encoded, _)| encoded)
        })
    }

    pub fn get_weight(&self) -> usize {
        self.weight
    }
}

impl Skeleton {
    fn compute_hash(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), self)
    }
}

/// Finds the regions in which one partition may differ from the others of its table.
pub(super) struct TemplateExtractor<'a> {
    partition: View<'a>,
    pub values: Option<View<'a>>,
    columns: Option<(&'a [u8], Field<'a>)>,
    regions: Vec<Region<'a>>,
}

#[derive(Clone, Copy)]
enum Region<'a> {
    Varies(View<'a>),
    MayVary(View<'a>),
    Location(View<'a>),
    Columns(&'a [u8]),
}

impl<'a> TemplateExtractor<'a> {
    pub fn new(partition: View<'a>) -> Self {
        let mut extractor =
            Self { partition, values: None, columns: None, regions: Vec::with_capacity(16) };
        for Field { id, value, .. } in partition.fields() {
            match id {
                partition::VALUES => {
                    extractor.values = Some(value);
                    extractor.regions.push(Region::Varies(value));
                }
                partition::CREATE_TIME => extractor.regions.push(Region::Varies(value)),
                partition::LAST_ACCESS_TIME | partition::WRITE_ID => {
                    extractor.regions.push(Region::MayVary(value))
                }
                partition::STORAGE => extractor.scan_storage(value),
                partition::PARAMETERS => {
                    for (_, value) in value.entries() {
                        let is_number = value
                            .as_bytes()
                            .is_some_and(|text| text.iter().all(u8::is_ascii_digit));
                        extractor.regions.push(if is_number {
                            Region::Varies(value)
                        } else {
                            Region::MayVary(value)
                        });
                    }
                }
                _ => {}
            }
        }
        extractor
    }

    fn scan_storage(&mut self, descriptor: View<'a>) {
        let mut previous: Option<Field<'a>> = None;
        for field in descriptor.fields() {
            let parameters = match field.id {
                storage::LOCATION if field.value.kind == Kind::Bytes => {
                    if let Some(columns) = previous.filter(|previous| {
                        previous.id == storage::COLUMNS && self.columns.is_none()
                    }) {
                        let encoded = &descriptor.raw[descriptor.get_range(columns.header).start
                            ..descriptor.get_range(field.header).end];
                        self.columns = Some((encoded, columns));
                        self.regions.push(Region::Columns(encoded));
                    }
                    self.regions.push(Region::Location(field.value));
                    None
                }
                storage::SERDE => field.value.field(serde::PARAMETERS),
                storage::PARAMETERS => Some(field.value),
                _ => None,
            };
            let values = parameters.into_iter().flat_map(View::entries).map(|(_, value)| value);
            self.regions.extend(values.map(Region::MayVary));
            previous = Some(field);
        }
    }

    fn build_skeleton(
        &self,
        name: &[u8],
        is_optimistic: bool,
        row_bytes: &mut Vec<u8>,
    ) -> Skeleton {
        let raw = self.partition.raw;
        let mut skeleton = Skeleton {
            shared: Vec::with_capacity(raw.len()),
            placeholders: Vec::with_capacity(self.regions.len() + 1),
            columns_hash: self
                .columns
                .map_or(0, |(_, field)| TableDefinition::hash_columns(field.value)),
        };
        let mut copied_length = 0;
        let mut add_placeholder = |part: &[u8], placeholder: Placeholder| {
            let Range { start, end } = self.partition.get_range(part);
            skeleton.shared.extend_from_slice(&raw[copied_length..start]);
            skeleton.placeholders.push(((start - copied_length) as u32, placeholder));
            copied_length = end;
            if placeholder == Placeholder::RowBytes {
                write_segment(part, row_bytes);
            }
        };
        for &region in &self.regions {
            match region {
                Region::MayVary(_) if is_optimistic => {}
                Region::Location(location)
                    if location.as_bytes().is_some_and(|text| text.ends_with(name)) =>
                {
                    let (directory, name) = location.raw.split_at(location.raw.len() - name.len());
                    if !is_optimistic {
                        add_placeholder(directory, Placeholder::RowBytes);
                    }
                    add_placeholder(name, Placeholder::Name);
                }
                Region::Varies(value) | Region::MayVary(value) | Region::Location(value) => {
                    add_placeholder(value.raw, Placeholder::RowBytes)
                }
                Region::Columns(encoded) => add_placeholder(encoded, Placeholder::Columns),
            }
        }
        skeleton.shared.extend_from_slice(&raw[copied_length..]);
        skeleton
    }
}
