//! The partition filter grammar. It accepts only what the given version parses the same way.

use std::mem::{discriminant, replace, swap, take};

use super::{Filter, Literal, Operator, parse_canonical_date};
use crate::hms::Dialect;

/// Spark opens one parenthesis for each `or` of a chain.
const MAX_OPEN_PARENTHESES: usize = 10_000;
/// Bounds the recursion over a parsed tree, in which only alternating `and` and `or` nest.
const MAX_TREE_HEIGHT: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grammar {
    /// Hive 2 has the same grammar.
    Hive3,
    Hive4,
    /// Accepts what either version accepts.
    Union,
}

impl Grammar {
    /// Whether `word` is a key without backticks.
    pub fn is_identifier(self, word: &str) -> bool {
        const KEYWORDS: [&str; 8] =
            ["and", "or", "not", "like", "between", "in", "const", "struct"];
        const HIVE4_KEYWORDS: [&str; 5] = ["date", "timestamp", "is", "true", "false"];
        let equals_word = |keyword: &str| word.eq_ignore_ascii_case(keyword);
        let is_reserved = KEYWORDS.into_iter().any(equals_word)
            || self == Self::Hive4 && HIVE4_KEYWORDS.into_iter().any(equals_word)
            || self == Self::Hive3 && word.starts_with('_');
        !is_reserved
            && word.chars().all(is_word_char)
            && word.contains(|c: char| !c.is_ascii_digit())
    }
}

impl<'a> Filter<'a> {
    pub fn parse(text: &'a str, dialect: Dialect) -> Option<Self> {
        let grammar = if dialect == Dialect::Hive4 { Grammar::Hive4 } else { Grammar::Hive3 };
        Parser { rest: text, grammar }.parse_filter()
    }

    /// For a client whose version is not known.
    pub fn parse_any_dialect(text: &'a str) -> Option<Self> {
        Parser { rest: text, grammar: Grammar::Union }.parse_filter()
    }
}

/// A tree and an upper bound of its height.
type Subtree<'a> = (Filter<'a>, usize);

/// The terms of one `and` or `or`. Nested chains of the same operator are flattened into it.
#[derive(Default)]
struct Chain<'a, const IS_CONJUNCTION: bool> {
    terms: Vec<Filter<'a>>,
    term_height: usize,
}

impl<'a, const IS_CONJUNCTION: bool> Chain<'a, IS_CONJUNCTION> {
    fn push(&mut self, (term, height): Subtree<'a>) {
        match (term, IS_CONJUNCTION) {
            (Filter::And(mut terms), true) | (Filter::Or(mut terms), false) => {
                // Moving the shorter list keeps right-nested chains from taking quadratic time.
                if terms.len() > self.terms.len() {
                    swap(&mut terms, &mut self.terms);
                }
                self.terms.append(&mut terms);
                self.term_height = self.term_height.max(height - 1);
            }
            (term, _) => {
                self.terms.push(term);
                self.term_height = self.term_height.max(height);
            }
        }
    }

    fn finish(self) -> Option<Subtree<'a>> {
        let height = self.term_height + usize::from(self.terms.len() > 1);
        let filter = join_terms(self.terms, if IS_CONJUNCTION { Filter::And } else { Filter::Or });
        (height <= MAX_TREE_HEIGHT).then_some((filter, height))
    }
}

/// The terms parsed so far inside one pair of parentheses.
#[derive(Default)]
struct Group<'a> {
    disjunction: Chain<'a, false>,
    conjunction: Chain<'a, true>,
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    rest: &'a str,
    grammar: Grammar,
}

