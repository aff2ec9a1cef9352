"""`raywarden audit-pull`: audit_ingress by streaming pull, where a push cannot reach."""

import os
import time

import click

from raywarden.audit.handler import AuditIngress
from raywarden.platform import logs
from raywarden.platform.errors import Unavailable
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.startup import load_settings

# Pub/Sub sends a refused message again at once, unless its subscription has a retry policy.
_PAUSE_AFTER_REFUSAL = 1


@click.command("audit-pull")
def audit_pull() -> None:
    """Pull GKE audit logs from Pub/Sub to the broker.

    The pubsub-pull component runs this. It reads RAYWARDEN_PUBSUB_SUBSCRIPTION,
    RAYWARDEN_GKE_CLUSTER and K_SINK.

    \b
    Example:
      RAYWARDEN_PUBSUB_SUBSCRIPTION=projects/p/subscriptions/audit \\
      RAYWARDEN_GKE_CLUSTER=p/europe-west1/prod K_SINK=http://broker raywarden audit-pull
    """
    settings, bus = load_settings(), Bus(os.environ)
    if not (settings.pubsub_subscription and bus.sink):
        raise click.UsageError("RAYWARDEN_PUBSUB_SUBSCRIPTION and K_SINK must both be set")
    from raywarden.platform.eventing import pubsub

    ingress = AuditIngress(settings, bus)

    def take(data: bytes) -> bool:
        try:
            ingress.take_message(data)
        except Unavailable as error:
            logs.warning(f"will be retried: {error}")
            time.sleep(_PAUSE_AFTER_REFUSAL)
            return False
        return True

    logs.info(f"pulling from {settings.pubsub_subscription}")
    pubsub.pull(settings.pubsub_subscription, take)
