"""The baseline: a plain operator that purges and drops its finalizer, with no check of any kind."""

import os
from pathlib import Path

import kopf
import redis

client = redis.Redis.from_url(os.environ["REDIS_URL"])


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False


@kopf.on.delete("ray.io", "v1", "rayclusters")
def purge(uid, **_):
    for key in client.scan_iter(f"RAY{uid}@*", count=1000):
        client.unlink(key)
    Path(os.environ["HANDLED"]).touch()
