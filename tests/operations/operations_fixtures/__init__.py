"""Shared fixtures for the tests of the status page, monitoring files and deployment files."""

from spark_fixtures import REPOSITORY

CONF_DIRECTORY = REPOSITORY / "conf"
