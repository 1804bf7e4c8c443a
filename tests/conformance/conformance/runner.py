"""Runs one client's workloads, and compares each with its baseline."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date

from spark_fixtures.metrics import Metrics
from spark_fixtures.testbed import Metastore, run_metastore

from . import results
from .environment import Environment, count_calls
from .matrix import Client, Connect
from .results import Result
from .target import Target
from .transcript import Transcript, summarize_error
from .workload import Workload


class Runner:
    """Starts the client and each metastore on first use, and registers them in `exit_stack`."""

    def __init__(self, client: Client, exit_stack: ExitStack) -> None:
        self._client = client
        self._exit_stack = exit_stack
        self._connect: Connect | None = None
        self._metastores: dict[Target, Metastore] = {}

    def _get_baseline(self, target: Target, workload: Workload) -> Transcript:
        baseline = self._client.get_baseline(target)
        transcript = results.load_baseline(self._client.name, baseline, workload)
        if transcript is None:
            transcript = self._run_workload(baseline, workload, proxied=False)[0]
            if not transcript.problems:
                results.save_baseline(self._client.name, baseline, workload, transcript)
        return transcript

    def compare(self, target: Target, workload: Workload) -> Result:
        baseline = self._get_baseline(target, workload)
        transcript, metrics = self._run_workload(target, workload, proxied=True)
        same_version = self._client.get_baseline(target) == target
        faults = [
            *(f"direct run: {problem}" for problem in baseline.problems),
            *transcript.problems,
            *transcript.find_differences(baseline, same_version),
            *find_cache_faults(workload, metrics),
        ]
        hit_count = count_calls(metrics, ".*", outcome="hit")
        return Result(
            str(date.today()), transcript.attempts, count_calls(metrics, ".*"), hit_count, faults
        )

    def _run_workload(
        self, target: Target, workload: Workload, proxied: bool
    ) -> tuple[Transcript, list[Metrics]]:
        self._connect = self._connect or self._exit_stack.enter_context(self._client.start())
        with ExitStack() as exit_stack:
            metastore = exit_stack.enter_context(self._acquire_metastore(target, workload))
            environment = Environment(metastore, proxied, target.proxy_options, exit_stack)
            try:
                with self._connect(environment) as connection:
                    try:
                        workload.run(connection)
                    finally:
                        metrics = [proxy.fetch_metrics() for proxy in environment.proxies]
                    # On PostgreSQL, a filter can fail on another table's partition values.
                    if not workload.needs_dedicated_metastore:
                        connection.drop_database()
            except Exception as error:
                environment.transcript.problems.append(
                    f"workload aborted: {summarize_error(error)}"
                )
                self._metastores.pop(target, None)
                return environment.transcript, []
        environment.transcript.problems += [
            f"the proxy logged: {line}"
            for proxy in environment.proxies
            for line in proxy.list_warnings()
        ]
        return environment.transcript, metrics

    @contextmanager
    def _acquire_metastore(self, target: Target, workload: Workload) -> Iterator[Metastore]:
        options = [*target.testbed_options, *workload.metastore_options]
        metastore_context = run_metastore(*options, hive=target.hive, db=target.database.server)
        if workload.needs_dedicated_metastore:
            with metastore_context as metastore:
                yield metastore
        else:
            if target not in self._metastores:
                self._metastores[target] = self._exit_stack.enter_context(metastore_context)
            yield self._metastores[target]


def find_cache_faults(workload: Workload, metrics: list[Metrics]) -> Iterator[str]:
    for method_pattern in workload.cached_methods:
        if not count_calls(metrics, method_pattern, outcome="hit"):
            yield f"expected a cache hit for {method_pattern}, but there was none"
    for method_pattern in workload.uncached_methods:
        if not count_calls(metrics, method_pattern):
            yield f"expected a call to {method_pattern}, but the proxy received none"
        if count_calls(metrics, method_pattern, outcome="hit"):
            yield f"unexpected cache hit for {method_pattern}"
    for proxy_metrics in metrics:
        if not proxy_metrics.get_total("calls_total"):
            yield "a proxy received no calls"
        for outcome in ("failed", "refused"):
            if affected_methods := proxy_metrics.get_totals_by(
                "calls_total", "method", outcome=outcome
            ):
                yield f"calls {outcome}: {affected_methods}"
        if causes := proxy_metrics.get_totals_by("flushes_total", "cause"):
            yield f"the cache was flushed: {causes}"
