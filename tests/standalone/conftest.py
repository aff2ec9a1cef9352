import pytest

from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins.knative import Tuning
from tests.conftest import QUICK


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Two replicas of the very command that the Deployment has, and no Knative CRD."""
    how = {"variables": QUICK, "tuning": Tuning(replicas=2), "standalone": True}
    with open_sandbox(tmp_path_factory.mktemp("alone"), **how) as box:
        yield box
