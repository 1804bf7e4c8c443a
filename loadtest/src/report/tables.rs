//! The tables and notes that the text and HTML reports share.

use std::collections::BTreeSet;

use super::format::{format_count, format_milliseconds, format_number, format_ratio};
use crate::{Outcome, Results, Row};

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Column {
    Target,
    Method,
    Operation,
    Message,
    Calls,
    #[strum(to_string = "calls/s")]
    CallRate,
    Count,
    #[strum(to_string = "count/s")]
    CountRate,
    #[strum(to_string = "operations/s")]
    OperationRate,
    P50,
    P99,
    #[strum(to_string = "p99.9")]
    P999,
    Max,
    Bytes,
    Errors,
    #[strum(to_string = "p50 ratio")]
    P50Ratio,
    #[strum(to_string = "p99 ratio")]
    P99Ratio,
    Reads,
    Stale,
    #[strum(to_string = "median age")]
    MedianAge,
    #[strum(to_string = "max age")]
    MaxAge,
    Compared,
    Mismatched,
    Writes,
    Lost,
    Duplicated,
    Passed,
}

impl Column {
    /// Text columns are left-aligned, and all others right-aligned.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Target | Self::Method | Self::Operation | Self::Message)
    }

    pub fn counts_failures(self) -> bool {
        matches!(
            self,
            Self::Errors | Self::Stale | Self::Mismatched | Self::Lost | Self::Duplicated
        )
    }
}

pub struct Table {
    pub title: &'static str,
    pub columns: Vec<Column>,
    pub lines: Vec<Line>,
}

pub struct Line {
    /// The index of the line's target in `Results::targets`.
    pub target: usize,
    pub cells: Vec<String>,
}

/// Builds every table that has at least one line.
pub fn build_tables(results: &Results) -> Vec<Table> {
    let methods = build_latency_table(results, true, |outcome| outcome.methods.iter().collect());
    let operations =
        build_latency_table(results, false, |outcome| outcome.operations.iter().collect());
    let tables = [
        build_consistency_table(results),
        build_search_table(results),
        methods,
        operations,
        build_error_table(results),
    ];
    tables.into_iter().filter(|table| !table.lines.is_empty()).collect()
}

/// Groups the lines by method or operation name, with one line per target in each group.
fn build_latency_table(
    results: &Results,
    are_calls: bool,
    rows: fn(&Outcome) -> Vec<&Row>,
) -> Table {
    let (title, mut columns) = match are_calls {
        true => (
            "Calls by method",
            vec![Column::Method, Column::Target, Column::Calls, Column::CallRate],
        ),
        false => (
            "Operations",
            vec![Column::Operation, Column::Target, Column::Count, Column::CountRate],
        ),
    };
    columns.extend([Column::P50, Column::P99, Column::P999, Column::Max]);
    columns.extend(are_calls.then_some(Column::Bytes));
    columns.push(Column::Errors);
    let has_several_targets = results.targets.len() > 1;
    if has_several_targets {
        columns.extend([Column::P50Ratio, Column::P99Ratio]);
    }
    let names = BTreeSet::from_iter(results.targets.iter().flat_map(rows).map(|row| &row.name));
    let group = |name: &String| {
        let find = |outcome| rows(outcome).into_iter().find(|row| row.name == *name);
        results.targets.iter().map(find).collect()
    };
    let mut groups: Vec<Vec<_>> = names.into_iter().map(group).collect();
    if are_calls {
        groups.push(results.targets.iter().map(|outcome| Some(&outcome.total)).collect());
    }
    let mut lines = Vec::new();
    for group in groups {
        let present = group.iter().enumerate().filter_map(|(target, row)| Some((target, (*row)?)));
        for (index, (target, row)) in present.enumerate() {
            let name = if index == 0 { row.name.clone() } else { String::new() };
            let mut cells = vec![
                name,
                results.targets[target].name.clone(),
                format_count(row.count),
                format_number(row.rate),
            ];
            cells
                .extend([row.p50_ms, row.p99_ms, row.p999_ms, row.max_ms].map(format_milliseconds));
            cells.extend(
                are_calls.then(|| bytesize::ByteSize(row.bytes).display().si().to_string()),
            );
            cells.push(format_count(row.errors));
            if has_several_targets {
                let base = group[0].filter(|_| target > 0);
                let ratios = base.map(|base| {
                    [format_ratio(row.p50_ms, base.p50_ms), format_ratio(row.p99_ms, base.p99_ms)]
                });
                cells.extend(ratios.unwrap_or_default());
            }
            lines.push(Line { target, cells });
        }
    }
    Table { title, columns, lines }
}

