//! Hadoop's delegation tokens.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::{Result, Secret, SecurityError};

/// A token's claims. They are untrusted until a metastore has accepted the token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenIdentifier {
    /// The user as whom calls run: a short name or a principal, as given in the token request.
    pub owner: String,
    pub renewer: String,
    /// The user who requested the token.
    pub real_user: String,
    pub issue_date: Timestamp,
    /// The latest expiry that renewals can reach. Without renewals the token expires earlier.
    pub max_date: Timestamp,
    pub sequence_number: i64,
}

impl TokenIdentifier {
    /// Accepts only canonical Base64, so that Java's lenient decoder yields the same bytes.
    pub(super) fn from_user_name(name: &str) -> Option<Self> {
        Self::decode(&STANDARD.decode(name).ok()?)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = WritableReader(bytes.strip_prefix(&[0])?);
        let identifier = Self {
            owner: fields.read_text().filter(|owner| !owner.is_empty())?,
            renewer: fields.read_text()?,
            real_user: fields.read_text()?,
            issue_date: fields.read_timestamp()?,
            max_date: fields.read_timestamp()?,
            sequence_number: fields.read_vlong()?,
        };
        Some(identifier)
    }
}

#[derive(Clone)]
pub struct Token {
    pub identifier: TokenIdentifier,
    pub(super) user_name: String,
    pub(super) password: Secret,
}

impl Token {
    /// Parses the format that `get_delegation_token` returns.
    pub fn parse(text: &str) -> Result<Self> {
        Self::decode(text)
            .ok_or_else(|| SecurityError::Settings("the value is not a delegation token".into()))
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = Zeroizing::new(URL_SAFE_NO_PAD.decode(text.trim().trim_end_matches('=')).ok()?);
        let mut fields = WritableReader(&bytes);
        let identifier = fields.read_bytes()?;
        Some(Self {
            identifier: TokenIdentifier::decode(identifier)?,
            user_name: STANDARD.encode(identifier),
            password: Secret::new(STANDARD.encode(fields.read_bytes()?)),
        })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("owner", &self.identifier.owner).finish_non_exhaustive()
    }
}

/// Reads Hadoop's `WritableReader` encoding.
struct WritableReader<'a>(&'a [u8]);

impl<'a> WritableReader<'a> {
    /// A value from -112 to 127 is one byte. Otherwise the first byte encodes the sign and length.
    fn read_vlong(&mut self) -> Option<i64> {
        let (length, is_negative) = match *self.0.split_off_first()? as i8 {
            value @ -112.. => return Some(value.into()),
            marker @ -120.. => (-112 - marker, false),
            marker => (-120 - marker, true),
        };
        let digits = self.0.split_off(..length as usize)?;
        let number = digits.iter().fold(0, |number, &digit| number << 8 | i64::from(digit));
        Some(if is_negative { !number } else { number })
    }

    fn read_bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.read_vlong()?).ok()?;
        self.0.split_off(..length)
    }

    fn read_text(&mut self) -> Option<String> {
        str::from_utf8(self.read_bytes()?).ok().map(str::to_owned)
    }

    fn read_timestamp(&mut self) -> Option<Timestamp> {
        let milliseconds = self.read_vlong()?;
        let nearest_bound = if milliseconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Some(Timestamp::from_millisecond(milliseconds).unwrap_or(nearest_bound))
    }
}
