import pytest

from raywarden.platform.redis.addresses import (
    Address,
    BadAddress,
    Dial,
    is_listed,
    parse_address,
    parse_host_patterns,
    qualify,
)
from raywarden.platform.redis.allowed import direct_target
from raywarden.platform.redis.errors import NotAllowed
from raywarden.platform.settings import parse_settings


@pytest.mark.parametrize(
    ("written", "url", "username", "password"),
    [
        ("redis", "redis:6379", "", ""),
        (" Redis:6380 ", "redis:6380", "", ""),
        ("redis://redis:6379/0", "redis:6379", "", ""),
        ("rediss://cache.example", "rediss://cache.example:6379", "", ""),
        ("a:1,b:2", "a:1", "", ""),
        ("[0:0::1]:6380", "[::1]:6380", "", ""),
        ("redis://[fd00::1]", "[fd00::1]:6379", "", ""),
        ("redis://ray:p%40ss@redis:1", "redis:1", "ray", "p@ss"),
        ("redis://:a@b/c@redis", "redis:6379", "", "a@b/c"),
    ],
)
def test_parsing(written, url, username, password):
    address = parse_address(written)
    assert (address.url, address.username, address.password) == (url, username, password)
    assert not password or password not in repr(address)


@pytest.mark.parametrize(
    "written",
    [
        "",
        ":1",
        "redis:",
        "redis:0",
        "redis:65536",
        "redis:٣",
        "fd00::1:6379",
        "[::1",
        "[redis]:1",
        "http://a",
        "a/2",
        "a b",
        "$(HOST):1",
    ],
)
def test_refusals(written):
    with pytest.raises(BadAddress):
        parse_address(written)


@pytest.mark.parametrize(
    ("host", "qualified"),
    [
        ("redis", "redis.dev.svc"),
        ("redis.dev", "redis.dev.svc"),
        ("redis.other.svc.cluster.local.", "redis.other.svc"),
        ("redis-0.redis.dev.svc.cluster.local", "redis-0.redis.dev.svc"),
        ("redis.acme.dev", "redis.acme.dev"),
        ("redis.dev.svc.example.com", "redis.dev.svc.example.com"),
        ("localhost", "localhost"),
        ("10.0.0.1", "10.0.0.1"),
    ],
)
def test_qualifying(host, qualified):
    assert qualify(host, "dev", "cluster.local") == qualified


@pytest.mark.parametrize(
    ("patterns", "address", "expected"),
    [
        ("cache.example", "cache.example:1", True),
        ("a, Cache.Example:6379", "cache.example:6379", True),
        ("cache.example:6379", "cache.example:6380", False),
        ("cache.example", "cache.example.evil.example", False),
        ("cache.example", "cache-example", False),
        ("*.cache.example", "a.b.cache.example", True),
        ("*.cache.example", "evilcache.example", False),
        ("redis-*.corp", "redis-a.evil.corp", False),
        ("10.0.*", "10.0.3.4", True),
        ("10.0.*", "10.0.evil.example", False),
        ("10.0.0.0/24:6379", "10.0.0.9", True),
        ("::1", "[::1]:1", True),
        ("redis.db.svc.cluster.local", "redis.db.svc", True),
        ("redis", "redis.team.svc", False),
        ("", "127.0.0.1", False),
    ],
)
def test_listing(patterns, address, expected):
    assert (
        is_listed(parse_address(address), parse_host_patterns(patterns), "cluster.local")
        is expected
    )


SELECTED = {"selector": {"app": "redis"}, "clusterIP": "10.96.0.9", "ports": [{"port": 6379}]}
ALIAS = {"type": "ExternalName", "externalName": "cache.example", "selector": {"app": "redis"}}


@pytest.mark.parametrize(
    ("namespace", "spec", "listed", "dialled"),
    [
        ("own", SELECTED, "", "10.96.0.9"),
        ("own", SELECTED | {"ports": [{"port": 6379, "protocol": "UDP"}]}, "", None),
        ("own", SELECTED | {"selector": None}, "*.svc", None),
        ("own", SELECTED | {"selector": None}, "redis.own.svc", "10.96.0.9"),
        ("own", ALIAS, "cache.example", None),
        ("own", ALIAS, "*.svc,cache.example", None),
        ("own", ALIAS, "redis.own.svc", None),
        ("own", ALIAS, "redis.own.svc,cache.example", "cache.example"),
        ("own", None, "", None),
        ("other", SELECTED, "", None),
        ("other", SELECTED, "*.other.svc", "10.96.0.9"),
    ],
)
def test_the_dialling_rule(namespace, spec, listed, dialled):
    arguments = (
        Address(f"redis.{namespace}.svc"),
        spec and {"spec": spec},
        "own",
        parse_settings({"RAYWARDEN_DIRECT_HOSTS": listed}),
    )
    if dialled:
        assert direct_target(*arguments) == Dial(dialled, 6379)
    else:
        with pytest.raises(NotAllowed):
            direct_target(*arguments)
