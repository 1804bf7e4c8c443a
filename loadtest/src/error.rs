//! Errors that end a command. Each is printed as one line.

use std::fmt::Display;
use std::path::Path;

use metafront::config::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An invalid flag, scenario or file.
    #[error("{0}")]
    Input(String),
    #[error("cannot connect to {address}: {reason}")]
    Unreachable { address: String, reason: String },
    /// A setup call failed.
    #[error("{method} failed on {target}: {reason}")]
    Call { target: String, method: String, reason: String },
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Input(error.to_string())
    }
}

impl Error {
    pub(crate) fn for_file(path: &Path, reason: impl Display) -> Self {
        Self::Input(format!("{}: {reason}", path.display()))
    }
}
