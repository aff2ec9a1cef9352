"""GKE audit log entries, written from the format's description. No real one has been seen."""

import base64
import json

CLUSTER = "project/europe-west1/prod"


def log_entry(namespace, name, verb, *, insert_id="1", cluster=CLUSTER, **payload):
    labels = dict(zip(("project_id", "location", "cluster_name"), cluster.split("/"), strict=True))
    return {
        "insertId": insert_id,
        "logName": "projects/project/logs/cloudaudit.googleapis.com%2Factivity",
        "timestamp": "2026-01-01T12:00:00.123456789Z",
        "resource": {"type": "k8s_cluster", "labels": labels},
        "protoPayload": {
            "serviceName": "k8s.io",
            "methodName": f"io.ray.v1.rayclusters.{verb}",
            "resourceName": f"ray.io/v1/namespaces/{namespace}/rayclusters/{name}",
            "authenticationInfo": {"principalEmail": "user@example.com"},
            "status": {"code": 0},
        }
        | payload,
    }


def push_envelope(entry):
    data = base64.b64encode(json.dumps(entry).encode()).decode()
    message = {"data": data, "messageId": "1", "publishTime": "2026-01-01T12:00:01Z"}
    return {"subscription": "projects/project/subscriptions/audit", "message": message}
