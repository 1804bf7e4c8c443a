//! Formats diagnostics and the status for a terminal. Table and user names come from clients, so
//! control characters are escaped.

use std::fmt::Display;
use std::io::Write;

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use jiff::SignedDuration;

use crate::admin::{Finding, Status};
use crate::telemetry::Outcome;

const MAX_ROWS: usize = 5;
const MAX_STATUS_FINDINGS: usize = 3;

/// Unlike `println!`, does not panic if a reader such as `head` has closed the pipe.
pub(super) fn print_line(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub(super) fn format_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every field is serializable as JSON")
}

pub(super) fn format_findings(findings: &[Finding], with_advice: bool) -> String {
    let mut lines = Vec::new();
    for Finding { topic, text, advice } in findings {
        lines.push(format_field(topic, text));
        let advice = advice.iter().filter(|_| with_advice).flat_map(|advice| advice.lines());
        lines.extend(advice.map(|line| format_field("", &format!("> {line}"))));
    }
    lines.join("\n")
}

pub(super) fn format_status(status: &Status) -> String {
    let members = status.members.iter().map(|member| {
        let state = if member.drained { "drained".into() } else { member.health.to_string() };
        let error = member.error.clone().unwrap_or_default();
        [member.uri.clone(), state, member.calls.to_string(), error]
    });
    let hottest_tables = status.hottest_tables.iter().take(MAX_ROWS).map(|usage| {
        [usage.table.clone(), usage.reads.to_string(), format_percentage(usage.hits, usage.reads)]
    });
    let largest_tables = status.largest_tables.iter().take(MAX_ROWS).map(|index| {
        [index.table.clone(), index.partitions.to_string(), ByteSize(index.bytes).to_string()]
    });
    let full_scans = status.full_scans.iter().take(MAX_ROWS).map(|scan| {
        let user = scan.user.clone().unwrap_or_default();
        [scan.usage.table.clone(), user, scan.client.to_string(), scan.usage.reads.to_string()]
    });
    let forwarded =
        status.forwarded.iter().map(|(reason, count)| [reason.clone(), count.to_string()]);
    let sections = [
        Some(format_summary(status)),
        format_table(["MEMBER", "STATE", "IN FLIGHT", "ERROR"], members),
        format_table(["HOTTEST TABLE", "READS", "HIT RATE"], hottest_tables),
        format_table(["LARGEST TABLE", "PARTITIONS", "MEMORY"], largest_tables),
        format_table(["FULLY SCANNED TABLE", "USER", "CLIENT", "SCANS"], full_scans),
        format_table(["FORWARD REASON", "READS"], forwarded),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn format_summary(status: &Status) -> String {
    let [hits, misses, forwards] = [Outcome::Hit, Outcome::Miss, Outcome::Forward]
        .map(|outcome| status.calls.get(outcome.into_str()).copied().unwrap_or_default());
    let hit_rate = format_percentage(hits, hits + misses + forwards);
    let [uptime, time_saved] =
        [status.uptime_seconds as i64, status.saved_seconds as i64].map(SignedDuration::from_secs);
    let calls: Vec<_> =
        status.calls.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    let (connections, queued_calls) = (status.client_connections, status.queued_calls);
    let [cached, limit, resident] =
        [status.cache_bytes, status.cache_limit_bytes, status.resident_bytes].map(ByteSize);
    let findings = &status.findings[..status.findings.len().min(MAX_STATUS_FINDINGS)];
    let mut lines = vec![
        format!("metafront {}, up {uptime:#}, cache {}", status.version, status.mode),
        format_findings(findings, false),
        format_field("Calls", &if calls.is_empty() { "none".into() } else { calls.join(", ") }),
        format_field("Hits", &format!("{hit_rate} of reads, saving about {time_saved:#}")),
        format_field("Clients", &format!("{connections} connected, {queued_calls} calls queued")),
        format_field("Memory", &format!("{cached} of {limit} cached, {resident} resident")),
    ];
    if let Some(lag) = status.log_lag_seconds {
        let backlog = status.log_backlog_events;
        lines.push(format_field("Log", &format!("lag {lag:.1}s, {backlog} events behind")));
    }
    lines.join("\n")
}

fn format_field(name: &str, value: &str) -> String {
    format!("{name:<15}{}", escape_control_characters(value))
}

fn format_percentage(count: u64, total: u64) -> String {
    format!("{:.1}%", 100.0 * count as f64 / total.max(1) as f64)
}

/// Returns `None` if there are no rows.
fn format_table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| escape_control_characters(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    (!table.is_empty()).then(|| table.trim_fmt())
}

fn escape_control_characters(text: &str) -> String {
    let escape =
        |c: char| if "\"'\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_aligns_columns_and_escapes_control_characters() {
        let rows = [["a\x1b[2J\n", "1"], ["売上", "22"]].map(|row| row.map(String::from));
        let expected = "TABLE         READS\na\\u{1b}[2J\\n  1\n売上          22";
        assert_eq!(format_table(["TABLE", "READS"], rows.into_iter()).unwrap(), expected);
        assert_eq!(format_table(["TABLE"], std::iter::empty()), None);
    }
}
