"""The shared setup of the Spark and Trino statement benchmarks: a table and three proxies."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from spark_fixtures.proxy import Proxy, run_proxy
from spark_fixtures.testbed import Metastore

TABLE = "sales.events"
DAY_COUNT, COUNTRY_COUNT = 10, 500
SHORT_STALENESS_SECONDS = 2


def load_table(metastore: Metastore) -> None:
    metastore.load_table(f"--table={TABLE}", f"--days={DAY_COUNT}", f"--countries={COUNTRY_COUNT}")
    # The engine needs the partition directories to exist.
    for (location,) in metastore.sql('SELECT "LOCATION" FROM "SDS"'):
        Path(urlsplit(location).path).mkdir(parents=True, exist_ok=True)


def start_proxies(
    metastore: Metastore, config_directory: Path, exit_stack: ExitStack
) -> dict[str, Proxy]:
    """All proxies share one metastore, which allows only the user `metafront` to read its log."""
    no_log_config = config_directory / "no-log.toml"
    no_log_config.write_text('upstream.user = "unprivileged"\ncache.partition_ttl = "5m"\n')
    short_staleness = f"{SHORT_STALENESS_SECONDS}s"
    flags = {
        "`--max-staleness 60s`": ["--config", str(no_log_config), "--max-staleness", "60s"],
        "default, log": [],
        f"`--max-staleness {short_staleness}`": [
            "--config",
            str(no_log_config),
            "--max-staleness",
            short_staleness,
        ],
    }
    proxies = {}
    for name, proxy_flags in flags.items():
        proxies[name] = exit_stack.enter_context(run_proxy(metastore.uri, *proxy_flags))
    # The gauge is set once a second.
    time.sleep(2)
    for name, proxy in proxies.items():
        if proxy.fetch_metrics().get_total("log_in_force") != (not flags[name]):
            sys.exit(f"{name}: expected log_in_force = {int(not flags[name])}")
    return proxies
