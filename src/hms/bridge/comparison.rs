//! Rewrites `=` and `!=` as ranges.
//!
//! Hive 4 also tests these operators on the partition's name, with an unescaped `LIKE`. That omits
//! `month=01` from `month = 1`, and `axb` from `k != "a_b"`. It evaluates ranges on the value
//! alone.

use crate::hms::filter::{Comparison, Filter, Literal, Operator, parse_canonical_date};
use crate::hms::partition_name::has_wildcard;

pub(super) fn rewrite_comparisons(filter: Filter<'_>) -> Filter<'_> {
    let has_like = filter.has_comparison(&|comparison| comparison.operator == Operator::Like);
    rewrite_term(filter, has_like)
}

/// Whether `rewrite_comparisons` changes the filter.
pub(super) fn has_inexact_comparison(filter: &Filter<'_>) -> bool {
    let has_like = filter.has_comparison(&|comparison| comparison.operator == Operator::Like);
    filter.has_comparison(&|comparison| is_inexact(comparison, has_like))
}

fn is_inexact(comparison: &Comparison<'_>, has_like: bool) -> bool {
    match (comparison.operator, comparison.literal.as_text()) {
        (Operator::NotEqual, _) | (Operator::Equal, None) => true,
        // With a `LIKE`, JDO may evaluate the filter, and it tests only the name.
        (Operator::Equal, Some(text)) => {
            text.is_empty()
                || parse_canonical_date(text).is_some()
                || has_like && has_wildcard(text)
        }
        _ => false,
    }
}

fn rewrite_term(filter: Filter<'_>, has_like: bool) -> Filter<'_> {
    match filter {
        Filter::And(terms) => Filter::And(rewrite_chain(terms, Operator::NotEqual, has_like)),
        Filter::Or(terms) => Filter::Or(rewrite_chain(terms, Operator::Equal, has_like)),
        Filter::Compare(comparison) if is_inexact(&comparison, has_like) => {
            let Comparison { key, operator, literal } = comparison;
            build_range(key, operator, literal.clone(), literal)
        }
        exact => exact,
    }
}

/// Consecutive integers of an `IN` or `NOT IN` list share one range, which keeps the SQL short.
fn rewrite_chain(
    terms: Vec<Filter<'_>>,
    list_operator: Operator,
    has_like: bool,
) -> Vec<Filter<'_>> {
    let (mut integers, mut rewritten) = (Vec::new(), Vec::new());
    for term in terms {
        match term {
            Filter::Compare(Comparison { key, operator, literal: Literal::Integer(number) })
                if operator == list_operator =>
            {
                integers.push((key, number));
            }
            term => rewritten.push(rewrite_term(term, has_like)),
        }
    }
    integers.sort_unstable();
    for run in integers.chunk_by(|a, b| a.0 == b.0 && a.1.abs_diff(b.1) <= 1) {
        let ((key, low), (_, high)) = (run[0], run[run.len() - 1]);
        let [low, high] = [low, high].map(Literal::Integer);
        rewritten.push(build_range(key, list_operator, low, high));
    }
    rewritten
}

/// Selects the values from `low` to `high` for `Equal`, and the others for `NotEqual`.
fn build_range<'a>(
    key: &'a str,
    operator: Operator,
    low: Literal<'a>,
    high: Literal<'a>,
) -> Filter<'a> {
    let compare = |operator, literal| Filter::compare(key, operator, literal);
    match operator {
        Operator::Equal => Filter::And(vec![
            compare(Operator::GreaterOrEqual, low),
            compare(Operator::LessOrEqual, high),
        ]),
        _ => Filter::Or(vec![compare(Operator::Less, low), compare(Operator::Greater, high)]),
    }
}
