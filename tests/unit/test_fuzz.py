"""Every parser gives a value or a clear refusal, whatever it is fed."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywarden.audit import decide as audit
from raywarden.audit.record import AuditRecord
from raywarden.cleanup.model.access import describe_access
from raywarden.platform.eventing.bus import parse_event
from raywarden.platform.eventing.hints import Malformed, read_hint
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.names import is_object_name
from raywarden.platform.redis.addresses import BadAddress, parse_address, parse_host_patterns
from raywarden.platform.times import parse_duration
from raywarden.ray import keys
from raywarden.ray.head_settings import Head
from raywarden.sandbox.files import ROOT
from raywarden.serve import config as serve
from raywarden.worker_groups.baseline import BASELINE, Baseline, Removal
from raywarden.worker_groups.decide import credit
from raywarden.worker_groups.manifests import BadManifest, ray_objects
from tests.support import gke

pytestmark = pytest.mark.slow

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
JSON = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


def sample(name):
    return json.loads((ROOT / f"events/{name}.json").read_text())


def spelled_with(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=10).map("".join)


def _places(value):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        yield value, key
        yield from _places(child)


@st.composite
def damaged(draw, original):
    """Valid input with a few values replaced: random input would never get past the first check."""
    result = copy.deepcopy(original)
    for _ in range(draw(st.integers(1, 3))):
        places = list(_places(result))
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        holder[key] = draw(JSON)
    return result


def or_refused(refusal, *strategies):
    """Like `given`, for a check that a parser may refuse. Some input must reach its end."""

    def decorate(check):
        def test():
            reached = []

            @given(st.tuples(*strategies))
            def attempt(arguments):
                with suppress(refusal):
                    check(*arguments)
                    reached.append(arguments)

            attempt()
            assert len(reached) >= 5

        return test

    return decorate


ADDRESSES = spelled_with(
    "redis", "rediss", "://", ":", "6379", "@", "[", "]", "::1", ",", "/", ".", "%", "*", "10"
)


@or_refused(BadAddress, ADDRESSES)
def test_an_address_reads_back_or_is_refused(written):
    address = parse_address(written)
    assert 0 < address.port < 65536
    assert (copy_read := parse_address(address.url)) == address, copy_read


@or_refused(ValueError, ADDRESSES)
def test_host_patterns_are_read_or_refused(written):
    assert len(parse_host_patterns(written)) == sum(bool(p.strip()) for p in written.split(","))


LABELS = st.lists(st.text("abc", min_size=1, max_size=3), min_size=2, max_size=3)


@given(LABELS, st.sampled_from(["", "*.", "x-*."]), st.sampled_from(["", ":1"]))
def test_a_name_pattern_admits_its_host_and_no_lookalike(labels, wildcard, port):
    domain = ".".join(labels)
    (pattern,) = parse_host_patterns(f"{wildcard}{domain}{port}")
    host = wildcard.replace("*", "own") + domain
    strangers = [
        f"{host}.stranger.example",
        f"{host}x",
        f"stranger{domain}",
        host.replace(".", "-"),
    ]
    strangers += [] if wildcard == "*." else [f"stranger.{host}", f"x-own.stranger.{domain}"]
    assert pattern.matches(host, 1)
    assert pattern.matches(host, 2) == (not port)
    assert [each for each in strangers if pattern.matches(each, 1)] == []


@given(st.lists(st.integers(0, 254), min_size=4, max_size=4), st.integers(1, 3))
def test_an_address_pattern_admits_no_name_that_begins_like_it(octets, fixed):
    prefix = ".".join(map(str, octets[:fixed]))
    (pattern,) = parse_host_patterns(f"{prefix}.*")
    neighbour = [*octets[: fixed - 1], octets[fixed - 1] + 1, *octets[fixed:]]
    assert pattern.matches(".".join(map(str, octets)), 1)
    for stranger in (f"{prefix}.example", f"{prefix}.1.example", ".".join(map(str, neighbour))):
        assert not pattern.matches(stranger, 1)


@or_refused(
    ValueError,
    spelled_with("1", "24", ".", "h", "d", "m", "-", "e9", " ", "9" * 12)
    | st.from_regex(r"([0-9]{1,5}(\.[0-9])?[dhms]){1,2}", fullmatch=True),
)
def test_a_duration_is_bounded_or_refused(written):
    assert 0 <= parse_duration(written) <= 3650 * 86_400


@given(
    st.binary(max_size=6),
    st.binary(max_size=6),
    st.sampled_from([b"RAY%b@KV", b"%b@ACTOR:x", b"%b@:JobCounter"]),
)
def test_no_storage_namespace_owns_anothers_key(ours, theirs, layout):
    ours, theirs = ours.replace(b"@", b""), theirs.replace(b"@", b"")
    assert (keys.expected_type(layout % theirs, ours) is not None) == (ours == theirs)


def is_sound(records):
    return all(
        is_object_name(each.name) and each.user.isprintable() and json.dumps(each.to_data())
        for each in records
    )


@or_refused(Malformed, damaged(sample("audit-webhook")["items"][-1]))
def test_webhook_entries(item):
    assert is_sound(audit.from_webhook(item))


@or_refused(
    Malformed,
    damaged(
        gke.log_entry(
            "a", "b", "patch", request=[{"op": "remove", "path": "/spec"}], response={"spec": {}}
        )
    ),
)
def test_log_entries(entry):
    assert is_sound(audit.from_log_entry(entry, gke.CLUSTER))


@or_refused(Malformed, damaged(sample("gke-pubsub-push")))
def test_push_envelopes(envelope):
    assert is_sound(
        audit.from_log_entry(audit.parse_json(audit.pushed_message(envelope)), gke.CLUSTER)
    )


EVENTS = ["raycluster-deleting", "head-pod-added", "job-added", "audit", "revisit"]


@or_refused(Malformed, st.one_of(damaged(sample(name)) for name in EVENTS))
def test_cloudevents(sent):
    event = parse_event({"Content-Type": "application/cloudevents+json"}, json.dumps(sent).encode())
    if not (hint := read_hint(event.get_attributes(), event.data)):
        raise Malformed("it is about nothing")
    assert is_object_name(hint.namespace)
    assert AuditRecord.from_hint(hint).name == hint.name


CONFIG = {
    "logging_config": {"log_level": 10},
    "applications": [
        {
            "name": "a",
            "import_path": "a:b",
            "deployments": [{"name": "d", "ray_actor_options": {"num_cpus": 1}}],
        }
    ],
}
REPORT = {
    "applications": {"a": {"status": "RUNNING", "deployed_app_config": CONFIG["applications"][0]}}
}
YAML = spelled_with(
    "applications",
    ": ",
    "- ",
    "\n",
    "  ",
    "&a ",
    "*a",
    "[",
    "]",
    "{",
    "}",
    "<<",
    "!!int ",
    "!!set ",
    "0x",
    "'",
    "? ",
)


@or_refused(serve.BadServeConfig, damaged(CONFIG).map(json.dumps) | YAML, damaged(REPORT))
def test_serve_configs_and_reports(written, report):
    config = serve.parse_config(written)
    assert set(serve.compare(config, report).missing) <= serve.wanted_apps(config).keys()


CLUSTER = sample("raycluster-added")["data"]
CLUSTER["spec"]["gcsFaultToleranceOptions"] = {
    "redisAddress": "rediss://$(A)",
    "redisUsername": {"value": "u"},
}
CLUSTER["spec"]["headGroupSpec"] = {
    "rayStartParams": {"redis-password": "$A"},
    "template": {
        "spec": {
            "volumes": [
                {"name": "v", "secret": {"secretName": "s", "items": [{"key": "k", "path": "k"}]}}
            ],
            "containers": [
                {
                    "env": [
                        {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
                        {"name": "RAY_REDIS_CA_CERT", "value": "/v/k"},
                    ],
                    "envFrom": [{"prefix": "P", "secretRef": {"name": "s"}}],
                    "volumeMounts": [{"name": "v", "mountPath": "/v"}],
                }
            ],
        }
    },
}


@or_refused(Unreadable, damaged(CLUSTER))
def test_cluster_settings(cluster):
    head = Head(cluster, lambda *_: {"k": "redis"})
    assert "@" not in head.state("cluster.local").storage_namespace
    access, material = describe_access(head, tls=True)
    assert material.keys() <= {piece.key for piece in access.pieces}


@or_refused(
    BadManifest,
    damaged(CLUSTER).map(json.dumps).map(str.encode)
    | YAML.map(lambda text: text.encode(errors="replace"))
    | st.binary(max_size=20),
)
def test_manifests(content):
    assert all(name for _, _, name in ray_objects(content))


STORED = BASELINE.holding(
    Baseline(["a"], "w", 1, 1.0, ["b"], [Removal(["c"], "k", 1, 2, 1.0, 2.0, "u", [1, 1])]),
    CLUSTER,
    None,
)


@given(damaged(json.loads(STORED["metadata"]["annotations"]["raywarden.dev/baseline"])))
def test_a_baseline_that_is_read_says_what_was_stored_and_credits_only_within_its_window(stored):
    revision = {"metadata": {"annotations": {"raywarden.dev/baseline": json.dumps(stored)}}}
    baseline = BASELINE.read(revision)
    if baseline is None:
        assert stored != json.loads(STORED["metadata"]["annotations"]["raywarden.dev/baseline"])
        return
    assert (baseline.groups, baseline.generation) == (stored["groups"], stored["generation"])
    assert BASELINE.read(BASELINE.holding(baseline, CLUSTER, None)) == baseline
    for removal in baseline.removals:
        credited = credit(removal, AuditRecord("", "patch", "a", "b", "editor", 1.5))
        is_better = removal.after_time <= 1.5 <= removal.time and removal.user_rank < [1, 1.5]
        assert credited.user == ("editor" if is_better else removal.user)
