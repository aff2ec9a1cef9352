"""Settings, resolved as KubeRay, the kubelet, the shell and Ray resolve them."""

import msgspec
import pytest

from raywarden.cleanup.model.access import assemble, describe_access
from raywarden.platform.kube.environment import Unreadable
from raywarden.ray.fault_tolerance import uses_redis
from raywarden.ray.head_settings import Head

OBJECTS = {
    ("Secret", "redis"): {"password": "from-secret", "PASSWORD": "imported", "ca.crt": "the CA"},
    ("ConfigMap", "ray"): {
        "RAY_REDIS_ADDRESS": "imported:1",
        "RAY_external_storage_namespace": "no",
    },
}
SECRET = {"valueFrom": {"secretKeyRef": {"name": "redis", "key": "password"}}}
STORAGE = "RAY_external_storage_namespace"


def head(
    options=None,
    annotations=None,
    parameters=None,
    env=None,
    volumes=(),
    running=None,
    version="2.52.0",
    is_switched_on=True,
    spec_wins=False,
    **container,
):
    annotations = {"ray.io/ft-enabled": str(is_switched_on)} | (annotations or {})
    container["env"] = [
        {"name": name} | (value if isinstance(value, dict) else {"value": value})
        for name, value in (env or {}).items()
    ]
    group = {
        "rayStartParams": parameters,
        "template": {"spec": {"containers": [container], "volumes": list(volumes)}},
    }
    metadata = {"name": "ray", "namespace": "team", "uid": "the-uid", "annotations": annotations}
    spec = {"rayVersion": version, "gcsFaultToleranceOptions": options, "headGroupSpec": group}
    return Head(
        {"metadata": metadata, "spec": spec},
        lambda *key: OBJECTS.get(key),
        running,
        spec_wins=spec_wins,
    )


@pytest.mark.parametrize(
    ("options", "annotation", "expected"),
    [
        ({}, None, True),
        ({"backend": "rocksdb"}, "true", False),
        (None, "TRUE", True),
        (None, "yes", False),
        (None, None, False),
    ],
)
def test_what_switches_it_on(options, annotation, expected):
    cluster = {
        "metadata": {"annotations": {"ray.io/ft-enabled": annotation}},
        "spec": {"gcsFaultToleranceOptions": options},
    }
    assert uses_redis(cluster) is expected


def pod(name, value):
    return {"spec": {"containers": [{"env": [{"name": name, "value": value}]}]}}


ANNOTATED = {"annotations": {"ray.io/external-storage-namespace": "annotation"}}
OPTION = {"options": {"externalStorageNamespace": "option"}}
NAMESPACE = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "the-uid"),
        (ANNOTATED, "annotation"),
        (ANNOTATED | OPTION, "option"),
        (ANNOTATED | OPTION | {"env": {STORAGE: "env"}}, "env"),
        ({"env": {STORAGE: ""}}, ""),
        (ANNOTATED | {"is_switched_on": False}, "default"),
        ({"is_switched_on": False, "envFrom": [{"configMapRef": {"name": "ray"}}]}, "no"),
        (OPTION | {"running": pod(STORAGE, "webhook")}, "webhook"),
        (OPTION | {"running": pod(STORAGE, "before-the-edit"), "spec_wins": True}, "option"),
        (OPTION | {"running": pod("UNRELATED", "x")}, "option"),
        ({"envFrom": [{"configMapRef": {"name": "ray"}}]}, "the-uid"),
        (
            {"env": {"NS": NAMESPACE, STORAGE: "$(NS)-$(LATER)-$$(NS)", "LATER": "x"}},
            "team-$(LATER)-$(NS)",
        ),
    ],
)
def test_the_storage_namespace(settings, expected):
    assert head(**settings).storage() == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"options": {"redisAddress": "option"}, "env": {"RAY_REDIS_ADDRESS": "env"}},
            "option.team.svc:6379",
        ),
        ({"envFrom": [{"configMapRef": {"name": "ray"}}]}, "imported.team.svc:1"),
        (
            {"envFrom": [{"configMapRef": {"name": "ray"}}], "env": {"RAY_REDIS_ADDRESS": "env:2"}},
            "env.team.svc:2",
        ),
        (
            {
                "running": {
                    "spec": {
                        "containers": [{"env": [{"name": "RAY_REDIS_ADDRESS", "value": "pod"}]}]
                    }
                }
            },
            "pod.team.svc:6379",
        ),
    ],
)
def test_the_address(settings, expected):
    assert head(**settings).state("cluster.local").address.url == expected


