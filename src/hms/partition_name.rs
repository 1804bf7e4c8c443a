//! Partition names: `key=value/key=value`, with some characters written as `%XX`.

use std::borrow::Cow;
use std::fmt::Write;

/// Represents a null or empty value in a name.
pub const DEFAULT_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionKey {
    pub name: String,
    pub kind: KeyType,
}

/// How a filter compares a key's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    Text,
    Integer,
    Date,
    Other,
}

fn needs_escape(c: char) -> bool {
    matches!(
        c,
        '\0'..='\x1f'
            | '\x7f'
            | '"'
            | '#'
            | '%'
            | '\''
            | '*'
            | '/'
            | ':'
            | '='
            | '?'
            | '\\'
            | '{'
            | '['
            | ']'
            | '^'
    )
}

pub fn escape(value: &str) -> Cow<'_, str> {
    if value.is_empty() {
        return DEFAULT_VALUE.into();
    }
    if !value.contains(needs_escape) {
        return value.into();
    }
    let mut escaped = String::new();
    for c in value.chars() {
        if needs_escape(c) {
            write!(escaped, "%{:02X}", c as u8).expect("writing to a string cannot fail");
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Whether the escaped `value` contains a wildcard of SQL's `LIKE`. False for an empty value.
pub fn has_wildcard(value: &str) -> bool {
    !value.is_empty() && escape(value).contains(['_', '%'])
}

/// Returns the value that `escape` turns into exactly `escaped`, if there is one.
pub fn unescape(escaped: &str) -> Option<Cow<'_, str>> {
    let value = match escaped.split_once('%') {
        None => Cow::from(escaped),
        Some((head, tail)) => {
            let mut value = head.to_owned();
            for part in tail.split('%') {
                let (code, rest) = part.split_at_checked(2)?;
                value.push(u8::from_str_radix(code, 16).ok()?.into());
                value.push_str(rest);
            }
            value.into()
        }
    };
    (escape(&value) == escaped).then_some(value)
}

/// Returns `None` unless there is one value for each key.
pub fn compose<'a>(
    keys: &[PartitionKey],
    values: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let mut values = values.into_iter();
    let mut name = String::with_capacity(64);
    for key in keys {
        name.push_str(&key.name);
        name.push('=');
        name.push_str(&escape(values.next()?));
        name.push('/');
    }
    name.pop();
    values.next().is_none().then_some(name)
}

/// Returns each key's value, still escaped, or `None` unless `name` has exactly `keys`, in order.
pub fn split<'a>(keys: &[PartitionKey], name: &'a str) -> Option<smallvec::SmallVec<&'a str, 6>> {
    let mut pairs = name.split('/');
    let parse_value =
        |key: &PartitionKey| pairs.next()?.strip_prefix(key.name.as_str())?.strip_prefix('=');
    let values = keys.iter().map(parse_value).collect::<Option<_>>()?;
    pairs.next().is_none().then_some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_hive_escapes_and_nothing_else() {
        assert_eq!(escape("a/b=c:%} +é\n"), "a%2Fb%3Dc%3A%25} +é%0A");
        assert_eq!(unescape("a%2Fb%3Dc%3A%25} +é%0A").unwrap(), "a/b=c:%} +é\n");
    }

    #[test]
    fn non_canonical_escapes_are_not_unescaped() {
        for escaped in ["%2f", "%41", "%", "%2", "a:b", "", "%é"] {
            assert_eq!(unescape(escaped), None, "{escaped}");
        }
    }
}