impl<'a> Parser<'a> {
    /// Iterates instead of recursing, because the client controls the nesting depth.
    fn parse_filter(mut self) -> Option<Filter<'a>> {
        /// The height of the tallest condition, `(struct(..)) in (..)`.
        const CONDITION_HEIGHT: usize = 2;
        let (mut group, mut outer_groups) = (Group::default(), Vec::new());
        loop {
            let condition = if self.consume_symbol("(").is_none() {
                self.parse_condition()?
            } else if let Some(membership) = self.try_parse(Self::parse_membership) {
                membership
            } else {
                outer_groups.push(take(&mut group));
                (outer_groups.len() <= MAX_OPEN_PARENTHESES).then_some(())?;
                continue;
            };
            let mut term = (condition, CONDITION_HEIGHT);
            loop {
                group.conjunction.push(term);
                if self.consume_keyword("and").is_some() {
                    break;
                }
                group.disjunction.push(take(&mut group.conjunction).finish()?);
                if self.consume_keyword("or").is_some() {
                    break;
                }
                let Some(outer_group) = outer_groups.pop() else {
                    self.skip_space();
                    return Some(group.disjunction.finish().filter(|_| self.rest.is_empty())?.0);
                };
                self.consume_symbol(")")?;
                term = replace(&mut group, outer_group).disjunction.finish()?;
            }
        }
    }

    fn parse_condition(&mut self) -> Option<Filter<'a>> {
        if let Some(literal) = self.try_parse(Self::parse_literal) {
            let operator = self.parse_operator()?.swap_operands()?;
            return Some(Filter::compare(self.parse_key()?, operator, literal));
        }
        let key = self.parse_key()?;
        if let Some(operator) = self.parse_operator() {
            return Some(Filter::compare(key, operator, self.parse_literal()?));
        }
        let is_negated = self.consume_keyword("not").is_some();
        self.consume_keyword("between")?;
        let (low, (), high) =
            (self.parse_literal()?, self.consume_keyword("and")?, self.parse_literal()?);
        let [low, high] = Some([low, high]).filter(|bounds| self.allows_literal_mix(bounds))?;
        Some(match is_negated {
            false => Filter::And(vec![
                Filter::compare(key, Operator::GreaterOrEqual, low),
                Filter::compare(key, Operator::LessOrEqual, high),
            ]),
            true => Filter::Or(vec![
                Filter::compare(key, Operator::Less, low),
                Filter::compare(key, Operator::Greater, high),
            ]),
        })
    }

    /// Parses `(key) in (..)` or `(struct(keys)) in (const struct(..), ..)`, after the first `(`.
    fn parse_membership(&mut self) -> Option<Filter<'a>> {
        let is_struct = self.consume_keyword("struct").is_some();
        let keys = if is_struct {
            self.parse_parenthesized(Self::parse_bare_key)?
        } else {
            vec![self.parse_key()?]
        };
        self.consume_symbol(")")?;
        let is_negated = self.consume_keyword("not").is_some();
        self.consume_keyword("in")?;
        let rows = if is_struct {
            let rows = self.parse_parenthesized(|parser| {
                (parser.consume_keyword("const").is_some() || parser.has_hive4_syntax())
                    .then(|| parser.consume_keyword("struct"))??;
                parser
                    .parse_parenthesized(Self::parse_literal)
                    .filter(|row| row.len() == keys.len())
            })?;
            (self.grammar != Grammar::Hive4 || rows.len() == 2).then_some(rows)?
        } else {
            let literals = self
                .parse_parenthesized(Self::parse_literal)
                .filter(|literals| self.allows_literal_mix(literals))?;
            literals.into_iter().map(|literal| vec![literal]).collect()
        };
        let (operator, inner, outer): (_, Join<'a>, Join<'a>) = match is_negated {
            false => (Operator::Equal, Filter::And, Filter::Or),
            true => (Operator::NotEqual, Filter::Or, Filter::And),
        };
        let build_row_filter = |row: Vec<_>| {
            join_terms(
                keys.iter()
                    .zip(row)
                    .map(|(key, literal)| Filter::compare(key, operator, literal))
                    .collect(),
                inner,
            )
        };
        Some(join_terms(rows.into_iter().map(build_row_filter).collect(), outer))
    }

    fn has_hive4_syntax(&self) -> bool {
        self.grammar != Grammar::Hive3
    }

    /// Before Hive 4, the literals of one condition are all written the same way.
    fn allows_literal_mix(&self, literals: &[Literal<'_>]) -> bool {
        self.has_hive4_syntax()
            || literals.windows(2).all(|pair| discriminant(&pair[0]) == discriminant(&pair[1]))
    }

    fn parse_key(&mut self) -> Option<&'a str> {
        if self.has_hive4_syntax() && self.consume_symbol("`").is_some() {
            let (key, rest) = self.rest.split_once('`')?;
            self.rest = rest;
            return Some(key);
        }
        self.parse_bare_key()
    }

    /// Inside `struct(..)`, Hive 4 treats backticks as part of the name.
    fn parse_bare_key(&mut self) -> Option<&'a str> {
        Some(self.take_word()).filter(|word| self.grammar.is_identifier(word))
    }

    fn parse_operator(&mut self) -> Option<Operator> {
        use Operator::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, Like, NotEqual};
        if self.has_hive4_syntax() && self.consume_symbol("==").is_some() {
            return Some(Equal);
        }
        [
            ("=", Equal),
            ("!=", NotEqual),
            ("<>", NotEqual),
            ("<=", LessOrEqual),
            (">=", GreaterOrEqual),
            ("<", Less),
            (">", Greater),
        ]
        .into_iter()
        .find_map(|(symbol, operator)| self.consume_symbol(symbol).map(|()| operator))
        .or_else(|| self.consume_keyword("like").map(|()| Like))
    }

    fn parse_literal(&mut self) -> Option<Literal<'a>> {
        let to_date = |text| parse_canonical_date(text).map(|_| Literal::Date(text));
        if self.has_hive4_syntax() && self.consume_keyword("date").is_some() {
            return to_date(self.parse_quoted()?);
        }
        if let Some(text) = self.try_parse(Self::parse_quoted) {
            return Some(Literal::Text(text.into()));
        }
        let token = self.take_while(|c| is_word_char(c) || c == '-');
        token.parse().ok().map(Literal::Integer).or_else(|| to_date(token))
    }

    fn parse_quoted(&mut self) -> Option<&'a str> {
        self.skip_space();
        let quote = self.rest.bytes().next().filter(|byte| matches!(byte, b'"' | b'\''))?;
        let (text, rest) = self.rest[1..].split_at(find_unescaped(&self.rest[1..], quote)?);
        self.rest = &rest[1..];
        Some(text)
    }

    fn parse_parenthesized<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        self.consume_symbol("(")?;
        let items = self.parse_separated(|parser| parser.consume_symbol(","), item)?;
        self.consume_symbol(")")?;
        Some(items)
    }

    fn parse_separated<T>(
        &mut self,
        separator: impl Fn(&mut Self) -> Option<()>,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while separator(self).is_some() {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Consumes nothing unless `parse` succeeds.
    fn try_parse<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut lookahead = *self;
        let parsed = parse(&mut lookahead)?;
        *self = lookahead;
        Some(parsed)
    }

    fn consume_keyword(&mut self, keyword: &str) -> Option<()> {
        self.try_parse(|parser| parser.take_word().eq_ignore_ascii_case(keyword).then_some(()))
    }

    fn consume_symbol(&mut self, symbol: &str) -> Option<()> {
        self.skip_space();
        self.rest = self.rest.strip_prefix(symbol)?;
        Some(())
    }

    fn take_word(&mut self) -> &'a str {
        self.take_while(is_word_char)
    }

    fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        self.skip_space();
        let (token, rest) =
            self.rest.split_at(self.rest.find(|c| !accept(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        token
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n']);
    }
}

impl Operator {
    /// Returns the equivalent operator for swapped operands.
    fn swap_operands(self) -> Option<Self> {
        Some(match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
            Self::Like => return None,
        })
    }
}