def parameter(word, **env):
    return {"parameters": {"redis-password": word}, "env": env}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ""),
        ({"version": "2.2.0"}, "5241590000000000"),
        ({"version": "2.20.0"}, ""),
        ({"options": {"redisPassword": SECRET}} | parameter("loses"), "from-secret"),
        ({"options": {"redisPassword": {"value": "hunter$$2"}}}, "hunter$2"),
        ({"env": {"REDIS_PASSWORD": SECRET}}, "from-secret"),
        (parameter("literal", REDIS_PASSWORD="loses"), "literal"),
        (parameter("$WORD", WORD=SECRET), "from-secret"),
        (parameter('"pre ${WORD}"-$(WORD)', WORD=SECRET), "pre from-secret-from-secret"),
        (parameter("'$WORD'\\$", WORD=SECRET), "$WORD$"),
        (
            parameter("$X_PASSWORD")
            | {"envFrom": [{"prefix": "X_", "secretRef": {"name": "redis"}}]},
            "imported",
        ),
        ({"options": {"redisAddress": "redis://:in-url@redis"}}, "in-url"),
        (
            {
                "options": {
                    "redisPassword": {
                        "valueFrom": {"secretKeyRef": {"name": "no", "key": "k", "optional": True}}
                    }
                }
            },
            "",
        ),
    ],
)
def test_the_password_is_resolved_and_stays_out_of_the_record(settings, expected):
    options = {"redisAddress": "redis"} | settings.get("options", {})
    record, material = describe_access(head(**settings | {"options": options}), tls=False)
    assert assemble(record, material).password == expected
    assert not any(
        piece in msgspec.json.encode(record).decode()
        for piece in material.values()
        if len(piece) > 3
    )


@pytest.mark.parametrize(
    ("volume", "mount", "path", "is_readable"),
    [
        ({"secret": {"secretName": "redis"}}, {}, "/tls/ca.crt", True),
        (
            {"secret": {"secretName": "redis", "items": [{"key": "ca.crt", "path": "a/b"}]}},
            {},
            "/tls/a/b",
            True,
        ),
        ({"secret": {"secretName": "redis"}}, {"subPath": "ca.crt"}, "/tls", True),
        (
            {
                "projected": {
                    "sources": [{"configMap": {"name": "ray"}}, {"secret": {"name": "redis"}}]
                }
            },
            {},
            "/tls/ca.crt",
            True,
        ),
        ({"secret": {"secretName": "redis"}}, {}, "/tls/../var/run/secrets/token", False),
        ({"csi": {"driver": "vault"}}, {}, "/tls/ca.crt", False),
    ],
)
def test_a_certificate_is_read_from_the_api_or_not_at_all(volume, mount, path, is_readable):
    mounts = [{"name": "tls", "mountPath": "/tls"} | mount]
    settings = {
        "env": {"RAY_REDIS_CA_CERT": path},
        "volumes": [{"name": "tls"} | volume],
        "volumeMounts": mounts,
    }
    record, material = describe_access(head({"redisAddress": "rediss://a"}, **settings), tls=True)
    assert [name for name, file in record.files.items() if not file.key] == (
        [] if is_readable else ["RAY_REDIS_CA_CERT"]
    )
    assert assemble(record, material).ca == ("the CA" if is_readable else "")


BOMB = (
    {"V0": "x" * 100} | {f"V{n}": f"$(V{n - 1})" * 10 for n in range(1, 12)} | {STORAGE: "$(V11)"}
)


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"options": {}}, "spec.gcsFaultToleranceOptions.redisAddress is missing"),
        ({}, "env RAY_REDIS_ADDRESS is missing"),
        (
            {"options": {"redisAddress": "a", "externalStorageNamespace": "a@b"}},
            "externalStorageNamespace holds an '@'",
        ),
        (
            {"options": {"redisAddress": "a", "externalStorageNamespace": 7}},
            "externalStorageNamespace is not a string",
        ),
        ({"options": {"redisAddress": "a", "redisPassword": "bare"}}, "redisPassword must have"),
        ({"options": {"redisAddress": "a"}} | parameter("$UNSET"), "rayStartParams.redis-password"),
        ({"envFrom": [{"secretRef": {"name": "no"}}]}, "envFrom needs Secret 'no'"),
        (
            {
                "env": {
                    "RAY_REDIS_ADDRESS": {"valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}
                }
            },
            "only a running pod",
        ),
        ({"options": {"redisAddress": "a"}, "env": BOMB}, "too long"),
    ],
)
def test_what_cannot_be_read_is_named(settings, field):
    with pytest.raises(Unreadable, match=field):
        (resolved := head(**settings)).state("cluster.local") and resolved.credentials()


MOUNTED = {
    "options": {"redisAddress": "a"},
    "volumes": [{"name": "a", "secret": {"secretName": "redis"}}, {"name": "b", "emptyDir": {}}],
    "volumeMounts": [{"name": "a", "mountPath": "/etc/a"}, {"name": "b", "mountPath": "/etc/b"}],
}


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("$(cat /etc/a/password)", "from-secret"),
        ('"$(cat "/etc/a/password")"', "from-secret"),
        ("$(< /etc/a/../a/password)", "from-secret"),
        ("`cat /etc/a/password`", "from-secret"),
        ("'$(cat /etc/a/password)'", "$(cat /etc/a/password)"),
        ("$(cat /etc/b/password)", None),
        ("$(cat /in/the/image)", None),
        ("$(cat /etc/a/password | base64 -d)", None),
        ("`vault read x`", None),
        ("${WORD:-fallback}", None),
        ("a;b", None),
        ("two words", None),
        ("'two words; quoted'", "two words; quoted"),
    ],
)
def test_shell_syntax_is_followed_or_reported(word, expected):
    made = head(**MOUNTED, **parameter(word))
    if expected is None:
        with pytest.raises(Unreadable, match=r"rayStartParams\.redis-password"):
            describe_access(made, tls=False)
    else:
        assert assemble(*describe_access(made, tls=False)).password == expected
