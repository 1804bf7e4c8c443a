//! Injects member and client faults under a mixed load, and compares the results with targets.
//!
//!     cargo bench --bench faults -- [CASE...]
//!
//! `docs/faults.md` describes the method and lists the results.

mod bulk;
mod client_overload;
mod fixture;
mod members;
mod relay;
mod results;
mod soak;
mod traffic;
mod write_check;

use std::process::ExitCode;

use results::TargetResults;

type Case = fn(&mut TargetResults);

const CASES: [(&str, Case); 10] = [
    ("kill", members::run_kill),
    ("freeze", members::run_freeze),
    ("rolling", |results| members::run_restart(2, results)),
    ("restart", |results| members::run_restart(1, results)),
    ("slow", members::run_slow),
    ("stampede", client_overload::run_stampede),
    ("stall", client_overload::run_stall),
    ("connections", client_overload::run_connections),
    ("bulk", bulk::run),
    ("soak", soak::run),
];

fn main() -> ExitCode {
    let case_names = CASES.map(|(name, _)| name);
    let names: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let Some(unknown) = names.iter().find(|name| !case_names.contains(&name.as_str())) {
        eprintln!("unknown case {unknown:?}: expected one of {case_names:?}");
        return ExitCode::from(2);
    }
    let mut are_all_targets_met = true;
    for (name, run) in CASES {
        if names.is_empty() || names.iter().any(|selected| selected == name) {
            let mut results = TargetResults::default();
            println!("\n## {name}\n");
            run(&mut results);
            are_all_targets_met &= results.print();
        }
    }
    ExitCode::from(u8::from(!are_all_targets_met))
}
