//! Reads text and TOML files.

use std::path::Path;

use serde::de::DeserializeOwned;

use super::error::ConfigError;

/// Decodes the file as UTF-8, unless its byte order mark specifies another encoding.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = std::fs::read(path).map_err(|error| ConfigError::Read(path.into(), error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    parse_toml(path, &read_text(path)?)
}

/// An error reports the line number but not the line, which may contain a password.
pub fn parse_toml<T: DeserializeOwned>(name: &Path, text: &str) -> Result<T, ConfigError> {
    toml::from_str(text).map_err(|mut error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line_number = before.matches('\n').count() + 1;
        // Text copied from a web page often contains no-break spaces, which are invisible.
        let has_no_break_space =
            text.lines().nth(line_number - 1).is_some_and(|text| text.contains('\u{a0}'));
        let hint = if has_no_break_space { " (the line has a no-break space)" } else { "" };
        error.set_input(None);
        let message = error.to_string().trim().replace('\n', " ");
        ConfigError::Parse(name.into(), format!("line {line_number}: {message}{hint}"))
    })
}
