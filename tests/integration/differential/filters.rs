//! Generates random filters, with a reference evaluator for those that HMS fails to evaluate.

use std::cmp::Ordering;

use fastrand::Rng;
use metafront::hms::Dialect;
use metafront::hms::partition_name::DEFAULT_VALUE;

use super::random_table::{Key, RandomTable, choose_item};

pub struct Filter {
    pub text: String,
    predicate: Predicate,
}

enum Predicate {
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Compare { key: usize, type_name: &'static str, operator: &'static str, literal: String },
}

impl Filter {
    pub fn generate(
        rng: &mut Rng,
        random_table: &RandomTable,
        dialect: Dialect,
        depth: usize,
    ) -> Self {
        if depth == 0 || rng.u8(..3) == 0 {
            return Self::generate_condition(rng, random_table, dialect);
        }
        let terms =
            (0..rng.usize(2..4)).map(|_| Self::generate(rng, random_table, dialect, depth - 1));
        let (texts, predicates): (Vec<_>, _) =
            terms.map(|term| (term.text, term.predicate)).unzip();
        let (separator, predicate) = if rng.bool() {
            (" and ", Predicate::And(predicates))
        } else {
            (" OR ", Predicate::Or(predicates))
        };
        Self { text: format!("({})", texts.join(separator)), predicate }
    }

    fn generate_condition(rng: &mut Rng, random_table: &RandomTable, dialect: Dialect) -> Self {
        let index = rng.usize(..random_table.keys.len());
        let key = &random_table.keys[index];
        let name = match rng.u8(..20) {
            0 => key.name.to_uppercase(),
            1 => format!("`{}`", key.name),
            _ if key.name == "date" && dialect == Dialect::Hive4 && rng.bool() => "`date`".into(),
            _ => key.name.into(),
        };
        let compare = |key_index: usize, operator, literal: &str| Predicate::Compare {
            key: key_index,
            type_name: random_table.keys[key_index].type_name,
            operator,
            literal: literal.into(),
        };
        let (value_a, value_b) =
            (*choose_item(rng, key.candidate_values), *choose_item(rng, key.candidate_values));
        let (literal_a, literal_b) =
            (format_literal(rng, key, value_a), format_literal(rng, key, value_b));
        let is_negated = rng.bool();
        let (not, equal) = if is_negated { ("not ", "!=") } else { ("", "=") };
        let (any, all): (fn(_) -> _, fn(_) -> _) = if is_negated {
            (Predicate::And, Predicate::Or)
        } else {
            (Predicate::Or, Predicate::And)
        };
        let (text, predicate) = match rng.u8(..16) {
            0 => {
                let (low, high) = if is_negated { ("<", ">") } else { (">=", "<=") };
                (
                    format!("{name} {not}between {literal_a} and {literal_b}"),
                    all(vec![compare(index, low, value_a), compare(index, high, value_b)]),
                )
            }
            1 => (
                format!("({name}) {not}in ({literal_a}, {literal_b})"),
                any(vec![compare(index, equal, value_a), compare(index, equal, value_b)]),
            ),
            2 => {
                let (other_key, other_value) = (
                    &random_table.keys[0],
                    *choose_item(rng, random_table.keys[0].candidate_values),
                );
                let other_literal = format_literal(rng, other_key, other_value);
                let rows = format!(
                    "const struct({literal_a}, {other_literal}), const struct({literal_b}, {other_literal})"
                );
                let row =
                    |value| all(vec![compare(index, equal, value), compare(0, equal, other_value)]);
                (
                    format!("(struct({name}, {})) {not}in ({rows})", other_key.name),
                    any(vec![row(value_a), row(value_b)]),
                )
            }
            3 => {
                let (reversed, operator) =
                    *choose_item(rng, &[("<", ">"), (">=", "<="), ("=", "=")]);
                (format!("{literal_a} {reversed} {name}"), compare(index, operator, value_a))
            }
            4..=6 if key.type_name == "string" => {
                let substring: String =
                    value_a.chars().skip(rng.usize(..2)).take(rng.usize(1..4)).collect();
                let (any_string, any_char) = if (dialect == Dialect::Hive4) == (rng.u8(..5) > 0) {
                    ("%", "_")
                } else {
                    (".*", ".")
                };
                let pattern = format!(
                    "{}{substring}{}",
                    choose_item(rng, &["", "", any_string, any_char]),
                    choose_item(rng, &["", any_string, any_string, any_char])
                );
                (
                    format!("{name} like {}", quote_string(&pattern)),
                    compare(index, "like", &pattern),
                )
            }
            _ => {
                let operator =
                    *choose_item(rng, &["=", "=", "=", "=", "!=", "<>", "<", "<=", ">", ">="]);
                (format!("{name} {operator} {literal_a}"), compare(index, operator, value_a))
            }
        };
        Self { text, predicate }
    }

