"""An admission webhook that the real API server calls."""

import base64
import json
from contextlib import contextmanager

from raywarden.platform.kube import api
from tests.support.scripted import Scripted

WEBHOOKS = api.Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
)


def encoded(data):
    return base64.b64encode(data).decode()


@contextmanager
def webhook(tenant, group, respond, operation="UPDATE", **selectors):
    """For requests in the tenant's namespace. `respond` gives each review's response."""

    def answer(_method, _headers, body):
        review = json.loads(body)
        review["response"] = {"uid": review.pop("request")["uid"]} | respond()
        return 200, {"Content-Type": "application/json"}, json.dumps(review).encode()

    plane = tenant.box.plane
    with Scripted(answer, plane.serving_pem) as server:
        rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": ["*"]}
        hook = selectors | {
            "name": "test.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "clientConfig": {"url": server.url, "caBundle": encoded(plane.ca_file.read_bytes())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
            "rules": [rule | {"operations": [operation]}],
        }
        body = {"metadata": {"name": tenant.namespace}, "webhooks": [hook]}
        installed = tenant.kube.create(WEBHOOKS, body)
        yield
        tenant.kube.delete(WEBHOOKS, installed)
