//! Translates the filter of a positional call, so that Hive 4 selects what Hive 3 would.

use super::comparison::{has_inexact_comparison, rewrite_comparisons};
use super::pattern::{
    OLD_WILDCARD, get_old_pattern, get_pattern, require_direct_sql, rewrite_patterns,
};
use crate::hms::filter::{Comparison, Filter, parse_canonical_date};
use crate::hms::{Class, Dialect, KeyType, Method, PartitionKey, SelectorField, Subject};
use crate::thrift::{Message, Value};

/// Why a filter has no exact translation.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("the filter's syntax is invalid or unsupported")]
    Syntax,
    #[error("the pattern {0:?} is ambiguous: its wildcards depend on the client")]
    AmbiguousPattern(String),
    #[error("the literal {literal:?} for the date key {key} is not a valid yyyy-mm-dd")]
    DateLiteral { key: String, literal: String },
    #[error(
        "the translation depends on the types of the partition keys, and HMS did not return the table"
    )]
    UnknownKeyTypes,
}

/// Returns `call` with its Hive 3 `LIKE` patterns rewritten as SQL patterns, or `None` if it has
/// none. The rewrite is not idempotent.
///
/// The proxy has already rejected the calls for which `parse_if_old_pattern` fails.
pub fn rewrite_like_patterns(call: &Message, dialect: Dialect) -> Option<Message> {
    let mut parsed = (dialect == Dialect::Hive4)
        .then(|| FilterCall::parse_if_old_pattern(call).ok().flatten())??;
    rewrite_patterns(&mut parsed.filter);
    parsed.encode(dialect).ok()
}

/// A positional call with its parsed filter.
pub struct FilterCall<'a> {
    call: &'a Message,
    field: i16,
    text: &'a str,
    filter: Filter<'a>,
}

impl<'a> FilterCall<'a> {
    /// Returns `None` if the call has no filter, or uses a method that only Hive 4 has.
    pub fn parse(call: &'a Message) -> Result<Option<Self>, FilterError> {
        let Some((field, bytes)) = find_filter(call) else { return Ok(None) };
        let text = str::from_utf8(bytes).map_err(|_| FilterError::Syntax)?;
        let filter = Filter::parse_any_dialect(text).ok_or(FilterError::Syntax)?;
        // Spark escapes nothing, so to Spark this is a backslash and a wildcard.
        let is_ambiguous = |pattern: &&str| pattern.ends_with(r"\.*");
        match filter.find_map(&|comparison| get_pattern(comparison).filter(is_ambiguous)) {
            Some(pattern) => Err(FilterError::AmbiguousPattern(pattern.into())),
            None => Ok(Some(Self { call, field, text, filter })),
        }
    }

    /// Only an older client writes `.*` in a pattern, whatever calls it has made.
    pub fn parse_if_old_pattern(call: &'a Message) -> Result<Option<Self>, FilterError> {
        let may_have_old_pattern = find_filter(call).is_some_and(|(_, bytes)| {
            let text = String::from_utf8_lossy(bytes);
            text.contains(OLD_WILDCARD) && text.to_ascii_lowercase().contains("like")
        });
        let parsed = if may_have_old_pattern { Self::parse(call)? } else { None };
        Ok(parsed.filter(|parsed| {
            parsed.filter.has_comparison(&|comparison| get_old_pattern(comparison).is_some())
        }))
    }

    /// Fails for a pattern without `.*` that Hive 3 and Hive 4 interpret differently.
    pub fn check_patterns_are_old(&self) -> Result<(), FilterError> {
        let is_ambiguous = |pattern: &&str| {
            !pattern.contains(OLD_WILDCARD) && pattern.contains(['.', '_', '%', '\\'])
        };
        match self.filter.find_map(&|comparison| get_pattern(comparison).filter(is_ambiguous)) {
            Some(pattern) => Err(FilterError::AmbiguousPattern(pattern.into())),
            None => Ok(()),
        }
    }

    /// Whether `translate` must know which keys are dates.
    pub fn needs_key_types(&self) -> bool {
        let has_like = self.find_like_key().is_some();
        self.filter.has_comparison(&|comparison| {
            get_date_literal(comparison)
                .is_some_and(|literal| has_like || parse_canonical_date(literal).is_none())
        })
    }

    /// Returns the call with backticks around keys such as `date`, if `dialect` needs any.
    pub fn quote_keywords(&self, dialect: Dialect) -> Option<Message> {
        let needs_backticks =
            self.filter.has_keyword_key(dialect) && Filter::parse(self.text, dialect).is_none();
        needs_backticks.then(|| self.encode(dialect).ok())?
    }

    /// Returns the call with comparisons that every version evaluates as Hive 3 evaluates the
    /// original ones, or `None` if it needs no change. `oldest_dialect` is the oldest version that
    /// may receive the call. Patterns depend on the member, so `rewrite_like_patterns` handles
    /// them.
    pub fn translate(
        mut self,
        oldest_dialect: Dialect,
        keys: Option<&[PartitionKey]>,
    ) -> Result<Option<Message>, FilterError> {
        let mut guard_key = None;
        if self.needs_key_types() {
            let has_date_key =
                self.require_canonical_dates(keys.ok_or(FilterError::UnknownKeyTypes)?)?;
            // JDO compares dates as text. Hive 3 fails such a filter on every database.
            guard_key = self.find_like_key().filter(|_| has_date_key);
        }
        if guard_key.is_none()
            && !has_inexact_comparison(&self.filter)
            && !self.filter.has_keyword_key(oldest_dialect)
        {
            return Ok(None);
        }
        self.filter = rewrite_comparisons(self.filter);
        if let Some(key) = guard_key {
            self.filter = require_direct_sql(self.filter, key);
        }
        self.encode(oldest_dialect).map(Some)
    }

