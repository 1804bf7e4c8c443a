//! The table of one case's targets and measurements.

use std::fmt::Display;

#[derive(Default)]
pub struct TargetResults(Vec<(String, bool)>);

impl TargetResults {
    pub fn add(&mut self, target: impl Display, measured: impl Display, is_met: bool) {
        self.0.push((format!("{target} | {measured}"), is_met));
    }

    /// Returns whether every target is met.
    pub fn print(self) -> bool {
        println!("\n| Target | Measured | |\n|---|---|---|");
        for (row, is_met) in &self.0 {
            println!("| {row} | {} |", if *is_met { "met" } else { "MISSED" });
        }
        self.0.iter().all(|(_, is_met)| *is_met)
    }
}

pub fn format_megabytes(bytes: u64) -> String {
    format!("{:.0} MB", bytes as f64 / 1e6)
}
