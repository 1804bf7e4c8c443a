//! Compatibility with files of format version 1.
//!
//! The files in `tests/fixtures/v1` are unedited output of the version 1 writers. Every release
//! must read them, so never edit or regenerate them.

use metafront::record;
use metafront_test_support::decode_body;
use serde_json::Value as Json;

use crate::fixture::{Fixture, Tool};

/// Five calls on two connections. One is masked, one is a write, and one raised an exception.
const RECORDING: &str = include_str!("../fixtures/v1/recording.jsonl");
/// Each results file, and a line that its text report must contain.
const RESULTS: [(&str, &str); 3] = [
    (include_str!("../fixtures/v1/run.json"), "hms: 291 calls/s for 0.02 s, p99 685 µs, 1 errors"),
    (include_str!("../fixtures/v1/search.json"), "p99 at most 100 ms: 25.9 operations/s"),
    (include_str!("../fixtures/v1/check.json"), "FAIL  no doubled write: 1 doubled"),
];

fn set_future_version(contents: &str) -> String {
    contents.replace("\"version\":1", "\"version\":999")
}

fn build_replay_command(fixture: &Fixture) -> String {
    format!("replay r.jsonl --max-errors 0 --json r.json --target {}", fixture.target.uris())
}

/// Asserts that `actual` contains every value of `expected`. It may have additional keys.
fn assert_contains(actual: &Json, expected: &Json, path: &str) {
    match expected {
        Json::Object(entries) => {
            for (key, value) in entries {
                let actual_value = actual.get(key).unwrap_or_else(|| panic!("no {path}/{key}"));
                assert_contains(actual_value, value, &format!("{path}/{key}"));
            }
        }
        Json::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (index, item) in items.iter().enumerate() {
                assert_contains(&actual[index], item, &format!("{path}/{index}"));
            }
        }
        // serde_json may parse a 17-digit float with an error in the last bit.
        Json::Number(number) if number.is_f64() => {
            let (actual, expected) = (actual.as_f64().expect(path), number.as_f64().unwrap());
            assert!((actual - expected).abs() <= expected * 1e-14, "{path}: {actual}, {expected}");
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

#[test]
fn version_1_recording_replays_every_call() {
    let with_crlf_and_truncated_line = RECORDING.replace('\n', "\r\n") + "{\"call\":{\"at";
    for contents in [RECORDING, &with_crlf_and_truncated_line] {
        let (fixture, tool) = (Fixture::seeded(), Tool::new());
        tool.write("r.jsonl", contents);
        // `--max-errors 0` passes only if the recorded exception is recognized.
        tool.expect_success(&build_replay_command(&fixture));
        assert_eq!(tool.read_results("r.json").targets[0].total.count, 5);
        for (method, expected_arguments) in [
            ("get_table", record! { 1: "sales", 2: "orders" }),
            ("get_database", record! { 1: "none" }),
            ("get_config_value", record! { 1: "hive.some.setting", 2: "" }),
            ("drop_table", record! { 1: "metafront_load", 2: "events_2", 3: true }),
        ] {
            let received = fixture.metastore.get_calls(method).pop().unwrap();
            assert_eq!(decode_body(&received.call), expected_arguments, "{method}");
        }
        let received = fixture.metastore.get_calls("get_table").pop().unwrap();
        assert_eq!(received.session.user.as_deref(), Some("ann"));
    }
}

#[test]
fn corrupt_or_newer_recording_is_an_error() {
    let (fixture, tool) = (Fixture::new(), Tool::new());
    let replay = build_replay_command(&fixture);
    tool.write("r.jsonl", &RECORDING.replace("GARub25lAA==", "GARu"));
    tool.expect_error(&replay, "line 4 is not a valid entry");
    tool.write("r.jsonl", &set_future_version(RECORDING));
    tool.expect_error(&replay, "version 999");
}

#[test]
fn version_1_results_are_read_with_every_field() {
    for (contents, expected_line) in RESULTS {
        let tool = Tool::new();
        tool.write("r.json", contents);
        let output = tool.run("report r.json --json copy.json --html r.html");
        assert_eq!(
            output.status,
            i32::from(expected_line.starts_with("FAIL")),
            "{}",
            output.stderr
        );
        assert!(output.stdout.contains(expected_line), "{}", output.stdout);
        assert!(tool.read("r.html").contains("Calls by method"));
        let [actual, expected] =
            [&tool.read("copy.json"), contents].map(|json| serde_json::from_str(json).unwrap());
        assert_contains(&actual, &expected, "");

        tool.write("r.json", &set_future_version(contents));
        tool.expect_error("report r.json", "version 999");
    }
}
