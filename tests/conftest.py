import json
import os

import jsonschema
import pytest
from hypothesis import HealthCheck, settings

from raywarden.platform.names import OUTCOME_PREFIX
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.sandbox import open_sandbox
from tests.support.functions import assert_nothing_was_forbidden
from tests.support.servers import Servers
from tests.support.standalone import open_standalone
from tests.support.tenant import Tenant

pytest.register_assert_rewrite("tests.support.delivery", "tests.knative.installs")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

QUICK = {
    "RAYWARDEN_WRITER_WATCH": "1",
    # So that a test which counts Jobs counts the purges.
    "RAYWARDEN_PREFLIGHT": "direct",
    "RAYWARDEN_SERVE_GRACE": "1",
    "RAYWARDEN_SERVE_CACHE_EXPIRY": "2",
    "RAYWARDEN_LOG_LEVEL": "debug",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """An idle sandbox costs a tenth of a core, so a worker gets one kind. Other tests fill in."""
    for kind, copies in (("live", 3), ("bare", 2)):
        free = (item for item in items if not item.get_closest_marker("xdist_group"))
        for index, item in enumerate(item for item in free if kind in item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(f"{kind}-{index % copies}"))


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    """Everything running, as `raywarden sandbox` has it. With STANDALONE set, in that mode."""
    opened = open_standalone if os.environ.get("STANDALONE") else open_sandbox
    with opened(tmp_path_factory.mktemp("live"), variables=QUICK) as box:
        yield box
        assert_nothing_was_forbidden(box)


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """Installed, but no function runs: the test calls the handlers."""
    without = frozenset({"Service", "Trigger", "ApiServerSource", "PingSource", "Deployment"})
    with open_sandbox(tmp_path_factory.mktemp("bare"), without=without) as box:
        yield box


@pytest.fixture(autouse=True)
def _remove_tenants():
    yield
    while Tenant.made:
        tenant = Tenant.made.pop()
        # A test with a sandbox of its own has stopped it by now.
        if tenant.box.plane.api_server.is_running:
            tenant.remove()


@pytest.fixture
def tenant(live):
    return Tenant(live)


@pytest.fixture
def manual(bare):
    return Tenant(bare)


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as started:
        yield started


@pytest.fixture
def outcomes(live):
    """`outcomes(tenant)` is the data of each that has been sent, checked against the schema."""
    original, seen = live.broker.tamper, {}
    schema = json.loads((ROOT / "events/schemas/outcome.schema.json").read_text())

    def note(subscription, message):
        if message.attributes["type"].startswith(OUTCOME_PREFIX):
            seen[message.attributes["id"]] = json.loads(message.body)
        return original(subscription, message)

    def sent_for(tenant):
        own = [
            each for each in list(seen.values()) if each["object"]["namespace"] == tenant.namespace
        ]
        for each in own:
            jsonschema.validate(each, schema | {"additionalProperties": False})
        return own

    live.broker.tamper = note
    yield sent_for
    live.broker.tamper = original


@pytest.fixture
def drop(live):
    """`drop(test)` loses every delivery for which `test(subscription, attributes)` holds."""
    original = live.broker.tamper

    def lose(test):
        live.broker.tamper = lambda to, message: [] if test(to, message.attributes) else [0]

    yield lose
    live.broker.tamper = original
