"""Starts each kind of client, and connects it to a test environment."""
