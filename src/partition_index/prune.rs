//! Selects the partitions of a read, if HMS provably selects the same ones.

use std::ops::Range;

use super::key_dictionary::KeyDictionary;
use super::pattern::{Pattern, Wildcards};
use super::ranges::{Codes, Predicate};
use super::{PartitionNames, Selection, UnsupportedReason};
use crate::hms::filter::{Comparison, Filter, Literal, Operator, parse_canonical_date};
use crate::hms::partition_name::{self, DEFAULT_VALUE, escape};
use crate::hms::{Dialect, KeyType, PartitionKey, Selector, ServerProfile};

impl PartitionNames {
    pub fn select(
        &self,
        selector: &Selector<'_>,
        profile: &ServerProfile,
    ) -> Result<Selection, UnsupportedReason> {
        let find_position =
            |name: &str| self.get_position(name.as_bytes()).ok_or(UnsupportedReason::NotFound);
        let mut positions = match selector {
            Selector::All => return Ok(Selection::First(self.count())),
            Selector::Spec(values) if values.len() > self.keys().len() => {
                return Err(UnsupportedReason::KeyType);
            }
            Selector::Spec(values) if values.iter().all(|value| value.is_empty()) => {
                return Ok(Selection::First(self.count()));
            }
            Selector::Spec(values) => Pruner::new(self, profile)?.select_by_spec(values)?,
            Selector::Filter(_) if !profile.has_standard_filters => {
                return Err(UnsupportedReason::Evaluator);
            }
            Selector::Filter(text) => Pruner::new(self, profile)?.select_by_filter(text)?,
            Selector::Names(names) => {
                names.iter().map(|name| find_position(name)).collect::<Result<_, _>>()?
            }
            Selector::Values(values) => {
                let name = partition_name::compose(self.keys(), values.iter().copied());
                vec![find_position(&name.ok_or(UnsupportedReason::NotFound)?)?]
            }
        };
        positions.sort_unstable();
        positions.dedup();
        Ok(Selection::Positions(positions))
    }
}

struct Pruner<'a> {
    keys: &'a [PartitionKey],
    dictionaries: &'a [KeyDictionary],
    dialect: Dialect,
    /// HMS may evaluate the whole filter through its ORM, which tests equality on a substring of
    /// the name and compares dates as text. One `LIKE` causes that, on Hive 4 only with MySQL.
    /// Before Hive 4, so does one unquoted date on a text key.
    uses_orm: bool,
    /// The number of values and partitions that may still be visited.
    budget: usize,
}

impl<'a> Pruner<'a> {
    fn new(names: &'a PartitionNames, profile: &ServerProfile) -> Result<Self, UnsupportedReason> {
        let keys = names.keys();
        // HMS puts key names into patterns unescaped.
        let is_ambiguous = |a: &PartitionKey, b: &PartitionKey| {
            a.name != b.name && matches_with_underscores(&a.name, &b.name)
        };
        if keys
            .iter()
            .any(|a| a.name.contains(['%', '.']) || keys.iter().any(|b| is_ambiguous(a, b)))
        {
            return Err(UnsupportedReason::Wildcard);
        }
        let budget = 1_000_000 + 16 * names.count() as usize;
        Ok(Self {
            keys,
            dictionaries: names.get_dictionaries()?,
            dialect: profile.dialect,
            uses_orm: false,
            budget,
        })
    }

    fn select_by_filter(mut self, text: &str) -> Result<Vec<u32>, UnsupportedReason> {
        let filter = Filter::parse(text, self.dialect).ok_or(UnsupportedReason::Grammar)?;
        self.uses_orm = filter.has_comparison(&|comparison| {
            let is_text =
                self.find_key(comparison.key).is_ok_and(|key| self.keys[key].kind == KeyType::Text);
            let is_bare_date = matches!(comparison.literal, Literal::Date(_));
            comparison.operator == Operator::Like
                || self.dialect < Dialect::Hive4 && is_text && is_bare_date
        });
        self.compile_filter(&filter)?.list_positions(self.dictionaries, &mut self.budget)
    }

