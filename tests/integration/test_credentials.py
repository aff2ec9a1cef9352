"""Where a password is kept, and where it must never show."""

import json
import secrets

import pytest

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from tests.support.in_process import context_for, revisit
from tests.support.tenant import from_secret


@pytest.mark.parametrize("written", ["secret", "value", "url", "parameter"])
@pytest.mark.slow
def test_no_password_shows_anywhere(tenant, live, servers, written):
    password = secrets.token_hex(12)
    # Without AUTH, Redis quotes the password back in its error.
    redis = servers.redis("--rename-command", "AUTH", "")
    manifest = tenant.manifest(address=redis.address)
    options = manifest["spec"]["gcsFaultToleranceOptions"]
    if written == "secret":
        tenant.secret("redis", password=password)
        options["redisPassword"] = from_secret("redis")
    elif written == "value":
        options["redisPassword"] = {"value": password}
    elif written == "url":
        options["redisAddress"] = f"redis://:{password}@{redis.address}"
    else:
        manifest["spec"]["headGroupSpec"]["rayStartParams"] = {"redis-password": password}
    cluster = tenant.launch(manifest, redis)
    tenant.annotate("ray", Annotation.CLEANUP, "strict")
    tenant.delete("ray")
    tenant.event("ray", "RedisCleanupFailed")
    tenant.annotate("ray", Annotation.ROUTE, "job")
    wait_for(lambda: any(job["status"].get("failed") for job in tenant.all(api.JOBS)), "the Job")

    (claim,) = tenant.claims()
    jobs = [job["spec"]["template"]["spec"]["containers"][0] for job in tenant.all(api.JOBS)]
    shown = [claim.stored, tenant.all(api.EVENTS), [pod["status"] for pod in tenant.all(api.PODS)]]
    shown += jobs if written == "secret" else [job["args"] for job in jobs]
    assert password not in json.dumps(shown)
    for log in (live.directory / "logs").iterdir():
        assert password not in log.read_text(errors="replace"), log
    assert live.kube.get(api.SECRETS, "raywarden-system", claim.name)["data"]

    tenant.annotate("ray", Annotation.CLEANUP, "best-effort")
    tenant.wait_until_gone(cluster)
    assert tenant.cli("forget", "--yes", "ray").returncode == 0
    wait_for(
        lambda: not live.kube.get(api.SECRETS, "raywarden-system", claim.name), "the copy to go"
    )


def test_copying_credentials_can_be_switched_off(manual):
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest(redisPassword={"value": "secret"}))
    for copies in (True, False):
        context = context_for(manual.box, "finalizer-cleanup", copy_credentials=copies)
        FinalizerCleanup(context)(revisit(manual))
        copy = manual.kube.get(api.SECRETS, "raywarden-system", manual.claims()[0].name)
        assert bool(copy) == copies
