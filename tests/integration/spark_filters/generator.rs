//! Random predicates, their filter text as Spark 3.5 to 4.3 writes it, and a reference evaluator.

use std::cmp::Ordering;

use fastrand::Rng;
use metafront::hms::partition_name::DEFAULT_VALUE;

pub struct Key {
    pub name: &'static str,
    pub type_name: &'static str,
    pub stored_values: &'static [&'static str],
}

pub enum Predicate {
    And(Vec<Predicate>),
    Or(Box<Predicate>, Box<Predicate>),
    Compare { key: usize, operator: &'static str, literal: String, is_reversed: bool },
    In { key: usize, literals: Vec<String>, is_negated: bool, is_chain: bool },
    Like { key: usize, text: String, has_prefix: bool, has_suffix: bool },
}

impl Predicate {
    pub fn generate(rng: &mut Rng, keys: &[Key], depth: usize) -> Self {
        let generate_term = |rng: &mut Rng| Self::generate(rng, keys, depth - 1);
        match if depth == 0 { 4 } else { rng.u8(..5) } {
            0 | 1 => Self::And((0..rng.usize(1..3)).map(|_| generate_term(rng)).collect()),
            2 | 3 => Self::Or(generate_term(rng).into(), generate_term(rng).into()),
            _ => Self::generate_condition(rng, keys),
        }
    }

    fn generate_condition(rng: &mut Rng, keys: &[Key]) -> Self {
        let key = rng.usize(..keys.len());
        let literal = generate_literal(rng, &keys[key]);
        match rng.u8(..10) {
            0..4 => Self::In {
                key,
                literals: (0..rng.usize(1..5)).map(|_| generate_literal(rng, &keys[key])).collect(),
                is_negated: rng.bool(),
                is_chain: rng.u8(..3) == 0,
            },
            // Spark's pattern is malformed for a `"`, and ambiguous for a final backslash.
            4 | 5 if keys[key].type_name == "string" && !literal.contains('"') => {
                let text: String =
                    literal.chars().skip(rng.usize(..2)).take(rng.usize(1..4)).collect();
                let (has_prefix, has_suffix) =
                    rng.choice([(true, true), (true, false), (false, true)]).unwrap();
                Self::Like { key, text: text.trim_end_matches('\\').into(), has_prefix, has_suffix }
            }
            _ => {
                let operator = rng.choice(["=", "=", "!=", "!=", "<", "<=", ">", ">="]).unwrap();
                Self::Compare { key, operator, literal, is_reversed: rng.u8(..4) == 0 }
            }
        }
    }

    pub fn to_filter(&self, keys: &[Key]) -> String {
        match self {
            Self::And(terms) => {
                let terms: Vec<_> = terms.iter().map(|term| term.to_filter(keys)).collect();
                format!("({})", terms.join(" and "))
            }
            Self::Or(left, right) => {
                format!("({} or {})", left.to_filter(keys), right.to_filter(keys))
            }
            Self::Compare { key, operator, literal, is_reversed } => {
                let (name, literal) = (keys[*key].name, format_literal(&keys[*key], literal));
                match is_reversed {
                    true => format!("{literal} {operator} {name}"),
                    false => format!("{name} {operator} {literal}"),
                }
            }
            Self::In { key, literals, is_negated, is_chain } => {
                let name = keys[*key].name;
                let literals = literals.iter().map(|literal| format_literal(&keys[*key], literal));
                let (not, operator, separator) =
                    if *is_negated { ("not ", "!=", " and ") } else { ("", "=", " or ") };
                // Spark writes a chain up to 4.0, and a list from 4.1.
                if *is_chain {
                    let terms = literals.map(|literal| format!("{name} {operator} {literal}"));
                    format!("({})", Vec::from_iter(terms).join(separator))
                } else {
                    format!("({name}) {not}in ({})", Vec::from_iter(literals).join(", "))
                }
            }
            Self::Like { key, text, has_prefix, has_suffix } => {
                let [prefix, suffix] =
                    [has_prefix, has_suffix].map(|&is_set| if is_set { ".*" } else { "" });
                format!("{} like \"{prefix}{text}{suffix}\"", keys[*key].name)
            }
        }
    }

