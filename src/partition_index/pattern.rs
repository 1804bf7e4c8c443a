//! Patterns whose meaning depends on the evaluator and database that HMS uses.
//!
//! Each pattern is compiled twice, with the narrowest and the widest possible interpretation. If
//! both give the same result for a string, so does HMS.

use super::UnsupportedReason;
use super::collation::may_chars_be_equal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Char(char),
    One,
    Many,
}

/// The characters that are certainly wildcards. Those of the other syntax may or may not be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wildcards {
    /// `_` and `%`, unless a backslash escapes them.
    Sql,
    /// `.` and `.*`.
    Dots,
    None,
}

#[derive(Debug)]
pub(super) struct Pattern {
    narrow: Vec<Token>,
    wide: Vec<Token>,
}

impl Pattern {
    pub fn new(text: &str, certain: Wildcards) -> Result<Self, UnsupportedReason> {
        let (mut narrow, mut wide) = (Vec::new(), Vec::new());
        let mut rest = text;
        while let Some(c) = rest.chars().next() {
            if certain == Wildcards::Sql && (rest.starts_with(r"\_") || rest.starts_with(r"\%")) {
                let escaped = char::from(rest.as_bytes()[1]);
                narrow.push(Token::Char(escaped));
                wide.push(if escaped == '_' { Token::One } else { Token::Many });
                rest = &rest[2..];
                continue;
            }
            let (length, wildcard) = match c {
                '.' if rest.starts_with(".*") => (2, Some((Token::Many, Wildcards::Dots))),
                '.' => (1, Some((Token::One, Wildcards::Dots))),
                '%' => (1, Some((Token::Many, Wildcards::Sql))),
                '_' => (1, Some((Token::One, Wildcards::Sql))),
                '\\' | '[' | '*' | '?' => return Err(UnsupportedReason::Wildcard),
                _ => (c.len_utf8(), None),
            };
            let (token_text, after) = rest.split_at(length);
            rest = after;
            match wildcard {
                Some((token, kind)) if kind == certain => narrow.push(token),
                _ => narrow.extend(token_text.chars().map(Token::Char)),
            }
            match wildcard {
                Some((token, _)) => wide.push(token),
                None => wide.push(Token::Char(c)),
            }
        }
        Ok(Self { narrow, wide })
    }

    pub fn might_have_wildcards(text: &str) -> bool {
        text.contains(['.', '%', '_'])
    }

    /// Makes the pattern match any suffix too.
    pub fn into_prefix(mut self) -> Self {
        self.narrow.push(Token::Many);
        self.wide.push(Token::Many);
        self
    }

    pub fn matches(&self, text: &str) -> Result<bool, UnsupportedReason> {
        // Databases count a non-ASCII character as one, two or several.
        let is_ascii = text.is_ascii();
        if (is_ascii || !self.narrow.contains(&Token::One))
            && match_glob(&self.narrow, text, Token::One, |a, b| a == b)
        {
            return Ok(true);
        }
        let one_token = if is_ascii { Token::One } else { Token::Many };
        let padding =
            self.wide.iter().rev().take_while(|&&token| token == Token::Char(' ')).count();
        let unpadded = &self.wide[..self.wide.len() - padding];
        if match_glob(&self.wide, text, one_token, may_chars_be_equal)
            || match_glob(unpadded, text.trim_end_matches(' '), one_token, may_chars_be_equal)
        {
            return Err(UnsupportedReason::Wildcard);
        }
        Ok(false)
    }
}

/// `Token::One` is matched as `one_token`.
fn match_glob(
    mut tokens: &[Token],
    text: &str,
    one_token: Token,
    is_equal: impl Fn(char, char) -> bool,
) -> bool {
    let mut chars = text.chars();
    let mut last_many = None;
    loop {
        let token = tokens
            .split_off_first()
            .map(|&token| if token == Token::One { one_token } else { token });
        if token == Some(Token::Many) {
            last_many = Some((tokens, chars.clone()));
            continue;
        }
        match (token, chars.next()) {
            (None, None) => return true,
            (Some(Token::One), Some(_)) => continue,
            (Some(Token::Char(expected)), Some(actual)) if is_equal(expected, actual) => continue,
            _ => {}
        }
        // Backtrack: the last `Many` consumes one more character.
        let Some((after_many, resume_at)) = &mut last_many else { return false };
        if resume_at.next().is_none() {
            return false;
        }
        (tokens, chars) = (*after_many, resume_at.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_only_if_all_interpretations_agree() {
        let evaluate =
            |pattern, certain, text| Pattern::new(pattern, certain).unwrap().matches(text).ok();
        assert_eq!(evaluate(".*b.d", Wildcards::Dots, "abbcd"), Some(true));
        assert_eq!(evaluate(".*b.d", Wildcards::Dots, "abd"), Some(false));
        assert_eq!(evaluate("U.*", Wildcards::Sql, "US"), None);
        assert_eq!(evaluate("U%", Wildcards::Sql, "us"), None);
        assert_eq!(evaluate("a_b", Wildcards::None, "a_b"), Some(true));
        assert_eq!(evaluate("a_b", Wildcards::None, "axb"), None);
        assert_eq!(evaluate("a_", Wildcards::Sql, "aé"), None);
        assert_eq!(evaluate("a", Wildcards::Sql, "a "), None);
        assert_eq!(evaluate("Zur%", Wildcards::Sql, "Zürich"), None);
        assert_eq!(evaluate("Zug%", Wildcards::Sql, "Zürich"), Some(false));
        assert_eq!(evaluate(r"a\_%", Wildcards::Sql, "a_b"), Some(true));
    }
}
