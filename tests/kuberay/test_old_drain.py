"""Holds on the oldest Ray, whose messages differ. `test_drain.py` has the current one."""

import pytest

from raywarden.platform.kube.objects import name_of
from tests.kuberay.pools import Pools, group
from tests.kuberay.team import only_off
from tests.kuberay.versions import IS_CURRENT

pytestmark = [only_off, pytest.mark.skipif(IS_CURRENT, reason="for the oldest Ray")]


def test_stored_and_owned_results_keep_their_node(live, cleanup):
    pools = Pools(live)
    pools.declare(group("old", batch=1))
    pools.commit()
    old = pools.worker("old")
    pools.drive("nested", "old")
    pools.note("nested")
    pools.drive("batch", "1")
    pools.note("batch")
    pools.commit(without="old", drain="old")
    pools.progress(old, "Draining")
    pools.signal("batch.release")
    pools.progress(old, "Draining", "objects that can still be read")
    pools.signal("batch.read")
    assert pools.note("batch.results") == {"result": name_of(old)}
    pools.progress(old, "Draining", "that its workers own")
    pools.signal("nested.read")
    assert pools.note("nested.result") == {"result": name_of(pools.await_ready("ray"))}
    assert pools.await_drained("old")["type"] == "Normal"
    pools.assert_ray_is_left_clean()
