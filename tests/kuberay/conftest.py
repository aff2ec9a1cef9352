"""The real operator makes every cluster and pod here, and the pods run real Ray."""

import pytest

from raywarden.sandbox.node.ray_image import find_ray_image
from raywarden.sandbox.real.kuberay import build_kuberay
from raywarden.sandbox.sandbox import open_sandbox
from tests.kuberay.team import Team, switch_cleanup
from tests.kuberay.versions import OPERATOR, RAY_VENV
from tests.support.ray_head import APPS

DRIVER = "import sys, ray\nray.init()\nsys.exit(int(sys.argv[1]))\n"
# Exits with the code that the test has left in Redis for its cluster.
TOLD = """
import os, socket, sys
host, port = os.environ["RAY_REDIS_ADDRESS"].split(":")
with socket.create_connection((host, int(port)), 300) as redis:
    redis.sendall(f"BLPOP result-{os.environ['RAY_CLUSTER_NAME']} 0\\r\\n".encode())
    sys.exit(int(redis.recv(999).split()[-1]))
"""


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    with open_sandbox(
        tmp_path_factory.mktemp("kuberay"),
        variables={
            "RAYWARDEN_LOG_LEVEL": "debug",
            "RAYWARDEN_RESTORE_GRACE": "5",
            "RAYWARDEN_SERVE_GRACE": "3",
            "RAYWARDEN_SERVE_CACHE_EXPIRY": "3",
        },
        kuberay=build_kuberay(OPERATOR),
        ray=find_ray_image(str(RAY_VENV / "bin/python")),
    ) as box:
        (box.directory / "ray-home/tiny.py").write_text(APPS)
        (box.directory / "ray-home/driver.py").write_text(DRIVER)
        (box.directory / "ray-home/told.py").write_text(TOLD)
        yield box


@pytest.fixture(params=["on", "off"])
def cleanup(request, live):
    """KubeRay's own."""
    switch_cleanup(live, request.param)
    return request.param


@pytest.fixture
def team(live, cleanup):
    return Team(live)
