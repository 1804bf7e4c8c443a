"""A certificate authority, and certificates for servers and clients in every common format."""

import shutil
import time
from pathlib import Path

from . import cache, tools
from .console import TestbedError, run_command
from .state import Testbed

PASSWORD = "testbed-store"
VALID_DAYS = 90
SUBJECT_ALTERNATIVE_NAMES = "DNS:localhost,IP:127.0.0.1"
FILE_NAMES = [
    *(f"ca.{extension}" for extension in ("pem", "p12", "jks")),
    *(
        f"{role}.{extension}"
        for role in ("server", "client")
        for extension in ("pem", "key", "p12", "jks")
    ),
    *(f"self_signed.{extension}" for extension in ("pem", "p12")),
]


def get_directory(testbed: Testbed) -> Path:
    return testbed.directory / "tls"


def describe_certificates(testbed: Testbed) -> dict[str, str]:
    files = {name.replace(".", "_"): str(get_directory(testbed) / name) for name in FILE_NAMES}
    return {"password": PASSWORD, **files}


def create_certificates(testbed: Testbed) -> None:
    """Copies a cached set, because keytool is slow. The set is rebuilt well before it expires."""
    period = int(time.time()) // (VALID_DAYS // 3 * 86_400)
    cached_directory = cache.get_or_build_entry(
        "certificates", (Path(__file__).read_text(), period), _build_certificates
    )
    get_directory(testbed).mkdir(mode=0o700)
    for name in FILE_NAMES:
        shutil.copy(cached_directory / name, get_directory(testbed))


def _build_certificates(output_directory: Path) -> None:
    if not shutil.which("openssl"):
        raise TestbedError("openssl is missing: install it (Debian: openssl)")
    output_directory.chmod(0o700)

    def run_openssl(arguments: str) -> None:
        run_command(["openssl", *arguments.split()], cwd=output_directory)

    def run_keytool(arguments: str) -> None:
        run_command(
            [tools.provide_java_home() / "bin/keytool", "-noprompt", *arguments.split()],
            cwd=output_directory,
        )

    new_key = "req -newkey rsa:2048 -nodes"
    run_openssl(f"{new_key} -x509 -days {VALID_DAYS} -subj /CN=testbed -keyout ca.key -out ca.pem")
    for extension, store_type in {"p12": "PKCS12", "jks": "JKS"}.items():
        store = f"-keystore ca.{extension} -storetype {store_type} -storepass {PASSWORD}"
        run_keytool(f"-importcert -alias ca -file ca.pem {store}")
    for serial, (role, name) in enumerate({"server": "localhost", "client": "alice"}.items(), 1):
        alternative_names = (
            f"subjectAltName={SUBJECT_ALTERNATIVE_NAMES}\n" if role == "server" else ""
        )
        (output_directory / "extensions").write_text(
            f"extendedKeyUsage={role}Auth\n{alternative_names}"
        )
        run_openssl(f"{new_key} -subj /CN={name} -keyout {role}.key -out request")
        run_openssl(
            f"x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial {serial} "
            f"-days {VALID_DAYS} -extfile extensions -out {role}.pem"
        )
        run_openssl(
            f"pkcs12 -export -name {role} -in {role}.pem -inkey {role}.key -certfile ca.pem "
            f"-passout pass:{PASSWORD} -out {role}.p12"
        )
        run_keytool(
            f"-importkeystore -srckeystore {role}.p12 -srcstorepass {PASSWORD} "
            f"-destkeystore {role}.jks -deststoretype JKS -deststorepass {PASSWORD}"
        )
    # As in Hive's manual: self-signed, with the host name only in the subject.
    store = f"-alias hms -keystore self_signed.p12 -storepass {PASSWORD}"
    run_keytool(f"-genkeypair -keyalg RSA -dname CN=localhost -validity {VALID_DAYS} {store}")
    run_keytool(f"-exportcert -rfc -file self_signed.pem {store}")
