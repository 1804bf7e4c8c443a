//! The values of one partition key: a sorted dictionary, and the partitions that have each value.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use super::UnsupportedReason;
use super::collation::{compare_folded, is_foldable, may_be_equal};
use crate::hms::filter::parse_canonical_date;
use crate::hms::partition_name::{self, DEFAULT_VALUE};
use crate::hms::{KeyType, PartitionKey};

#[derive(Debug)]
pub(super) struct KeyDictionary {
    /// Distinct and unescaped. A value's index is its *code*.
    values: Box<[Box<str>]>,
    order: SortOrder,
    /// The codes of values that may equal a non-adjacent value under some collation.
    unfoldable_codes: Box<[u32]>,
    /// The non-ASCII characters in the values, ascending.
    non_ascii_chars: Box<[char]>,
    /// The code of each partition.
    codes: Box<[u32]>,
    /// Partition positions grouped by code. `starts` has the offset of each code's group.
    positions: Box<[u32]>,
    starts: Box<[u32]>,
}

#[derive(Debug)]
enum SortOrder {
    /// Every value is a canonical integer or date, but for the default partition, which is last.
    Numeric(Box<[i64]>),
    /// Sorted so that foldable values that some collation treats as equal are adjacent.
    Textual(Option<CharacterClasses>),
}

impl KeyDictionary {
    /// Builds one dictionary for each key. Returns `None` if a name is not canonical.
    pub fn build_all<'a>(
        keys: &[PartitionKey],
        names: impl ExactSizeIterator<Item = &'a str>,
    ) -> Option<Box<[Self]>> {
        let mut codes_by_value = vec![HashMap::<&str, u32>::default(); keys.len()];
        let mut codes: Vec<_> = keys.iter().map(|_| Vec::with_capacity(names.len())).collect();
        for name in names {
            for (key, value) in partition_name::split(keys, name)?.into_iter().enumerate() {
                let next = codes_by_value[key].len() as u32;
                codes[key].push(*codes_by_value[key].entry(value).or_insert(next));
            }
        }
        keys.iter()
            .zip(codes_by_value)
            .zip(codes)
            .map(|((key, codes_by_value), codes)| Self::new(key, codes_by_value, codes))
            .collect()
    }

    fn new(
        key: &PartitionKey,
        codes_by_value: HashMap<&str, u32>,
        mut codes: Vec<u32>,
    ) -> Option<Self> {
        let mut values = vec![(0, None, Box::<str>::default()); codes_by_value.len()];
        for (escaped, code) in codes_by_value {
            let value = partition_name::unescape(escaped)?;
            values[code as usize] = (code, parse_number(key.kind, &value), value.into());
        }
        let is_numeric = matches!(key.kind, KeyType::Integer | KeyType::Date)
            && values
                .iter()
                .all(|(_, number, value)| number.is_some() || &**value == DEFAULT_VALUE);
        let order = if is_numeric {
            values.sort_unstable_by_key(|&(_, number, _)| (number.is_none(), number));
            SortOrder::Numeric(values.iter().filter_map(|(_, number, _)| *number).collect())
        } else {
            values.sort_unstable_by(|a, b| compare_folded(&a.2, &b.2).then_with(|| a.2.cmp(&b.2)));
            let mut classes = CharacterClasses::default();
            SortOrder::Textual(
                values.iter().all(|(_, _, value)| classes.try_add(value)).then_some(classes),
            )
        };

        let mut ranks = vec![0; values.len()];
        for (rank, (code, _, _)) in values.iter().enumerate() {
            ranks[*code as usize] = rank as u32;
        }
        let mut starts = vec![0; values.len() + 1];
        for code in &mut codes {
            *code = ranks[*code as usize];
            starts[*code as usize + 1] += 1;
        }
        for code in 0..values.len() {
            starts[code + 1] += starts[code];
        }
        let (mut positions, mut next) = (vec![0; codes.len()], starts.clone());
        for (position, &code) in codes.iter().enumerate() {
            positions[next[code as usize] as usize] = position as u32;
            next[code as usize] += 1;
        }
        let values: Box<[_]> = values.into_iter().map(|(_, _, value)| value).collect();
        let unfoldable = (0..).zip(&values).filter(|(_, value)| !is_foldable(value));
        let non_ascii = values.iter().flat_map(|value| value.chars()).filter(|c| !c.is_ascii());
        Some(Self {
            unfoldable_codes: unfoldable.map(|(code, _)| code).collect(),
            non_ascii_chars: non_ascii.collect::<BTreeSet<_>>().into_iter().collect(),
            values,
            order,
            codes: codes.into(),
            positions: positions.into(),
            starts: starts.into(),
        })
    }

    pub fn values(&self) -> &[Box<str>] {
        &self.values
    }

    pub fn codes(&self) -> &[u32] {
        &self.codes
    }

    /// Returns the positions of the partitions with these `codes`, ascending within each code.
    pub fn get_positions(&self, codes: &Range<u32>) -> &[u32] {
        &self.positions
            [self.starts[codes.start as usize] as usize..self.starts[codes.end as usize] as usize]
    }

    /// Returns the range of codes equal to `number`, which is empty at its insertion point if there
    /// are none, and the number of non-null codes.
    pub fn locate_number(&self, number: i64) -> Result<(Range<u32>, u32), UnsupportedReason> {
        let SortOrder::Numeric(numbers) = &self.order else { return Err(UnsupportedReason::Cast) };
        let start = numbers.partition_point(|&other| other < number);
        let end = start + usize::from(numbers.get(start) == Some(&number));
        Ok((start as u32..end as u32, numbers.len() as u32))
    }

    /// Returns the codes equal to `text`, if every collation agrees on them. Subtracts the number
    /// of compared values from `budget`.
    pub fn locate_text(
        &self,
        kind: KeyType,
        text: &str,
        budget: &mut usize,
    ) -> Result<Range<u32>, UnsupportedReason> {
        if let SortOrder::Numeric(numbers) = &self.order {
            return match parse_number(kind, text) {
                Some(number) => Ok(self.locate_number(number)?.0),
                None if text == DEFAULT_VALUE => Ok(numbers.len() as u32..self.values.len() as u32),
                None => Err(UnsupportedReason::Cast),
            };
        }
        let candidates = is_foldable(text).then_some(&self.unfoldable_codes);
        let candidate_count = candidates.map_or(self.values.len(), |codes| codes.len());
        *budget = budget.checked_sub(candidate_count).ok_or(UnsupportedReason::Complexity)?;
        let collides = |value: &str| value != text && may_be_equal(value, text);
        let has_collision = match candidates {
            Some(codes) => codes.iter().any(|&code| collides(&self.values[code as usize])),
            None => self.values.iter().any(|value| collides(value)),
        };
        if has_collision {
            return Err(UnsupportedReason::Collation);
        }
        let start = self.values.partition_point(|value| compare_folded(value, text).is_lt());
        let mut end = start;
        while let Some(value) =
            self.values.get(end).filter(|value| compare_folded(value, text).is_eq())
        {
            if **value != *text {
                return Err(UnsupportedReason::Collation);
            }
            end += 1;
        }
        Ok(start as u32..end as u32)
    }

    /// MySQL fails a literal that is outside the column's character set, which only the stored
    /// values reveal.
    pub fn require_character_set(&self, text: &str) -> Result<(), UnsupportedReason> {
        let is_stored = |c: char| c.is_ascii() || self.non_ascii_chars.binary_search(&c).is_ok();
        text.chars().all(is_stored).then_some(()).ok_or(UnsupportedReason::Collation)
    }

    /// Whether every collation sorts `text` among the values in byte order.
    pub fn has_byte_order_with(&self, text: &str) -> bool {
        matches!(&self.order, SortOrder::Textual(Some(classes)) if classes.clone().try_add(text))
    }

    pub fn get_weight(&self) -> usize {
        let get_value_weight = |value: &str| size_of::<(Box<str>, i64, u32)>() + value.len();
        size_of::<Self>()
            + 2 * size_of_val(&*self.codes)
            + size_of_val(&*self.unfoldable_codes)
            + size_of_val(&*self.non_ascii_chars)
            + self.values.iter().map(|value| get_value_weight(value)).sum::<usize>()
    }
}

