"""A testbed's start options, stored in its directory for later commands."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .console import TestbedError
from .releases import RELEASES, Release

STATE_FILE = "testbed.json"
MYSQL_COLLATIONS = ("latin1_bin", "utf8_general_ci", "utf8_bin")
COLLATIONS = {
    "derby": ("C",),
    "postgres": ("C", "en_US"),
    "mysql": MYSQL_COLLATIONS,
    "mariadb": MYSQL_COLLATIONS,
}
"""The collations of each database. The first is the default."""


@dataclass(frozen=True)
class Security:
    kerberos: bool = False
    kdc_port: int = 0
    protection: str = "authentication"
    ticket_lifetime: int = 86_400
    token_store: str = "memory"
    tls: bool = False
    plain: bool = False
    storage_authorization: bool = False
    filter_hook: bool = False
    audit: bool = False


@dataclass(frozen=True)
class Testbed:
    directory: Path
    hive: str
    db: str
    collation: str
    log: bool
    replication: bool
    plain_jdbc: bool
    reference: bool
    heap: str
    hive_overrides: dict[str, str]
    core_overrides: dict[str, str]
    member_ports: list[int]
    database_port: int
    security: Security

    @property
    def release(self) -> Release:
        return RELEASES[self.hive]

    @property
    def warehouse(self) -> Path:
        return self.directory / "warehouse"

    @property
    def members(self) -> range:
        return range(len(self.member_ports))

    def get_override(self, name: str) -> str:
        """Returns the `--set` value of the `metastore.` setting `name`, with or without `hive.`."""
        value = self.hive_overrides.get(f"hive.{name}", "")
        return self.hive_overrides.get(name, value) if self.release.major >= 3 else value

    def is_enabled(self, name: str) -> bool:
        return self.get_override(name).lower() == "true"

    def save(self) -> None:
        fields = asdict(self)
        del fields["directory"]
        (self.directory / STATE_FILE).write_text(json.dumps(fields, indent=2))

    @classmethod
    def open(cls, directory: Path) -> Testbed:
        if not (directory / STATE_FILE).is_file():
            raise TestbedError(f"{directory} is not a testbed directory")
        fields = json.loads((directory / STATE_FILE).read_text())
        security = Security(**fields.pop("security", {}))
        return cls(directory.resolve(), security=security, **fields)
