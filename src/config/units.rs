//! Value parsers shared by flags and the configuration file. Durations and sizes require a unit.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error};

/// Exceeds any useful setting, and cannot overflow a timer.
const MAX_DURATION: Duration = Duration::from_hours(24 * 365);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let span: Option<jiff::Span> =
        if text.trim() == "0" { Some(jiff::Span::new()) } else { text.trim().parse().ok() };
    span.and_then(|span| Duration::try_from(span.to_duration(days_are_24_hours).ok()?).ok())
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| {
            format!("{text:?} is not a duration of at most a year, such as 500ms, 2s, 5m or 1h")
        })
}

pub fn parse_size(text: &str) -> Result<ByteSize, String> {
    let trimmed = text.trim();
    let has_unit = trimmed == "0" || trimmed.ends_with(|c: char| c.is_ascii_alphabetic());
    let size = trimmed.parse().ok().filter(|_| has_unit);
    size.ok_or_else(|| format!("{text:?} is not a size, such as 512MiB or 2GiB"))
}

pub fn parse_socket_address(text: &str) -> Result<SocketAddr, String> {
    let address = text
        .trim()
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address
        .ok_or_else(|| format!("{text:?} is not an address, such as 127.0.0.1:9083 or [::]:9083"))
}

pub(super) fn deserialize_socket_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SocketAddr, D::Error> {
    parse_socket_address(&deserialize_text(deserializer)?).map_err(Error::custom)
}

pub(super) fn deserialize_optional_socket_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SocketAddr>, D::Error> {
    deserialize_socket_address(deserializer).map(Some)
}

pub(super) fn deserialize_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    parse_duration(&deserialize_text(deserializer)?).map_err(Error::custom)
}

pub(super) fn deserialize_optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}

pub(super) fn deserialize_size<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ByteSize, D::Error> {
    parse_size(&deserialize_text(deserializer)?).map_err(Error::custom)
}

/// Also accepts a number, so that the parser's error can show the expected units.
fn deserialize_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}
