//! Formatting of numbers and untrusted strings for reports.

/// Formats `ms` with three significant digits, in µs, ms or s.
pub fn format_milliseconds(ms: f64) -> String {
    match ms {
        0.0 => "0".into(),
        ..0.9995 => format!("{} µs", format_number(ms * 1e3)),
        ..999.5 => format!("{} ms", format_number(ms)),
        _ => format!("{} s", format_number(ms / 1e3)),
    }
}

/// Formats `value` with at least three significant digits and thousands separators.
pub fn format_number(value: f64) -> String {
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => return format_count(value.round() as u64),
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into()
}

pub fn format_count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn format_ratio(value: f64, base: f64) -> String {
    match value / base {
        ratio if !ratio.is_normal() => "-".into(),
        ratio @ ..0.1 => format!("1/{}", format_number(ratio.recip())),
        ratio => format!("{}x", format_number(ratio)),
    }
}

/// Replaces control characters, so that text from a server or a file cannot move the cursor or
/// start a new line.
pub fn sanitize_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
