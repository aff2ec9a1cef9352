"""A stand-in for Serving's network layer, such as Kourier.

It passes each request on by its Host, as the KIngresses say: to the activator or to a ready pod.
"""

import asyncio
import random
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from raywarden.platform.kube.api import SERVICES, Gone, Kube, Resource
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    generation_of,
    integer,
    mapping,
    name_of,
    namespace_of,
    text,
)
from raywarden.platform.kube.watch import Watch
from raywarden.platform.times import format_time
from raywarden.sandbox.real.knative_release import SERVING
from raywarden.sandbox.standins.service_proxy import Address, ServiceProxy

_INGRESSES = Resource("networking.internal.knative.dev/v1alpha1", "Ingress", "ingresses")
_NAME = "gateway"
_HOP_BY_HOP = {"connection", "content-length", "keep-alive", "transfer-encoding"}


class Ingress:
    def __init__(self, kube: Kube, proxy: ServiceProxy) -> None:
        self._kube, self._proxy = kube, proxy
        # By host.
        self._splits: dict[str, list[Obj]] = {}
        self._runners: list[web.BaseRunner] = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._session: aiohttp.ClientSession = self._call(_open_session())
        service = {
            "metadata": {"name": _NAME, "namespace": SERVING},
            "spec": {"ports": [{"port": 80}]},
        }
        self.listen((text(kube.create(SERVICES, service), "spec", "clusterIP"), 80))
        self._watch = Watch(kube, _INGRESSES, self._admit)

    def listen(self, address: Address, host: str = "") -> None:
        """With `host`, every request to that address is for it."""

        async def start() -> None:
            runner = web.ServerRunner(
                web.Server(partial(self._pass_on, host)), shutdown_timeout=0.1
            )
            await runner.setup()
            await web.TCPSite(runner, *address, backlog=1024).start()
            self._runners.append(runner)

        self._call(start())

    def stop(self) -> None:
        self._watch.stop()
        for runner in self._runners:
            self._call(runner.cleanup())
        self._call(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    def _admit(self, change: str, ingress: Obj) -> None:
        for rule in entries(ingress, "spec", "rules"):
            splits = [] if change == "DELETED" else rule["http"]["paths"][0]["splits"]
            self._splits |= dict.fromkeys(rule["hosts"], splits)
        if integer(ingress, "status", "observedGeneration") == generation_of(ingress):
            return
        balancer = {"ingress": [{"domainInternal": f"{_NAME}.{SERVING}.svc.cluster.local"}]}
        kinds = ("Ready", "LoadBalancerReady", "NetworkConfigured")
        met = {"status": "True", "lastTransitionTime": format_time(time.time())}
        status = {
            "observedGeneration": generation_of(ingress),
            "conditions": [met | {"type": each} for each in kinds],
            "publicLoadBalancer": balancer,
            "privateLoadBalancer": balancer,
        }
        with suppress(Gone):
            path = _INGRESSES.path(namespace_of(ingress), name_of(ingress))
            self._kube.request("PATCH", f"{path}/status", {"status": status})

    async def _pass_on(self, host: str, request: web.BaseRequest) -> web.Response:
        host = host or request.host.partition(":")[0]
        if not (splits := self._splits.get(host)):
            return web.Response(status=404)
        (split,) = random.choices(splits, [each.get("percent", 0) for each in splits])
        targets = self._proxy.ready_pods(split["serviceNamespace"], split["serviceName"], "http")
        if not targets:
            return web.Response(status=503)
        url = "http://{}:{}".format(*random.choice(targets)) + request.raw_path
        headers = _end_to_end(request.headers.items()) | {"host": host}
        headers |= _end_to_end(mapping(split, "appendHeaders").items())
        body = await request.content.read()
        try:
            async with self._session.request(
                request.method, url, headers=headers, data=body or None, allow_redirects=False
            ) as answer:
                kept = _end_to_end(answer.headers.items())
                return web.Response(status=answer.status, headers=kept, body=await answer.read())
        except (aiohttp.ClientError, TimeoutError):
            return web.Response(status=503)


def _end_to_end(headers: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in headers if name.lower() not in _HOP_BY_HOP}


async def _open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=2000),
        timeout=aiohttp.ClientTimeout(total=600, sock_connect=5),
        auto_decompress=False,
    )
