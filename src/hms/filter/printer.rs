//! Prints a filter tree as text that HMS parses to the same meaning.

use std::fmt::Write;

use super::parser::{Grammar, find_unescaped};
use super::{Comparison, Filter, Literal, Operator};
use crate::hms::Dialect;

/// HMS and its database recurse once for each term of a chain, so longer chains are grouped.
const MAX_CHAIN_LENGTH: usize = 32;

impl Filter<'_> {
    /// `dialect` is the oldest version that must parse the text.
    pub fn to_text(&self, dialect: Dialect) -> String {
        // Only Hive 4 parses backticks, so older versions get none that can be avoided.
        let grammar = if dialect == Dialect::Hive4 { Grammar::Hive4 } else { Grammar::Union };
        let mut printer = Printer { text: String::new(), grammar };
        printer.print_filter(self, false);
        printer.text
    }

    /// Whether `dialect` needs backticks around a key that older versions parse without them.
    pub fn has_keyword_key(&self, dialect: Dialect) -> bool {
        dialect == Dialect::Hive4
            && self.has_comparison(&|comparison| !Grammar::Hive4.is_identifier(comparison.key))
    }
}

struct Printer {
    text: String,
    grammar: Grammar,
}

impl Printer {
    fn print_filter(&mut self, filter: &Filter<'_>, is_conjunct: bool) {
        match filter {
            Filter::And(terms) => self.print_chain(terms, true),
            Filter::Or(terms) if is_conjunct => self.print_group(terms, false),
            Filter::Or(terms) => self.print_chain(terms, false),
            Filter::Compare(comparison) => self.print_comparison(comparison),
        }
    }

    fn print_group(&mut self, terms: &[Filter<'_>], is_conjunction: bool) {
        self.text.push('(');
        self.print_chain(terms, is_conjunction);
        self.text.push(')');
    }

    fn print_chain(&mut self, terms: &[Filter<'_>], is_conjunction: bool) {
        for (index, group) in terms.chunks(terms.len().div_ceil(MAX_CHAIN_LENGTH)).enumerate() {
            if index > 0 {
                self.text.push_str(if is_conjunction { " and " } else { " or " });
            }
            match group {
                [term] => self.print_filter(term, is_conjunction),
                _ => self.print_group(group, is_conjunction),
            }
        }
    }

    fn print_comparison(&mut self, Comparison { key, operator, literal }: &Comparison<'_>) {
        let backtick = if self.grammar.is_identifier(key) { "" } else { "`" };
        let operator = match operator {
            Operator::Equal => " = ",
            Operator::NotEqual => " != ",
            Operator::Less => " < ",
            Operator::LessOrEqual => " <= ",
            Operator::Greater => " > ",
            Operator::GreaterOrEqual => " >= ",
            Operator::Like => " like ",
        };
        self.text.extend([backtick, key, backtick, operator]);
        match literal {
            Literal::Integer(number) => {
                write!(self.text, "{number}").expect("writing to a string cannot fail");
            }
            Literal::Date(date) => self.text.push_str(date),
            Literal::Text(text) => {
                let quote = if find_unescaped(text, b'"').is_some() { "'" } else { "\"" };
                self.text.extend([quote, text, quote]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reprint(text: &str, dialect: Dialect) -> String {
        Filter::parse_any_dialect(text).unwrap().to_text(dialect)
    }

    #[test]
    fn preserves_precedence_and_literals() {
        let text = r#"(a = 'x"y' or b < -1) and c like "it's\".*" or d >= 2024-01-31"#;
        assert_eq!(reprint(text, Dialect::Hive4), text);
    }

    #[test]
    fn quotes_keywords_only_for_hive_4() {
        let text = "date = 1 and IS = 2 and 1st = 3";
        assert_eq!(reprint(text, Dialect::Hive3), text);
        assert_eq!(reprint(text, Dialect::Hive4), "`date` = 1 and `IS` = 2 and 1st = 3");
    }

    #[test]
    fn groups_long_chains() {
        let text = vec!["a = 1"; 5000].join(" or ");
        let grouped = reprint(&text, Dialect::Hive4);
        assert!(
            grouped.split(['(', ')']).all(|chain| chain.matches(" or ").count() < MAX_CHAIN_LENGTH)
        );
        assert_eq!(Filter::parse_any_dialect(&grouped), Filter::parse_any_dialect(&text));
    }
}
