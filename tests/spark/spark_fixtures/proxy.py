"""The metafront binary, run as an operator would run it."""

import os
import re
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from . import LOOPBACK, REPOSITORY
from .metrics import Metrics

ENDPOINTS_PATTERN = re.compile(r"listening on (\S+), lean on (\S+), admin on http://(\S+)")
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Proxy:
    uri: str
    lean_uri: str
    admin: str
    log: list[str]
    """The log lines, which are complete once the proxy has stopped."""
    process: subprocess.Popen[str]

    def fetch_metrics(self) -> Metrics:
        direct_opener = build_opener(ProxyHandler({}))
        url = f"http://{self.admin}/metrics"
        with direct_opener.open(url, timeout=TIMEOUT_SECONDS) as response:
            return Metrics.parse(response.read().decode())

    def warm(self, table: str) -> None:
        self._run_admin_command("warm", table)

    def set_mode(self, mode: str) -> None:
        self._run_admin_command("mode", mode)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def list_warnings(self) -> list[str]:
        """Returns the logged warnings and errors, except the notice about a missing log."""
        lines = [line for line in self.log if "Nothing can be cached" not in line]
        return [line for line in lines if re.search(r"\b(WARN|ERROR|panicked)\b", line)]

    def _run_admin_command(self, *arguments: str) -> None:
        command = [str(find_binary()), *arguments, "--admin", self.admin]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def find_binary() -> Path:
    path = Path(os.environ.get("METAFRONT_BIN") or REPOSITORY / "target/release/metafront")
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing: run `cargo build --release`, or set METAFRONT_BIN"
        )
    return path.resolve()


@contextmanager
def run_proxy(upstream: str, *options: str) -> Iterator[Proxy]:
    """Runs a proxy on free ports. `options` go to `metafront serve`."""
    command = [str(find_binary()), "serve", "--upstream", upstream, *options]
    for listener in ("--listen", "--lean-listen", "--admin"):
        command += [listener, f"{LOOPBACK}:0"]
    environment = {**os.environ, "RUST_LOG": "info"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stderr
        try:
            proxy = _wait_for_endpoints(process, process.stderr)
            # A full pipe would block the proxy.
            log_reader = threading.Thread(target=proxy.log.extend, args=[process.stderr])
            log_reader.start()
            try:
                yield proxy
            finally:
                # At this point, only `Proxy.kill` can have set the return code.
                was_killed = process.returncode is not None
                process.terminate()
                log_reader.join(TIMEOUT_SECONDS)
            if process.wait(TIMEOUT_SECONDS) and not was_killed:
                raise RuntimeError(f"the proxy exited with {process.returncode}: {proxy.log}")
        finally:
            process.kill()


def _wait_for_endpoints(process: subprocess.Popen[str], lines: Iterable[str]) -> Proxy:
    log = []
    for line in lines:
        log.append(line)
        if match := ENDPOINTS_PATTERN.search(line):
            return Proxy(uri=match[1], lean_uri=match[2], admin=match[3], log=log, process=process)
    raise RuntimeError(f"the proxy did not start: {''.join(log)}")
