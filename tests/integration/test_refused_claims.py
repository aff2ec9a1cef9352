"""Deletion ends even while the API server refuses every write to a claim."""

from contextlib import contextmanager

import pytest

from raywarden.cleanup.model.claim_body import API_VERSION
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator

ADMISSION = "admissionregistration.k8s.io/v1"
POLICIES = api.Resource(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDINGS = api.Resource(
    ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)
REASON, CAUSE = "RedisCleanupDeadlineExceeded", "claims are frozen"
SOON = {Annotation.TIMEOUT: "1"}


@contextmanager
def frozen_claims(tenant):
    """A real admission policy, for this tenant's claims alone."""
    kube, metadata = tenant.kube, {"name": tenant.namespace}
    rule = {"apiGroups": ["raywarden.dev"], "apiVersions": ["*"], "resources": ["redisclaims"]}
    check = f"object.spec.cluster.namespace != '{tenant.namespace}'"
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE", "UPDATE"]}]},
        "validations": [{"expression": check, "message": CAUSE}],
    }
    kube.create(POLICIES, {"metadata": metadata, "spec": policy})
    binding = {"policyName": tenant.namespace, "validationActions": ["Deny"]}
    bound = kube.create(BINDINGS, {"metadata": metadata, "spec": binding})
    cluster = {"namespace": tenant.namespace, "name": "trial", "uid": "trial"}
    trial = {"apiVersion": API_VERSION, "kind": "RedisClaim", "metadata": metadata}
    trial["spec"] = {"cluster": cluster, "redis": "a:1", "storageNamespace": "trial"}
    create = ("create", "-n", names.SYSTEM_NAMESPACE, "--dry-run=server", "-f", "-")
    wait_for(lambda: CAUSE in tenant.kubectl(*create, stdin=trial).stderr, "the policy")
    yield
    kube.delete(BINDINGS, bound)


@pytest.mark.slow
def test_a_claimed_cluster_is_released_and_purged_later(tenant):
    # A purge in good time needs no write to the claim, so the head outstays the deadline.
    cluster = tenant.start(annotations=SOON, hold_head=True)
    with frozen_claims(tenant):
        tenant.delete("ray")
        tenant.wait_until_gone(cluster)
        (event,) = tenant.events("ray", REASON)
        assert all(part in event["message"] for part in (CAUSE, "is released", "is retried"))
        tenant.end_head(cluster)
        assert cluster.is_intact
    tenant.skip_the_restore_grace(cluster)
    tenant.wait_until_clean(cluster)


def test_a_cluster_that_never_got_a_claim_is_released_with_the_command(tenant):
    manifest = tenant.manifest(annotations=SOON)
    manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
    with frozen_claims(tenant):
        cluster = tenant.launch(manifest, wait=False)
        tenant.delete("ray")
        tenant.wait_until_gone(cluster)
    (event,) = tenant.events("ray", REASON)
    for part in (CAUSE, "no claim lists", f"--storage-namespace={cluster.storage}"):
        assert part in event["message"]
    assert cluster.is_intact


def test_retain_that_is_on_record_does_not_hold_the_cluster(tenant):
    cluster = tenant.start(annotations=SOON | {Annotation.CLEANUP: "retain"})
    with frozen_claims(tenant):
        tenant.delete("ray")
        tenant.wait_until_gone(cluster)
    assert "raywarden purge" not in tenant.event("ray", REASON)["message"]
    tenant.claim_in(cluster, "Retained")
    assert cluster.is_intact


@pytest.mark.parametrize("mode", ["retain", "strict"])
@pytest.mark.slow
def test_a_wish_that_cannot_be_recorded_holds_the_cluster(tenant, mode):
    cluster = tenant.start(annotations=SOON)
    with frozen_claims(tenant):
        tenant.annotate("ray", Annotation.CLEANUP, mode)
        tenant.delete("ray")
        tenant.event("ray", REASON, "The cluster stays")
        assert (tenant.exists(cluster), cluster.is_intact) == (True, True)
    if mode == "retain":
        tenant.claim_in(cluster, "Retained")
        tenant.wait_until_gone(cluster)
        assert cluster.is_intact
    else:
        tenant.wait_until_clean(cluster)


@pytest.mark.parametrize("mode", ["best-effort", "retain"])
def test_an_owner_is_held_only_for_a_wish_that_would_be_lost(tenant, mode):
    cluster = tenant.launch(operator.create_cluster_for(tenant.kube, tenant.owner()))
    wait_for(lambda: finalizers_of(tenant.get(api.RAY_SERVICES, "app")), "the owner's finalizer")
    with frozen_claims(tenant):
        tenant.annotate("app", Annotation.CLEANUP, mode, api.RAY_SERVICES)
        tenant.delete("app", resource=api.RAY_SERVICES)
        if mode == "retain":
            tenant.event("app", "RedisCleanupFailed", CAUSE)
            assert tenant.get(api.RAY_SERVICES, "app")
        else:
            wait_for(lambda: not tenant.get(api.RAY_SERVICES, "app"), "the owner's release")
    if mode == "retain":
        tenant.claim_in(cluster, "Retained")
        assert cluster.is_intact
    else:
        tenant.wait_until_clean(cluster)
