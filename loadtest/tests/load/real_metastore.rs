//! Every command and preset on real metastores.

use metafront::thrift::Encoding;
use metafront_load::results::Consistency;
use metafront_load::scenario::PRESETS;
use metafront_test_support::Testbed;

use crate::fixture::{ProcessOutput, Tool, serve_proxy};

fn run_every_command(options: &str, encoding: Encoding) -> (Testbed, Tool) {
    let (testbed, tool) = (Testbed::start(options), Tool::new());
    let hms = testbed.uris();
    tool.expect_success(&format!("run --target {hms} --operations 5 --max-errors 0"));
    tool.expect_success(&format!("seed --target {hms} --preset tiny --tables 2"));

    // One connection, since Derby deadlocks on writers that PostgreSQL would take.
    let run = |preset, target| {
        let flags = "--operations 12 --connections 1 --max-errors 0 --json run.json";
        tool.expect_success(&format!("run --target {target} --preset {preset} {flags}"));
        let results = tool.read_results("run.json");
        assert!(results.notes.is_empty(), "{preset}: {:?}", results.notes);
        assert_eq!(results.targets[0].encoding, encoding.to_string());
    };
    PRESETS.into_iter().for_each(|(preset, _)| run(preset, hms.clone()));

    let (recorder, relay) = tool.start_recorder("calls.jsonl", &hms);
    run("spark-etl", relay.to_string());
    assert_eq!(recorder.interrupt().status, 0);
    tool.expect_success(&format!(
        "replay calls.jsonl --target {hms} --speed 4 --max-errors 0 --json replay.json"
    ));
    let count_adds =
        |file| tool.read_results(file).targets[0].find_method("add_partitions").unwrap().count;
    assert_eq!(count_adds("replay.json"), count_adds("run.json"));

    tool.expect_success(&format!("check --target {hms} --target {hms} --duration 2s --readers 1"));
    (testbed, tool)
}

fn remove_catalog(testbed: &Testbed, tool: &Tool) {
    let directory =
        std::path::Path::new(&testbed.warehouse["file://".len()..]).join("metafront_load.db");
    assert!(directory.exists());
    tool.expect_success(&format!("seed --target {} --remove --delete-directories", testbed.uris()));
    assert!(!directory.exists());
    tool.expect_error(&format!("check --target {}", testbed.uris()), "run `seed` first");
}

/// Runs `check` with writes to the metastore, and reads from both the metastore and a proxy.
fn check_cache(testbed: &Testbed, tool: &Tool, settings: &str) -> (ProcessOutput, Consistency) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cache = runtime.block_on(async { serve_proxy(testbed.start_proxy(settings).await).await });
    let targets = format!("--target hms={} --target cache={cache} --write-to hms", testbed.uris());
    let output = tool.run(&format!("check {targets} --duration 3s --readers 1 --json check.json"));
    let results = tool.read_results("check.json");
    let [direct, cached] = [0, 1].map(|index| results.targets[index].consistency.clone().unwrap());
    assert!(direct.stale_reads == 0 && cached.compared > 0, "{}", output.stdout);
    (output, cached)
}

#[test]
#[ignore = "part of the extended test run"]
fn hive_2_with_framed_transport() {
    let options = "--hive 2.3 --db derby --set hive.metastore.thrift.framed.transport.enabled=true";
    let (testbed, tool) = run_every_command(options, Encoding::ALL[1]);
    remove_catalog(&testbed, &tool);
}

#[test]
fn hive_3_with_a_stale_cache() {
    let (testbed, tool) = run_every_command("--hive 3.1 --db derby", Encoding::ALL[0]);
    let (output, cached) = check_cache(&testbed, &tool, "cache.max_staleness = '1h'");
    assert!(
        output.status == 1 && output.stdout.contains("FAIL  no stale read"),
        "{}",
        output.stdout
    );
    assert!(cached.stale_reads > 0 && cached.stale_max_ms > 0.0);
    remove_catalog(&testbed, &tool);
}

#[test]
fn hive_4_with_compact_protocol_and_a_log_validated_cache() {
    let compact = "--set hive.metastore.thrift.compact.protocol.enabled=true";
    let options = format!("--hive 4.2 --db postgres --log {compact}");
    let (testbed, tool) = run_every_command(&options, Encoding::ALL[2]);
    let (output, _) = check_cache(&testbed, &tool, "");
    assert_eq!(output.status, 0, "{}", output.stdout);
    remove_catalog(&testbed, &tool);
}