    /// HMS matches a spec as a pattern over names, with no casts. If values are missing, it
    /// appends the wildcard with no separator, so the last value given is a prefix.
    fn select_by_spec(mut self, values: &[&str]) -> Result<Vec<u32>, UnsupportedReason> {
        let mut predicates = Vec::new();
        for (key, value) in values.iter().enumerate().filter(|(_, value)| !value.is_empty()) {
            self.dictionaries[key].require_character_set(value)?;
            let escaped = escape(value);
            let is_prefix = key + 1 == values.len() && values.len() < self.keys.len();
            let codes = match (is_prefix, Pattern::might_have_wildcards(&escaped)) {
                (false, false) => Codes::from_ranges([self.dictionaries[key].locate_text(
                    self.keys[key].kind,
                    value,
                    &mut self.budget,
                )?]),
                // The wildcard could match the separator and extend into the next key.
                (true, true) => return Err(UnsupportedReason::Wildcard),
                _ => {
                    let pattern = Pattern::new(&escaped, Wildcards::None)?;
                    let pattern = if is_prefix { pattern.into_prefix() } else { pattern };
                    self.scan_values(key, |stored| pattern.matches(&escape(stored)))?
                }
            };
            predicates.push(Predicate::OnKey(key, codes));
        }
        Predicate::all(predicates).list_positions(self.dictionaries, &mut self.budget)
    }

    fn compile_filter(&mut self, filter: &Filter<'_>) -> Result<Predicate, UnsupportedReason> {
        let mut compile_all = |terms: &[Filter<'_>]| {
            terms.iter().map(|term| self.compile_filter(term)).collect::<Result<_, _>>()
        };
        Ok(match filter {
            Filter::And(terms) => Predicate::all(compile_all(terms)?),
            Filter::Or(terms) => Predicate::any(compile_all(terms)?),
            Filter::Compare(comparison) => {
                let key = self.find_key(comparison.key)?;
                Predicate::OnKey(key, self.compile_comparison(key, comparison)?)
            }
        })
    }

    fn compile_comparison(
        &mut self,
        key: usize,
        comparison: &Comparison<'_>,
    ) -> Result<Codes, UnsupportedReason> {
        let Comparison { operator, ref literal, .. } = *comparison;
        let (dictionary, kind) = (&self.dictionaries[key], self.keys[key].kind);
        // Before Hive 4, the ORM builds its substring with the key in the filter's letter case.
        if self.uses_orm && self.dialect < Dialect::Hive4 && comparison.key != self.keys[key].name {
            return Err(UnsupportedReason::Evaluator);
        }
        let number = match (kind, literal, literal.as_text()) {
            (KeyType::Text, _, Some(text)) => {
                return self.compile_text_comparison(key, operator, text);
            }
            (KeyType::Integer, &Literal::Integer(number), _) => number,
            (KeyType::Date, _, Some(text)) => {
                parse_canonical_date(text).ok_or(UnsupportedReason::Cast)?
            }
            _ => return Err(UnsupportedReason::KeyType),
        };
        let (equal, non_null_count) = dictionary.locate_number(number)?;
        // To the ORM the default partition is text, not null. It evaluates ranges only on dates,
        // and only in Hive 4.
        let may_select_default = match operator {
            Operator::Equal => false,
            Operator::NotEqual => true,
            _ => kind == KeyType::Date && self.dialect == Dialect::Hive4,
        };
        if self.uses_orm
            && may_select_default
            && (non_null_count as usize) < dictionary.values().len()
        {
            return Err(UnsupportedReason::Evaluator);
        }
        select_codes(equal, non_null_count, operator)
    }

    fn compile_text_comparison(
        &mut self,
        key: usize,
        operator: Operator,
        text: &str,
    ) -> Result<Codes, UnsupportedReason> {
        // Versions and databases disagree on backslashes, except those that escape a wildcard.
        if text.contains('\0') || text.contains('\\') && operator != Operator::Like {
            return Err(UnsupportedReason::Grammar);
        }
        // The default partition's stored value may be empty, which its name does not show.
        if text.is_empty() || text == DEFAULT_VALUE {
            return Err(UnsupportedReason::Cast);
        }
        let dictionary = &self.dictionaries[key];
        dictionary.require_character_set(text)?;
        match operator {
            Operator::Like => {
                let certain =
                    if self.dialect == Dialect::Hive4 { Wildcards::Sql } else { Wildcards::Dots };
                let pattern = Pattern::new(text, certain)?;
                return self.scan_values(key, |stored| match pattern.matches(stored)? {
                    matches if stored == DEFAULT_VALUE && pattern.matches("")? != matches => {
                        Err(UnsupportedReason::Cast)
                    }
                    matches => Ok(matches),
                });
            }
            Operator::Equal if !self.uses_orm => {}
            Operator::NotEqual if !self.uses_orm && self.dialect < Dialect::Hive4 => {}
            Operator::Equal | Operator::NotEqual => self.require_exact_name_match(key, text)?,
            _ if dictionary.has_byte_order_with(text) => {}
            _ => return Err(UnsupportedReason::Collation),
        }
        let equal = dictionary.locate_text(KeyType::Text, text, &mut self.budget)?;
        select_codes(equal, dictionary.values().len() as u32, operator)
    }