    /// Returns whether Spark could send this filter to a metastore of `dialect`.
    pub fn is_spark_syntax(&self, dialect: Dialect) -> bool {
        let other_wildcards: &[&str] =
            if dialect == Dialect::Hive4 { &["."] } else { &["%", "\"_", "_\""] };
        let has_uppercase_key = self
            .text
            .split('"')
            .step_by(2)
            .any(|unquoted| unquoted.replace(" OR ", "").contains(char::is_uppercase));
        !has_uppercase_key
            && !["`", "struct", "date '", "like \"\""]
                .iter()
                .chain(other_wildcards)
                .any(|syntax| self.text.contains(syntax))
    }

    pub fn matches(&self, values: &[&str], dialect: Dialect) -> bool {
        self.predicate.matches(values, dialect)
    }
}

fn format_literal(rng: &mut Rng, key: &Key, value: &str) -> String {
    let is_number = key.type_name.ends_with("int") && value != DEFAULT_VALUE;
    let has_date_format = value.len() == 10 && value.as_bytes()[4] == b'-';
    match rng.u8(..40) {
        0 if is_number => quote_string(value),
        _ if is_number => value.trim_start_matches('+').into(),
        1 if has_date_format => format!("date '{value}'"),
        2..8 if has_date_format => value.into(),
        _ => quote_string(value),
    }
}

/// Quotes a string literal as Spark does.
fn quote_string(text: &str) -> String {
    if text.contains('"') { format!("'{text}'") } else { format!("\"{text}\"") }
}

impl Predicate {
    fn matches(&self, values: &[&str], dialect: Dialect) -> bool {
        let (value, type_name, operator, literal) = match self {
            Self::And(terms) => return terms.iter().all(|term| term.matches(values, dialect)),
            Self::Or(terms) => return terms.iter().any(|term| term.matches(values, dialect)),
            Self::Compare { key, type_name, operator, literal } => {
                (values[*key], *type_name, *operator, literal.as_str())
            }
        };
        let order = match type_name {
            "int" | "bigint" | "date" if value == DEFAULT_VALUE => return false,
            "int" | "bigint" => value.parse::<i64>().unwrap().cmp(&literal.parse().unwrap()),
            _ => value.cmp(literal),
        };
        match operator {
            // The bridge preserves Hive 3 semantics for a pattern that contains `.*`.
            "like" if dialect == Dialect::Hive4 && !literal.contains(".*") => {
                matches_like(literal, value, "%", '_')
            }
            "like" => matches_like(literal, value, ".*", '.'),
            "=" => order == Ordering::Equal,
            "!=" | "<>" => order != Ordering::Equal,
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            _ => order.is_ge(),
        }
    }
}

fn matches_like(pattern: &str, text: &str, any_string: &str, any_char: char) -> bool {
    if let Some(rest) = pattern.strip_prefix(any_string) {
        return (0..=text.len())
            .filter_map(|start| text.get(start..))
            .any(|tail| matches_like(rest, tail, any_string, any_char));
    }
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    match (pattern.next(), text.next()) {
        (Some(expected), Some(actual)) => {
            (expected == any_char || expected == actual)
                && matches_like(pattern.as_str(), text.as_str(), any_string, any_char)
        }
        (expected, actual) => expected == actual,
    }
}
