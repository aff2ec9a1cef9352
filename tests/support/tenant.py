"""One namespace on a sandbox, driven as its users and KubeRay would drive it."""

import base64
import json
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import cluster_selector
from raywarden.platform import names
from raywarden.platform.context import until_fresh
from raywarden.platform.eventing.bus import binary_message
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of, namespace_of, text, uid_of
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.command import raywarden

HOLD = "example.com/hold"
RESUME = {names.Annotation.NEXT_START: "resume"}


@dataclass
class Cluster:
    body: dict
    head: dict | None
    storage: str
    keys: set
    redis: object

    @property
    def name(self):
        return name_of(self.body)

    @property
    def uid(self):
        return uid_of(self.body)

    @property
    def keys_left(self):
        return {key for key in self.keys if self.redis.exists(key)}

    @property
    def is_intact(self):
        return self.keys_left == self.keys


def from_secret(name, key="password"):
    return {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}


def head_container(manifest):
    return manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]


def post(url, event):
    headers, body = binary_message(event)
    return urllib3.request("POST", url, headers=headers, body=body, retries=False, timeout=60)


def metric(url, name, **labels):
    exposition = urllib3.request("GET", f"{url}/metrics", timeout=30).data.decode()
    return sum(
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def let_it_act(box, sweeps=2):
    """Returns once raywarden has had every chance to do what a test says that it must not."""
    url = box.knative.functions["sweep"].urls[0]
    for _ in range(sweeps):
        now = time.time()
        wait_for(lambda t=now: metric(url, "raywarden_last_sweep_timestamp_seconds") > t, "a sweep")
    wait_for(lambda: box.broker.is_idle, "the broker to deliver everything")


class Tenant:
    # Those that the running test has made. A fixture removes them after it.
    made: ClassVar[list] = []

    def __init__(self, box, namespace=None):
        self.box, self.kube, self.kubeconfig = box, box.kube, box.plane.kubeconfig
        self.namespace = namespace or f"team-{secrets.token_hex(3)}"
        operator.create_namespace(self.kube, self.namespace)
        self.made.append(self)

    def remove(self):
        """Whatever a test leaves would be swept and retried during every later one."""
        kinds = (*api.OWNERS.values(), api.RAY_CLUSTERS, api.DEPLOYMENTS, api.JOBS, api.PODS)
        # Deleting a namespace costs the API server more than most tests do.
        if self.box.node.has_real_pods:
            with suppress(api.Stale):
                self.kube.request("DELETE", api.NAMESPACES.path("", self.namespace))

        def is_empty():
            found = False
            for resource in kinds:
                for obj in self.all(resource, metadata_only=True):
                    found = True
                    with suppress(api.Stale):
                        self.kube.delete(resource, obj)
                        self.patch(resource, name_of(obj), {"metadata": {"finalizers": None}})
            for claim in map(Claim.read, self.kube.scan_if_served(api.CLAIMS)):
                if claim.spec.cluster.namespace == self.namespace:
                    found = True
                    with suppress(api.Stale):
                        self.kube.delete(api.CLAIMS, claim.stored)
                        path = api.CLAIMS.path(namespace_of(claim.stored), claim.name)
                        self.kube.request("PATCH", path, {"metadata": {"finalizers": None}})
            return not found

        wait_for(is_empty, f"namespace {self.namespace} to be emptied", 120)

    def manifest(self, name="ray", address=None, storage="", annotations=None, **options):
        address = self.box.redis.address if address is None else address
        manifest = operator.cluster_manifest(self.namespace, name, address, storage)
        manifest["metadata"]["annotations"] = dict(annotations or {})
        if options:
            manifest["spec"]["gcsFaultToleranceOptions"] |= options
        return manifest

    def start(
        self, name="ray", *, redis=None, hold_head=False, wait=True, has_state=True, **settings
    ):
        if redis is not None:
            settings.setdefault("address", redis.address)
        manifest = self.manifest(name, **settings)
        return self.launch(manifest, redis, hold_head=hold_head, wait=wait, has_state=has_state)

    def launch(self, manifest, redis=None, *, hold_head=False, wait=True, has_state=True):
        body = manifest if uid_of(manifest) else self.kube.create(api.RAY_CLUSTERS, manifest)
        head = operator.create_head(self.kube, body, finalizers=[HOLD] if hold_head else [])
        client = (redis or self.box.redis).client
        storage = operator.storage_of(body)
        keys = operator.write_state(client, storage, name_of(head)) if has_state else set()
        cluster = Cluster(body, head, storage, keys, client)
        wait_for(lambda: text(self.get(api.PODS, name_of(head)), "status", "podIP"), "the head")
        if wait:
            self.wait_until_claimed(cluster)
        return cluster

    def wait_until_claimed(self, cluster):
        def is_claimed():
            held = names.FINALIZER in finalizers_of(self.get(api.RAY_CLUSTERS, cluster.name))
            own = [
                claim
                for claim in self.claims(cluster.name)
                if claim.spec.cluster.uid == cluster.uid
            ]
            known = {head.name for claim in own for head in claim.spec.known_heads if head.ip}
            # An earlier release records no addresses.
            is_placed = all(
                h.name in known for c in own if c.spec.known_heads for h in c.spec.head_pods
            )
            return (
                held
                and own
                and is_placed
                and all(c.spec.head_pods and c.status.next_attempt for c in own)
            )

        wait_for(is_claimed, f"{cluster.name} to be claimed")

    def owner(self, kind="RayService", name="app", annotations=None, **settings):
        field = "rayClusterConfig" if kind == "RayService" else "rayClusterSpec"
        metadata = {"name": name, "namespace": self.namespace, "annotations": annotations or {}}
        spec = {field: self.manifest(**settings)["spec"]}
        body = {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": spec}
        return self.kube.create(api.OWNERS[kind], body)

    def secret(self, name, **data):
        encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
        return self.create(api.SECRETS, name, data=encoded)

    def service(self, name="redis", **spec):
        spec = {"ports": [{"port": 6379}], "selector": {"app": name}} | spec
        return self.create(api.SERVICES, name, spec=spec)

    def create(self, resource, name, **fields):
        metadata = {"name": name, "namespace": self.namespace}
        identity = {"apiVersion": resource.api_version, "kind": resource.kind}
        return self.kube.create(resource, identity | {"metadata": metadata} | fields)

    def get(self, resource, name):
        return self.kube.get(resource, self.namespace, name)

    def all(self, resource, **how):
        return list(self.kube.scan(resource, self.namespace, **how))

    def patch(self, resource, name, changes, subresource=""):
        path = resource.path(self.namespace, name) + subresource
        return until_fresh(lambda: self.kube.request("PATCH", path, changes))

    def annotate(self, name, key, value, resource=api.RAY_CLUSTERS):
        return self.patch(resource, name, {"metadata": {"annotations": {key: value}}})

    def delete(self, name, cascade="Background", resource=api.RAY_CLUSTERS):
        path = resource.path(self.namespace, name)
        return self.kube.request("DELETE", path, {"propagationPolicy": cascade})

    def delete_namespace(self):
        self.kube.request("DELETE", api.NAMESPACES.path("", self.namespace))
        wait_for(lambda: not self.kube.get(api.NAMESPACES, "", self.namespace), "the namespace", 90)

    def end_head(self, cluster):
        name = name_of(cluster.head)
        self.patch(api.PODS, name, {"metadata": {"finalizers": None}})
        self.kube.delete(api.PODS, cluster.head)
        wait_for(lambda: not self.get(api.PODS, name), "the head pod to go")

    def exists(self, cluster):
        return uid_of(self.get(api.RAY_CLUSTERS, cluster.name)) == cluster.uid

    def wait_until_gone(self, cluster, timeout=30):
        wait_for(lambda: not self.exists(cluster), f"{cluster.name} to be released", timeout)

    def wait_until_clean(self, cluster):
        self.wait_until_gone(cluster)
        wait_for(lambda: not self.claims_of(cluster), f"the claims of {cluster.name} to end")
        assert cluster.keys_left == set()

    def claims(self, name="ray"):
        labels = cluster_selector(self.namespace, name)
        return [Claim.read(body) for body in self.kube.scan(api.CLAIMS, labels=labels)]

    def claims_of(self, cluster):
        return [
            claim for claim in self.claims(cluster.name) if claim.spec.cluster.uid == cluster.uid
        ]

    def claim_in(self, cluster, phase, error=""):
        def find():
            claims = self.claims_of(cluster)
            return next(
                (c for c in claims if c.status.phase == phase and error in c.status.last_error),
                None,
            )

        return wait_for(find, f"a claim of {cluster.name} to be {phase} with {error!r}")

    def skip_the_restore_grace(self, cluster):
        claim = self.claim_in(cluster, "Owed", "may yet be restored")
        path = api.CLAIMS.path(names.SYSTEM_NAMESPACE, claim.name)
        self.kube.request("PATCH", path, {"status": {"heldUntil": None, "nextAttempt": None}})

    def condition(self, cluster, status, reason, meanwhile=lambda: None):
        def find():
            meanwhile()
            found = (each.purgeable for each in self.claims_of(cluster))
            return next((c for c in found if (c.status, c.reason) == (status, reason)), None)

        return wait_for(find, f"{cluster.name} to be Purgeable={status} with {reason}", 60)

    def events(self, name, reason=""):
        fields = f"involvedObject.name={name},source=raywarden" + (reason and f",reason={reason}")
        # Whether a deletion takes long enough for this one depends on the machine.
        return self.all(
            api.EVENTS, fields=fields + ("" if reason else ",reason!=RedisCleanupWaiting")
        )

    def event(self, name, reason, containing=""):
        def find():
            return next((e for e in self.events(name, reason) if containing in e["message"]), None)

        return wait_for(find, f"an Event {reason} with {containing!r} on {name}", 30)

    def kubectl(self, *arguments, stdin=None):
        manifest = json.dumps(stdin) if stdin else ""
        return self.box.plane.run_kubectl("-n", self.namespace, *arguments, stdin=manifest)

    def as_member(self):
        """A client with `edit` and KubeRay's rights, here only. From now on `cli` has no more."""
        rights = ("--verb=*", "--resource=rayclusters.ray.io,rayservices.ray.io,rayjobs.ray.io")
        member = f"--serviceaccount={self.namespace}:member"
        for command in (
            ("serviceaccount", "member"),
            ("role", "ray", *rights),
            ("rolebinding", "ray", "--role=ray", member),
            ("rolebinding", "edit", "--clusterrole=edit", member),
        ):
            self.box.plane.kubectl("create", "-n", self.namespace, *command)
        self.kubeconfig = self.box.plane.kubeconfig_for(self.namespace, "member")
        wait_for(lambda: self.cli("status").returncode == 0, "the rights")
        return api.connect(str(self.kubeconfig))

    def cli(self, *arguments, **options):
        kubeconfig = f"--kubeconfig={self.kubeconfig}"
        return raywarden(*arguments, kubeconfig, "-n", self.namespace, **options)


def head_pod(manifest):
    return manifest["spec"]["headGroupSpec"]["template"]["spec"]
