"""The Hive releases that can be run, and the class path of each."""

from dataclasses import dataclass
from pathlib import Path

from . import cache, maven, tools
from .console import run_command

LISTENER_ARTIFACT = "hive-hcatalog-server-extensions"


def _list_coordinates(group: str, version: str, *artifacts: str) -> list[str]:
    return [f"{group}:{artifact}:{version}" for artifact in artifacts]


def _list_hive_exec_jars(version: str) -> list[str]:
    return _list_coordinates("org.apache.hive", version, "hive-exec")


def _list_listener_jars(version: str) -> list[str]:
    return _list_coordinates("org.apache.hive.hcatalog", version, LISTENER_ARTIFACT)


def _list_hadoop_client_jars(version: str) -> list[str]:
    return _list_coordinates(
        "org.apache.hadoop", version, "hadoop-client-api", "hadoop-client-runtime"
    )


POSTGRES_DRIVER = "org.postgresql:postgresql:42.7.15"
SLF4J = "org.slf4j:slf4j-api:1.7.30"
COMMON_JARS = [
    POSTGRES_DRIVER,
    SLF4J,
    "commons-cli:commons-cli:1.5.0",
    "commons-collections:commons-collections:3.2.2",
    "commons-logging:commons-logging:1.1.3",
    "javax.servlet:javax.servlet-api:3.1.0",
]
HIVE_4_JARS = ["com.google.code.gson:gson:2.9.0", "org.apache.httpcomponents:httpclient:4.5.13"]

# Hive 4.2 has no server archive on Maven. hive-exec holds the server, and these are its libraries.
HIVE_4_2_LIBRARIES = [
    *_list_coordinates(
        "com.fasterxml.jackson.core",
        "2.16.1",
        *("jackson-annotations", "jackson-core", "jackson-databind"),
    ),
    "com.github.ben-manes.caffeine:caffeine:2.8.4",
    "commons-beanutils:commons-beanutils:1.9.4",
    "javax.transaction:javax.transaction-api:1.3",
    "org.antlr:antlr4-runtime:4.9.3",
    *_list_coordinates("org.apache.commons", "2.12.0", "commons-dbcp2", "commons-pool2"),
    "org.apache.commons:commons-lang3:3.14.0",
    *_list_coordinates("org.apache.derby", "10.17.1.0", "derby", "derbyshared", "derbytools"),
    "org.apache.httpcomponents:httpcore:4.4.13",
    *_list_coordinates(
        "org.apache.logging.log4j",
        "2.24.3",
        *("log4j-1.2-api", "log4j-api", "log4j-core", "log4j-slf4j-impl"),
    ),
    *_list_coordinates("org.datanucleus", "6.0.10", "datanucleus-core", "datanucleus-rdbms"),
    "org.datanucleus:datanucleus-api-jdo:6.0.3",
    "org.datanucleus:javax.jdo:3.2.0-release",
    *_list_coordinates(
        "org.eclipse.jetty", "9.4.57.v20241219", "jetty-security", "jetty-server", "jetty-util"
    ),
    *_list_coordinates(
        "org.springframework",
        "5.3.21",
        *("spring-beans", "spring-core", "spring-jdbc", "spring-tx"),
    ),
]

ARCHIVE_3_1 = "org.apache.hive:hive-standalone-metastore:3.1.3:tar.gz:bin"
ARCHIVE_4_0 = "org.apache.hive:hive-standalone-metastore-server:4.0.1:tar.gz:bin"


@dataclass(frozen=True)
class Release:
    version: str
    jars: list[str]
    archive: str
    """The server archive that contains the schema scripts. It can be of another release."""
    java: int = tools.DEFAULT_JAVA

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def series(self) -> str:
        """The major and minor version, such as `4.2`."""
        return self.version.rpartition(".")[0]

    @property
    def has_listener(self) -> bool:
        return any(f":{LISTENER_ARTIFACT}:" in jar for jar in self.jars)

    def unpack_archive(self) -> Path:
        def build(directory: Path) -> None:
            [archive] = maven.fetch_artifacts("archive", [self.archive])
            tar_command = ["tar", "--extract", "--no-same-owner", "--strip-components=1"]
            run_command([*tar_command, "--file", archive], cwd=directory)

        return cache.get_or_build_entry("unpacked-archive", self.archive, build)

    def fetch_classpath(self) -> list[Path]:
        libraries: list[Path] = []
        if self.major == 2:
            libraries += tools.provide_python_environment().glob(
                "lib/*/site-packages/pyspark/jars/*.jar"
            )
        elif f":{self.version}:" in self.archive:
            libraries += self.unpack_archive().glob("lib/*.jar")
        return sorted(libraries) + maven.fetch_artifacts(f"hive-{self.version}", self.jars)


RELEASES = {
    "2.3": Release("2.3.10", [*_list_listener_jars("2.3.10"), POSTGRES_DRIVER], ARCHIVE_3_1),
    "3.1": Release(
        "3.1.3",
        [
            *_list_hive_exec_jars("3.1.3"),
            *_list_listener_jars("3.1.3"),
            *_list_hadoop_client_jars("3.3.6"),
            *COMMON_JARS,
            "commons-codec:commons-codec:1.15",
        ],
        ARCHIVE_3_1,
    ),
    "4.0": Release(
        "4.0.1",
        [
            *_list_hive_exec_jars("4.0.1"),
            *_list_hadoop_client_jars("3.3.6"),
            "org.apache.hadoop:hadoop-hdfs:3.3.6",
            *COMMON_JARS,
            *HIVE_4_JARS,
        ],
        ARCHIVE_4_0,
    ),
    "4.2": Release(
        "4.2.1",
        [
            *_list_hive_exec_jars("4.2.1"),
            # The listener of 4.2.1 cannot be fetched.
            *_list_listener_jars("4.2.0"),
            *_list_hadoop_client_jars("3.4.1"),
            "org.apache.hadoop:hadoop-hdfs:3.4.1",
            *COMMON_JARS,
            *HIVE_4_JARS,
            *HIVE_4_2_LIBRARIES,
        ],
        ARCHIVE_4_0,
        java=21,
    ),
}
