"""`make events`: records a sample of every kind of input from a sandbox into events/."""

import json
import tempfile
from pathlib import Path

from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from tests.support import gke
from tests.support.scripted import Scripted
from tests.support.tenant import Tenant, let_it_act


def sample_name(event):
    data, verb = event.get("data") or {}, event["type"].rpartition(".")[2]
    if ".apiserver." not in event["type"]:
        return "outcome" if ".outcome." in event["type"] else verb
    kind = {"Pod": "head-pod"}.get(event["kind"], event["kind"].lower())
    if verb == "update" and data["metadata"].get("deletionTimestamp"):
        return f"{kind}-deleting"
    return f"{kind}-{ {'add': 'added', 'update': 'updated', 'delete': 'deleted'}[verb] }"


def main():
    samples = {}

    def record(_, message):
        event = message.attributes
        if event.get("kind") == "Probe":
            return [0]
        if message.body:
            event |= {"datacontenttype": "application/json", "data": json.loads(message.body)}
            event["data"].get("metadata", {}).pop("managedFields", None)
        samples.setdefault(sample_name(event), event)
        return [0]

    def record_audit(_method, _headers, body):
        if b'"verb":"delete"' in body:
            samples.setdefault("audit-webhook", json.loads(body))
        return 204, {}, b""

    with tempfile.TemporaryDirectory() as folder, open_sandbox(Path(folder)) as box:
        box.broker.tamper = record
        tenant = Tenant(box, "team-a")
        cluster = tenant.start("demo", annotations={Annotation.ROUTE: "job"})
        for kind in api.OWNERS:
            tenant.owner(kind, "demo")
        let_it_act(box)
        with Scripted(record_audit) as webhook:
            box.broker.audit_target = webhook.url
            tenant.delete("demo")
            tenant.wait_until_clean(cluster)
            wait_for(
                lambda: "audit-webhook" in samples and "outcome" in samples, "the last samples"
            )

    entry = gke.log_entry("team-a", "demo", "delete")
    samples |= {"gke-log-entry": entry, "gke-pubsub-push": gke.push_envelope(entry)}
    samples["gke-eventarc"] = {
        "specversion": "1.0",
        "id": "1",
        "type": "google.cloud.pubsub.topic.v1.messagePublished",
        "source": "//pubsub.googleapis.com/projects/project/topics/audit",
        "datacontenttype": "application/json",
        "data": gke.push_envelope(entry),
    }
    for old in (ROOT / "events").glob("*.json"):
        old.unlink()
    for name, sample in samples.items():
        (ROOT / "events" / f"{name}.json").write_text(json.dumps(sample, indent=2) + "\n")


if __name__ == "__main__":
    main()
