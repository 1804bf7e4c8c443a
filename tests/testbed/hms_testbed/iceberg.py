"""Iceberg's client, which commits through a metastore."""

from pathlib import Path

from . import maven

# Iceberg has no runtime for a later Spark. Its Hive catalog needs only Hadoop's and Hive's jars.
RUNTIME = "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"


def fetch_runtime_jar() -> Path:
    [jar] = maven.fetch_artifacts("iceberg", [RUNTIME])
    return jar
