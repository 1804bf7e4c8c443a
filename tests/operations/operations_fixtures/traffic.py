"""Thrift and HTTP requests that generate metrics in a proxy."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from hms_testbed.ports import LOOPBACK
from hms_testbed.thrift import TIMEOUT_SECONDS, BinaryProtocol, Struct
from spark_fixtures.proxy import Proxy

EVENTS_TABLE_ARGUMENTS: Struct = {1: "sales", 2: "events"}


def connect_to_proxy(proxy: Proxy) -> socket.socket:
    return socket.create_connection((LOOPBACK, urlsplit(proxy.uri).port or 0), TIMEOUT_SECONDS)


def send_call(proxy: Proxy, method: str, arguments: Struct, user: str = "etl") -> bool:
    """Returns whether a reply or an exception arrived. The proxy has counted the call by then."""
    requests = BinaryProtocol().encode_call("set_ugi", {1: user, 2: [user]})
    requests += BinaryProtocol().encode_call(method, arguments)
    with connect_to_proxy(proxy) as connection:
        connection.sendall(requests)
        received = b""
        while method.encode() not in received:
            if not (chunk := connection.recv(65536)):
                return False
            received += chunk
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(65536):
            pass
    return True


def fetch_admin_page(proxy: Proxy, path: str) -> str:
    """Returns the body of `path` on the admin port."""
    with closing(HTTPConnection(proxy.admin, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200, f"{path}: {response.status}"
        return response.read().decode()
