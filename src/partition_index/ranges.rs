//! Sets of dictionary codes, and predicates over them that select partitions.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::UnsupportedReason;
use super::key_dictionary::KeyDictionary;

/// Ascending ranges that neither overlap nor are adjacent.
#[derive(Clone, Debug, Default)]
pub(super) struct Codes(SmallVec<Range<u32>, 2>);

impl Codes {
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<u32>>) -> Self {
        let mut ranges: SmallVec<_, 2> =
            ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let is_contiguous = next.start <= last.end;
            if is_contiguous {
                last.end = last.end.max(next.end);
            }
            is_contiguous
        });
        Self(ranges)
    }

    fn union(sets: Vec<Self>) -> Self {
        Self::from_ranges(sets.into_iter().flat_map(|set| set.0))
    }

    fn intersection(sets: Vec<Self>) -> Self {
        Self::union(sets.iter().map(Self::complement).collect()).complement()
    }

    fn complement(&self) -> Self {
        let starts = std::iter::once(0).chain(self.0.iter().map(|range| range.end));
        let ends = self.0.iter().map(|range| range.start).chain([u32::MAX]);
        Self::from_ranges(starts.zip(ends).map(|(start, end)| start..end))
    }

    fn contains(&self, code: u32) -> bool {
        self.0
            .get(self.0.partition_point(|range| range.end <= code))
            .is_some_and(|range| range.start <= code)
    }

    fn count_partitions(&self, dictionary: &KeyDictionary) -> usize {
        self.0.iter().map(|codes| dictionary.get_positions(codes).len()).sum()
    }
}

#[derive(Debug)]
pub(super) enum Predicate {
    OnKey(usize, Codes),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
}

impl Predicate {
    pub fn all(predicates: Vec<Self>) -> Self {
        let flat = predicates.into_iter().flat_map(|predicate| {
            if let Self::All(inner) = predicate { inner } else { vec![predicate] }
        });
        Self::merge(flat, Codes::intersection, Self::All)
    }

    pub fn any(predicates: Vec<Self>) -> Self {
        let flat = predicates.into_iter().flat_map(|predicate| {
            if let Self::Any(inner) = predicate { inner } else { vec![predicate] }
        });
        Self::merge(flat, Codes::union, Self::Any)
    }

    /// Merges the predicates on each key into one, so that a long chain costs the same as one term.
    fn merge(
        predicates: impl Iterator<Item = Self>,
        fold: fn(Vec<Codes>) -> Codes,
        join: fn(Vec<Self>) -> Self,
    ) -> Self {
        let (mut by_key, mut merged) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for predicate in predicates {
            match predicate {
                Self::OnKey(key, codes) => by_key.entry(key).or_default().push(codes),
                nested => merged.push(nested),
            }
        }
        merged.extend(by_key.into_iter().map(|(key, sets)| Self::OnKey(key, fold(sets))));
        if merged.len() == 1 { merged.remove(0) } else { join(merged) }
    }

    /// Returns the matching positions, ascending. Subtracts the number of visited partitions from
    /// `budget`.
    pub fn list_positions(
        &self,
        dictionaries: &[KeyDictionary],
        budget: &mut usize,
    ) -> Result<Vec<u32>, UnsupportedReason> {
        match self {
            Self::OnKey(key, codes) => {
                let (dictionary, count) =
                    (&dictionaries[*key], codes.count_partitions(&dictionaries[*key]));
                *budget = budget.checked_sub(count).ok_or(UnsupportedReason::Complexity)?;
                let mut positions = Vec::with_capacity(count);
                for codes in &codes.0 {
                    positions.extend_from_slice(dictionary.get_positions(codes));
                }
                // The stable sort merges the runs that are already there.
                positions.sort();
                Ok(positions)
            }
            Self::Any(predicates) => {
                let mut positions = Vec::new();
                for predicate in predicates {
                    positions.append(&mut predicate.list_positions(dictionaries, budget)?);
                }
                positions.sort();
                positions.dedup();
                Ok(positions)
            }
            Self::All(predicates) => {
                let mut by_selectivity: Vec<_> = predicates.iter().collect();
                by_selectivity
                    .sort_by_cached_key(|predicate| predicate.get_max_matches(dictionaries));
                let mut positions = by_selectivity[0].list_positions(dictionaries, budget)?;
                for predicate in &by_selectivity[1..] {
                    // Testing the remaining positions can cost less than listing all matches.
                    let comparison_count =
                        positions.len().saturating_mul(predicate.count_comparisons());
                    if comparison_count <= predicate.get_max_matches(dictionaries) {
                        *budget = budget
                            .checked_sub(comparison_count)
                            .ok_or(UnsupportedReason::Complexity)?;
                        positions.retain(|&position| predicate.matches(dictionaries, position));
                    } else {
                        let others = predicate.list_positions(dictionaries, budget)?;
                        positions.retain(|position| others.binary_search(position).is_ok());
                    }
                }
                Ok(positions)
            }
        }
    }

    fn matches(&self, dictionaries: &[KeyDictionary], position: u32) -> bool {
        match self {
            Self::OnKey(key, codes) => {
                codes.contains(dictionaries[*key].codes()[position as usize])
            }
            Self::All(predicates) => {
                predicates.iter().all(|predicate| predicate.matches(dictionaries, position))
            }
            Self::Any(predicates) => {
                predicates.iter().any(|predicate| predicate.matches(dictionaries, position))
            }
        }
    }

    fn count_comparisons(&self) -> usize {
        match self {
            Self::OnKey(..) => 1,
            Self::All(predicates) | Self::Any(predicates) => {
                predicates.iter().map(Self::count_comparisons).sum()
            }
        }
    }

    fn get_max_matches(&self, dictionaries: &[KeyDictionary]) -> usize {
        match self {
            Self::OnKey(key, codes) => codes.count_partitions(&dictionaries[*key]),
            Self::All(predicates) => predicates
                .iter()
                .map(|predicate| predicate.get_max_matches(dictionaries))
                .min()
                .unwrap_or(0),
            Self::Any(predicates) => {
                predicates.iter().map(|predicate| predicate.get_max_matches(dictionaries)).sum()
            }
        }
    }
}