    /// Returns whether the filter compares a date key. Hive 3 parses `2024-1-5` as a date, and
    /// Hive 4 compares it as text.
    fn require_canonical_dates(&self, keys: &[PartitionKey]) -> Result<bool, FilterError> {
        let is_date_key = |comparison: &Comparison<'_>| {
            let is_named = |key: &PartitionKey| key.name.eq_ignore_ascii_case(comparison.key);
            keys.iter().any(|key| key.kind == KeyType::Date && is_named(key))
        };
        let error = self.filter.find_map(&|comparison| {
            let literal = get_date_literal(comparison).filter(|_| is_date_key(comparison))?;
            parse_canonical_date(literal).is_none().then(|| FilterError::DateLiteral {
                key: comparison.key.into(),
                literal: literal.into(),
            })
        });
        error.map_or_else(|| Ok(self.filter.has_comparison(&is_date_key)), Err)
    }

    fn find_like_key(&self) -> Option<&'a str> {
        self.filter.find_map(&|comparison| get_pattern(comparison).map(|_| comparison.key))
    }

    fn encode(&self, dialect: Dialect) -> Result<Message, FilterError> {
        let mut arguments = Value::decode(self.call.body()).ok_or(FilterError::Syntax)?;
        arguments.set_path(&[self.field], self.filter.to_text(dialect));
        Ok(self.call.with_name_and_body(self.call.name(), &arguments))
    }
}

fn find_filter(call: &Message) -> Option<(i16, &[u8])> {
    let class = Method::from_name(call.name())?.class;
    let Class::Read(Subject::Partitions(ids, Some(signature))) = class else { return None };
    let SelectorField::Filter(field) = signature.selector_field else { return None };
    let bytes = call.body().field(field).filter(|_| ids.struct_path.is_empty())?.as_bytes()?;
    (!bytes.is_empty()).then_some((field, bytes))
}

/// Returns the literal if it starts with three numbers, which Hive 3 would try to parse as a date.
fn get_date_literal<'s>(comparison: &'s Comparison<'_>) -> Option<&'s str> {
    let text = comparison.literal.as_text().filter(|_| get_pattern(comparison).is_none())?;
    let parts = text.trim_start_matches([' ', '+', '-']).splitn(3, '-');
    let numbers = parts.filter(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    (numbers.count() == 3).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record;
    use crate::thrift::Encoding;

    /// Returns the filter that a Hive 4 member receives when an older client sends `filter`.
    fn translate(filter: &str) -> Result<String, FilterError> {
        let keys = [("d", KeyType::Date), ("s", KeyType::Text)]
            .map(|(name, kind)| PartitionKey { name: name.into(), kind });
        let call =
            Message::new_call(Encoding::ALL[0], "get_partitions_by_filter", &record! { 3: filter });
        let parsed = FilterCall::parse(&call)?.unwrap();
        parsed.check_patterns_are_old()?;
        let call = parsed.translate(Dialect::Hive4, Some(&keys))?.unwrap_or(call.clone());
        let call = rewrite_like_patterns(&call, Dialect::Hive4).unwrap_or(call);
        Ok(call.body().field(3).unwrap().as_str().unwrap().into())
    }

    #[test]
    fn rewrites_filters_that_hive_4_evaluates_differently() {
        for (filter, expected) in [
            ("(n) in (2, 7, 1)", "n >= 1 and n <= 2 or n >= 7 and n <= 7"),
            ("(n) not in (1, 2) and s = 'a'", r#"s = "a" and (n < 1 or n > 2)"#),
            ("(s) not in ('a_b')", r#"s < "a_b" or s > "a_b""#),
            ("(-1=n)or date > 1", "`date` > 1 or n >= -1 and n <= -1"),
            ("d = '2024-01-05'", r#"d >= "2024-01-05" and d <= "2024-01-05""#),
            (r"s LIKE'.*a.b_%\.' or s = '.*'", r#"s like "%a_b\_\%\." or s >= ".*" and s <= ".*""#),
            (r#"s like "a\b.*""#, r#"s like "a\\b%" or s = "" and s != """#),
            (
                "s like 'a.*' and d > '2024-01-05'",
                r#"s like "a%" and d > "2024-01-05" or s = "" and s != """#,
            ),
        ] {
            assert_eq!(translate(filter).as_deref(), Ok(expected), "{filter}");
        }
    }

    #[test]
    fn leaves_exact_filters_unchanged() {
        for filter in ["(s) in ('a_b','n = 1') AND n>1", r#"s = "like '.*'""#, "s > '2024-1-5'"] {
            assert_eq!(translate(filter).as_deref(), Ok(filter));
        }
    }

    #[test]
    fn rejects_filters_without_an_exact_translation() {
        for filter in [
            "n = 1 trailing",
            "t = 2024-01-01 10:00:00",
            r#"s = "a\" or s = "b\""#,
            r#"s like "a\.*""#,
            "s like 'a%'",
            "d > '2024-1-5'",
            "d < '+10000-01-01'",
        ] {
            assert!(translate(filter).is_err(), "{filter}");
        }
    }
}
