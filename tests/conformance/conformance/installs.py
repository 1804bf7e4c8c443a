"""Fetches the clients into the testbed's cache."""

import sys
from pathlib import Path

from hms_testbed import cache, iceberg, maven, tools
from hms_testbed.console import run_command

ONETL = "onetl==0.17.0"
# It has no wheel for Python 3.15, which is why .python-version says 3.14.
PYICEBERG = "pyiceberg[hive,pyarrow]==0.12.0"
TRINO_CLIENT = "trino==0.341.0"
TRINO_SERVER = "trino-server=434"
# Without its native library, Hadoop starts a process for each file that it creates or stats.
LOCAL_FILE_SYSTEM = "com.globalmentor:hadoop-bare-naked-local-fs:0.1.0"
ICEBERG_VERSION = "1.12.0"


def _list_delta_4_jars(spark: str, version: str) -> list[str]:
    libraries = ("storage", "kernel-api", "kernel-defaults", "kernel-unitycatalog")
    return [
        f"io.delta:delta-spark_{spark}_2.13:{version}",
        *(f"io.delta:delta-{library}:{version}" for library in libraries),
    ]


TABLE_FORMATS = {
    "3.5": [
        f"org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:{ICEBERG_VERSION}",
        "io.delta:delta-spark_2.12:3.3.3",
        "io.delta:delta-storage:3.3.3",
    ],
    "4.0": [
        f"org.apache.iceberg:iceberg-spark-runtime-4.0_2.13:{ICEBERG_VERSION}",
        *_list_delta_4_jars("4.0", "4.4.1"),
    ],
    "4.1": [iceberg.RUNTIME],
    "4.3": _list_delta_4_jars("4.3", "4.5.0"),
}


def install_python_package(requirement: str) -> Path:
    """Returns a directory for `sys.path`, so that no client needs its own virtual environment."""

    def build(directory: Path) -> None:
        pip = [str(tools.provide_python_environment() / "bin/python"), "-m", "pip", "install"]
        run_command([*pip, "--no-cache-dir", "--no-compile", "--target", directory, requirement])

    name = requirement.partition("=")[0].partition("[")[0]
    return cache.get_or_build_entry(f"client-{name}", (requirement, sys.version_info[:2]), build)


def fetch_table_format_jars(spark: str) -> list[Path]:
    return maven.fetch_artifacts(f"table-formats-{spark}", TABLE_FORMATS[spark])


def fetch_local_file_system_jar() -> Path:
    [jar] = maven.fetch_artifacts("local-file-system", [LOCAL_FILE_SYSTEM])
    return jar


def install_trino() -> Path:
    """Installs Trino without its dependencies, because the testbed already has a JDK."""
    return tools.install_conda_packages(TRINO_SERVER, "--no-deps") / "opt/trino-server"
