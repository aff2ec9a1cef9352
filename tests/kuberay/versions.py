"""The operators that are tested, each with a Ray of its time. As a program, it builds them."""

import os

from raywarden.cli.local.sandbox import KUBERAY_VERSION
from raywarden.sandbox.node.ray_image import find_ray_image
from raywarden.sandbox.real.kuberay import build_kuberay
from tests.support.ray_head import CURRENT, OLD

PAIRS = {
    "current": (KUBERAY_VERSION, CURRENT, "2.61.0"),
    "oldest": ("v1.0.0", OLD, "2.9.3"),
    "newest": ("v1.8.0", CURRENT, "2.61.0"),
}
OPERATOR, RAY_VENV, RAY_VERSION = PAIRS[os.environ.get("KUBERAY", "current")]
IS_CURRENT = RAY_VENV == CURRENT

if __name__ == "__main__":
    for version, venv, _ in PAIRS.values():
        build_kuberay(version)
        find_ray_image(str(venv / "bin/python"))