/// Prefixes each line that `build_cells` returns with the name of its target.
fn build_lines(results: &Results, build_cells: impl Fn(&Outcome) -> Vec<Vec<String>>) -> Vec<Line> {
    let mut lines = Vec::new();
    for (target, outcome) in results.targets.iter().enumerate() {
        let named = build_cells(outcome)
            .into_iter()
            .map(|cells| [vec![outcome.name.clone()], cells].concat());
        lines.extend(named.map(|cells| Line { target, cells }));
    }
    lines
}

fn build_consistency_table(results: &Results) -> Table {
    use Column::{
        Compared, Duplicated, Lost, MaxAge, MedianAge, Mismatched, Reads, Stale, Target, Writes,
    };
    let columns = vec![
        Target, Reads, Stale, MedianAge, MaxAge, Compared, Mismatched, Writes, Lost, Duplicated,
    ];
    let lines = build_lines(results, |outcome| {
        Vec::from_iter(outcome.consistency.iter().map(|consistency| {
            let mut cells =
                vec![format_count(consistency.reads), format_count(consistency.stale_reads)];
            cells.extend(
                [consistency.stale_p50_ms, consistency.stale_max_ms].map(format_milliseconds),
            );
            let rest = [
                consistency.compared,
                consistency.mismatches,
                consistency.writes,
                consistency.lost_writes,
                consistency.duplicate_writes,
            ];
            cells.extend(rest.map(format_count));
            cells
        }))
    });
    Table { title: "Consistency", columns, lines }
}

fn build_search_table(results: &Results) -> Table {
    let lines = build_lines(results, |outcome| {
        let trials = outcome.search.iter().flat_map(|search| &search.trials);
        Vec::from_iter(trials.map(|trial| {
            let passed = if trial.passed { "yes" } else { "no" };
            vec![
                format_number(trial.rate),
                format_milliseconds(trial.p99_ms),
                format_count(trial.errors),
                passed.into(),
            ]
        }))
    });
    let columns =
        vec![Column::Target, Column::OperationRate, Column::P99, Column::Errors, Column::Passed];
    Table { title: "Search for the highest rate", columns, lines }
}

fn build_error_table(results: &Results) -> Table {
    let lines = build_lines(results, |outcome| {
        let errors = outcome.errors.iter();
        errors
            .map(|error| {
                vec![error.method.clone(), error.message.clone(), format_count(error.count)]
            })
            .collect()
    });
    let columns = vec![Column::Target, Column::Method, Column::Message, Column::Errors];
    Table { title: "Errors", columns, lines }
}

/// Collects the notes of the run and of each target.
pub fn collect_notes(results: &Results) -> Vec<String> {
    let mut notes = results.notes.clone();
    notes.extend(results.interrupted.then(|| "The run was interrupted.".into()));
    for outcome in &results.targets {
        let conflicts = (outcome.conflicts > 0).then(|| {
            format!(
                "{} commits conflicted with a concurrent commit.",
                format_count(outcome.conflicts)
            )
        });
        let examples = outcome.consistency.iter().flat_map(|consistency| &consistency.examples);
        let target_notes = outcome.notes.iter().chain(&conflicts).chain(examples);
        notes.extend(target_notes.map(|note| format!("{}: {note}", outcome.name)));
    }
    notes
}
