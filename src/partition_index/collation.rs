//! Which texts a database's collation may treat as equal.
//!
//! HMS does not reveal its collation, so this covers all of the usual ones at once. They ignore
//! case, accents and trailing spaces, skip control and format characters, and expand `ß` to `ss`.

use std::cmp::Ordering;

/// Returns a representative of the characters that may equal `c`. A character for which this
/// returns `None` may equal any sequence of characters, including the empty one.
pub(super) fn fold_char(c: char) -> Option<char> {
    match c {
        ' '..='~' => Some(c.to_ascii_lowercase()),
        'Ё' | 'ё' => Some('е'),
        'Й' | 'й' => Some('и'),
        'ς' => Some('σ'),
        // Russian and unaccented Greek letters.
        'А'..='я' | 'Α'..='Ρ' | 'Σ'..='Ω' | 'α'..='ω' => c.to_lowercase().next(),
        // CJK ideographs and Hangul syllables.
        '\u{4e00}'..='\u{9fa5}' | '\u{ac00}'..='\u{d7a3}' => Some(c),
        _ => None,
    }
}

/// Whether `fold_char` supports every character of `text`.
pub(super) fn is_foldable(text: &str) -> bool {
    text.chars().all(|c| fold_char(c).is_some())
}

/// An order in which foldable texts that may be equal compare equal.
pub(super) fn compare_folded(a: &str, b: &str) -> Ordering {
    let (a, b) = (a.trim_end_matches(' '), b.trim_end_matches(' '));
    if a.is_ascii() && b.is_ascii() {
        let fold = |byte: u8| byte.to_ascii_lowercase();
        return a.bytes().map(fold).cmp(b.bytes().map(fold));
    }
    let fold = |c| fold_char(c).unwrap_or(c);
    a.chars().map(fold).cmp(b.chars().map(fold))
}

/// False only if the texts differ before their first unknown character, or after their last.
pub(super) fn may_be_equal(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim_end_matches(' '), b.trim_end_matches(' '));
    !has_mismatch(get_stable_prefix(a).chars(), get_stable_prefix(b).chars())
        && !has_mismatch(a.chars().rev(), b.chars().rev())
}

/// A combining mark can turn the character before it into another letter.
fn get_stable_prefix(text: &str) -> &str {
    let is_combining_mark = |c| ('\u{300}'..='\u{36f}').contains(&c);
    let Some(offset) = text.find(is_combining_mark) else { return text };
    &text[..text.floor_char_boundary(offset.saturating_sub(1))]
}

fn has_mismatch(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> bool {
    a.map_while(fold_char).zip(b.map_while(fold_char)).any(|(a, b)| a != b)
}

/// For `LIKE`, which compares one character at a time.
pub(super) fn may_chars_be_equal(a: char, b: char) -> bool {
    fold_char(a).zip(fold_char(b)).is_none_or(|(a, b)| a == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_some_collation_equates_may_be_equal() {
        for (a, b) in [
            ("Zürich", "Zurich"),
            ("Zürich", "ZUERICH "),
            ("Zu\u{308}rich", "Zyrich"),
            ("Straße", "Strasse"),
            ("Gen\u{200b}f", "Genf"),
            ("a \u{1}", "a"),
            ("１", "1"),
            ("😀", "😁"),
            ("Орёл\u{ad}", "ОРЕЛ"),
        ] {
            assert!(may_be_equal(a, b) && may_be_equal(b, a), "{a} {b}");
        }
    }

    #[test]
    fn texts_that_differ_in_a_known_character_are_distinct() {
        for (a, b) in [("Zürich", "Bern"), ("Zürich", "Zug"), ("Évry", "東京"), ("Köln", "Киев")]
        {
            assert!(!may_be_equal(a, b) && !may_be_equal(b, a), "{a} {b}");
        }
    }
}
