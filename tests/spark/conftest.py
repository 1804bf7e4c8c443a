"""Fixtures. A module overrides `metastore_options` or `proxy_options` to change its servers."""

import itertools
from contextlib import ExitStack

import pytest

from spark_fixtures.driver import run_driver
from spark_fixtures.proxy import run_proxy
from spark_fixtures.testbed import run_metastore

database_numbers = itertools.count()


@pytest.fixture(scope="session")
def driver():
    # The run is too short for the optimizing JIT compiler to be worth its CPU time.
    with run_driver(java_options="-XX:TieredStopAtLevel=1 -XX:+UseParallelGC") as driver:
        yield driver


@pytest.fixture(scope="module")
def metastore_options():
    return []


@pytest.fixture(scope="module")
def metastore(metastore_options):
    with run_metastore(*metastore_options) as metastore:
        yield metastore


@pytest.fixture
def proxy_options():
    return []


@pytest.fixture
def start_proxy(metastore):
    """Starts proxies for the duration of the test, which fails if one of them logs a warning."""
    proxies = []
    with ExitStack() as exit_stack:

        def start(*options):
            proxies.append(exit_stack.enter_context(run_proxy(metastore.uri, *options)))
            return proxies[-1]

        yield start
    assert [line for proxy in proxies for line in proxy.list_warnings()] == []


@pytest.fixture
def proxy(start_proxy, proxy_options):
    return start_proxy(*proxy_options)


@pytest.fixture(scope="module")
def connect(driver, metastore):
    """Opens a Spark session on a URI."""
    return lambda uri: driver.connect(uri, metastore.warehouse)


@pytest.fixture
def direct(connect, metastore):
    return connect(metastore.uri)


@pytest.fixture
def proxied(connect, proxy):
    return connect(proxy.uri)


@pytest.fixture
def lean(connect, proxy):
    return connect(proxy.lean_uri)


@pytest.fixture
def database(direct):
    """A unique database name for the test to create.

    The database is dropped afterwards, because on PostgreSQL a date or integer filter can fail on
    another table's partition values.
    """
    name = f"shop_{next(database_numbers)}"
    yield name
    direct.sql(f"DROP DATABASE IF EXISTS {name} CASCADE")
