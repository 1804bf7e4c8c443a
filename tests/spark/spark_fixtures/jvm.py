"""A plain JVM, driven through py4j."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from py4j import java_gateway


@contextmanager
def run_jvm(java_home: str, classpath: Sequence[str]) -> Iterator[Any]:
    port, token, process = java_gateway.launch_gateway(
        java_path=f"{java_home}/bin/java",
        classpath=os.pathsep.join(classpath),
        javaopts=["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
        die_on_exit=True,
        enable_auth=True,
        return_proc=True,
    )
    try:
        parameters = java_gateway.GatewayParameters(port=port, auth_token=token, auto_convert=True)
        gateway = java_gateway.JavaGateway(gateway_parameters=parameters)
        try:
            yield gateway.jvm
        finally:
            gateway.shutdown()
    finally:
        process.kill()
        process.wait()
