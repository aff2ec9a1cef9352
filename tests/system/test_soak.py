"""A short soak, and proof that its checker can fail. `make soak` is the long one."""

import pytest

from raywarden.cli.local.sandbox import KUBERAY_VERSION
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.kuberay import build_kuberay
from tests.soak.accidents import ACCIDENTS
from tests.soak.features import FEATURES, LeftToKubeRay
from tests.soak.life import Life
from tests.soak.run import mixed, operated, soak, soak_sandbox


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with soak_sandbox(tmp_path_factory.mktemp("soak"), build_kuberay(KUBERAY_VERSION)) as started:
        yield started


def test_the_promises_hold_under_faults(box, tmp_path):
    world = soak(box, tmp_path, seed=1, lives=100, kind_of=operated)
    assert not world.broken, "\n".join(world.broken)
    assert world.counts["lives"] == 100
    for fault in (
        "events dropped",
        "events forged",
        "deleted in haste, claimed",
        "deleted in haste, unseen",
        "functions killed",
        "Redis restarts",
        "API server restarts",
        *(each.__doc__ for each in (ACCIDENTS | FEATURES).values()),
        "heads held",
        "run by the operator",
        "purged by KubeRay's Job",
    ):
        assert world.counts[fault], fault


@pytest.mark.parametrize(
    ("rule", "promise"),
    [
        ("the wait for the head", 3),
        ("the shared-state rule", 3),
        ("the ownership check", 3),
        ("the claim", 2),
        ("the way for KubeRay's Job", 6),
        ("the punctual deadline", 1),
    ],
)
def test_the_checker_notices_a_rule_that_is_taken_out(box, tmp_path, rule, promise):
    (box.directory.parent / "without").write_text(rule)
    for name in ("finalizer_cleanup", "cleanup_deadline", "sweep"):
        box.knative.functions[name].crash()
        wait_for(box.knative.functions[name].is_ready, "the crippled function")
    kind_of = mixed if "ownership" in rule else lambda _: Life
    lives = 30
    if "KubeRay" in rule:
        kind_of, lives = lambda _: LeftToKubeRay, 1
    world = soak(box, tmp_path, seed=2, lives=lives, with_faults=False, kind_of=kind_of)
    assert any(each.startswith(f"promise {promise}:") for each in world.broken), world.broken
