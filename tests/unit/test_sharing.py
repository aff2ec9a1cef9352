import pytest

from raywarden.cleanup.decide.sharing import compare_identities, compare_servers
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Ref
from raywarden.cleanup.model.history import with_heads
from raywarden.cleanup.model.sharers import Server
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Settings


def claim(namespace, address, service=None, generation=1, **pod):
    spec = {
        "cluster": {"namespace": namespace, "uid": "own"},
        "namespaceUID": f"{namespace}{generation}",
        "redis": address,
        "storageNamespace": "shared",
        "access": {"pod": pod},
    }
    if service:
        spec["service"] = {"namespace": service[:-1], "name": "r", "namespaceUID": service}
    return Claim.read({"spec": spec})


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (claim("a", "cache.example:1"), claim("b", "rediss://cache.example:1"), Server.SAME),
        (claim("a", "cache.example:1"), claim("a", "10.0.0.1:1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("b", "r.b.svc:1", "b1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("b", "r.b.svc:1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("a", "s.a.svc:1", "a1"), Server.UNKNOWN),
        (claim("a", "r.a.svc:1", "a1"), claim("a", "r.a.svc:1", "a2", 2), Server.DIFFERENT),
        (claim("a", "r.a.svc:1"), claim("a", "r.a.svc:1", None, 2), Server.UNKNOWN),
        (claim("a", "r.db.svc:1", "db1"), claim("b", "r.db.svc:1", "db2"), Server.UNKNOWN),
        (claim("a", "p.r:1", "a1"), claim("b", "p.r:1", "b1"), Server.UNKNOWN),
        (claim("a", "p.r:1", "a1"), claim("b", "p.r:1"), Server.UNKNOWN),
        (claim("a", "p.r:1", "a1"), claim("a", "p.r:1", "a1"), Server.SAME),
        (
            claim("a", "x.y:1", hostAliases=[{"ip": "10.0.0.1"}]),
            claim("b", "x.y:1"),
            Server.UNKNOWN,
        ),
        (claim("a", "x.y:1", dnsConfig={"searches": ["z"]}), claim("b", "x.y:1"), Server.UNKNOWN),
    ],
)
def test_servers_differ_only_when_that_is_known(one, other, expected):
    assert compare_servers(one, other) is compare_servers(other, one) is expected


@pytest.mark.parametrize(
    ("other", "are_simultaneous", "expected"),
    [
        (ServerIdentity(("run", "log"), "8", "9"), False, Server.SAME),
        (ServerIdentity(("promoted", "new", "log"), "1", "9"), False, Server.SAME),
        (ServerIdentity(("another",), "4", "9"), False, Server.DIFFERENT),
        (ServerIdentity(("restarted",), "6", "9"), False, Server.UNKNOWN),
        (ServerIdentity(("just-started",), "6", "5"), True, Server.DIFFERENT),
        (ServerIdentity((), "1", "9"), True, Server.UNKNOWN),
        (None, False, Server.UNKNOWN),
    ],
)
def test_what_identities_tell(other, are_simultaneous, expected):
    one = ServerIdentity(("run", "log"), up_since="2", seen_at="5")
    for pair in ((one, other), (other, one)):
        assert compare_identities(*pair, are_simultaneous=are_simultaneous) is expected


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
    ours = with_heads(claim("a", "r:1"), [pod("recorded")])
    namesake = with_heads(ours.having(cluster=Ref(uid="namesake")), [pod("a-namesakes-orphan")])
    snapshot = Snapshot(Settings(), "a", "ray", claims=(ours, namesake), pods=(candidate,))
    assert bool(snapshot.heads_of(ours)) is survives
