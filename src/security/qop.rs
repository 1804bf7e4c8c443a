//! SASL quality of protection (QOP): whether frames are signed or encrypted after the handshake.

use serde::Deserialize;
use strum::IntoEnumIterator;

use super::{Result, SecurityError};

/// The values of `hadoop.rpc.protection`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::EnumString,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[serde(rename_all = "lowercase")]
pub enum Protection {
    Authentication,
    Integrity,
    Privacy,
}

/// The levels that one side allows, in order of preference.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct Protections(Vec<Protection>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected authentication, integrity, privacy, or a list of them")]
enum OneOrMany {
    One(Protection),
    Many(Vec<Protection>),
}

impl TryFrom<OneOrMany> for Protections {
    type Error = &'static str;

    fn try_from(value: OneOrMany) -> Result<Self, Self::Error> {
        match value {
            OneOrMany::One(level) => Ok(level.into()),
            OneOrMany::Many(levels) if levels.is_empty() => {
                Err("expected at least one protection level")
            }
            OneOrMany::Many(levels) => Ok(Self(levels)),
        }
    }
}

/// Parses Hadoop's comma-separated format.
impl std::str::FromStr for Protections {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_level = |name: &str| {
            let expected = || join_levels(Protection::iter());
            name.trim().parse().map_err(|_| format!("{name:?} is not one of {}", expected()))
        };
        let names = text.trim().trim_end_matches(',').split(',');
        names.map(parse_level).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Protection> for Protections {
    fn from(level: Protection) -> Self {
        Self(vec![level])
    }
}

impl Default for Protections {
    fn default() -> Self {
        Protection::Authentication.into()
    }
}

impl Protections {
    /// Over TLS, Hive uses `authentication` regardless of its configuration.
    pub(super) fn with_tls(&self, uses_tls: bool) -> Self {
        let preferred = uses_tls.then_some(Protection::Authentication);
        let others = self.iter().filter(|&level| Some(level) != preferred);
        Self(preferred.into_iter().chain(others).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Protection> {
        self.0.iter().copied()
    }

    pub(super) fn select_level(
        &self,
        is_offered: impl Fn(Protection) -> bool,
    ) -> Result<Protection> {
        self.iter().find(|&level| is_offered(level)).ok_or_else(|| {
            let offered = Protection::iter().filter(|&level| is_offered(level));
            SecurityError::from_handshake(format!(
                "no protection level in common: one side allows [{}] and the other [{}] \
                 (see hadoop.rpc.protection)",
                join_levels(self.iter()),
                join_levels(offered),
            ))
        })
    }
}

fn join_levels(levels: impl Iterator<Item = Protection>) -> String {
    levels.map(|level| level.to_string()).collect::<Vec<_>>().join(", ")
}
