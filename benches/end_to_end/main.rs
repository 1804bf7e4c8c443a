//! Compares HMS, the proxy, and a server that replays the same reply bytes, in one run.
//!
//!     cargo bench --bench end_to_end -- [SUITE...] [--hive 4.2]
//!
//! `docs/benchmarks.md` describes the method and lists the results.

mod baseline_servers;
mod cached_store;
mod catalogs;
mod clients;
mod cold;
mod concurrency;
mod database;
mod demo;
mod freshness;
mod load_tool;
mod methods;
mod partitions;
mod reads;
mod replies;
mod scale;
mod startup_and_cli;
mod timing;
mod transports;
mod writes;

use metafront_test_support::{ProxyProcess, Testbed};

const METAFRONT: &str = env!("CARGO_BIN_EXE_metafront");

const STALENESS_60S: [&str; 2] = ["--max-staleness", "60s"];
const STALENESS_10M: [&str; 2] = ["--max-staleness", "10m"];

/// Takes the Hive version.
type Suite = fn(&str);

const SUITES: [(&str, Suite); 22] = [
    ("replies", replies::run),
    ("partitions", partitions::run),
    ("cold", cold::run),
    ("scale", scale::run),
    ("freshness", freshness::run),
    ("database", database::run),
    ("flood", freshness::run_flood),
    ("methods", methods::run_with_log),
    ("methods-no-log", methods::run_without_log),
    ("writes", writes::run),
    ("clients", clients::run),
    ("encodings", transports::run_encodings),
    ("tls", transports::run_tls),
    ("kerberos", transports::run_kerberos),
    ("concurrency", concurrency::run),
    ("shapes", catalogs::run_table_shapes),
    ("catalog", catalogs::run_many_tables),
    ("cached-store", cached_store::run),
    ("commands", startup_and_cli::run_commands),
    ("instructions", startup_and_cli::run_instructions),
    ("load-tool", load_tool::run),
    ("soak", load_tool::run_soak),
];

fn main() {
    if let Some((mut subprocess, temp_directory)) = Testbed::build_subprocess_command() {
        let status = subprocess.args(std::env::args().skip(1)).status().unwrap();
        drop(temp_directory);
        std::process::exit(status.code().unwrap_or(1));
    }
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let (names, hive) = match &arguments[..] {
        [demo, options @ ..] if demo == "demo" => {
            return demo::run(options.iter().any(|option| option == "--full"));
        }
        [names @ .., flag, hive] if flag == "--hive" => (names, hive.as_str()),
        names => (names, "3.1"),
    };
    if let Some(unknown) = names.iter().find(|name| SUITES.iter().all(|(suite, _)| suite != name)) {
        eprintln!("unknown suite {unknown:?}: expected one of {:?}", SUITES.map(|(name, _)| name));
        std::process::exit(2);
    }
    for (name, run) in SUITES
        .into_iter()
        .filter(|(name, _)| names.is_empty() || names.iter().any(|selected| selected == name))
    {
        println!("\n## {name}, Hive {hive}");
        run(hive);
    }
}

fn start_reference_testbed(hive: &str, options: &str) -> Testbed {
    Testbed::start(&format!("--hive {hive} --db postgres --reference --heap 6g {options}"))
}

/// Starts a proxy with the security settings of the members, and waits until it has probed them.
fn start_proxy(testbed: &Testbed, flags: &[&str]) -> ProxyProcess {
    let settings = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&settings, testbed.build_proxy_config()).unwrap();
    let config_flags = ["--config", settings.path().to_str().unwrap()];
    let upstream_flags = ["--upstream", &testbed.uris()];
    let base_flags = if flags.contains(&"--config") { &upstream_flags } else { &config_flags };
    let proxy = ProxyProcess::start(METAFRONT, &[base_flags, flags].concat());
    proxy.wait_for_log_line("Authorization: ");
    proxy
}
