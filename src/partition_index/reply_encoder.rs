//! Encodes a reply from a snapshot, one buffer at a time.

use std::sync::Arc;

use thrift::protocol::{TFieldIdentifier, TListIdentifier, TStructIdentifier, TType};

use super::page::{Content, PAGE_ROWS};
use super::pattern::{Pattern, Wildcards};
use super::template::{Columns, Template};
use super::{Selection, Snapshot, UnsupportedReason};
use crate::hms::fields::partition;
use crate::hms::{Dialect, Output, PartitionQuery, Selector, ServerProfile, TableName};
use crate::record;
use crate::thrift::{Protocol, Value, View, with_output_protocol, write_field_header};

const PREFETCH_COUNT: usize = 64;

/// The inputs of a reply other than its partitions.
#[derive(Clone, Copy, Debug)]
pub struct ReplyOptions<'a> {
    pub protocol: Protocol,
    pub profile: &'a ServerProfile,
    pub catalog: &'a str,
    pub name: &'a TableName,
    /// Omits each partition's columns if they equal the table's.
    pub lean: bool,
}

/// Encodes the body of one reply.
#[derive(Debug)]
pub struct ReplyEncoder {
    snapshot: Arc<Snapshot>,
    selection: Selection,
    protocol: Protocol,
    output: Output,
    columns: Columns,
    parameters: Option<ParameterFilter>,
    head: Vec<u8>,
    tail: Vec<u8>,
    written_count: usize,
}

