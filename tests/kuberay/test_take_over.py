"""`--take-over`, beside an operator whose cleanup is on."""

import json

import pytest

from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from tests.kuberay.team import only_on
from tests.support.deploy import succeed
from tests.support.tenant import HOLD, let_it_act


@pytest.fixture
def _take_over(live):
    assert "KubeRay" not in succeed("--image=raywarden", "--take-over", box=live).stderr
    yield
    succeed("--reset", box=live)
    assert "take-over" not in live.plane.kubectl("get", "validatingadmissionpolicybindings")


@only_on
@pytest.mark.usefixtures("_take_over")
def test_shared_and_retained_state_survives(team, drop):
    checked = json.loads(team.cli("check", "-o", "json").stdout)
    assert {each["result"] for each in checked} == {"ok"}
    shared = team.run(team.cluster("a", storage=team.namespace))
    # Suspended, so that no head could bring the keys back.
    sharer = team.cluster("b", storage=team.namespace)
    sharer["spec"]["suspend"] = True
    team.apply(sharer)
    retaining = team.cluster("c", annotations={Annotation.CLEANUP: "retain"})
    retaining["metadata"]["finalizers"] = [HOLD]
    retained = team.run(retaining)

    # With raywarden late, the operator gets as far as it can.
    drop(lambda _, event: event.get("namespace") == team.namespace)
    for name in "ac":
        team.delete(name)
        refused = f"involvedObject.name={name},reason=FailedToCreateRedisCleanupJob"
        wait_for(lambda fields=refused: team.all(api.EVENTS, fields=fields), "the refusal")
    drop(lambda *_: False)
    team.await_gone("a")
    wait_for(lambda: team.claims("c")[0].status.phase == "Retained", "the claim to be retained")
    let_it_act(team.box)
    assert (team.all(api.JOBS), bool(team.keys(shared)), bool(team.keys(retained))) == (
        [],
        True,
        True,
    )
    assert "KubeRay" not in json.dumps([each["message"] for n in "abc" for each in team.events(n)])
    team.delete("b")
    team.await_gone("b")
    assert team.keys(shared) == set()
