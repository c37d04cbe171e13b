"""What can be checked without running anything."""

import re

import kubernetes_validate
import pytest

from executor_pool.tools.options import Options
from tests.support.processes import ROOT

from .stack import compose_config, compose_services, make_passwords


def flag(command, name):
    return int(command[command.index(name) + 1])


@pytest.mark.parametrize("name", ["REDIS_PASSWORD", "POSTGRES_PASSWORD", "FLOWER_PASSWORD"])
def test_compose_has_no_password_of_its_own(name, env_file, tmp_path):
    (tmp_path / ".env").write_text(re.sub(rf"{name}=.*", f"{name}=", env_file.read_text()))
    done = compose_config(tmp_path / ".env")
    assert done.returncode != 0
    assert f"{name} is missing a value: set it in .env" in done.stderr


def test_compose_passes_the_settings_on_and_no_other_services_password(env_file, tmp_path):
    settings = {"EXECUTOR_POOL_POLICY": "policy.toml", "EXECUTOR_POOL_MAX_OPEN": "7", "EXECUTOR_POOL_POLCY": "slip"}
    lines = "".join(f"{name}={value}\n" for name, value in settings.items())
    (tmp_path / ".env").write_text(f"{env_file.read_text()}{lines}EXECUTOR_POOL_FLOWER_OPERATORS=admin\n")
    services = compose_services(tmp_path / ".env", "-f", ROOT / "docker-compose.yml", "--project-directory", tmp_path)
    worker = services["worker"]["environment"]
    assert settings.items() <= worker.items()
    assert [name for name, value in worker.items() if value and "PASSWORD" in name] == ["REDIS_PASSWORD"]
    assert services["flower"]["environment"]["EXECUTOR_POOL_FLOWER_OPERATORS"] == "admin"


def test_passwords_are_private_and_never_replaced(env_file):
    tokens = env_file.with_name(".secrets") / "api/tokens.toml"
    before = env_file.read_text(), tokens.read_text()
    assert (make_passwords(env_file.parent).read_text(), tokens.read_text()) == before
    assert env_file.stat().st_mode & 0o077 == tokens.parents[1].stat().st_mode & 0o077 == 0
    assert tokens.stat().st_mode & tokens.parent.stat().st_mode & 0o004  # for the container's user


def test_ports_are_on_loopback_and_data_in_volumes(services):
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", ())}
    assert published == {"redis": "127.0.0.1", "flower": "127.0.0.1", "api": "127.0.0.1"}
    assert [services[name]["volumes"][0]["type"] for name in ("redis", "postgres")] == ["volume", "volume"]
    assert "container_name" not in services["worker"]  # it would forbid --scale


def test_every_process_of_the_pool_has_the_file_store(services):
    folder = services["worker"]["environment"]["EXECUTOR_POOL_FILES_URL"].removeprefix("file://")
    for service in (service for service in services.values() if "build" in service):
        assert ("files", folder) in [(volume["source"], volume["target"]) for volume in service["volumes"]]


def test_stop_periods_cover_the_grace_and_a_write(services, pods):
    needed = max(flag(services["worker"]["command"], "--grace"), Options.model_fields["timeout"].default) + 10
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", services["worker"]["stop_grace_period"]).groups()
    assert 60 * int(minutes) + int(seconds) >= needed
    assert pods["worker"]["terminationGracePeriodSeconds"] >= needed


def test_the_image_is_not_root_and_copies_only_what_the_build_is_given():
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    assert int(re.findall(r"^USER (\d+)", dockerfile, re.MULTILINE)[-1]) > 0  # Kubernetes can check only a number
    given = [ROOT / path for path in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)]
    copies = re.findall(r"^COPY (?:--chown=\S+ )?([^-].*) \S+$", dockerfile, re.MULTILINE)
    sources = [ROOT / source for copy in copies for source in copy.split()]
    assert set(given) <= set(sources)
    for source in sources:
        assert source.exists() and any(source.is_relative_to(path) for path in given), source


def test_manifests_fit_the_kubernetes_schemas(manifests):
    built_in = [manifest for (kind, _), manifest in manifests.items() if kind != "ScaledObject"]
    assert len(built_in) == 6
    for manifest in built_in:
        kubernetes_validate.validate(manifest, "1.30", strict=True)


def test_pods_run_the_commands_that_compose_does(services, pods):
    for name, pod in pods.items():
        (container,) = pod["containers"]
        assert container["command"] == services[name]["command"]
        given = {variable for variable, value in services[name]["environment"].items() if value}
        assert {variable["name"] for variable in container["env"]} == given - {
            "PGPASSWORD",
            "EXECUTOR_POOL_FILES_URL",  # pods share no folder, so a cluster brings a bucket of its own
        }


def test_the_autoscaler_names_the_workers_and_flower(manifests, pods):
    scaler, service = manifests["ScaledObject", "worker"]["spec"], manifests["Service", "flower"]["spec"]
    asked = scaler["triggers"][0]["metadata"]
    namespace = re.search(r"^namespace: (\S+)", (ROOT / "deploy/kubernetes/kustomization.yaml").read_text(), re.M)[1]
    assert asked["url"].startswith(f"http://flower.{namespace}.svc:{service['ports'][0]['port']}/")
    assert service["selector"] == manifests["Deployment", "flower"]["spec"]["template"]["metadata"]["labels"]
    assert scaler["minReplicaCount"] == 0 and scaler["fallback"]["behavior"] == "currentReplicasIfHigher"
    assert "replicas" not in manifests["Deployment", scaler["scaleTargetRef"]["name"]]["spec"]
    assert int(asked["targetValue"]) <= flag(pods["worker"]["containers"][0]["command"], "--concurrency")
