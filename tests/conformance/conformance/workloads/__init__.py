"""Each client's workloads, with the slow ones last."""

from . import (
    java_partitions,
    java_tables,
    pyiceberg,
    spark_catalog,
    spark_formats,
    spark_large,
    spark_partitions,
    spark_pruning,
    spark_tables,
    trino,
)

SPARK = [
    *spark_catalog.WORKLOADS,
    *spark_tables.WORKLOADS,
    *spark_partitions.WORKLOADS,
    *spark_pruning.WORKLOADS,
    *spark_formats.WORKLOADS,
    *spark_large.WORKLOADS,
]
SPARK_ICEBERG = spark_formats.ICEBERG
TRINO = trino.WORKLOADS
PYICEBERG = pyiceberg.WORKLOADS
JAVA = [*java_tables.WORKLOADS, *java_partitions.WORKLOADS]
