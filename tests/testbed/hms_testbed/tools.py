"""Finds or installs Java, Maven, the databases, MIT Kerberos and the Python environment."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from . import cache
from .console import TestbedError, print_progress, run_command

# Hive and Spark before 4.2 use a Hadoop that does not run on Java 25.
DEFAULT_JAVA = 17
MYSQL_VERSION = "8.4"


@dataclass(frozen=True)
class MysqlPrograms:
    server: Path
    client: Path
    initializer: Path


def provide_java_home(major: int = DEFAULT_JAVA) -> Path:
    def find_installed() -> Path | None:
        candidate_homes = [Path(os.environ["JAVA_HOME"])] if os.environ.get("JAVA_HOME") else []
        candidate_homes += [directory.parent for directory in _find_directories_on_path("javac")]
        candidate_homes += sorted(Path("/usr/lib/jvm").glob("*"))
        return next(
            (home.resolve() for home in candidate_homes if _read_jdk_major_version(home) == major),
            None,
        )

    return _provide_tool(
        f"JDK {major}",
        find_installed,
        f"openjdk={major}",
        "lib/jvm",
        f"openjdk-{major}-jdk-headless",
    )


def provide_maven() -> Path:
    def find_installed() -> Path | None:
        return _find_directory_containing(_find_directories_on_path("mvn"), "mvn")

    return _provide_tool("Maven", find_installed, "maven=3", "bin", "maven") / "mvn"


def provide_postgres_bin() -> Path:
    def find_installed() -> Path | None:
        debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        return _find_directory_containing(
            _find_directories_on_path("initdb") + debian_directories, "initdb", "postgres", "psql"
        )

    return _provide_tool("PostgreSQL", find_installed, "postgresql", "bin", "postgresql")


def find_mysql_programs(flavor: str) -> MysqlPrograms:
    """`flavor` is `mysql` or `mariadb`."""
    if flavor == "mariadb":
        prefix = _find_mariadb_prefix()
        initializer = prefix / "bin/mariadb-install-db"
        return MysqlPrograms(_find_server(prefix, "mariadbd"), prefix / "bin/mariadb", initializer)
    prefix = _find_mysql_prefix()
    server = _find_server(prefix, "mysqld")
    return MysqlPrograms(server, prefix / "bin/mysql", initializer=server)


def _find_mysql_prefix() -> Path:
    def find_installed() -> Path | None:
        prefix = _find_prefix("mysqld", "mysql")
        # MariaDB installs programs with the same names.
        version = run_command([_find_server(prefix, "mysqld"), "--version"]) if prefix else ""
        return prefix if f"Ver {MYSQL_VERSION}." in version else None

    return _provide_tool(
        f"MySQL {MYSQL_VERSION}",
        find_installed,
        f"mysql-server={MYSQL_VERSION} mysql-client={MYSQL_VERSION}",
        "",
        "mysql-server-core mysql-client-core",
    )


def _find_mariadb_prefix() -> Path:
    def find_installed() -> Path | None:
        return _find_prefix("mariadbd", "mariadb", "mariadb-install-db")

    # conda-forge has no MariaDB server. The core packages install no system service.
    return _provide_tool(
        "MariaDB", find_installed, None, "", "mariadb-server-core mariadb-client-core"
    )


def _find_prefix(server: str, *programs: str) -> Path | None:
    for directory in [*_find_directories_on_path(server), Path("/usr/sbin")]:
        if (directory / server).exists() and _find_directory_containing(
            [directory.parent / "bin"], *programs
        ):
            return directory.parent
    return None


def _find_server(prefix: Path, name: str) -> Path:
    return (_find_directory_containing([prefix / "sbin"], name) or prefix / "bin") / name


def provide_kerberos_sbin() -> Path:
    def find_installed() -> Path | None:
        directories = [*_find_directories_on_path("krb5kdc"), Path("/usr/sbin")]
        return _find_directory_containing(
            directories, "krb5kdc", "kdb5_util", "kadmin.local", "../bin/kinit"
        )

    return _provide_tool("MIT Kerberos", find_installed, "krb5", "sbin", "krb5-admin-server")


def provide_python_environment() -> Path:
    requirements = cache.RESOURCES / "requirements.txt"

    def build(directory: Path) -> None:
        run_command([sys.executable, "-m", "venv", directory])
        run_command(
            [directory / "bin/python", "-m", "pip", "install", "--no-cache-dir", "-r", requirements]
        )

    return cache.get_or_build_entry(
        "python", (requirements.read_text(), sys.version_info[:2]), build
    )


def compile_helper_classes() -> Path:
    """Returns the class path entry that holds the compiled Java programs in `resources`."""
    sources = sorted(cache.RESOURCES.glob("*.java"))
    sources.remove(cache.RESOURCES / "DescribeService.java")  # Compiles only against Thrift.
    return cache.get_or_build_entry(
        "helper-classes",
        [source.read_text() for source in sources],
        lambda directory: run_command(
            [provide_java_home() / "bin/javac", "-d", directory, *sources]
        ),
    )


def _provide_tool(
    title: str,
    find_installed: Callable[[], Path | None],
    conda_packages: str | None,
    conda_subdirectory: str,
    debian_packages: str,
) -> Path:
    """Returns the installed tool's path, and installs it if absent.

    Package names are separated by spaces.
    """
    path = find_installed()
    if path:
        return path
    if conda_packages and shutil.which("micromamba"):
        return install_conda_packages(conda_packages) / conda_subdirectory
    if os.geteuid() == 0 and shutil.which("apt-get"):
        _install_apt_packages(debian_packages)
        path = find_installed()
    if not path:
        hint = ", or put micromamba on PATH" if conda_packages else ""
        raise TestbedError(f"{title} is missing: install it (apt: {debian_packages}){hint}")
    return path


def install_conda_packages(packages: str, *options: str) -> Path:
    specifications = packages.split()

    def build(directory: Path) -> None:
        if not shutil.which("micromamba"):
            raise TestbedError(f"{packages} comes from conda-forge: put micromamba on PATH")
        create_command = [
            "micromamba",
            "create",
            "--yes",
            "--root-prefix",
            str(cache.get_root() / "conda"),
        ]
        channel_options = ["--override-channels", "--channel", "conda-forge", *options]
        with cache.acquire_lock("conda"):
            run_command(
                [
                    *create_command,
                    *channel_options,
                    "--prefix",
                    directory / "prefix",
                    *specifications,
                ]
            )

    parent = cache.get_program_root() if packages == "postgresql" else None
    return (
        cache.get_or_build_entry(specifications[0].replace("=", "-"), packages, build, parent)
        / "prefix"
    )


def _install_apt_packages(packages: str) -> None:
    print_progress(f"installing with apt-get: {packages}")
    names = packages.split()
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    with cache.acquire_lock("apt"):
        run_command(["apt-get", "update"], env=environment)
        if all(run_command(["apt-cache", "search", "--names-only", f"^{name}$"]) for name in names):
            run_command(
                ["apt-get", "install", "-y", "--no-install-recommends", *names], env=environment
            )


def _find_directories_on_path(program: str) -> list[Path]:
    path = shutil.which(program)
    return [Path(path).resolve().parent] if path else []


def _find_directory_containing(directories: Iterable[Path], *programs: str) -> Path | None:
    for directory in directories:
        if all((directory / program).exists() for program in programs):
            return directory
    return None


def _read_jdk_major_version(home: Path) -> int | None:
    if not (os.access(home / "bin/javac", os.X_OK) and (home / "release").exists()):
        return None
    version = re.search(r'^JAVA_VERSION="(\d+)', (home / "release").read_text(), re.MULTILINE)
    return int(version[1]) if version else None
