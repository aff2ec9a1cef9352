"""For `raywarden check`: sends probes along every path that events take, and sees which return."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

from raywarden.cli.install.finding import REINSTALL, Finding
from raywarden.platform import names
from raywarden.platform.eventing import probes
from raywarden.platform.kube.api import CONFIG_MAPS, NAMESPACES, Gone, Kube, KubeError
from raywarden.platform.kube.objects import Obj, listing, mapping, text
from raywarden.platform.names import Function

_LOOK_EVERY = 0.25
# The source's adapter misses what changes while it restarts.
_TOUCH_EVERY = 3
_GUIDE = f"See {names.TROUBLESHOOTING_GUIDE}#events-do-not-arrive"


def round_trip(kube: Kube, home: str, timeout: float) -> Iterator[Finding]:
    path, request = CONFIG_MAPS.path(home, probes.CONFIG_MAP), secrets.token_hex(8)
    try:
        kube.request("PATCH", path, {"data": {probes.REQUEST: request}})
    except Gone:
        yield Finding("warn", f"delivery was not tried: {probes.CONFIG_MAP} is missing", REINSTALL)
        return
    give_up_at, touched_at, may_touch = time.monotonic() + timeout, float("-inf"), True
    reached: set[str] = set()
    try:
        while True:
            state = mapping(kube.request("GET", path), "data")
            # Another check may have asked since. What answers that one is newer still.
            request = text(state, probes.REQUEST)
            reached |= {key for key, value in state.items() if value == request}
            wanted = {*probes.PROBED, probes.PING, *([probes.WATCH] if may_touch else [])}
            if wanted <= reached or time.monotonic() >= give_up_at:
                break
            if probes.WATCH in wanted - reached and time.monotonic() - touched_at >= _TOUCH_EVERY:
                touched_at = time.monotonic()
                may_touch = _annotate(kube, home, f"{request} {secrets.token_hex(2)}")
            time.sleep(_LOOK_EVERY)
    finally:
        with suppress(KubeError):
            _annotate(kube, home, None)
    yield from _findings(state, reached, may_touch, f"within {timeout:g} s")


def _annotate(kube: Kube, home: str, value: str | None) -> bool:
    """Whether the user may."""
    change = {"metadata": {"annotations": {probes.ANNOTATION: value}}}
    try:
        kube.request("PATCH", NAMESPACES.path("", home), change)
    except KubeError as error:
        if error.status != 403:
            raise
        return False
    return True


def _findings(state: Obj, reached: set[str], has_touched: bool, within: str) -> Iterator[Finding]:
    request, _, refusal = text(state, probes.REFUSED).partition(" ")
    silent = [each for each in probes.PROBED if each not in reached]
    if probes.PING not in reached:
        yield Finding("fail", f"no ping reached the sweep {within}, so no deadline is kept", _GUIDE)
    elif silent and request == state.get(probes.REQUEST):
        yield Finding("fail", f"the sweep cannot send revisits: {refusal}", _GUIDE)
    elif silent:
        shown = listing(each.replace("_", "-") for each in silent)
        yield Finding("fail", f"a revisit to {shown} got no answer {within}", _GUIDE)
    else:
        yield Finding("ok", "pings arrive, and each function gets revisits and can send")

    if probes.WATCH in reached:
        yield Finding("ok", "watch events arrive")
    elif not has_touched:
        yield Finding(
            "warn",
            "not allowed to annotate raywarden's namespace, so watch events were not tried",
            "Ask whoever runs raywarden to check.",
        )
    # Otherwise the answer had no way back, and nothing is known about the watch.
    elif Function.FINALIZER_CLEANUP in reached:
        yield Finding("fail", f"no watch event arrived {within}, so changes await a sweep", _GUIDE)
