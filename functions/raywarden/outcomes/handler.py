"""pubsub_publisher: passes outcome CloudEvents on to a Pub/Sub topic, for alerting."""

import threading
from typing import TYPE_CHECKING

from cloudevents.http import CloudEvent

from raywarden.platform import logs, names
from raywarden.platform.settings import Settings

if TYPE_CHECKING:
    from raywarden.platform.eventing.pubsub import Publisher


class PubSubPublisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._publisher: Publisher | None = None
        self._lock = threading.Lock()

    def __call__(self, event: CloudEvent) -> None:
        topic = self._settings.pubsub_topic
        if not str(event["type"]).startswith(names.OUTCOME_PREFIX):
            logs.debug("not an event for this function")
        elif not topic:
            logs.info("dropped an outcome: RAYWARDEN_PUBSUB_TOPIC is not set")
        elif self._settings.dry_run:
            logs.info(f"dry run: would publish {event['type']} to {topic}")
        else:
            self._publish(topic, event)
            logs.debug(f"published {event['type']} to {topic}")

    def _publish(self, topic: str, event: CloudEvent) -> None:
        # Not at start-up: the server forks after loading this module, and gRPC does not survive it.
        from raywarden.platform.eventing import pubsub

        with self._lock:
            self._publisher = self._publisher or pubsub.Publisher(topic)
        self._publisher.publish(event)
