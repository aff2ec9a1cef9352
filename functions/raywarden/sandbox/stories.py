"""The demo. Every line of evidence is read back from the API server or from Redis."""

import json
import textwrap
from collections.abc import Callable

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import cluster_selector
from raywarden.cleanup.model.claim_parts import Phase
from raywarden.platform import names
from raywarden.platform.kube.api import CLAIMS, EVENTS, PODS, RAY_CLUSTERS
from raywarden.platform.kube.objects import Obj, finalizers_of, is_deleting, name_of, text, uid_of
from raywarden.platform.names import Annotation, Reason
from raywarden.sandbox.processes import SandboxError, free_port, wait_for
from raywarden.sandbox.sandbox import Sandbox
from raywarden.sandbox.standins import operator

_NAMESPACE = "team-a"


class Stories:
    def __init__(self, box: Sandbox, echo: Callable[[str], None]) -> None:
        self._box, self._kube, self._echo = box, box.kube, echo
        self._names: dict[str, str] = {}

    def play(self) -> None:
        operator.create_namespace(self._kube, _NAMESPACE)
        self._deletion()
        self._outage()
        self._worker_groups()
        self._echo("\nEvery step happened.")

    def _deletion(self) -> None:
        self._echo("\n1. A deleted cluster takes its Redis state with it")
        self._step("Create RayClusters demo and neighbour, with fault tolerance on one Redis")
        demo, neighbour = self._start("demo"), self._start("neighbour")
        self._show_claims()
        before = self._show_keys()

        self._kubectl("delete", "raycluster", "demo")
        self._show_event(demo, Reason.SUCCEEDED)
        wait_for(lambda: not self._claims("demo"), "the claim to end")
        self._show_claims()
        theirs = {key for key in before if uid_of(neighbour) in key}
        _require(theirs and self._show_keys() == theirs, "only the neighbour's keys remain")

    def _outage(self) -> None:
        self._echo(
            "\n2. Redis is down: the deletion ends on time, and the cleanup is made up later"
        )
        self._step("Create RayCluster outage with a deletion timeout of 3 s, then stop Redis")
        cluster = self._start("outage", {Annotation.TIMEOUT: "3"})
        self._box.redis.stop()
        self._kubectl("delete", "raycluster", "outage")
        _require(
            self._events(cluster, Reason.DEADLINE_EXCEEDED), "the Warning precedes the release"
        )
        self._show_event(cluster, Reason.DEADLINE_EXCEEDED)
        _require(
            [each.status.phase for each in self._claims("outage")] == [Phase.OWED],
            "the claim is owed",
        )
        self._show_claims()

        self._step("Start Redis again")
        self._box.redis.start()
        _require(
            any(uid_of(cluster) in key for key in self._show_keys()), "the keys outlived the outage"
        )
        self._step("Wait for the sweep")
        wait_for(lambda: not self._claims("outage"), "the owed claim to end")
        self._show_event(cluster, Reason.SUCCEEDED)
        self._show_claims()
        _require(all(uid_of(cluster) not in key for key in self._show_keys()), "the keys are gone")

    def _worker_groups(self) -> None:
        self._echo("\n3. A worker group is not removed by accident, and is drained when it goes")
        patch = ("patch", "raycluster", "neighbour", "--type=json", "-p")
        add = {"op": "add", "path": "/spec/workerGroupSpecs/-"}
        add_it = json.dumps([add | {"value": operator.worker_group("small-group-2")}])
        self._step("Add worker group small-group-2")
        self._show(self._box.plane.kubectl("-n", _NAMESPACE, *patch, add_it))
        cluster = self._kube.get(RAY_CLUSTERS, _NAMESPACE, "neighbour") or {}
        pod = name_of(operator.create_worker(self._kube, cluster, "small-group-2"))
        wait_for(lambda: text(self._kube.get(PODS, _NAMESPACE, pod), "status", "podIP"), "its pod")
        self._step("Remove it")
        remove_it = json.dumps([{"op": "remove", "path": "/spec/workerGroupSpecs/1"}])
        done = self._box.plane.run_kubectl("-n", _NAMESPACE, *patch, remove_it)
        self._show(done.stderr)
        _require(done.returncode and "small-group-2" in done.stderr, "the removal is refused")

        annotate = ("-n", _NAMESPACE, "annotate", "raycluster", "neighbour")
        self._step(f"Name it in {Annotation.DRAIN}, and remove it again")
        self._box.plane.kubectl(*annotate, f"{Annotation.DRAIN}=small-group-2")
        self._show(self._box.plane.kubectl("-n", _NAMESPACE, *patch, remove_it))
        self._step("No Ray runs in this demo, so nothing says that the pod is empty")
        self._show_event(cluster, Reason.GROUP_DRAINING, "cannot be drained")
        kept = self._kube.get(PODS, _NAMESPACE, pod)
        _require(kept and not is_deleting(kept), "the pod is kept")
        self._step(f"Set {Annotation.DRAIN_TIMEOUT} to 1s")
        self._box.plane.kubectl(*annotate, f"{Annotation.DRAIN_TIMEOUT}=1s")
        self._show_event(cluster, Reason.GROUP_DRAINED)
        _require(not self._kube.get(PODS, _NAMESPACE, pod), "the pod is gone")

    def _start(self, name: str, annotations: dict[str, str] | None = None) -> Obj:
        manifest = operator.cluster_manifest(_NAMESPACE, name, self._box.redis.address)
        manifest["metadata"]["annotations"] = annotations
        # Ray's own port may be another program's on this machine.
        manifest["spec"]["headGroupSpec"]["rayStartParams"]["port"] = str(free_port())
        cluster = self._kube.create(RAY_CLUSTERS, manifest)
        head = operator.create_head(self._kube, cluster)
        operator.write_state(self._box.redis.client, uid_of(cluster))
        self._names[uid_of(cluster)] = name

        def is_protected() -> bool:
            is_up = text(self._kube.get(PODS, _NAMESPACE, name_of(head)), "status", "podIP")
            stored = self._kube.get(RAY_CLUSTERS, _NAMESPACE, name)
            return bool(is_up and names.FINALIZER in finalizers_of(stored) and self._claims(name))

        wait_for(is_protected, f"{name} to be claimed")
        return cluster

    def _claims(self, name: str = "") -> list[Claim]:
        labels = name and cluster_selector(_NAMESPACE, name)
        return list(map(Claim.read, self._kube.scan(CLAIMS, names.SYSTEM_NAMESPACE, labels=labels)))

    def _events(self, cluster: Obj, reason: Reason) -> list[Obj]:
        fields = f"involvedObject.uid={uid_of(cluster)},reason={reason}"
        return list(self._kube.scan(EVENTS, _NAMESPACE, fields=fields))

    def _kubectl(self, *arguments: str) -> None:
        self._step(f"kubectl {' '.join(arguments)}")
        self._show(self._box.plane.kubectl("-n", _NAMESPACE, *arguments, "--timeout=60s"))

    def _step(self, words: str) -> None:
        self._echo(f"  > {words}")

    def _show(self, evidence: str, label: str = "") -> None:
        first = f"    {label:8}" if label else "    "
        lines = textwrap.wrap(
            evidence,
            100,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_on_hyphens=False,
        )
        self._echo("\n".join(lines))

    def _show_claims(self) -> None:
        self._show(
            ", ".join(f"{each.spec.cluster.name} {each.status.phase}" for each in self._claims()),
            "claims",
        )

    def _show_event(self, cluster: Obj, reason: Reason, saying: str = "") -> None:
        def find() -> Obj | None:
            return next((e for e in self._events(cluster, reason) if saying in e["message"]), None)

        event = wait_for(find, f"the Event {reason}")
        self._show(f"{event['type']} {reason}: {event['message']}", "event")

    def _show_keys(self) -> set[str]:
        keys = {key.decode() for key in self._box.redis.client.scan_iter()}
        for uid, name in self._names.items():
            tables = ",".join(sorted(key.partition("@")[2] for key in keys if uid in key))
            self._show(f"{name}: " + (f"RAY{uid}@{{{tables}}}" if tables else "none"), "keys")
        return keys


def _require(has_happened: object, what: str) -> None:
    if not has_happened:
        raise SandboxError(f"this did not happen: {what}")
