"""Iceberg compares a table's pointer on the client, so one stale read would lose a commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spark_fixtures.iceberg import run_iceberg_client

COMMIT_COUNT = 100
TABLE = "default.commit_race"


@pytest.fixture(scope="module", params=[[], ["--log"]], ids=["no_log", "log"])
def metastore_options(request):
    return request.param


@pytest.fixture
def proxy_options(metastore_options: list[str]) -> list[str]:
    # Without a log or this option nothing is cached, so no read could be stale.
    return [] if "--log" in metastore_options else ["--max-staleness", "10m"]


@pytest.fixture(scope="module")
def clients():
    with run_iceberg_client() as first, run_iceberg_client() as second:
        yield first, second


def test_racing_writers_lose_no_commit(clients, metastore, metastore_options, proxy):
    tables = {
        "direct": clients[0].create_table(metastore.uri, TABLE),
        "proxied": clients[1].load_table(proxy.uri, TABLE),
    }
    # Otherwise one writer could finish while the other backs off.
    round_barrier = threading.Barrier(len(tables))

    def append_commits(writer):
        try:
            for index in range(COMMIT_COUNT):
                round_barrier.wait()
                tables[writer].append(f"{writer}-{index}", row_count=index + 1)
        except threading.BrokenBarrierError:
            pass  # The other writer raises the cause.
        except BaseException:
            round_barrier.abort()
            raise

    with ThreadPoolExecutor(len(tables)) as executor:
        list(executor.map(append_commits, tables))

    expected_files = sorted(
        (f"{writer}-{index}", index + 1) for writer in tables for index in range(COMMIT_COUNT)
    )
    history = tables["direct"].list_commits()
    assert sorted(commit.label for commit in history) == [label for label, _ in expected_files]
    assert tables["direct"].list_files() == expected_files
    assert tables["proxied"].list_files() == expected_files
    assert any(commit.attempt_count > 1 for commit in history), (
        "no commit conflicted with the other writer's"
    )

    metrics = proxy.fetch_metrics()
    alter_count = metrics.get_total("calls_total", method="alter_table_with_environment_context")
    assert alter_count == COMMIT_COUNT
    assert metrics.get_total("calls_total", method="lock") >= COMMIT_COUNT
    assert metrics.get_total("log_in_force") == ("--log" in metastore_options)
    assert metrics.get_total("refused_writes_total") == 0
    assert metrics.get_totals_by("calls_total", "method", outcome="failed") == {}
