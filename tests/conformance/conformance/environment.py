"""The environment of one workload run: a metastore, with or without proxies in front of it."""

import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from spark_fixtures.metrics import Metrics
from spark_fixtures.proxy import Proxy, run_proxy
from spark_fixtures.testbed import Metastore

from .transcript import Transcript

run_numbers = itertools.count()


class Environment:
    """A workload runs unchanged in both modes: without proxies, the proxy methods are no-ops."""

    def __init__(
        self, metastore: Metastore, proxied: bool, proxy_options: list[str], exit_stack: ExitStack
    ) -> None:
        self.metastore = metastore
        self.proxies: list[Proxy] = []
        self._proxied = proxied
        self._proxy_options = proxy_options
        self._exit_stack = exit_stack
        # Clients cache by path, so each run has its own database. The name has a fixed length,
        # because recorded sizes depend on it.
        self.database = f"shop_{next(run_numbers):04}"
        self.warehouse = Path(urlsplit(metastore.warehouse).path)
        self.database_directory = self.warehouse / f"{self.database}.db"
        self.external_directory = Path(
            exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="metafront-"))
        )
        """A directory that is not under the warehouse."""
        self.transcript = Transcript(
            {
                str(self.warehouse): "/WAREHOUSE",
                str(self.external_directory): "/EXTERNAL",
                self.database: "shop",
            }
        )
        self.uri = self.create_endpoint()

    def create_endpoint(self) -> str:
        """Starts an independent proxy and returns its URI, or the metastore's in a direct run."""
        if not self._proxied:
            return self.metastore.uri
        proxy = run_proxy(self.metastore.uri, *self._proxy_options)
        self.proxies.append(self._exit_stack.enter_context(proxy))
        return self.proxies[-1].uri

    def warm(self, table: str) -> None:
        for proxy in self.proxies:
            proxy.warm(f"{self.database}.{table}")

    def expect_hits(self, method_pattern: str, min_count: int) -> None:
        hit_count = count_calls(
            [proxy.fetch_metrics() for proxy in self.proxies], method_pattern, outcome="hit"
        )
        if self._proxied and hit_count < min_count:
            self.transcript.problems.append(
                f"expected at least {min_count} cache hits for {method_pattern}, got {hit_count}"
            )

    @contextmanager
    def disable_caching(self) -> Iterator[None]:
        for proxy in self.proxies:
            proxy.set_mode("off")
        yield
        for proxy in self.proxies:
            proxy.set_mode("on")

    def kill_proxy_used_by(self, action: Callable[[], object]) -> None:
        metrics_before = [proxy.fetch_metrics() for proxy in self.proxies]
        action()
        if self._proxied:
            metric_deltas = (
                proxy.fetch_metrics() - baseline
                for proxy, baseline in zip(self.proxies, metrics_before, strict=True)
            )
            [index] = [
                index for index, delta in enumerate(metric_deltas) if delta.get_total("calls_total")
            ]
            self.proxies.pop(index).kill()

    def observe_data_files(self, directory: Path, expected: bool) -> None:
        def contains_data() -> bool:
            files = (path for path in directory.rglob("*") if path.is_file())
            return any(not path.name.startswith((".", "_")) for path in files)

        self.transcript.observe(f"data in {directory}", contains_data, expected)


def count_calls(metrics: list[Metrics], method_pattern: str, **labels: str) -> int:
    """Counts the calls whose method matches a regular expression."""
    return sum(
        int(count)
        for proxy_metrics in metrics
        for method, count in proxy_metrics.get_totals_by("calls_total", "method", **labels).items()
        if re.fullmatch(method_pattern, method)
    )