    pub fn matches(&self, keys: &[Key], values: &[&str]) -> bool {
        match self {
            Self::And(terms) => terms.iter().all(|term| term.matches(keys, values)),
            Self::Or(left, right) => left.matches(keys, values) || right.matches(keys, values),
            Self::Compare { key, operator, literal, is_reversed } => {
                let Some(order) = compare_values(&keys[*key], values[*key], literal) else {
                    return false;
                };
                match if *is_reversed { order.reverse() } else { order } {
                    Ordering::Less => ["<", "<=", "!="].contains(operator),
                    Ordering::Equal => ["<=", "=", ">="].contains(operator),
                    Ordering::Greater => [">", ">=", "!="].contains(operator),
                }
            }
            Self::In { key, literals, is_negated, .. } => {
                let mut orders = literals
                    .iter()
                    .map(|literal| compare_values(&keys[*key], values[*key], literal));
                match is_negated {
                    true => orders.all(|order| order.is_some_and(Ordering::is_ne)),
                    false => orders.any(|order| order.is_some_and(Ordering::is_eq)),
                }
            }
            // Spark does not escape `.`, which matches any character in Hive 3.
            Self::Like { key, text, has_prefix, has_suffix } => {
                let (value, text) = (Vec::from_iter(values[*key].chars()), text.chars());
                let length = text.clone().count();
                (0..(value.len() + 1).saturating_sub(length)).any(|start| {
                    (*has_prefix || start == 0)
                        && (*has_suffix || start + length == value.len())
                        && text.clone().zip(&value[start..]).all(|(pattern_char, &value_char)| {
                            pattern_char == '.' || pattern_char == value_char
                        })
                })
            }
        }
    }

    /// Returns whether HMS evaluates the predicate exactly in JDO, its path for `like` on MySQL.
    pub fn is_supported_by_jdo(&self, keys: &[Key]) -> bool {
        match self {
            Self::And(terms) => terms.iter().all(|term| term.is_supported_by_jdo(keys)),
            Self::Or(left, right) => {
                left.is_supported_by_jdo(keys) && right.is_supported_by_jdo(keys)
            }
            Self::Compare { key, .. } | Self::In { key, .. } => keys[*key].type_name == "string",
            Self::Like { text, .. } => !text.contains('\\'),
        }
    }
}

/// Spark formats integers and dates canonically, however they are stored.
fn generate_literal(rng: &mut Rng, key: &Key) -> String {
    let stored = *rng.choice(key.stored_values).unwrap();
    let is_absent = rng.u8(..8) == 0;
    match (key.type_name, parse_numbers(key, stored).filter(|_| !is_absent).as_deref()) {
        ("string", _) if is_absent => rng.choice(["", "a", "zz", "2024-01-05"]).unwrap().into(),
        ("string", _) => stored.into(),
        ("date", Some([year, month, day])) => format!("{year:04}-{month:02}-{day:02}"),
        ("date", _) => format!("2024-01-{:02}", rng.u8(1..=31)),
        (_, Some([number])) => number.to_string(),
        _ => rng.i64(-2..13).to_string(),
    }
}

fn format_literal(key: &Key, literal: &str) -> String {
    match key.type_name {
        "string" | "date" if literal.contains('"') => format!("'{literal}'"),
        "string" | "date" => format!("\"{literal}\""),
        _ => literal.into(),
    }
}

/// `None` for the default partition of an integer or date key, which is null.
fn compare_values(key: &Key, value: &str, literal: &str) -> Option<Ordering> {
    match key.type_name {
        "string" => Some(value.cmp(literal)),
        _ => Some(parse_numbers(key, value)?.cmp(&parse_numbers(key, literal)?)),
    }
}

fn parse_numbers(key: &Key, value: &str) -> Option<Vec<i64>> {
    match key.type_name {
        _ if value == DEFAULT_VALUE => None,
        "string" => None,
        "date" => Some(value.split('-').map(|part| part.parse().unwrap()).collect()),
        _ => Some(vec![value.parse().unwrap()]),
    }
}
