//! The self-contained HTML report. `maud` escapes every interpolated string.

use std::collections::BTreeSet;

use maud::{DOCTYPE, Html, html};

use super::chart::{COLOURS, Curve, Scale, render_chart};
use super::format::{format_count, format_milliseconds, format_number, format_ratio};
use super::tables::{self, Column, Table};
use crate::results::Point;
use crate::{Outcome, Results, Row};

const HALF_WIDTH_CHART: (f64, f64) = (540.0, 250.0);
const THIRD_WIDTH_CHART: (f64, f64) = (350.0, 190.0);

pub fn render_html(results: &Results) -> String {
    let notes = tables::collect_notes(results);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (results.workload) " - metafront-load" }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body {
                header {
                    p.muted { "metafront-load " (results.tool_version) " · " (results.started) }
                    h1 { (results.workload) }
                    ul.settings { @for (name, value) in &results.settings { li { span.muted { (name) } " " (value) } } }
                }
                @if !results.rule_results.is_empty() {
                    ul.rules.panel {
                        @for rule_result in &results.rule_results {
                            li {
                                @if rule_result.passed { b.pass { "pass" } } @else { b.fail { "fail" } }
                                span { (rule_result.rule) } span.muted { (rule_result.actual) }
                            }
                        }
                    }
                }
                div.grid { @for index in 0..results.targets.len() { (render_card(results, index)) } }
                @if !notes.is_empty() { ul.notes { @for note in &notes { li { (note) } } } }
                (render_overview(results))
                @for table in tables::build_tables(results) { (render_table(&table)) }
                (render_distributions(results))
            }
        }
    };
    page.into_string()
}

fn render_swatch(target: usize) -> Html {
    html! { i class={ "swatch t" (target % COLOURS) } {} }
}

fn render_heading(results: &Results, title: &str) -> Html {
    html! {
        div.section-header {
            h2 { (title) }
            @for (index, outcome) in results.targets.iter().enumerate() { span { (render_swatch(index)) (outcome.name) } }
        }
    }
}

fn render_card(results: &Results, index: usize) -> Html {
    let (outcome, first) = (&results.targets[index], &results.targets[0]);
    let (total, base) = (&outcome.total, &first.total);
    let metrics = [
        ("calls/s", format_number(total.rate), format_ratio(total.rate, base.rate)),
        ("p50", format_milliseconds(total.p50_ms), format_ratio(total.p50_ms, base.p50_ms)),
        ("p99", format_milliseconds(total.p99_ms), format_ratio(total.p99_ms, base.p99_ms)),
        ("p99.9", format_milliseconds(total.p999_ms), format_ratio(total.p999_ms, base.p999_ms)),
    ];
    html! {
        section.panel.render_card {
            h2 { (render_swatch(index)) (outcome.name) }
            p.muted { (outcome.uris) " · " (outcome.encoding) " · " (outcome.security) }
            dl {
                @for (name, value, ratio) in metrics {
                    div {
                        dt.muted { (name) }
                        dd { (value) }
                        @if index > 0 { dd.ratio.muted title={ "compared with " (first.name) } { (ratio) } }
                    }
                }
            }
            p {
                (format_count(total.count)) " calls in " (format_number(outcome.seconds)) " s · "
                span.error[total.errors > 0] { (format_count(total.errors)) " errors" } " · "
                @if outcome.generator.was_bottleneck { span.error { "the load generator was a bottleneck" } }
                @else { "generator " (format!("{:.0}", outcome.generator.busy * 100.0)) "% busy" }
            }
        }
    }
}

fn build_curves(
    results: &Results,
    suffix: &str,
    points: impl Fn(&Outcome) -> Vec<(f64, f64)>,
) -> Vec<Curve> {
    let curve = |(target, outcome): (usize, &Outcome)| Curve {
        target,
        label: format!("{}{suffix}", outcome.name),
        is_dashed: false,
        points: points(outcome),
    };
    results.targets.iter().enumerate().map(curve).collect()
}

fn render_overview(results: &Results) -> Html {
    let over_time = |suffix, value: fn(&Point) -> f64| {
        build_curves(results, suffix, |outcome| {
            outcome
                .timeline
                .iter()
                .map(|point| (point.start_s + point.seconds, value(point)))
                .collect()
        })
    };
    let mut latencies = over_time(" p99", |point| point.p99_ms);
    let medians = over_time(" p50", |point| point.p50_ms).into_iter();
    latencies.extend(medians.map(|curve| Curve { is_dashed: true, ..curve }));
    let rates = over_time("", |point| point.calls as f64 / point.seconds);
    let distribution = build_curves(results, "", |outcome| outcome.total.distribution.clone());
    let (latency_scales, count_scales) =
        ((Scale::Seconds, Scale::Latency), (Scale::Seconds, Scale::Count));
    html! {
        (render_heading(results, "All calls"))
        div.grid.halves {
            (render_chart("Latency by percentile", HALF_WIDTH_CHART, (Scale::Quantile, Scale::Latency), &distribution))
            (render_chart("Calls per second", HALF_WIDTH_CHART, count_scales, &rates))
            (render_chart("Latency over time: p99, and p50 dashed", HALF_WIDTH_CHART, latency_scales, &latencies))
            @if results.targets.iter().any(|outcome| outcome.total.errors > 0) {
                (render_chart("Errors per second", HALF_WIDTH_CHART, count_scales, &over_time("", |point| point.errors as f64 / point.seconds)))
            } @else {
                (render_chart("Maximum latency over time", HALF_WIDTH_CHART, latency_scales, &over_time("", |point| point.max_ms)))
            }
        }
    }
}

fn render_distributions(results: &Results) -> Html {
    let rows = results.targets.iter().flat_map(|outcome| &outcome.methods);
    let build_method_curves = |name| {
        let points = |row: &Row| row.distribution.clone();
        build_curves(results, "", |outcome| {
            outcome.find_method(name).map(points).unwrap_or_default()
        })
    };
    html! {
        (render_heading(results, "Latency by method"))
        div.grid.thirds {
            @for name in BTreeSet::from_iter(rows.map(|row| row.name.as_str())) {
                (render_chart(name, THIRD_WIDTH_CHART, (Scale::Quantile, Scale::Latency), &build_method_curves(name)))
            }
        }
    }
}

fn render_table(table: &Table) -> Html {
    html! {
        div.section-header { h2 { (table.title) } }
        div.panel.scroll {
            table {
                thead { tr { @for column in &table.columns { th.text[column.is_text()] { (column.to_string()) } } } }
                tbody {
                    @for line in &table.lines {
                        tr.continued[line.cells[0].is_empty()] {
                            @for (cell, &column) in line.cells.iter().zip(&table.columns) {
                                td.text[column.is_text()].message[column == Column::Message].error[column.counts_failures() && cell != "0"] {
                                    @if column == Column::Target { (render_swatch(line.target)) }
                                    (cell)
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
