"""Reserves free loopback ports."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .console import TestbedError

LOOPBACK = "127.0.0.1"
# The range is below the ephemeral ports, so that no outgoing connection binds the port of a stopped
# member.
CANDIDATE_PORTS = range(15000, 32000)


@contextmanager
def reserve_port() -> Iterator[int]:
    """Reserves a port against other testbeds, while a server can still listen on it."""
    with socket.socket() as reservation:
        for port in random.sample(CANDIDATE_PORTS, 100):
            try:
                reservation.bind((LOOPBACK, port))
            except OSError:
                continue
            # The option is set after binding, so only a socket with SO_REUSEADDR, such as a
            # server's, can share the port.
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            yield port
            return
    raise TestbedError(f"no free loopback port from {CANDIDATE_PORTS[0]} to {CANDIDATE_PORTS[-1]}")


def is_listening(port: int) -> bool:
    """Reads /proc/net/tcp, because a probe connection causes errors in a server's log."""
    listener = f"0100007F:{port:04X} 00000000:0000 0A"
    return listener in Path("/proc/net/tcp").read_text()
