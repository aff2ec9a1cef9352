"""Adds up what raywarden has purged for each namespace, and prints the sums after each outcome."""

import base64
import json
import threading

import flask
import functions_framework
from cachetools import LRUCache
from cloudevents.http import from_http

PURGED = "dev.raywarden.outcome.RedisCleanupSucceeded"

# In memory, to keep this short. A real subscriber writes each outcome to a database, by its id.
_seen: LRUCache[str, bool] = LRUCache(100_000)
_sums: dict[str, dict[str, int]] = {}
_lock = threading.Lock()


@functions_framework.http
def subscriber(request: flask.Request) -> flask.Response:
    if "ce-type" in request.headers:
        event = from_http(dict(request.headers), request.get_data())
        kind, event_id, outcome = event["type"], event["id"], event.data
    else:
        message = request.get_json()["message"]
        kind, event_id = (message["attributes"][key] for key in ("ce-type", "ce-id"))
        outcome = json.loads(base64.b64decode(message["data"]))
    with _lock:
        # Both a Trigger and Pub/Sub may deliver an event twice.
        if kind == PURGED and event_id not in _seen:
            _seen[event_id] = True
            empty = {"clusters": 0, "keys": 0, "bytes": 0}
            total = _sums.setdefault(outcome["object"]["namespace"], empty)
            total["clusters"] += 1
            total["keys"] += outcome["keys"] or 0
            total["bytes"] += outcome["bytes"] or 0
            print(json.dumps(_sums), flush=True)
    # Knative's broker takes any body for a reply, and sends the event again if it is not one.
    return flask.Response(status=204)