impl ReplyEncoder {
    /// Every selected partition must be present, unless `query` requests names or a count.
    pub fn new(
        snapshot: Arc<Snapshot>,
        selection: Selection,
        query: &PartitionQuery<'_>,
        options: ReplyOptions<'_>,
    ) -> Result<Self, UnsupportedReason> {
        let output = query.signature.output;
        if output == Output::Partition && selection.count() != 1 {
            return Err(UnsupportedReason::NotFound);
        }
        let parameters = ParameterFilter::from_query(query)?.filter(|_| output != Output::Names);
        // On MySQL, Hive 4 evaluates `like` with the ORM, which also omits fields differently.
        let has_like = matches!(query.selector, Selector::Filter(text)
            if text.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"like")));
        let uses_orm = query.signature.uses_orm
            || has_like
            || options.profile.dialect < Dialect::Hive4
                && matches!(query.selector, Selector::Filter(_));
        if !query.is_names_only() {
            if uses_orm && !snapshot.definition.is_orm_equivalent
                || has_like && (query.skip_columns || parameters.is_some())
                || output == Output::Specs && snapshot.definition.groups_specs
            {
                return Err(UnsupportedReason::Layout);
            }
            if uses_orm || query.skip_columns || parameters.is_some() {
                visit_templates(&snapshot, &selection, |template| {
                    if uses_orm && !template.is_orm_equivalent
                        || query.skip_columns && !template.has_columns()
                    {
                        return Err(UnsupportedReason::Layout);
                    }
                    let Some(filter) = &parameters else { return Ok(()) };
                    template
                        .parameter_keys
                        .iter()
                        .try_for_each(|key| filter.includes_key(key).map(drop))
                })?;
            }
        }
        let columns = match snapshot.definition.columns_hash {
            _ if query.skip_columns => Columns::Empty,
            Some(hash) if options.lean && output == Output::Partitions => Columns::OmitIf(hash),
            _ => Columns::Keep,
        };
        let (head, tail) = encode_wrapper(query, selection.count(), &snapshot, options);
        let selection = if output == Output::Count { Selection::First(0) } else { selection };
        let protocol = options.protocol;
        Ok(Self {
            snapshot,
            selection,
            protocol,
            output,
            columns,
            parameters,
            head,
            tail,
            written_count: 0,
        })
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn item_count(&self) -> usize {
        self.selection.count()
    }

    /// Returns the body's length. It may take a pass over the partitions, so only framing should
    /// use it.
    pub fn compute_length(&self) -> usize {
        let (mut length, mut measured_count) = (self.head.len() + self.tail.len(), 0);
        match (&self.selection, self.output) {
            (&Selection::First(count), Output::Names) => {
                return length + self.snapshot.names.get_encoded(0..count).len();
            }
            (&Selection::First(count), _) if self.parameters.is_none() => {
                for page in &self.snapshot.pages[..(count / PAGE_ROWS) as usize] {
                    let measure = || self.measure_items(measured_count..measured_count + PAGE_ROWS);
                    let (columns, cached_length) =
                        *page.encoded_length.get_or_init(|| (self.columns, measure()));
                    length += if columns == self.columns { cached_length } else { measure() };
                    measured_count += PAGE_ROWS;
                }
            }
            _ => {}
        }
        length + self.measure_items(self.selection.iter_from(measured_count as usize))
    }

    fn measure_items(&self, positions: impl Iterator<Item = u32>) -> usize {
        let mut length = 0;
        positions
            .for_each(|position| self.write_item(position, &mut |bytes| length += bytes.len()));
        length
    }

    /// Appends until `out` has `target_length` bytes or the body ends. Returns whether the body
    /// ended.
    pub fn encode_into(&mut self, out: &mut Vec<u8>, target_length: usize) -> bool {
        out.append(&mut self.head);
        if let (Output::Names, Selection::First(count)) = (self.output, &self.selection) {
            let (names, start) = (&self.snapshot.names, self.written_count as u32);
            let end =
                names.find_chunk_end(start, target_length.saturating_sub(out.len())).min(*count);
            out.extend_from_slice(names.get_encoded(start..end));
            self.written_count = end as usize;
        }
        for position in self.selection.iter_from(self.written_count) {
            if out.len() >= target_length {
                return false;
            }
            if self.written_count.is_multiple_of(PREFETCH_COUNT)
                && matches!(self.selection, Selection::Positions(_))
            {
                self.prefetch_rows();
            }
            self.write_item(position, &mut |bytes| out.extend_from_slice(bytes));
            self.written_count += 1;
        }
        out.append(&mut self.tail);
        true
    }

    /// Each scattered partition causes a CPU cache miss. In a tight loop, the misses overlap.
    fn prefetch_rows(&self) {
        let read_edges = |bytes: &[u8]| bytes.first().unwrap_or(&0) ^ bytes.last().unwrap_or(&0);
        let edge_bytes =
            self.selection.iter_from(self.written_count).take(PREFETCH_COUNT).map(|position| {
                let row_bytes =
                    if let Content::Present(_, row_bytes) = self.snapshot.get_content(position) {
                        read_edges(row_bytes)
                    } else {
                        0
                    };
                row_bytes ^ read_edges(self.snapshot.names.get_encoded(position..position + 1))
            });
        std::hint::black_box(edge_bytes.fold(0, |checksum, byte| checksum ^ byte));
    }

    #[inline]
    fn write_item(&self, position: u32, write: &mut impl FnMut(&[u8])) {
        let names = &self.snapshot.names;
        if self.output == Output::Names {
            return write(names.get_encoded(position..position + 1));
        }
        let Content::Present(template, row_bytes) = self.snapshot.get_content(position) else {
            unreachable!("only loaded partitions are selected");
        };
        match &self.parameters {
            None => template.assemble(row_bytes, names.get_bytes(position), self.columns, write),
            Some(filter) => {
                let mut encoded = Vec::new();
                template.assemble(
                    row_bytes,
                    names.get_bytes(position),
                    self.columns,
                    &mut |bytes| encoded.extend_from_slice(bytes),
                );
                write(&filter.filter_parameters(View::from_struct(self.protocol, &encoded)));
            }
        }
    }
}

/// Visits the template of every selected partition at least once.
fn visit_templates(
    snapshot: &Snapshot,
    selection: &Selection,
    visit: impl Fn(&Template) -> Result<(), UnsupportedReason>,
) -> Result<(), UnsupportedReason> {
    let mut last = std::ptr::null();
    for position in selection.iter() {
        if let Content::Present(template, _) = snapshot.get_content(position)
            && std::mem::replace(&mut last, Arc::as_ptr(template)) != last
        {
            visit(template)?;
        }
    }
    Ok(())
}

