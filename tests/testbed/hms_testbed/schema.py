"""The SQL that creates each release's schema."""

import re

from .releases import Release

SCRIPTS = {
    2: [
        "hive-schema-1.2.0",
        "upgrade-1.2.0-to-2.0.0",
        "upgrade-2.0.0-to-2.1.0",
        "upgrade-2.1.0-to-2.2.0",
        "upgrade-2.2.0-to-2.3.0",
    ],
    3: ["hive-schema-3.1.0"],
    4: ["hive-schema-4.0.0"],
}

# Hive 4.2 finds column statistics by table or partition id, and does not set these columns.
NAME_COLUMNS_DROPPED_IN_4_2 = {
    "TAB_COL_STATS": ["CAT_NAME", "DB_NAME", "TABLE_NAME"],
    "PART_COL_STATS": ["CAT_NAME", "DB_NAME", "TABLE_NAME", "PARTITION_NAME"],
}

# Gives identifiers, string literals and `||` the same meaning as on PostgreSQL and Derby.
MYSQL_STANDARD_MODE = (
    "SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES'"
)
# The MySQL columns that hold partition values: table, column and length.
PARTITION_VALUE_COLUMNS = [
    ("PARTITIONS", "PART_NAME", 767),
    ("PARTITION_KEY_VALS", "PART_KEY_VAL", 256),
    ("PARTITION_EVENTS", "PARTITION_NAME", 767),
    ("SDS", "LOCATION", 4000),
]


def build_statements(release: Release, db: str) -> list[str]:
    directory = release.unpack_archive() / "scripts/metastore/upgrade" / db
    statements = ["SET sql_mode = DEFAULT"] if db == "mysql" else []
    for script in SCRIPTS[release.major]:
        statements += _split_statements(
            (directory / f"{script}.{db}.sql").read_text(encoding="utf-8")
        )
    if release.series == "4.2":
        statements += _build_4_2_upgrade(db)
    return statements


def build_utf8_conversion(release: Release, collation: str) -> list[str]:
    """Converts the MySQL columns that hold partition values. NOTIFICATION_LOG stays Latin-1."""
    encoding = f"CHARACTER SET utf8 COLLATE {collation}"
    conversion = [
        f"ALTER TABLE {table} MODIFY {column} VARCHAR({length}) {encoding}"
        for table, column, length in PARTITION_VALUE_COLUMNS
    ]
    if release.series != "4.2":
        # In UTF-8, the stock index would exceed InnoDB's limit of 3,072 bytes for a key.
        conversion.append(f"""ALTER TABLE PART_COL_STATS DROP INDEX PCS_STATS_IDX,
            MODIFY PARTITION_NAME VARCHAR(767) {encoding} NOT NULL,
            ADD INDEX PCS_STATS_IDX (DB_NAME, TABLE_NAME, COLUMN_NAME, PARTITION_NAME(255))""")
    return conversion


def _split_statements(script: str) -> list[str]:
    without_comments = re.sub(r"--.*", "", script)
    return [statement.strip() for statement in without_comments.split(";") if statement.strip()]


def _build_4_2_upgrade(db: str) -> list[str]:
    """Apache's own upgrade script is not on Maven. This covers what 4.2's object model needs."""
    # PostgreSQL drops an index along with its columns; the others would keep the rest of it.
    upgrade = {
        "derby": ["DROP INDEX TAB_COL_STATS_IDX", "DROP INDEX PCS_STATS_IDX"],
        "mysql": [
            MYSQL_STANDARD_MODE,
            "DROP INDEX TAB_COL_STATS_IDX ON TAB_COL_STATS",
            "DROP INDEX PCS_STATS_IDX ON PART_COL_STATS",
        ],
    }.get(db, [])
    for table, columns in NAME_COLUMNS_DROPPED_IN_4_2.items():
        upgrade += [f'ALTER TABLE "{table}" DROP COLUMN "{column}"' for column in columns]
    return [
        *upgrade,
        """CREATE TABLE "CATALOG_PARAMS" (
            "CTLG_ID" BIGINT NOT NULL,
            "PARAM_KEY" VARCHAR(180) NOT NULL,
            "PARAM_VALUE" VARCHAR(4000),
            PRIMARY KEY ("CTLG_ID", "PARAM_KEY"),
            FOREIGN KEY ("CTLG_ID") REFERENCES "CTLGS" ("CTLG_ID") ON DELETE CASCADE)""",
        """UPDATE "VERSION" SET "SCHEMA_VERSION" = '4.2.0'""",
    ]
