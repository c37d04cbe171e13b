import pytest
import yaml

from tests.support.processes import ROOT

from .stack import compose_services, make_passwords


@pytest.fixture(scope="package")
def env_file(tmp_path_factory):
    return make_passwords(tmp_path_factory.mktemp("passwords"))


@pytest.fixture(scope="package")
def services(env_file):
    return compose_services(env_file)


@pytest.fixture(scope="package")
def manifests():
    """By kind and name."""
    folder = ROOT / "deploy" / "kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    found = [manifest for file in files for manifest in yaml.safe_load_all((folder / file).read_text())]
    return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in found}


@pytest.fixture(scope="package")
def pods(manifests):
    return {
        name: found["spec"]["template"]["spec"] for (kind, name), found in manifests.items() if kind == "Deployment"
    }