/// Returns the bytes before the first item and those after the last.
fn encode_wrapper(
    query: &PartitionQuery<'_>,
    count: usize,
    snapshot: &Snapshot,
    options: ReplyOptions<'_>,
) -> (Vec<u8>, Vec<u8>) {
    const STOP: u8 = 0;
    let (protocol, output) = (options.protocol, query.signature.output);
    let (mut head, mut tail) = (Vec::with_capacity(32), Vec::new());
    if output == Output::Count {
        record! { 0: count as i32 }.encode(protocol, &mut head);
        return (head, tail);
    }
    if output == Output::Specs {
        let ReplyOptions { name, catalog, profile, .. } = options;
        let texts = [
            (1, Some(name.database.as_str())),
            (2, Some(name.table.as_str())),
            (3, snapshot.definition.location.as_deref()),
            (6, (profile.dialect > Dialect::Hive2).then_some(catalog)),
        ];
        tail.push(STOP);
        for (id, text) in texts.into_iter().filter_map(|(id, text)| Some((id, text?))) {
            write_field_header(protocol, id, TType::String, &mut tail);
            Value::from(text).encode(protocol, &mut tail);
        }
        tail.push(STOP);
    }
    tail.resize(tail.len() + 1 + usize::from(query.signature.is_wrapped), STOP);
    with_output_protocol(protocol, &mut head, |out| {
        let begin_field = |out: &mut dyn thrift::protocol::TOutputProtocol, id, field_type| {
            out.write_struct_begin(&TStructIdentifier::new(""))?;
            out.write_field_begin(&TFieldIdentifier { name: None, field_type, id: Some(id) })
        };
        let result_type = if output == Output::Partition { TType::Struct } else { TType::List };
        if query.signature.is_wrapped {
            begin_field(out, 0, TType::Struct)?;
        }
        begin_field(out, i16::from(query.signature.is_wrapped), result_type)?;
        if output == Output::Specs {
            out.write_list_begin(&TListIdentifier::new(TType::Struct, 1))?;
            begin_field(out, 5, TType::Struct)?;
            begin_field(out, 1, TType::List)?;
        }
        match output {
            Output::Partition => Ok(()),
            Output::Names => {
                out.write_list_begin(&TListIdentifier::new(TType::String, count as i32))
            }
            _ => out.write_list_begin(&TListIdentifier::new(TType::Struct, count as i32)),
        }
    });
    (head, tail)
}

/// Hive 4's patterns over the keys of a partition's parameters.
#[derive(Debug)]
struct ParameterFilter {
    include: Option<Pattern>,
    exclude: Option<Pattern>,
}

impl ParameterFilter {
    fn from_query(query: &PartitionQuery<'_>) -> Result<Option<Self>, UnsupportedReason> {
        // Unlike a filter's patterns, these reach the database without an ESCAPE clause.
        if [query.include, query.exclude].into_iter().flatten().any(|text| text.contains('\\')) {
            return Err(UnsupportedReason::Wildcard);
        }
        let compile_pattern =
            |text: Option<&str>| text.map(|text| Pattern::new(text, Wildcards::Sql)).transpose();
        let filter = Self {
            include: compile_pattern(query.include)?,
            exclude: compile_pattern(query.exclude)?,
        };
        Ok((filter.include.is_some() || filter.exclude.is_some()).then_some(filter))
    }

    fn includes_key(&self, key: &str) -> Result<bool, UnsupportedReason> {
        let matches = |pattern: &Option<Pattern>, default| {
            pattern.as_ref().map_or(Ok(default), |pattern| pattern.matches(key))
        };
        Ok(matches(&self.include, true)? && !matches(&self.exclude, false)?)
    }

    fn filter_parameters(&self, partition: View<'_>) -> Vec<u8> {
        let Some(map) = partition.field(partition::PARAMETERS) else {
            return partition.raw.to_vec();
        };
        let range = partition.get_range(map.raw);
        let texts = map.entries().filter_map(|(key, value)| key.as_str().zip(value.as_str()));
        let mut filtered = partition.raw[..range.start].to_vec();
        Value::map(texts.filter(|(key, _)| self.includes_key(key) == Ok(true)))
            .encode(partition.protocol, &mut filtered);
        filtered.extend_from_slice(&partition.raw[range.end..]);
        filtered
    }
}
