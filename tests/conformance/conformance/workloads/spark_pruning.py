"""Spark's partition pruning and statistics."""

import re
from collections.abc import Mapping
from functools import partial

from ..clients.spark import Spark, build_format_workloads
from ..workload import Workload

BY_FILTER = "get_partitions_by_filter"
ORDERS = """
    (1, DATE '2024-01-01', 9, 'US'), (2, DATE '2024-01-01', 10, 'DE'),
    (3, DATE '2024-01-02', 9, 'US'), (4, DATE '2024-01-02', 23, 'SE'),
    (5, DATE '2024-02-01', -1, 'UK'), (6, DATE '2024-02-01', 10, 'FR')
"""
PUSHED_FILTERS = {
    "true": [1, 2, 3, 4, 5, 6],
    "day = DATE '2024-01-02'": [3, 4],
    "day < '2024-01-02'": [1, 2],
    "day > DATE '2024-01-01'": [3, 4, 5, 6],
    "day > DATE '2024-02-01'": [],
    "hour < 9": [5],
    "day BETWEEN DATE '2024-01-02' AND DATE '2024-02-01' AND hour < 10": [3, 5],
    "day IN (DATE '2024-01-01', DATE '2024-02-01')": [1, 2, 5, 6],
    "hour = -1": [5],
    "hour > 9": [2, 4, 6],
    "hour BETWEEN 0 AND 10": [1, 2, 3, 6],
    "hour IN (-1, 23) OR region = 'DE'": [2, 4, 5],
    f"hour IN ({', '.join(map(str, range(10, 40)))})": [2, 4, 6],
    "region = 'US'": [1, 3],
    "region < 'SE' OR region > 'UK'": [1, 2, 3, 6],
    "region BETWEEN 'FR' AND 'UK'": [4, 5, 6],
    "region IN ('US', 'DE')": [1, 2, 3],
    "region NOT IN ('US', 'DE')": [4, 5, 6],
    "region LIKE 'U%'": [1, 3, 5],
    "region LIKE '%E'": [2, 4],
    "region LIKE '%S%'": [1, 3, 4],
}
UNPUSHED_FILTERS = {
    "month(day) = 2": [5, 6],
    "hour % 2 = 0": [2, 6],
    "region LIKE 'U_'": [1, 3, 5],
    "day LIKE '2024-01%'": [1, 2, 3, 4],
    "hour LIKE '1%'": [2, 6],
}
SPECIAL_VALUES = """
    (1, 'x', 'a_b'), (2, 'x', 'axb'), (3, 'x', 'a.b'), (4, 'x', 'a/b=c d'), (5, 'x', '50%'),
    (6, 'x', "it's"), (7, 'x', '2024-01-05'), (8, 'x', NULL)
"""
SPECIAL_VALUE_MATCHES = {
    "tag = 'a_b'": [1],
    "tag = 'a/b=c d'": [4],
    "tag = '50%'": [5],
    'tag = "it\'s"': [6],
    "tag = '2024-01-05'": [7],
    "tag IS NULL": [8],
    "startswith(tag, 'a_')": [1],
    "startswith(tag, 'a.')": [3],
    "endswith(tag, '%')": [5],
    "contains(tag, '/b=')": [4],
}
SPECIAL_VALUE_EXCLUSIONS = {
    "tag != 'a_b'": [2, 3, 4, 5, 6, 7],
    "tag NOT IN ('a.b', '50%')": [1, 2, 4, 6, 7],
    "tag != 'a/b=c d' AND kind != 'y_'": [1, 2, 3, 5, 6, 7],
    "tag != ''": [1, 2, 3, 4, 5, 6, 7],
}
PADDED_MATCHES = {
    "month = 1": [0],
    "month IN (2, 10)": [1, 2],
    "month != 1": [1, 2],
    "month < 10": [0, 1],
    "day = DATE '2024-01-05'": [0],
    "day < DATE '2024-03-01'": [0, 1],
}
IN_LIST_PARTITIONS = ["01/region=us_east", "02/region=usxeast", "03/region=apac", "10/region=emea"]
IN_LIST_MATCHES = {
    "month IN (1, 2)": [0, 1],
    "month NOT IN (1, 2)": [2, 3],
    "region IN ('us_east', 'apac')": [0, 2],
    "region NOT IN ('us_east', 'apac')": [1, 3],
    "month IN (1, 2) AND region NOT IN ('us_east', 'apac')": [1],
}


def create_orders(spark: Spark, keys: str, rows: str, storage: str = "USING csv") -> None:
    spark.use_new_database()
    spark.sql(f"CREATE TABLE orders (id INT) {storage} PARTITIONED BY ({keys})")
    spark.sql(f"INSERT INTO orders VALUES {rows}")


def select_ids(spark: Spark, ids_by_condition: Mapping[str, list[int]]) -> None:
    """Also records the fetch count: Spark prunes again, which would hide extra partitions."""
    for condition, ids in ids_by_condition.items():
        fetched_before = spark.session.count_fetched_partitions()
        spark.query_column(f"SELECT id FROM orders WHERE {condition}", ids)
        spark.observe(
            "partitions fetched",
            partial(spark.session.count_fetched_partitions, since=fetched_before),
        )


def select_forwarded_and_cached(spark: Spark, ids_by_condition: Mapping[str, list[int]]) -> None:
    with spark.environment.disable_caching():
        select_ids(spark, ids_by_condition)
    spark.environment.warm("orders")
    select_ids(spark, ids_by_condition)


