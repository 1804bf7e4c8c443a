"""The metastores of the matrix: a Hive release on a database."""

from dataclasses import dataclass

HIVE_VERSIONS = ("2.3", "3.1", "4.0", "4.2")
VERSIONS_WITH_LOG = ("3.1", "4.2")
"""The other versions run with `MAX_STALENESS`, so that both kinds of validation are tested."""
MAX_STALENESS = "2s"


@dataclass(frozen=True)
class Database:
    name: str
    title: str
    server: str
    """The value of `testbed start --db`."""
    collation: str | None = None
    hive_versions: tuple[str, ...] = VERSIONS_WITH_LOG


POSTGRES = Database("postgres", "PostgreSQL", "postgres", hive_versions=HIVE_VERSIONS)
MYSQL = Database("mysql", "MySQL", "mysql")
MYSQL_UTF8 = Database("mysql-utf8", "MySQL, UTF-8", "mysql", collation="utf8_general_ci")
MARIADB = Database("mariadb", "MariaDB", "mariadb")
DATABASES = {database.name: database for database in (POSTGRES, MYSQL, MYSQL_UTF8, MARIADB)}


@dataclass(frozen=True)
class Target:
    hive: str
    database: Database = POSTGRES

    @property
    def name(self) -> str:
        return f"{self.hive}-{self.database.name}"

    @property
    def title(self) -> str:
        return f"Hive {self.hive} ({self.database.title})"

    @property
    def testbed_options(self) -> list[str]:
        collation = self.database.collation
        return [
            *(["--log"] if self.hive in VERSIONS_WITH_LOG else []),
            *(["--collation", collation] if collation else []),
        ]

    @property
    def proxy_options(self) -> list[str]:
        """Without a log or `--max-staleness`, the proxy serves nothing from its cache."""
        return [] if self.hive in VERSIONS_WITH_LOG else ["--max-staleness", MAX_STALENESS]


TARGETS = [
    Target(hive, database) for database in DATABASES.values() for hive in database.hive_versions
]
