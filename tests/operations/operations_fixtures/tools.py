"""Finds promtool, Chromium and Python libraries, or fetches them into the testbed's cache."""

import importlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.installs import install_python_package
from hms_testbed import cache
from hms_testbed.console import TestbedError, run_command

REQUIREMENTS = {
    "playwright": "playwright==1.66.1",
    "yaml": "PyYAML==6.0.5",
}


@contextmanager
def prefetch_tools() -> Iterator[None]:
    """Fetches every tool in the background. A caller waits for that fetch, or retries it."""
    with ThreadPoolExecutor() as executor:
        executor.map(install_python_package, REQUIREMENTS.values())
        executor.submit(_provide_promtool)
        executor.submit(_provide_chromium)
        yield


def import_library(module: str) -> ModuleType:
    sys.path.append(str(install_python_package(REQUIREMENTS[module.partition(".")[0]])))
    return importlib.import_module(module)


def run_promtool(*arguments: str | Path, stdin: str = "") -> str:
    return run_command([_provide_promtool(), *arguments], stdin)


@contextmanager
def run_chromium() -> Iterator[Any]:
    """Yields Playwright's `Browser` for a headless Chromium."""
    with import_library("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=_provide_chromium(),
            # Chromium does not start as root with its sandbox.
            chromium_sandbox=os.geteuid() != 0,
            # Blocks the browser's background requests. The tests still observe each page request.
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


def _provide_promtool() -> str | Path:
    return shutil.which("promtool") or _unpack_debian_package("prometheus", "usr/bin/promtool")


def _provide_chromium() -> str | Path:
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None) or _unpack_debian_package(
        "chromium-headless-shell", "usr/lib/chromium/chromium-headless-shell"
    )


def _unpack_debian_package(package: str, program: str) -> Path:
    """Unpacks `package` and its missing dependencies, which does not require root.

    The testbed prefers conda-forge, but that has neither promtool nor Chromium.
    """
    if not shutil.which("apt-get"):
        raise TestbedError(f"{Path(program).name} is missing: install it (Debian: {package})")

    def build(directory: Path) -> None:
        lists, archives, files = (
            cache.get_root() / "apt/lists",
            directory / "debs",
            directory / "files",
        )
        for apt_directory in (lists, archives):
            (apt_directory / "partial").mkdir(parents=True, exist_ok=True)
        apt = ["apt-get", "--yes", f"-oDir::State::Lists={lists}", f"-oDir::Cache={lists.parent}"]
        apt += [f"-oDir::Cache::Archives={archives}", "-oDebug::NoLocking=true"]
        with cache.acquire_lock("apt"):
            run_command([*apt, "update"])
            install_arguments = [
                "--download-only",
                "--reinstall",
                "--no-install-recommends",
                package,
            ]
            run_command([*apt, "install", *install_arguments])
        for archive in archives.glob("*.deb"):
            run_command(["dpkg-deb", "--extract", archive, files])
        shutil.rmtree(archives)
        libraries = ":".join(sorted({str(library.parent) for library in files.rglob("lib*.so*")}))
        command = shlex.join(["env", f"LD_LIBRARY_PATH={libraries}", str(files / program)])
        (directory / "run").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (directory / "run").chmod(0o755)

    return cache.get_or_build_entry(package, program, build) / "run"
