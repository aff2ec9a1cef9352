"""Beside the sweep: finds out whether revisits arrive, for an alert and for `raywarden check`."""

import threading
import time
from collections.abc import Iterable

from cloudevents.http import CloudEvent

from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context
from raywarden.platform.eventing import probes
from raywarden.platform.eventing.bus import BusError
from raywarden.platform.eventing.http import EventHandler
from raywarden.platform.eventing.probes import PROBED, Probe
from raywarden.platform.eventing.subscriber import is_for
from raywarden.platform.kube.api import CONFIG_MAPS, KubeError
from raywarden.platform.kube.objects import Obj, mapping, text
from raywarden.platform.names import Function

# Anyone may send a ping. Both are shorter than the PingSource's period.
_LOOK_EVERY = 0.5
_PROBE_EVERY = 5
# A function is probed only while it gets revisits anyway, so that an idle one scales to zero.
_PROBE_OTHERS_EVERY = 60


class DeliveryWatch:
    def __init__(self, context: Context, sweep: EventHandler) -> None:
        self._context, self._sweep = context, sweep
        self._unanswered: set[Function] = set()
        self._probed_at = dict.fromkeys(PROBED, float("-inf"))
        self._looked_at = float("-inf")
        self._busy = threading.Lock()

    def __call__(self, event: CloudEvent) -> None:
        if event.get("knativeerrorcode"):
            self._sweep(event)
        elif not is_for(Function.SWEEP, event):
            logs.debug("not an event for this function")
        elif probe := probes.read_probe(event):
            self._sweep(event)
            self._note(probe.request, probe.reached or Function.SWEEP)
        else:
            try:
                self._sweep(event)
            finally:
                if event["type"] == names.PING_TYPE:
                    self._on_ping()

    def _on_ping(self) -> None:
        now = time.monotonic()
        if now - self._looked_at < _LOOK_EVERY or not self._busy.acquire(blocking=False):
            return
        try:
            self._looked_at = now
            if now - self._probed_at[Function.SWEEP] >= _PROBE_EVERY:
                self._probe_unasked(now)
            self._serve_request()
        except KubeError as error:
            logs.info(f"cannot serve `raywarden check`: {error}")
        finally:
            self._busy.release()

    def _probe_unasked(self, now: float) -> None:
        revisited, due = self._context.bus.take_revisited(), []
        for function in PROBED:
            is_missed = function in self._unanswered
            metrics.UNDELIVERED.labels(function).set(is_missed)
            is_time = now - self._probed_at[function] >= _PROBE_OTHERS_EVERY
            if is_missed or function is Function.SWEEP or (is_time and function in revisited):
                self._probed_at[function] = now
                due.append(function)
        self._unanswered.update(due)
        if refusal := self._send(Probe(), due):
            logs.warning(f"cannot send a probe: {refusal}")

    def _serve_request(self) -> None:
        state = self._read()
        request = probes.as_request(text(state, probes.REQUEST))
        waiting = [function for function in PROBED if state.get(function) != request]
        if request and (waiting or state.get(probes.PING) != request):
            refusal = self._send(Probe(request), waiting)
            news = {probes.PING: request, probes.REFUSED: refusal and f"{request} {refusal}"}
            if not news.items() <= state.items():
                self._write(news)

    def _send(self, probe: Probe, functions: Iterable[Function]) -> str:
        """Why the broker did not take one, if it did not."""
        try:
            for function in functions:
                self._context.bus.send(probe.to(function, self._context.settings.namespace))
        except BusError as error:
            return str(error)
        return ""

    def _note(self, request: str, reached: str) -> None:
        if reached != probes.WATCH:
            self._unanswered.discard(Function(reached))
            metrics.UNDELIVERED.labels(reached).set(0)
        if request:
            state = self._read()
            if state.get(probes.REQUEST) == request != state.get(reached):
                self._write({reached: request})

    def _read(self) -> Obj:
        home = self._context.settings.namespace
        return mapping(self._context.kube.get(CONFIG_MAPS, home, probes.CONFIG_MAP), "data")

    def _write(self, data: dict[str, str]) -> None:
        """In a dry run too: it is the answer to a question, and changes nobody's object."""
        path = CONFIG_MAPS.path(self._context.settings.namespace, probes.CONFIG_MAP)
        self._context.real_kube.request("PATCH", path, {"data": data})
