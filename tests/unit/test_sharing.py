import pytest

from raywarden.cleanup.claim import Claim
from raywarden.cleanup.sharing import Server, compare_servers


def claim(namespace, address, service=None, generation=1):
    spec = {
        "cluster": {"namespace": namespace, "uid": "own"},
        "namespaceUID": f"{namespace}{generation}",
        "redis": address,
    }
    if service:
        spec["service"] = {"namespace": service[:-1], "namespaceUID": service}
    return Claim({"spec": spec})


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (claim("a", "cache.example:1"), claim("b", "rediss://cache.example:1"), Server.SAME),
        (claim("a", "cache.example:1"), claim("a", "10.0.0.1:1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("b", "r.b.svc:1", "b1"), Server.DIFFERENT),
        (claim("a", "r.a.svc:1", "a1"), claim("b", "r.b.svc:1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("a", "s.a.svc:1", "a1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("a", "r.a.svc:1", "a2", 2), Server.DIFFERENT),
        (claim("a", "r.a.svc:1"), claim("a", "r.a.svc:1", None, 2), Server.UNKNOWN),
        (claim("a", "r.db.svc:1", "db1"), claim("b", "r.db.svc:1", "db2"), Server.UNKNOWN),
    ],
)
def test_servers_differ_only_when_that_is_known(one, other, expected):
    assert compare_servers(one, other) is compare_servers(other, one) is expected


def pod(uid, owner=None, role="head"):
    references = [{"kind": "RayCluster", "uid": owner}] if owner else []
    return {
        "metadata": {
            "uid": uid,
            "labels": {"ray.io/node-type": role},
            "ownerReferences": references,
        }
    }


@pytest.mark.parametrize(
    ("candidate", "survives"),
    [
        (pod("new", "own"), True),
        (pod("recorded", "adopter", "relabelled"), True),
        (pod("orphan"), True),
        (pod("a-namesakes-orphan"), False),
        (pod("new", "namesake"), False),
        (pod("new", "own", "redis-cleanup"), False),
    ],
)
def test_which_heads_may_still_write(candidate, survives):
    ours = claim("a", "r:1")
    ours.set_spec(headPods=[{"name": "head", "uid": "recorded"}])
    assert bool(ours.surviving_heads([candidate], {"a-namesakes-orphan"})) is survives
