"""The comparison with the baseline detects each kind of fault, and ignores expected differences."""

from conformance.matrix import CLIENTS, SLICE
from conformance.runner import find_cache_faults
from conformance.target import TARGETS
from conformance.transcript import Transcript
from conformance.workload import Workload, build_iceberg_workload
from spark_fixtures.metrics import Metrics


def build_transcript(value, version_bound=False, **aliases):
    transcript = Transcript(aliases)
    transcript.observe("read", lambda: value, version_bound=version_bound)
    return transcript


def build_metrics(**outcomes):
    lines = (
        f'metafront_calls_total{{method="get_table",outcome="{outcome}"}} {count}'
        for outcome, count in outcomes.items()
    )
    return [Metrics.parse("\n".join(lines))]


def test_missing_row_is_a_difference():
    assert build_transcript({"rows": [1]}).find_differences(
        build_transcript({"rows": [1, 2]}), same_version=False
    ) == ["1. read > rows: directly [1, 2], through the proxy [1]"]


def test_missing_step_is_a_difference():
    assert Transcript().find_differences(build_transcript(1), same_version=True)


def test_timestamps_and_run_specific_names_are_ignored():
    first = build_transcript({"createTime": 1, "at": "one/t, transient_lastDdlTime=1"}, one="db")
    second = build_transcript({"createTime": 2, "at": "two/t, transient_lastDdlTime=2"}, two="db")
    assert first.find_differences(second, same_version=True) == []


def test_version_bound_step_is_compared_only_within_a_version():
    first, second = build_transcript(1, version_bound=True), build_transcript(2, version_bound=True)
    assert first.find_differences(second, same_version=True)
    assert not first.find_differences(second, same_version=False)


def test_errors_and_unmet_expectations_are_problems():
    transcript = Transcript()
    transcript.observe_error("expected error", lambda: 1 / 0, "ZeroDivision")
    assert transcript.problems == []

    transcript.observe("fails", lambda: 1 / 0)
    transcript.observe("wrong", lambda: 1, expected=2)
    transcript.observe_error("succeeds", lambda: 1, "ZeroDivision")
    transcript.observe_error("unexpected error", lambda: 1 / 0, "KeyError")
    assert len(transcript.problems) == 4


def test_cache_hits_are_required_except_for_iceberg():
    cached_workload, iceberg_workload = (
        Workload("plain", print),
        build_iceberg_workload("iceberg", print),
    )
    assert not list(find_cache_faults(cached_workload, build_metrics(miss=1, hit=1)))
    assert list(find_cache_faults(cached_workload, build_metrics(miss=2)))
    assert list(find_cache_faults(cached_workload, build_metrics(hit=1, failed=1)))
    assert not list(find_cache_faults(iceberg_workload, build_metrics(miss=2)))
    assert list(find_cache_faults(iceberg_workload, build_metrics(miss=1, hit=1)))
    assert list(find_cache_faults(iceberg_workload, build_metrics()))


def test_slice_lists_only_existing_workloads():
    for client, names_by_target in SLICE.items():
        for target, names in names_by_target.items():
            assert target in TARGETS
            workloads = CLIENTS[client].list_workloads(target.hive)
            assert set(names) <= {workload.name for workload in workloads}
