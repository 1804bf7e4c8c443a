//! The `key=value` lists of DIGEST-MD5.
//!
//! The relay takes the user name from the same bytes that HMS then authenticates, so the two
//! parsers must never disagree. This one accepts only an unambiguous subset of the grammar:
//! printable ASCII, no escapes, no duplicate keys, and a comma between any two directives.

use crate::security::{Result, SecurityError};

/// RFC 2831's limit for a response. A challenge is shorter.
const MAX_LENGTH: usize = 4096;

pub struct Directives<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Directives<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self> {
        Self::parse_strict(message).ok_or_else(|| {
            SecurityError::from_handshake("DIGEST-MD5: malformed, escaped or repeated directive")
        })
    }

    fn parse_strict(message: &'a [u8]) -> Option<Self> {
        let is_allowed = |byte: &u8| matches!(byte, b' '..=b'~') && *byte != b'\\';
        if message.len() > MAX_LENGTH || !message.iter().all(is_allowed) {
            return None;
        }
        let mut rest = str::from_utf8(message).ok()?;
        let mut directives = Self(Vec::new());
        while !rest.is_empty() {
            let (key, tail) = rest.trim_start().split_once('=')?;
            let (value, tail) = match tail.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => Some(tail.split_at(tail.find(',').unwrap_or(tail.len())))
                    .filter(|(value, _)| !value.is_empty() && !value.contains([' ', '"']))?,
            };
            let is_valid_key = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            if key.is_empty() || !is_valid_key || directives.get(key).is_some() {
                return None;
            }
            directives.0.push((key, value));
            rest = if tail.is_empty() { tail } else { tail.strip_prefix(',')? };
        }
        Some(directives)
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }

    pub fn get_required(&self, key: &str) -> Result<&'a str> {
        self.get(key).ok_or_else(|| {
            SecurityError::from_handshake(format!("DIGEST-MD5: missing directive {key}"))
        })
    }
}
