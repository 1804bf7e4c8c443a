use std::fmt;
use std::path::PathBuf;

use serde::de::{self, Deserialize, Deserializer};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// A string that is never printed, is compared in constant time and is zeroed when dropped.
///
/// The configuration specifies it as a string, as `{ file = "PATH" }` or as `{ env = "NAME" }`.
#[derive(Clone, Default)]
pub struct Secret(Zeroizing<String>);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(Zeroizing::new(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

impl Eq for Secret {}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(serde::Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"expected a string, { file = "PATH" } or { env = "NAME" }"#
)]
enum Source {
    Text(String),
    File { file: PathBuf },
    Variable { env: String },
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Source::deserialize(deserializer)? {
            Source::Text(text) => Ok(Self::new(text)),
            Source::File { file } => {
                let contents = std::fs::read_to_string(&file)
                    .map(Zeroizing::new)
                    .map_err(|error| de::Error::custom(format!("{}: {error}", file.display())))?;
                Ok(Self::new(
                    contents.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']),
                ))
            }
            // `VarError` would print a value that is not valid Unicode.
            Source::Variable { env } => std::env::var(&env).map(Self::new).map_err(|_| {
                de::Error::custom(format!("environment variable {env} is unset or not UTF-8"))
            }),
        }
    }
}
