//! The text report.

use comfy_table::{CellAlignment, ColumnConstraint, presets};

use super::format::{
    format_count, format_milliseconds, format_number, format_ratio, sanitize_line,
};
use super::tables::{self, Column, Table};
use crate::Results;

const MAX_CELL_LENGTH: usize = 110;

pub fn render_text(results: &Results) -> String {
    let settings = results.settings.iter().map(|(name, value)| format!("{name}: {value}"));
    let mut lines =
        vec![format!("{} ({})", results.workload, settings.collect::<Vec<_>>().join("; "))];
    for table in tables::build_tables(results) {
        lines.push(String::new());
        lines.extend(render_table(&table, results.targets.len() > 1));
    }
    lines.push(String::new());
    for (index, outcome) in results.targets.iter().enumerate() {
        let (total, first) = (&outcome.total, &results.targets[0]);
        let comparison =
            format!(" ({} of {})", format_ratio(total.rate, first.total.rate), first.name);
        lines.push(format!(
            "{}: {} calls/s{} for {} s, p99 {}, {} errors",
            outcome.name,
            format_number(total.rate),
            if index > 0 { &comparison } else { "" },
            format_number(outcome.seconds),
            format_milliseconds(total.p99_ms),
            format_count(total.errors),
        ));
    }
    lines.extend(tables::collect_notes(results));
    for rule_result in &results.rule_results {
        let status = if rule_result.passed { "pass" } else { "FAIL" };
        lines.push(format!("{status}  {}: {}", rule_result.rule, rule_result.actual));
    }
    lines.iter().map(|line| sanitize_line(line).trim_end().to_owned() + "\n").collect()
}

fn render_table(table: &Table, show_targets: bool) -> Vec<String> {
    let format_cell =
        |cell: &String| sanitize_line(cell).chars().take(MAX_CELL_LENGTH).collect::<String>();
    let mut output = comfy_table::Table::new();
    output.load_style(presets::NOTHING).set_header(&table.columns);
    output.add_rows(table.lines.iter().map(|line| line.cells.iter().map(format_cell)));
    for (output_column, &column) in output.column_iter_mut().zip(&table.columns) {
        output_column.set_padding((0, 2));
        if !column.is_text() {
            output_column.set_cell_alignment(CellAlignment::Right);
        }
        if column == Column::Target && !show_targets {
            output_column.set_constraint(ColumnConstraint::Hidden);
        }
    }
    output.lines().collect()
}
