"""Runs the real binary with each deployment file's command line, environment and settings."""

import re
import shlex
import subprocess
from dataclasses import dataclass, replace

import pytest
from operations_fixtures import CONF_DIRECTORY
from operations_fixtures.tools import import_library
from operations_fixtures.traffic import EVENTS_TABLE_ARGUMENTS, fetch_admin_page, send_call

from spark_fixtures import REPOSITORY
from spark_fixtures.proxy import find_binary, run_proxy

DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()
SYSTEMD_UNIT = (CONF_DIRECTORY / "metafront.service").read_text()


@dataclass(frozen=True)
class LaunchCommand:
    command: list[str]
    environment: dict[str, str]

    def validate_config(self, config_directory):
        """Runs `check-config`, with /etc/metafront replaced by `config_directory`."""

        def substitute_directory(text):
            return text.replace("/etc/metafront", str(config_directory))

        program, subcommand, *flags = map(substitute_directory, self.command)
        assert program.endswith("metafront") and subcommand in ("serve", "check-config")
        # A misspelt variable would be ignored.
        usage = subprocess.check_output([find_binary(), "serve", "--help"], text=True)
        assert set(self.environment) <= set(re.findall(r"METAFRONT_\w+", usage))
        environment = {
            name: substitute_directory(value) for name, value in self.environment.items()
        }
        subprocess.run([find_binary(), "check-config", *flags], env=environment, check=True)


def find_line_values(text, prefix):
    return re.findall(f"^{prefix}(.*)$", text, re.MULTILINE)


def parse_variables(lines):
    return dict(pair.split("=", 1) for line in lines for pair in shlex.split(line))


def build_container_command(arguments, environment):
    """Returns the image's command and environment, given these overrides."""
    entrypoint, default_arguments = (
        import_library("yaml").safe_load(find_line_values(DOCKERFILE, key)[-1])
        for key in ("ENTRYPOINT ", "CMD ")
    )
    image_environment = parse_variables(find_line_values(DOCKERFILE, "ENV "))
    return LaunchCommand(
        entrypoint + (arguments or default_arguments), image_environment | environment
    )


def get_image_port(variable):
    return int(build_container_command([], {}).environment[variable].rpartition(":")[2])


@pytest.fixture(scope="module")
def manifests():
    documents = import_library("yaml").safe_load_all(
        (CONF_DIRECTORY / "kubernetes.yaml").read_text()
    )
    return {document["kind"]: document for document in documents}


@pytest.fixture(scope="module")
def pod(manifests):
    return manifests["Deployment"]["spec"]["template"]


def test_image_requires_only_the_upstream_uris(tmp_path):
    build_container_command([], {"METAFRONT_UPSTREAM": "thrift://hms1:9083"}).validate_config(
        tmp_path
    )
    exposed = set(map(int, find_line_values(DOCKERFILE, "EXPOSE ")[0].split()))
    assert exposed == {get_image_port("METAFRONT_LISTEN"), get_image_port("METAFRONT_ADMIN")}


def test_image_rust_version_matches_the_crate():
    [version] = find_line_values((REPOSITORY / "Cargo.toml").read_text(), "rust-version = ")
    assert find_line_values(DOCKERFILE, "FROM rust:")[0].partition("-")[0] == version.strip('"')


def test_compose_service_config_is_valid(tmp_path):
    services = import_library("yaml").safe_load((CONF_DIRECTORY / "compose.yaml").read_text())[
        "services"
    ]
    proxy = services["metafront"]
    build_container_command(proxy.get("command"), proxy["environment"]).validate_config(tmp_path)
    assert re.fullmatch(r"thrift://(\w+):9083", proxy["environment"]["METAFRONT_UPSTREAM"])[1] in (
        services
    )


def test_systemd_start_and_reload_commands_are_valid(tmp_path):
    (tmp_path / "metafront.toml").write_text((CONF_DIRECTORY / "pool.toml").read_text())
    start_command = LaunchCommand(
        shlex.split(*find_line_values(SYSTEMD_UNIT, "ExecStart=")),
        parse_variables(find_line_values(SYSTEMD_UNIT, "Environment=")),
    )
    check_command, reload_command = find_line_values(SYSTEMD_UNIT, "ExecReload=")

    start_command.validate_config(tmp_path)
    replace(start_command, command=shlex.split(check_command)).validate_config(tmp_path)
    assert reload_command.endswith("kill -HUP $MAINPID")


def test_pod_command_and_config_are_valid(manifests, pod, tmp_path):
    [proxy] = pod["spec"]["containers"]
    for name, text in manifests["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    environment = {
        variable["name"]: variable.get("value", "from a Secret") for variable in proxy["env"]
    }
    build_container_command(proxy["args"], environment).validate_config(tmp_path)


def test_manifests_use_consistent_labels_and_ports(manifests, pod):
    [proxy] = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in proxy["ports"]}
    service, labels = manifests["Service"]["spec"], pod["metadata"]["labels"]

    assert service["selector"] == labels
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert manifests[kind]["spec"]["selector"]["matchLabels"] == labels
    assert ports[service["ports"][0]["targetPort"]] == get_image_port("METAFRONT_LISTEN")
    for probe in ("readinessProbe", "livenessProbe"):
        assert ports[proxy[probe]["httpGet"]["port"]] == get_image_port("METAFRONT_ADMIN")


def test_probes_and_metrics_require_no_token(metastore, pod, monkeypatch):
    [container_spec] = pod["spec"]["containers"]
    monkeypatch.setenv("METAFRONT_ADMIN_TOKEN", "from a Secret")
    with run_proxy(metastore.uri) as proxy:
        assert send_call(proxy, "get_table", EVENTS_TABLE_ARGUMENTS)
        assert (
            fetch_admin_page(proxy, container_spec["readinessProbe"]["httpGet"]["path"])
            == "ready\n"
        )
        assert fetch_admin_page(proxy, container_spec["livenessProbe"]["httpGet"]["path"]) == "ok\n"
        assert "metafront_calls_total" in fetch_admin_page(proxy, "/metrics")
