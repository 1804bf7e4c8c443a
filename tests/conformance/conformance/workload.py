"""A sequence of client operations, and the cache behavior that is expected for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TABLE_READS = "get_table(_req)?"


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[Any], None]
    """Receives the client's connection to an `Environment`."""
    cached_methods: tuple[str, ...] = (TABLE_READS,)
    """Patterns of method names. Each must match at least one cache hit."""
    uncached_methods: tuple[str, ...] = ()
    """Patterns of method names. Each must match at least one call, and no cache hit."""
    needs_dedicated_metastore: bool = False
    """Set if the workload creates too many objects to drop, or has `metastore_options`."""
    metastore_options: tuple[str, ...] = ()
    """Extra options for `testbed start`."""
    is_supported: Callable[[str, str], bool] = lambda client, hive: True


def build_iceberg_workload(name: str, run: Callable[[Any], None]) -> Workload:
    return Workload(name, run, cached_methods=(), uncached_methods=(TABLE_READS,))
