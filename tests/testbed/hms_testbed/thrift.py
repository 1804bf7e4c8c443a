"""A minimal Thrift client that makes a call and reports whether it succeeded.

A struct is a dict keyed by field id. Integers are i32, and maps are `StringMap`.
"""

import socket
import struct
from dataclasses import dataclass
from typing import Union

from .console import TestbedError
from .ports import LOOPBACK

TIMEOUT_SECONDS = 120
REPLY = 2


@dataclass(frozen=True)
class StringMap:
    entries: dict[str, str]


Value = Union[bool, int, str, StringMap, "list[Value]", "Struct"]
Struct = dict[int, Value]


class CallError(TestbedError):
    def __init__(self, method: str, field_id: int | None, message: str) -> None:
        super().__init__(f"{method} failed: {message}")
        self.field_id = field_id
        """The field id of the declared exception, or None for an application exception."""


class Reader:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def read_bytes(self, size: int) -> bytes:
        data = self.connection.recv(size, socket.MSG_WAITALL) if size else b""
        if size and not data:
            raise ConnectionError("the metastore closed the connection")
        return data if len(data) == size else data + self.read_bytes(size - len(data))

    def read_integer(self, size: int) -> int:
        return int.from_bytes(self.read_bytes(size), "big")

    def read_varint(self) -> int:
        byte = self.read_integer(1)
        return byte if byte < 0x80 else byte & 0x7F | self.read_varint() << 7


class BinaryProtocol:
    """The binary protocol."""

    @staticmethod
    def get_type_id(value: Value) -> int:
        return {bool: 2, int: 8, str: 11, dict: 12, StringMap: 13, list: 15}[type(value)]

    def encode_call(self, method: str, arguments: Struct) -> bytes:
        return b"\x80\x01\x00\x01" + self.encode(method) + self.encode(0) + self.encode(arguments)

    def encode(self, value: Value) -> bytes:
        if isinstance(value, bool):
            return bytes([value])
        if isinstance(value, int):
            return struct.pack(">i", value)
        if isinstance(value, str):
            return self.encode(len(value.encode())) + value.encode()
        if isinstance(value, StringMap):
            pairs = (self.encode(key) + self.encode(text) for key, text in value.entries.items())
            return struct.pack(">bbi", 11, 11, len(value.entries)) + b"".join(pairs)
        if isinstance(value, list):
            header = struct.pack(">bi", self.get_type_id(value[0]), len(value))
            return header + b"".join(map(self.encode, value))
        fields = (
            struct.pack(">bh", self.get_type_id(field), field_id) + self.encode(field)
            for field_id, field in value.items()
        )
        return b"".join(fields) + b"\0"

    def read_message_type(self, reader: Reader) -> int:
        message_type = reader.read_bytes(4)[3]
        self.read_string(reader)
        reader.read_bytes(4)
        return message_type

    def read_first_field_id(self, reader: Reader) -> int | None:
        return reader.read_integer(2) if reader.read_integer(1) else None

    def read_string(self, reader: Reader) -> str:
        return reader.read_bytes(reader.read_integer(4)).decode()


class CompactProtocol:
    """The compact protocol."""

    @staticmethod
    def get_type_id(value: Value) -> int:
        if isinstance(value, bool):
            return 1 if value else 2
        return {int: 5, str: 8, list: 9, StringMap: 11, dict: 12}[type(value)]

    def encode_varint(self, number: int) -> bytes:
        if number < 0x80:
            return bytes([number])
        return bytes([number & 0x7F | 0x80]) + self.encode_varint(number >> 7)

    def encode_call(self, method: str, arguments: Struct) -> bytes:
        return b"\x82\x21\x00" + self.encode(method) + self.encode(arguments)

    def encode(self, value: Value) -> bytes:
        if isinstance(value, bool):
            return b""  # The field's type carries the value.
        if isinstance(value, int):
            return self.encode_varint(value << 1 ^ value >> 31)
        if isinstance(value, str):
            return self.encode_varint(len(value.encode())) + value.encode()
        if isinstance(value, StringMap):
            pairs = (self.encode(key) + self.encode(text) for key, text in value.entries.items())
            types = b"\x88" if value.entries else b""
            return self.encode_varint(len(value.entries)) + types + b"".join(pairs)
        if isinstance(value, list):
            header = bytes([0xF0 | self.get_type_id(value[0])]) + self.encode_varint(len(value))
            return header + b"".join(map(self.encode, value))
        fields = (
            bytes([self.get_type_id(field)]) + self.encode(field_id) + self.encode(field)
            for field_id, field in value.items()
        )
        return b"".join(fields) + b"\0"

    def read_message_type(self, reader: Reader) -> int:
        message_type = reader.read_bytes(2)[1] >> 5
        reader.read_varint()
        self.read_string(reader)
        return message_type

    def read_first_field_id(self, reader: Reader) -> int | None:
        header = reader.read_integer(1)
        return (header >> 4 or reader.read_varint() >> 1) if header else None

    def read_string(self, reader: Reader) -> str:
        return reader.read_bytes(reader.read_varint()).decode()


@dataclass(frozen=True)
class Client:
    port: int
    framed: bool
    compact: bool

    def call(self, method: str, arguments: Struct) -> None:
        protocol = CompactProtocol() if self.compact else BinaryProtocol()
        request = protocol.encode_call(method, arguments)
        if self.framed:
            request = struct.pack(">i", len(request)) + request
        with socket.create_connection((LOOPBACK, self.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(request)
            reader = Reader(connection)
            if self.framed:
                reader.read_bytes(4)
            exception_field_id = None
            if protocol.read_message_type(reader) == REPLY:
                exception_field_id = protocol.read_first_field_id(reader)
                if not exception_field_id:
                    _drain_connection(connection)
                    return
            # Every exception starts with its message.
            has_message = protocol.read_first_field_id(reader) == 1
            raise CallError(
                method, exception_field_id, protocol.read_string(reader) if has_message else ""
            )


def _drain_connection(connection: socket.socket) -> None:
    """Closing with unread bytes would reset the connection, which the server logs as an error."""
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(65536):
        pass
