"""Fetches Maven artifacts, without their dependencies."""

import os
from collections.abc import Sequence
from pathlib import Path

from . import cache, tools
from .console import run_command

COORDINATE_PARTS = ("groupId", "artifactId", "version", "type", "classifier")
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>metafront</groupId><artifactId>testbed</artifactId><version>0</version>
  <build><plugins><plugin>
    <artifactId>maven-dependency-plugin</artifactId><version>3.11.0</version>
    <configuration>
      <outputDirectory>${{project.basedir}}</outputDirectory>
      <artifactItems>{items}</artifactItems>
    </configuration>
  </plugin></plugins></build>
</project>
"""


def fetch_artifacts(name: str, coordinates: Sequence[str]) -> list[Path]:
    """Returns a file for each `group:artifact:version[:type:classifier]`, in the same order."""

    def build(directory: Path) -> None:
        items = "".join(map(_format_artifact_item, coordinates))
        (directory / "pom.xml").write_text(POM.format(items=items))
        repository = f"-Dmaven.repo.local={cache.get_root() / 'maven'}"
        # The goal is fully qualified, because with the short name Maven hides the cause of a failed
        # plugin download.
        goal = "org.apache.maven.plugins:maven-dependency-plugin:copy"
        command = [str(tools.provide_maven()), "--batch-mode", "--quiet", repository, goal]
        environment = {**os.environ, "JAVA_HOME": str(tools.provide_java_home())}
        with cache.acquire_lock("maven"):
            run_command(command, cwd=directory, env=environment)

    directory = cache.get_or_build_entry(name, list(coordinates), build)
    return [directory / _get_file_name(coordinate) for coordinate in coordinates]


def _format_artifact_item(coordinate: str) -> str:
    parts = zip(COORDINATE_PARTS, coordinate.split(":"), strict=False)
    elements = "".join(f"<{tag}>{value}</{tag}>" for tag, value in parts)
    return f"<artifactItem>{elements}</artifactItem>"


def _get_file_name(coordinate: str) -> str:
    _, artifact, version, *packaging = coordinate.split(":")
    if not packaging:
        return f"{artifact}-{version}.jar"
    extension, classifier = packaging
    return f"{artifact}-{version}-{classifier}.{extension}"
