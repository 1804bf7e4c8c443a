"""The modules behind the `testbed` script."""
