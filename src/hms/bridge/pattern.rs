//! Rewrites Hive 3's `LIKE` patterns, in which only `.*`, `.` and `\.` are special, as SQL's.

use crate::hms::filter::{Comparison, Filter, Literal, Operator};

pub(super) const OLD_WILDCARD: &str = ".*";

pub(super) fn get_pattern<'s>(comparison: &'s Comparison<'_>) -> Option<&'s str> {
    comparison.literal.as_text().filter(|_| comparison.operator == Operator::Like)
}

pub(super) fn get_old_pattern<'s>(comparison: &'s Comparison<'_>) -> Option<&'s str> {
    get_pattern(comparison).filter(|pattern| pattern.contains(OLD_WILDCARD))
}

pub(super) fn rewrite_patterns(filter: &mut Filter<'_>) {
    let comparison = match filter {
        Filter::And(terms) | Filter::Or(terms) => {
            return terms.iter_mut().for_each(rewrite_patterns);
        }
        Filter::Compare(comparison) => comparison,
    };
    let Some(old_pattern) = get_old_pattern(comparison) else { return };
    let pattern = convert_pattern(old_pattern);
    // JDO reads an escaped backslash as two, and this prefix as a flag.
    let needs_direct_sql = pattern.contains(r"\\") || pattern.starts_with("(?i)");
    comparison.literal = Literal::Text(pattern.into());
    if needs_direct_sql {
        let key = comparison.key;
        *filter = require_direct_sql(filter.clone(), key);
    }
}

/// Makes HMS throw a `MetaException` instead of falling back to JDO, as Hive 4 does for `LIKE` on
/// MySQL. The added term is false in SQL, and JDO rejects its empty literal.
pub(super) fn require_direct_sql<'a>(filter: Filter<'a>, text_key: &'a str) -> Filter<'a> {
    let contradiction = [Operator::Equal, Operator::NotEqual]
        .map(|operator| Filter::compare(text_key, operator, Literal::Text("".into())));
    Filter::Or(vec![filter, Filter::And(contradiction.into())])
}

fn convert_pattern(old_pattern: &str) -> String {
    let (mut sql, mut chars) = (String::new(), old_pattern.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '.' if chars.next_if_eq(&'*').is_some() => sql.push('%'),
            '.' => sql.push('_'),
            '%' | '_' => sql.extend(['\\', c]),
            '\\' => match chars.next() {
                // It stays escaped, because a dot is still a wildcard to JDO.
                Some('.') => sql.push_str(r"\."),
                // The backslash is literal. A second escape keeps a quote from ending the string.
                Some(next @ ('\\' | '"' | '\'' | '%' | '_')) => {
                    sql.extend(['\\', '\\', '\\', next]);
                }
                next => sql.extend(['\\', '\\'].into_iter().chain(next)),
            },
            _ => sql.push(c),
        }
    }
    sql
}
