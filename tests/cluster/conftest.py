import subprocess

import pytest

from executor_pool.local.servers import free_port
from tests.support.cluster import Cluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """Its first shard has a replica, and each node also has a port for TLS. Tests leave it whole."""
    folder = tmp_path_factory.mktemp("cluster")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{request} {names}".split(), cwd=folder, check=True, capture_output=True)
    tls = ["--tls-cert-file", folder / "cert.pem", "--tls-key-file", folder / "key.pem", "--tls-auth-clients", "no"]
    cluster = Cluster(folder, replicated=1, options=lambda: [*tls, "--tls-port", free_port()])
    cluster.certificate = folder / "cert.pem"
    yield cluster
    cluster.kill()
