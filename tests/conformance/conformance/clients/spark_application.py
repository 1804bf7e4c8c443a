"""A Spark application that runs statements and exits. Arguments: URI WAREHOUSE STATEMENT..."""

import sys

from spark_fixtures.driver import run_driver

if __name__ == "__main__":
    uri, warehouse, *statements = sys.argv[1:]
    with run_driver("1g", "-XX:+UseSerialGC") as driver:
        session = driver.connect(uri, warehouse)
        for statement in statements:
            session.sql(statement)
