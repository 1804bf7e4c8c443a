import pytest
from operations_fixtures.tools import prefetch_tools

from spark_fixtures.testbed import run_metastore


@pytest.fixture(scope="session", autouse=True)
def tools():
    with prefetch_tools():
        yield


@pytest.fixture(scope="session")
def metastore():
    """Has a notification log, and the table sales.events with 2,000 partitions."""
    with run_metastore("--log", "--heap", "512m") as metastore:
        metastore.load_table("--days", "100", "--countries", "20")
        yield metastore