    /// HMS also tests `name LIKE '%/key=text/%'`, unescaped. That must match nothing but `text`.
    fn require_exact_name_match(
        &mut self,
        key: usize,
        text: &str,
    ) -> Result<(), UnsupportedReason> {
        let escaped = escape(text);
        if self.keys.len() == 1 || !escaped.contains(['_', '%']) {
            return Ok(());
        }
        // The substring ends with a separator, so it can extend only into a key that is not the
        // last.
        for later_key in key + 1..self.keys.len() - 1 {
            if escaped.contains('_') {
                let separator = format!("/{}=", self.keys[key + 1].name);
                let mut windows = escaped.as_bytes().windows(separator.len());
                if escaped.contains('%')
                    || windows.any(|window| matches_with_underscores(window, &separator))
                {
                    return Err(UnsupportedReason::Wildcard);
                }
            } else if let Some((_, last_segment)) = escaped.rsplit_once('%') {
                let suffix = Pattern::new(&format!("%{last_segment}"), Wildcards::Sql)?;
                self.scan_values(later_key, |stored| match suffix.matches(&escape(stored))? {
                    true => Err(UnsupportedReason::Wildcard),
                    false => Ok(false),
                })?;
            }
        }
        let pattern = Pattern::new(&escaped, Wildcards::None)?;
        self.scan_values(key, |stored| pattern.matches(&escape(stored))).map(drop)
    }

    fn scan_values(
        &mut self,
        key: usize,
        matches: impl Fn(&str) -> Result<bool, UnsupportedReason>,
    ) -> Result<Codes, UnsupportedReason> {
        /// Matching a pattern costs about as much as visiting this many partitions.
        const MATCH_COST: usize = 8;
        let values = self.dictionaries[key].values();
        self.budget = self
            .budget
            .checked_sub(MATCH_COST * values.len())
            .ok_or(UnsupportedReason::Complexity)?;
        let mut codes = Vec::new();
        for (code, value) in (0..).zip(values) {
            if matches(value)? {
                codes.push(code..code + 1);
            }
        }
        Ok(Codes::from_ranges(codes))
    }

    fn find_key(&self, name: &str) -> Result<usize, UnsupportedReason> {
        self.keys
            .iter()
            .position(|key| key.name.eq_ignore_ascii_case(name))
            .ok_or(UnsupportedReason::KeyType)
    }
}

/// Returns the codes below `end` that satisfy `operator` relative to the `equal` codes.
fn select_codes(
    equal: Range<u32>,
    end: u32,
    operator: Operator,
) -> Result<Codes, UnsupportedReason> {
    let (below, above) = (0..equal.start, equal.end..end);
    Ok(match operator {
        Operator::Equal => Codes::from_ranges([equal]),
        Operator::NotEqual => Codes::from_ranges([below, above]),
        Operator::Less => Codes::from_ranges([below]),
        Operator::LessOrEqual => Codes::from_ranges([below, equal]),
        Operator::Greater => Codes::from_ranges([above]),
        Operator::GreaterOrEqual => Codes::from_ranges([equal, above]),
        Operator::Like => return Err(UnsupportedReason::KeyType),
    })
}

fn matches_with_underscores(pattern: impl AsRef<[u8]>, text: &str) -> bool {
    let pattern = pattern.as_ref();
    pattern.len() == text.len()
        && pattern
            .iter()
            .zip(text.bytes())
            .all(|(expected, actual)| *expected == b'_' || expected.eq_ignore_ascii_case(&actual))
}
