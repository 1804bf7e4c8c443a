"""Describes each release's Thrift service, by reflection on its jars."""

import os
from pathlib import Path

from . import cache, maven, tools
from .console import run_command
from .releases import RELEASES, SLF4J

SERVICE_JARS = {
    "2.3": "org.apache.hive:hive-metastore:2.3.10",
    "3.1": "org.apache.hive:hive-exec:3.1.3",
    "4.0.0": "org.apache.hive:hive-exec:4.0.0",
    "4.0": "org.apache.hive:hive-exec:4.0.1",
    "4.1": "org.apache.hive:hive-exec:4.1.0",
    "4.2": "org.apache.hive:hive-exec:4.2.1",
}
THRIFT_JARS = ["org.apache.thrift:libfb303:0.9.3", "org.apache.thrift:libthrift:0.16.0", SLF4J]


def describe_service(hive: str) -> str:
    source = cache.RESOURCES / "DescribeService.java"
    coordinates = [SERVICE_JARS[hive], *THRIFT_JARS]

    def build(directory: Path) -> None:
        classpath = os.pathsep.join(map(str, maven.fetch_artifacts(f"service-{hive}", coordinates)))
        java_home = tools.provide_java_home(
            RELEASES[hive].java if hive in RELEASES else tools.DEFAULT_JAVA
        )
        (directory / "methods.json").write_text(
            run_command([java_home / "bin/java", "-cp", classpath, source])
        )

    directory = cache.get_or_build_entry(
        f"methods-{hive}", (coordinates, source.read_text()), build
    )
    return (directory / "methods.json").read_text().strip()
