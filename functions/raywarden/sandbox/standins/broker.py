"""A stand-in for Knative's in-memory broker, with its filters, retry codes and reply rules.

tests/support/delivery.py runs against this and the real one. Where they differ, change this.
"""

import asyncio
import base64
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import aiohttp
from aiohttp import web

from raywarden.platform.eventing.bus import binary_message, parse_event
from raywarden.platform.eventing.hints import Malformed
from raywarden.platform.eventing.wiring import attributes_in, backoff, is_retried, matches, seconds
from raywarden.platform.kube.objects import Obj, integer, text
from raywarden.sandbox.processes import LOOPBACK, free_port

T = TypeVar("T")

_REQUIRED = {"ce-specversion", "ce-id", "ce-type", "ce-source"}
_MOST_PENDING = 100_000
_DELIVERIES_AT_ONCE = 32
_LARGEST_BODY = 128 * 2**20
_REPLY_HOPS = 255


@dataclass(frozen=True)
class Message:
    headers: dict[str, str]
    body: bytes

    @property
    def attributes(self) -> dict[str, str]:
        return attributes_in(self.headers)


@dataclass
class Subscription:
    name: str
    filters: list[Obj]
    urls: list[str]
    delivery: Obj
    dead_letter_urls: list[str]
    turn: int = 0


@dataclass
class Channel:
    is_async: bool
    subscriptions: list[Subscription] = field(default_factory=list)


async def _with_retries(delivery: Obj, send: Callable[[float], Awaitable[int]]) -> bool:
    """`send` takes a timeout and gives a status. Says whether a try succeeded."""
    for attempt in range(integer(delivery, "retry") + 1):
        if attempt:
            await asyncio.sleep(backoff(delivery, attempt - 1))
        status = await send(seconds(text(delivery, "timeout")) or 900)
        if not is_retried(status):
            return 200 <= status < 300
    return False


def _as_message(headers: Mapping[str, str], body: bytes) -> Message:
    """Subscribers always get binary mode."""
    kept = {name.lower(): value for name, value in headers.items()}
    kept = {name: value for name, value in kept.items() if name.startswith(("ce-", "content-type"))}
    if kept.keys() >= _REQUIRED:
        return Message(kept, body)
    if "cloudevents" not in kept.get("content-type", ""):
        raise Malformed("not a CloudEvent")
    return Message(*binary_message(parse_event({"Content-Type": kept["content-type"]}, body)))


class Broker:
    """Also the TLS front of audit_ingress, since the API server sends no token over plain HTTP."""

    def __init__(self) -> None:
        self._port, self._audit_port = free_port(), free_port()
        self.audit_url = f"https://{LOOPBACK}:{self._audit_port}/"
        self.audit_target = ""
        self.channels: dict[str, Channel] = {}
        # For tests: the delay of each copy of a message to deliver. None at all drops it.
        self.tamper: Callable[[str, Message], list[float]] = lambda _subscription, _message: [0]
        # Whether `raywarden run`, which has queues of its own, has work.
        self.is_busy_elsewhere: Callable[[], bool] = lambda: False
        self._pending: set[asyncio.Task[bool]] = set()
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def is_idle(self) -> bool:
        return not (self._pending or self.is_busy_elsewhere())

    def url(self, namespace: str, name: str) -> str:
        return f"http://{LOOPBACK}:{self._port}/{namespace}/{name}"

    def start(self, serving_pem: Path) -> None:
        self._thread.start()
        self._await(self._serve(serving_pem))

    def stop(self) -> None:
        if self._thread.is_alive():
            self._await(self._close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._loop.close()

    def _await(self, work: Coroutine[None, None, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _serve(self, serving_pem: Path) -> None:
        # Gunicorn closes an idle connection after two seconds.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
        self._client = aiohttp.ClientSession(connector=connector)
        app = web.Application(client_max_size=_LARGEST_BODY)
        app.add_routes([web.post("/", self._pass_audit), web.post("/{channel:.+}", self._receive)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(serving_pem)
        await web.TCPSite(self._runner, LOOPBACK, self._port).start()
        await web.TCPSite(self._runner, LOOPBACK, self._audit_port, ssl_context=tls).start()

    async def _close(self) -> None:
        await self._runner.cleanup()
        for task in self._pending:
            task.cancel()
        await asyncio.gather(*self._pending, return_exceptions=True)
        await self._client.close()

    async def _pass_audit(self, request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except ConnectionError:
            return web.Response(status=400)
        if not self.audit_target:
            return web.Response(status=204)
        headers = {
            name: request.headers.get(name, "") for name in ("Authorization", "Content-Type")
        }
        status, _, _ = await self._post(self.audit_target, Message(headers, body), 30)
        return web.Response(status=status or 502)

    async def _receive(self, request: web.Request) -> web.Response:
        channel = self.channels.get(request.match_info["channel"])
        try:
            message = _as_message(request.headers, await request.read())
        except (Malformed, ConnectionError):
            return web.Response(status=400)
        if channel is None or len(self._pending) > _MOST_PENDING:
            return web.Response(status=503 if channel else 404)
        deliveries = self._fan_out(channel, message, _REPLY_HOPS)
        is_taken = channel.is_async or all(await asyncio.gather(*deliveries))
        return web.Response(status=202 if is_taken else 500)

    def _fan_out(self, channel: Channel, message: Message, hops: int) -> list[asyncio.Task[bool]]:
        attributes = message.attributes
        tasks = [
            asyncio.create_task(self._deliver(channel, subscription, message, delay, hops))
            for subscription in channel.subscriptions
            if hops and matches({"all": subscription.filters}, attributes)
            for delay in self.tamper(subscription.name, message)
        ]
        for task in tasks:
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)
        return tasks

    async def _deliver(
        self, channel: Channel, to: Subscription, message: Message, delay: float, hops: int
    ) -> bool:
        await asyncio.sleep(delay)
        slots = self._slots.setdefault(to.name, asyncio.Semaphore(_DELIVERIES_AT_ONCE))
        details: dict[str, str] = {}
        replies: list[asyncio.Task[bool]] = []

        async def to_subscriber(timeout: float) -> int:
            to.turn += 1
            url = to.urls[to.turn % len(to.urls)]
            async with slots:
                status, headers, body = await self._post(url, message, timeout)
            details.clear()
            # Knative does not mark a dead letter after a timeout, or after a bad success.
            if status >= 300:
                details["ce-knativeerrordest"] = url
                details["ce-knativeerrorcode"] = str(status)
                details["ce-knativeerrordata"] = base64.b64encode(body).decode()[:1024]
            elif body or "ce-id" in headers:
                try:
                    replies.extend(self._fan_out(channel, _as_message(headers, body), hops - 1))
                except Malformed:
                    return 502
            return status

        async def to_dead_letters(timeout: float) -> int:
            letter = Message(message.headers | details, message.body)
            return (await self._post(to.dead_letter_urls[0], letter, timeout))[0]

        if await _with_retries(to.delivery, to_subscriber):
            return channel.is_async or all(await asyncio.gather(*replies))
        return bool(to.dead_letter_urls) and await _with_retries(to.delivery, to_dead_letters)

    async def _post(
        self, url: str, message: Message, timeout: float
    ) -> tuple[int, Mapping[str, str], bytes]:
        try:
            async with self._client.post(
                url,
                headers=message.headers,
                data=message.body,
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=False,
            ) as response:
                return response.status, response.headers, await response.read()
        except TimeoutError:
            return 0, {}, b""
        except aiohttp.ClientError:
            return 500, {}, b"dispatch error"
