//! Partition filters as trees. The index evaluates them, and the Hive 4 bridge rewrites them.

mod parser;
mod printer;

use std::borrow::Cow;

/// The terms of `And` and `Or` are in no particular order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter<'a> {
    And(Vec<Filter<'a>>),
    Or(Vec<Filter<'a>>),
    Compare(Comparison<'a>),
}

/// A comparison, normalized to have the key on the left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison<'a> {
    pub key: &'a str,
    pub operator: Operator,
    pub literal: Literal<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Like,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal<'a> {
    Integer(i64),
    /// Everything between the quotes: HMS does not remove backslashes.
    Text(Cow<'a, str>),
    /// An unquoted, valid `yyyy-mm-dd`.
    Date(&'a str),
}

impl<'a> Filter<'a> {
    pub fn compare(key: &'a str, operator: Operator, literal: Literal<'a>) -> Self {
        Self::Compare(Comparison { key, operator, literal })
    }

    /// Returns the first result that is not `None`.
    pub fn find_map<'s, T>(&'s self, map: &impl Fn(&'s Comparison<'a>) -> Option<T>) -> Option<T> {
        match self {
            Self::And(terms) | Self::Or(terms) => terms.iter().find_map(|term| term.find_map(map)),
            Self::Compare(comparison) => map(comparison),
        }
    }

    pub fn has_comparison(&self, predicate: &impl Fn(&Comparison<'a>) -> bool) -> bool {
        self.find_map(&|comparison| predicate(comparison).then_some(())).is_some()
    }
}

impl Literal<'_> {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Integer(_) => None,
            Self::Text(text) => Some(text),
            Self::Date(text) => Some(text),
        }
    }
}

/// Parses a date that every version and database interprets identically, as the number `yyyymmdd`.
pub fn parse_canonical_date(text: &str) -> Option<i64> {
    let bytes: [u8; 10] = text.as_bytes().try_into().ok()?;
    let is_well_formed = (0..10).all(|offset| {
        if offset == 4 || offset == 7 {
            bytes[offset] == b'-'
        } else {
            bytes[offset].is_ascii_digit()
        }
    });
    let date: jiff::civil::Date = is_well_formed.then(|| text.parse().ok())??;
    // Java's calendar lacks ten days of 1582, and has no year 0.
    let number =
        i64::from(date.year()) * 10_000 + i64::from(date.month()) * 100 + i64::from(date.day());
    (date.year() != 0 && !(15_821_005..=15_821_014).contains(&number)).then_some(number)
}
