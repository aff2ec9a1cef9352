"""Google Pub/Sub. It is imported only where it is used, since that takes a while."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from cloudevents.conversion import to_binary
from cloudevents.http import CloudEvent
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1

from raywarden.platform import logs
from raywarden.platform.errors import Unavailable

_PUBLISH_DEADLINE = 10
# Pub/Sub sends a refused message again at once, unless its subscription has a retry policy.
_PAUSE_AFTER_REFUSAL = 1
_MOST_ATTRIBUTES = 100
_LONGEST_NAME = 256
_LONGEST_VALUE = 1024
_FAILURES = (exceptions.GoogleAPIError, auth_exceptions.GoogleAuthError, TimeoutError)


def _credentials() -> Any:
    """Without any, the client goes looking for a cloud metadata server."""
    return AnonymousCredentials() if os.environ.get("PUBSUB_EMULATOR_HOST") else None


class Publisher:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        try:
            self._client = pubsub_v1.PublisherClient(credentials=_credentials())
        except _FAILURES as error:
            raise Unavailable(f"no Google credentials ({type(error).__name__})") from None

    def publish(self, event: CloudEvent) -> None:
        """In binary mode: the CloudEvent's attributes as `ce-*`, and its data as the message's."""
        headers, data = to_binary(event)
        attributes = {
            name: str(value).encode(errors="replace")[:_LONGEST_VALUE].decode(errors="ignore")
            for name, value in list(headers.items())[:_MOST_ATTRIBUTES]
            if len(name) <= _LONGEST_NAME
        }
        try:
            # The client would retry for ten minutes. Retrying is the broker's job.
            sent = self._client.publish(
                self._topic, data, retry=None, timeout=_PUBLISH_DEADLINE, **attributes
            )
            sent.result(_PUBLISH_DEADLINE + 1)
        except _FAILURES as error:
            raise Unavailable(f"cannot publish to {self._topic} ({type(error).__name__})") from None


def pull(subscription: str, take: Callable[[bytes], None], stopped: threading.Event) -> None:
    """Until `stopped`. A message is acknowledged only once `take` has taken it."""

    def receive(message: Any) -> None:
        try:
            take(message.data)
        except Unavailable as error:
            logs.warning(f"will be retried: {error}")
            time.sleep(_PAUSE_AFTER_REFUSAL)
            message.nack()
        else:
            message.ack()

    try:
        with pubsub_v1.SubscriberClient(credentials=_credentials()) as client:
            stream = client.subscribe(
                subscription,
                receive,
                flow_control=pubsub_v1.types.FlowControl(max_messages=100, max_bytes=32 * 2**20),
                await_callbacks_on_shutdown=True,
            )
            while not (stream.done() or stopped.wait(0.2)):
                pass
            if not stream.done():
                stream.cancel()
            stream.result()
    except _FAILURES as error:
        raise Unavailable(f"cannot pull from {subscription} ({type(error).__name__})") from None
