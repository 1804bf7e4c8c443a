//! A table's partition names, in HMS's order. A partition is identified by its position in this
//! list.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::UnsupportedReason;
use super::key_dictionary::KeyDictionary;
use crate::hms::PartitionKey;
use crate::thrift::{Protocol, View};

#[derive(Debug)]
pub struct PartitionNames {
    protocol: Protocol,
    /// The list's elements in their wire encoding, so that encoding a reply is a copy.
    encoded: Box<[u8]>,
    /// The start offset of each element, followed by the end offset of the last.
    starts: Box<[u32]>,
    positions: HashTable<u32>,
    hasher: RandomState,
    keys: Vec<PartitionKey>,
    /// Built when a filter first needs them.
    dictionaries: OnceLock<Option<Box<[KeyDictionary]>>>,
}

impl PartitionNames {
    /// Returns `None` unless `list` contains distinct strings.
    pub fn new(list: View<'_>, keys: &[PartitionKey]) -> Option<Self> {
        let encoded = get_element_bytes(list);
        u32::try_from(encoded.len()).ok()?;
        let mut starts = vec![0];
        for name in list.items() {
            name.as_str()?;
            starts.push(starts.last()? + name.raw.len() as u32);
        }
        let count = list.list_len().filter(|&size| size + 1 == starts.len())?;
        let mut names = Self {
            protocol: list.protocol,
            encoded: encoded.into(),
            starts: starts.into(),
            positions: HashTable::new(),
            hasher: RandomState::default(),
            keys: keys.to_vec(),
            dictionaries: OnceLock::new(),
        };
        let mut positions = HashTable::with_capacity(count);
        let hash = |&position: &u32| names.hasher.hash_one(names.get_bytes(position));
        for position in 0..count as u32 {
            let is_same = |&other: &u32| names.get_bytes(other) == names.get_bytes(position);
            match positions.entry(hash(&position), is_same, hash) {
                hashbrown::hash_table::Entry::Vacant(entry) => drop(entry.insert(position)),
                hashbrown::hash_table::Entry::Occupied(_) => return None,
            }
        }
        names.positions = positions;
        Some(names)
    }

    pub fn count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    pub fn equals(&self, list: View<'_>) -> bool {
        *self.encoded == *get_element_bytes(list)
    }

    pub fn get_name(&self, position: u32) -> &str {
        str::from_utf8(self.get_bytes(position)).expect("the constructor accepts only UTF-8 names")
    }

    #[inline]
    pub(super) fn get_bytes(&self, position: u32) -> &[u8] {
        let element = self.get_encoded(position..position + 1);
        let prefix = match self.protocol {
            Protocol::Binary => 4,
            Protocol::Compact => 1 + element.iter().take_while(|&&byte| byte >= 0x80).count(),
        };
        &element[prefix..]
    }

    #[inline]
    pub(super) fn get_encoded(&self, range: Range<u32>) -> &[u8] {
        &self.encoded
            [self.starts[range.start as usize] as usize..self.starts[range.end as usize] as usize]
    }

    /// Returns the first position at which the encoded names from `start` exceed `max_length`
    /// bytes.
    pub(super) fn find_chunk_end(&self, start: u32, max_length: usize) -> u32 {
        let end_offset = self.starts[start as usize] as usize + max_length;
        self.starts.partition_point(|&offset| (offset as usize) <= end_offset) as u32
    }

    pub fn get_position(&self, name: &[u8]) -> Option<u32> {
        self.positions
            .find(self.hasher.hash_one(name), |&position| self.get_bytes(position) == name)
            .copied()
    }

    pub(super) fn keys(&self) -> &[PartitionKey] {
        &self.keys
    }

    pub fn has_dictionaries(&self) -> bool {
        self.dictionaries.get().is_some()
    }

    /// Takes a few passes over all names.
    pub fn build_dictionaries(&self) {
        self.dictionaries.get_or_init(|| {
            KeyDictionary::build_all(
                &self.keys,
                (0..self.count()).map(|position| self.get_name(position)),
            )
        });
    }

    pub(super) fn get_dictionaries(&self) -> Result<&[KeyDictionary], UnsupportedReason> {
        self.build_dictionaries();
        self.dictionaries.get().and_then(Option::as_deref).ok_or(UnsupportedReason::IrregularName)
    }

    pub(super) fn get_weight(&self) -> usize {
        let dictionaries = self.dictionaries.get().into_iter().flatten().flatten();
        size_of::<Self>()
            + self.encoded.len()
            + size_of_val(&*self.starts)
            + self.positions.allocation_size()
            + dictionaries.map(KeyDictionary::get_weight).sum::<usize>()
    }
}

fn get_element_bytes(list: View<'_>) -> &[u8] {
    list.items().next().map_or(&[], |first| &list.raw[list.get_range(first.raw).start..])
}