type Join<'a> = fn(Vec<Filter<'a>>) -> Filter<'a>;

fn join_terms<'a>(mut terms: Vec<Filter<'a>>, combine: Join<'a>) -> Filter<'a> {
    if terms.len() == 1 { terms.remove(0) } else { combine(terms) }
}

/// Returns the offset of the first `quote` that is not escaped by a backslash.
pub(super) fn find_unescaped(text: &str, quote: u8) -> Option<usize> {
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        let is_match = byte == quote && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_match
    })
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;
    use Dialect::{Hive3, Hive4};

    #[test]
    fn alternative_syntax_parses_to_simple_comparisons() {
        for (alternative, simple) in [
            ("5 < n", "n > 5"),
            ("n NOT BETWEEN 1 AND 2", "n < 1 or n > 2"),
            ("(c) not in ('a', \"b\")", "c != 'a' and c <> 'b'"),
            (
                "(struct(a, b)) in (const struct(1, 'x'), const struct(2, 'y'))",
                "a=1 and b='x' or a=2 and b='y'",
            ),
            ("((a = -1))", "a = -01"),
            ("((a = 1 or a = 2) or (a = 3))", "(a) in (1, 2, 3)"),
        ] {
            let expected = Filter::parse(simple, Hive3).unwrap();
            assert_eq!(Filter::parse(alternative, Hive3), Some(expected), "{alternative}");
        }
    }

    #[test]
    fn keywords_and_operators_depend_on_the_dialect() {
        for text in ["a == 1", "`date` = 1", "d = date '2024-01-31'", "_a = 1"] {
            assert!(
                Filter::parse(text, Hive4).is_some() && Filter::parse(text, Hive3).is_none(),
                "{text}"
            );
        }
        assert!(
            Filter::parse("date = 1", Hive3).is_some()
                && Filter::parse("date = 1", Hive4).is_none()
        );
    }

    #[test]
    fn invalid_or_ambiguous_text_is_not_parsed() {
        let nested = format!("{}a = 1{}", "(".repeat(100_000), ")".repeat(100_000));
        let alternating = format!("{}a = 1{}", "a = 1 or a = 2 and (".repeat(200), ")".repeat(200));
        for text in [
            " ",
            "a = 1 b",
            "n in (1)",
            "a = 1x",
            "a = 2024-02-30",
            r"a = 'x\'",
            "(a = 1",
            "a = 1)",
            "a <=> 1",
            &nested,
            &alternating,
        ] {
            assert_eq!(Filter::parse(text, Hive4), None, "{text:.20}");
        }
    }
}