def run_pruning(spark: Spark, storage: str) -> None:
    create_orders(spark, "day DATE, hour INT, region STRING", ORDERS, storage)
    select_forwarded_and_cached(spark, PUSHED_FILTERS)
    # The proxy forwards some string ranges, and any read while the notification log lags.
    spark.environment.expect_hits(BY_FILTER, min_count=len(PUSHED_FILTERS) // 2)
    for fast_fallback in ("false", "true"):
        spark.sql(f"SET spark.sql.hive.metastorePartitionPruningFastFallback = {fast_fallback}")
        spark.environment.warm("orders")
        select_ids(spark, UNPUSHED_FILTERS)


def run_special_values(spark: Spark) -> None:
    """Values that are wildcards in some pattern language, or are escaped in names."""
    create_orders(spark, "kind STRING, tag STRING", SPECIAL_VALUES)
    select_forwarded_and_cached(spark, SPECIAL_VALUE_MATCHES)


def run_exclusions(spark: Spark) -> None:
    """Hive 4 evaluates `!=` with an unescaped LIKE on the partition's name."""
    create_orders(spark, "kind STRING, tag STRING", SPECIAL_VALUES)
    select_forwarded_and_cached(spark, SPECIAL_VALUE_EXCLUSIONS)


def create_from_directories(spark: Spark, keys: str, paths: list[str]) -> None:
    """Each path follows `month=` and stores its index. An INSERT would normalize the values."""
    spark.use_new_database()
    for index, path in enumerate(paths):
        directory = spark.environment.external_directory / f"month={path}"
        directory.mkdir(parents=True)
        (directory / "data").write_text(f"{index}\n")
    spark.sql(
        f"CREATE TABLE orders (id INT) USING csv PARTITIONED BY ({keys}) "
        f"LOCATION '{spark.environment.external_directory}'"
    )
    spark.sql("MSCK REPAIR TABLE orders")


def run_padded_values(spark: Spark) -> None:
    """Hive 4 compares a number or a date as the text in the partition's name."""
    paths = ["01/day=2024-1-5", "02/day=2024-02-05", "10/day=2024-10-05"]
    create_from_directories(spark, "month INT, day DATE", paths)
    select_forwarded_and_cached(spark, PADDED_MATCHES)


def run_in_lists(spark: Spark) -> None:
    """From 4.1 on, Spark sends `(month) in (1, 2)` instead of a chain of comparisons."""
    create_from_directories(spark, "month INT, region STRING", IN_LIST_PARTITIONS)
    select_forwarded_and_cached(spark, IN_LIST_MATCHES)

    def overwrite_summary() -> None:
        """If the filter matches nothing, this empties the table without an error."""
        spark.sql("INSERT OVERWRITE summary SELECT id FROM orders WHERE month IN (1, 2)")
        spark.query_column("SELECT id FROM summary", [0, 1])

    spark.sql("CREATE TABLE summary USING csv AS SELECT -1 AS id")
    overwrite_summary()
    with spark.environment.disable_caching():
        overwrite_summary()


def run_key_names(spark: Spark) -> None:
    """`timestamp` is a keyword in Hive 4's filters only."""
    create_orders(spark, "timestamp STRING, Mixed_Case STRING", "(1, 'a', 'x'), (2, 'b', 'y')")
    select_forwarded_and_cached(spark, {"timestamp = 'a'": [1], "Mixed_Case > 'x'": [2]})


def run_statistics(spark: Spark) -> None:
    def get_row_estimates(query: str) -> list[str]:
        [(plan,)] = spark.session.sql(f"EXPLAIN COST {query}")
        counts = re.findall(r"rowCount=([\d.E+]+)", plan)
        assert counts, "the optimizer has no row counts"
        return counts

    spark.use_new_database()
    spark.sql("SET spark.sql.cbo.enabled = true")
    spark.sql("SET spark.sql.statistics.histogram.enabled = true")
    spark.sql("SET spark.sql.statistics.histogram.numBins = 4")
    spark.sql(
        "CREATE TABLE orders USING parquet PARTITIONED BY (region) AS "
        "SELECT int(id * id) AS price, if(id < 30, 'US', 'DE') AS region FROM range(40)"
    )
    spark.write("ANALYZE TABLE orders COMPUTE STATISTICS NOSCAN")
    spark.write("ANALYZE TABLE orders PARTITION (region) COMPUTE STATISTICS")
    spark.write("ANALYZE TABLE orders COMPUTE STATISTICS FOR ALL COLUMNS")
    spark.describe("EXTENDED orders", "Statistics")
    spark.describe("EXTENDED orders price", "min", "max", "distinct_count", "histogram", "bin_3")
    spark.describe("EXTENDED orders PARTITION (region = 'US')", "Partition Statistics")
    query = "SELECT * FROM orders WHERE price < 100"
    spark.observe(f"estimates for {query}", lambda: get_row_estimates(query))

    spark.write("INSERT INTO orders SELECT 1, 'FR' FROM range(40)")
    spark.write("ANALYZE TABLE orders COMPUTE STATISTICS FOR COLUMNS price")
    spark.observe(f"estimates for {query}", lambda: get_row_estimates(query))


WORKLOADS = [
    *build_format_workloads(
        "pruning",
        run_pruning,
        cached_methods=(BY_FILTER, "get_partitions", "get_partitions_by_names"),
    ),
    Workload("odd-values", run_special_values, cached_methods=(BY_FILTER,)),
    Workload("exclusions", run_exclusions),
    Workload("padded-values", run_padded_values),
    Workload("in-lists", run_in_lists, cached_methods=(BY_FILTER,)),
    Workload("key-names", run_key_names),
    Workload("statistics", run_statistics),
]
