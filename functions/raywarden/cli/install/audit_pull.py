"""`raywarden audit-pull`: audit_ingress by streaming pull, where a push cannot reach."""

import os

import click

from raywarden.audit.handler import AuditIngress
from raywarden.platform import logs
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.signals import stop_requested
from raywarden.platform.startup import load_settings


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

    stopped = stop_requested()
    logs.info(f"pulling from {settings.pubsub_subscription}")
    pubsub.pull(settings.pubsub_subscription, AuditIngress(settings, bus).take_message, stopped)
