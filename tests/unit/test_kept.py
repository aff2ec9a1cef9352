"""When a look at Redis shows that state which was to stay has gone."""

import pytest

from raywarden.cleanup.decide import kept
from raywarden.cleanup.model.claim_parts import Obstacle, Phase
from raywarden.cleanup.model.evidence import Finding, Probe
from raywarden.platform.redis.identity import ServerIdentity
from tests.support.snapshots import snapshot

FIRST, SECOND = ServerIdentity(("first",)), ServerIdentity(("second",))
SEEN = {"server": FIRST, "has_nodes": True}
RETAINED, LIVE = SEEN | {"phase": Phase.RETAINED}, SEEN | {"phase": Phase.ACTIVE}
HEADLESS = {"known_heads": (), "heads_ended_at": ""}
WHOLE = Probe(Finding.KEYS_FOUND, server=FIRST, has_nodes=True)
ONLY_KV = Probe(Finding.KEYS_FOUND, server=FIRST, has_nodes=False)
EMPTY = Probe(Finding.SIGNED_IN, server=FIRST, has_nodes=False)
EMPTY_ELSEWHERE = Probe(Finding.SIGNED_IN, server=SECOND, has_nodes=False)

TABLE = {
    "retained, and there": (RETAINED, WHOLE, False),
    "retained, and gone": (RETAINED, EMPTY, True),
    "retained, and gone with a restart": (RETAINED, EMPTY_ELSEWHERE, True),
    "retained by an earlier release, and gone": (RETAINED | {"has_nodes": False}, EMPTY, True),
    "retained, and out of reach": (RETAINED, Probe(Finding.UNREACHABLE), False),
    "retained, and never written": ({"phase": Phase.RETAINED}, EMPTY, False),
    "lost, and a later head has written": (RETAINED | {"lost": "gone"}, WHOLE, True),
    "missing, until its server returns": (
        RETAINED | {"lost": "gone", "obstacle": Obstacle.NOT_FOUND},
        WHOLE,
        False,
    ),
    "kept for a suspended owner": (SEEN | {"kept_for_owner": True}, EMPTY, True),
    "owed, and purged by somebody": (SEEN, EMPTY, False),
    "a live head has written KV again": (LIVE, ONLY_KV, True),
    "a head that has not registered yet": (LIVE | {"has_nodes": False}, ONLY_KV, False),
    "its next head has": (LIVE | {"lost": "gone"}, WHOLE, False),
    "a fresh start's predecessor is purged": (LIVE | HEADLESS, EMPTY, False),
    "kept for a cluster without a head": (
        LIVE | HEADLESS | {"kept_at": "2026-01-01T00:00:00Z"},
        EMPTY,
        True,
    ),
}


@pytest.mark.parametrize("situation", TABLE)
def test_whether_it_is_lost(situation):
    fields, probe, expected = TABLE[situation]
    (claim,) = snapshot(is_gone=True, claim=fields).claims
    assert bool(kept.judged(claim, probe).status.lost) is expected
