"""What a Broker does with an event. The stand-in and the real one both run these cases.

The Broker is synchronous, so that once it has answered, nothing more will be delivered.
"""

import base64
import json
import secrets
import threading
from contextlib import ExitStack

import pytest
import urllib3

from raywarden.platform.eventing.bus import binary_message, new_event
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import true_condition
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.scripted import Scripted
from tests.support.tenant import post

RETRIES = 2
# By Trigger: its filter, attributes that pass, and attributes that do not.
FILTERS = {
    "exact": ({"filters": [{"exact": {"a": "x", "b": "y"}}]}, {"a": "x", "b": "y"}, {"a": "x"}),
    "prefix": ({"filters": [{"prefix": {"c": "ab"}}]}, {"c": "abc"}, {"c": "cab"}),
    "suffix": ({"filters": [{"suffix": {"d": "bc"}}]}, {"d": "abc"}, {"d": "bca"}),
    "any": (
        {"filters": [{"any": [{"exact": {"e": "1"}}, {"exact": {"e": "2"}}]}]},
        {"e": "2"},
        {"e": "3"},
    ),
    "not": (
        {"filters": [{"all": [{"exact": {"f": "1"}}, {"not": {"exact": {"g": "1"}}}]}]},
        {"f": "1"},
        {"f": "1", "g": "1"},
    ),
    "case": ({"filters": [{"exact": {"h": "x"}}]}, {"h": "x"}, {"h": "X"}),
    "older": ({"filter": {"attributes": {"i": "x"}}}, {"i": "x"}, {"i": "y"}),
    "older-blank": ({"filter": {"attributes": {"j": ""}}}, {"j": "anything"}, {}),
    "both": (
        {"filter": {"attributes": {"k": "old"}}, "filters": [{"exact": {"k": "new"}}]},
        {"k": "new"},
        {"k": "old"},
    ),
}


class Rig:
    """An event's data lists what the subscriber answers to each try, and so does its `dead`."""

    def __init__(self, box, stack):
        self.box, self.namespace, self._stack = box, f"rig-{secrets.token_hex(3)}", stack
        self.servers, self.release = {}, threading.Event()
        operator.create_namespace(box.kube, self.namespace)
        stack.callback(box.kube.request, "DELETE", api.NAMESPACES.path("", self.namespace))
        stack.callback(self.release.set)
        dead = {"uri": self._serve("dead") + "/"}
        self._create(knative.BROKERS, "waits", {"delivery": retrying(RETRIES, deadLetterSink=dead)})
        self._create(knative.BROKERS, "eager", {}, {"messaging.knative.dev/async-handler": "true"})
        triggers = {name: ("waits", spec, passes) for name, (spec, passes, _) in FILTERS.items()}
        for name, broker, delivery in (
            ("plain", "waits", {}),
            ("reply", "waits", {}),
            ("own", "waits", {"delivery": retrying(1)}),
            ("hasty", "waits", {"delivery": retrying(1, timeout="PT2S", deadLetterSink=dead)}),
            ("eager", "eager", {}),
        ):
            triggers[name] = (
                broker,
                {"filters": [{"exact": {"to": name}}]} | delivery,
                {"to": name},
            )

        for name, (broker, spec, _) in triggers.items():
            whole = spec | {"broker": broker, "subscriber": {"uri": self._serve(name) + "/"}}
            self._create(knative.TRIGGERS, name, whole)
        wait_for(self._is_ready, "the Triggers", 180)
        for name, (broker, _, passes) in triggers.items():
            self._await_delivery(name, broker, passes)

    def send(self, answers=(), broker="waits", dead=(), **attributes):
        """Gives the broker's status, and the event's id."""
        data = {"answers": list(answers), "dead": list(dead)}
        event = new_event("test.case", "/test", data, **attributes)
        return post(self.url(broker), event).status, event["id"]

    def url(self, broker):
        return self.box.knative.broker_url(self.namespace, broker)

    def got(self, name, event_id):
        return [h for _, h, _ in self.servers[name].requests if h.get("ce-id") == event_id]

    def _is_ready(self):
        triggers = self.box.kube.scan(knative.TRIGGERS, self.namespace)
        return all(true_condition(each, "Ready") for each in triggers)

    def _await_delivery(self, name, broker, passes):
        """Ready is reported before every part of the data path has heard of a Trigger."""

        def is_delivered():
            return self.send(broker=broker, **passes)[0] == 202 and self.servers[name].requests

        wait_for(is_delivered, f"Trigger {name} to deliver", 180)

    def _create(self, resource, name, spec, annotations=None):
        metadata = {"name": name, "namespace": self.namespace, "annotations": annotations or {}}
        identity = {"apiVersion": resource.api_version, "kind": resource.kind}
        return self.box.kube.create(resource, identity | {"metadata": metadata, "spec": spec})

    def _serve(self, name):
        def answer(_method, headers, body):
            script = json.loads(body)["dead" if name == "dead" else "answers"]
            tried = len(self.got(name, headers["ce-id"]))
            return self._act(script[tried - 1] if tried <= len(script) else 204, headers["ce-id"])

        self.servers[name] = self._stack.enter_context(Scripted(answer, host=self.box.plane.host))
        return self.servers[name].url

    def _act(self, step, event_id):
        if step == "hang up":
            raise ConnectionAbortedError
        if step == "stall":
            self.release.wait(300)
            return 204, {}, b""
        if step == "OK":
            return 200, {}, b"OK"
        if step == "reply":
            reply = new_event("test.reply", "/test", {"answers": []}, id=event_id, to="reply")
            return 200, *binary_message(reply)
        return step, {}, b"" if step < 300 else b"the reason"


