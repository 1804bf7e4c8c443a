"""The lower bound for any cache: a relay that answers `get_partitions` with stored bytes.

It supports only the unframed binary protocol, and clients that wait for each reply, as Spark's
does.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from . import LOOPBACK

REPLAYED_METHOD = b"get_partitions"
REPLY_HEADER = b"\x80\x01\x00\x02"
STRING, STRUCT, MAP = 11, 12, 13
FIXED_SIZES = {2: 1, 3: 1, 4: 8, 6: 2, 8: 4, 10: 8}


@contextmanager
def run_replay_server(upstream: str) -> Iterator[str]:
    """Yields the relay's URI. The first listing of a table fetches the reply that is stored."""
    with _ReplayServer(upstream) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"thrift://{LOOPBACK}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Call:
    def __init__(self, stream: BufferedIOBase) -> None:
        self._stream = stream
        self.raw = b""
        self._read_bytes(len(REPLY_HEADER))
        self.method = self._read_bytes(self._read_integer(4))
        self._read_bytes(4)  # The sequence id.
        self.header_size = len(self.raw)
        self._skip_value(STRUCT)

    def _read_bytes(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise ConnectionError("the client closed the connection")
        self.raw += data
        return data

    def _read_integer(self, size: int) -> int:
        return int.from_bytes(self._read_bytes(size), "big")

    def _skip_value(self, type_id: int) -> None:
        if type_id in FIXED_SIZES:
            self._read_bytes(FIXED_SIZES[type_id])
        elif type_id == STRING:
            self._read_bytes(self._read_integer(4))
        elif type_id == STRUCT:
            while field_type := self._read_integer(1):
                self._read_bytes(2)
                self._skip_value(field_type)
        else:
            element_types = self._read_bytes(2 if type_id == MAP else 1)
            for element_type in element_types * self._read_integer(4):
                self._skip_value(element_type)


class _ReplayServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream: str) -> None:
        super().__init__((LOOPBACK, 0), _ConnectionHandler)
        self._upstream = urlsplit(upstream)
        self._bodies: dict[bytes, memoryview] = {}

    def connect_upstream(self) -> socket.socket:
        return socket.create_connection((self._upstream.hostname, self._upstream.port or 9083))

    def get_reply_body(self, call: _Call) -> memoryview:
        arguments = call.raw[call.header_size :]
        if arguments not in self._bodies:
            with self.connect_upstream() as upstream, upstream.makefile("rb") as stream:
                upstream.sendall(call.raw)
                # The metastore then closes the connection after its reply, which marks the reply's
                # end.
                upstream.shutdown(socket.SHUT_WR)
                self._bodies[arguments] = memoryview(stream.read())[call.header_size :]
        return self._bodies[arguments]


class _ConnectionHandler(StreamRequestHandler):
    server: _ReplayServer
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with self.server.connect_upstream() as upstream, suppress(ConnectionError):
            threading.Thread(target=self._forward_replies, args=[upstream], daemon=True).start()
            while True:
                call = _Call(self.rfile)
                if call.method == REPLAYED_METHOD:
                    self.connection.sendall(
                        REPLY_HEADER + call.raw[len(REPLY_HEADER) : call.header_size]
                    )
                    self.connection.sendall(self.server.get_reply_body(call))
                else:
                    upstream.sendall(call.raw)

    def _forward_replies(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(65536):
                self.connection.sendall(data)
            self.connection.shutdown(socket.SHUT_RDWR)