/// Parses a canonical integer or date.
fn parse_number(kind: KeyType, text: &str) -> Option<i64> {
    match kind {
        KeyType::Integer => text.parse::<i64>().ok().filter(|number| number.to_string() == text),
        KeyType::Date => parse_canonical_date(text),
        KeyType::Text | KeyType::Other => None,
    }
}

/// The character class that a set of strings has at each offset. Collations differ on case,
/// punctuation and accents, but agree that digits precede letters. So all of them sort the strings
/// in byte order if each offset has either one fixed ASCII character, or digits and letters of one
/// case.
#[derive(Clone, Debug, Default)]
struct CharacterClasses(Vec<u8>);

impl CharacterClasses {
    fn try_add(&mut self, text: &str) -> bool {
        if text.ends_with(' ') || text == DEFAULT_VALUE {
            return false;
        }
        text.bytes().enumerate().all(|(offset, byte)| {
            let class = match byte {
                b'0'..=b'9' => b'0',
                b'a'..=b'z' => b'a',
                b'A'..=b'Z' => b'A',
                b' '..=b'~' => byte,
                _ => return false,
            };
            if offset == self.0.len() {
                self.0.push(class);
            }
            match (self.0[offset], class) {
                (b'0', b'a' | b'A') => self.0[offset] = class,
                (b'a' | b'A', b'0') => {}
                (existing, _) => return existing == class,
            }
            true
        })
    }
}