def retrying(times, **more):
    return {"retry": times, "backoffPolicy": "linear", "backoffDelay": "PT0.05S", **more}


class DeliveryCases:
    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, live):
        with ExitStack() as stack:
            yield Rig(live, stack)

    @pytest.mark.parametrize("answer", [200, 202, 204])
    def test_an_empty_success_is_delivered_once(self, rig, answer):
        status, sent = rig.send([answer], to="plain", extra="kept")
        assert (status, [each["ce-extra"] for each in rig.got("plain", sent)]) == (202, ["kept"])
        assert rig.got("dead", sent) == []

    @pytest.mark.parametrize("answer", [404, 408, 409, 429, 500, 503, "OK", "hang up"])
    def test_these_are_tried_again(self, rig, answer):
        status, sent = rig.send([answer], to="plain")
        assert (status, len(rig.got("plain", sent)), rig.got("dead", sent)) == (202, 2, [])

    @pytest.mark.parametrize(
        ("answer", "tries"), [(400, 1), (401, 1), (403, 1), (413, 1), (503, RETRIES + 1)]
    )
    def test_a_dead_letter_says_who_refused_it_and_why(self, rig, answer, tries):
        status, sent = rig.send([answer] * 9, to="plain")
        (letter,) = rig.got("dead", sent)
        assert (status, len(rig.got("plain", sent))) == (202, tries)
        assert letter["ce-knativeerrorcode"] == str(answer)
        assert letter["ce-knativeerrordest"] == rig.servers["plain"].url + "/"
        assert base64.b64decode(letter["ce-knativeerrordata"]) == b"the reason"

    @pytest.mark.parametrize(("answer", "code"), [("OK", None), ("hang up", "500")])
    def test_the_code_of_a_dead_letter_that_nobody_refused(self, rig, answer, code):
        _, sent = rig.send([answer] * 99, to="plain")
        assert [each["ce-knativeerrorcode"] for each in rig.got("dead", sent)] == [code]

    @pytest.mark.parametrize(("dead", "status", "tries"), [([503], 202, 2), ([400], 500, 1)])
    def test_a_dead_letter_is_retried_by_the_same_rules(self, rig, dead, status, tries):
        answered, sent = rig.send([400], dead=dead, to="plain")
        assert (answered, len(rig.got("dead", sent))) == (status, tries)

    def test_a_triggers_delivery_replaces_the_brokers_but_for_its_dead_letters(self, rig):
        status, sent = rig.send([503] * 9, to="own")
        assert (status, len(rig.got("own", sent)), len(rig.got("dead", sent))) == (202, 2, 1)

    def test_the_timeout_is_for_each_try_and_leaves_no_mark_on_the_dead_letter(self, rig):
        _, sent = rig.send(["stall"] * 9, to="hasty")
        wait_for(lambda: len(rig.got("hasty", sent)) == 2, "both tries")
        letter, *_ = wait_for(lambda: rig.got("dead", sent), "the dead letter")
        assert [name for name in letter if "knativeerror" in name.lower()] == []

    def test_a_reply_enters_the_broker_again(self, rig):
        status, sent = rig.send(["reply"], to="plain")
        assert (status, [each["ce-type"] for each in rig.got("reply", sent)]) == (
            202,
            ["test.reply"],
        )

    @pytest.mark.parametrize("name", FILTERS)
    def test_a_filter_passes_only_what_it_names(self, rig, name):
        sent = [rig.send(**attributes)[1] for attributes in FILTERS[name][1:]]
        assert [len(rig.got(name, each)) for each in sent] == [1, 0]

    def test_an_asynchronous_broker_answers_before_its_subscriber(self, rig):
        status, sent = rig.send(["stall"], broker="eager", to="eager")
        wait_for(lambda: rig.got("eager", sent), "the delivery")
        assert (status, rig.release.is_set()) == (202, False)

    def test_a_structured_event_is_delivered_in_binary_mode(self, rig):
        event = {
            "specversion": "1.0",
            "id": "structured",
            "type": "a",
            "source": "/",
            "to": "plain",
        }
        event |= {"datacontenttype": "application/json", "data": {"answers": []}}
        headers = {"Content-Type": "application/cloudevents+json"}
        urllib3.request("POST", rig.url("waits"), json=event, headers=headers, timeout=60)
        assert len(rig.got("plain", "structured")) == 1

    def test_the_ingress_refuses_what_it_cannot_route(self, rig):
        assert rig.send(broker="absent")[0] == 404
        assert urllib3.request("POST", rig.url("waits"), json={}, timeout=60).status == 400
