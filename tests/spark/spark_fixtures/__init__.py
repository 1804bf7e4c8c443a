"""Starts metastores, proxies and Spark on loopback, for the Spark tests and benchmark."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
LOOPBACK = "127.0.0.1"
