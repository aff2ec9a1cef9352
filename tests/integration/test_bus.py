"""Sending with what a SinkBinding mounts, while the kubelet replaces it."""

import pytest
import trustme

from raywarden.platform.eventing.bus import Bus, BusError, new_event
from raywarden.platform.eventing.sink_access import SinkAccess
from raywarden.sandbox.processes import LOOPBACK
from tests.support.scripted import Scripted


def accept(*_):
    return 202, {}, b""


def bus_for(url, folder, ca_certs=""):
    bus = Bus({"K_SINK": url}, SinkAccess(ca_certs, folder / "token", folder / "bundles"))
    return lambda: bus.send(new_event("test", "/test", {}))


def test_each_request_carries_the_token_of_its_moment(tmp_path):
    with Scripted(accept) as broker:
        send = bus_for(broker.url, tmp_path)
        send()
        for content in (b"a.b-c_1", b"rotated\n", b"", b"two\nlines", b"\xff"):
            (tmp_path / "token").write_bytes(content)
            send()
    sent = [headers["Authorization"] for _, headers, _ in broker.requests]
    assert sent == [None, "Bearer a.b-c_1", "Bearer rotated", None, None, None]


def test_a_redirect_does_not_get_the_token(tmp_path):
    (tmp_path / "token").write_text("secret")
    with (
        Scripted(accept) as elsewhere,
        Scripted(lambda *_: (307, {"Location": elsewhere.url}, b"")) as broker,
        pytest.raises(BusError, match="307"),
    ):
        bus_for(broker.url, tmp_path)()
    assert elsewhere.requests == []


@pytest.fixture
def secure(tmp_path):
    """A broker, and the authority that issued its certificate."""
    authority = trustme.CA()
    authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with Scripted(accept, tmp_path / "pem") as broker:
        yield broker, authority.cert_pem.bytes().decode()


def test_the_bindings_authority_is_trusted_and_no_other(secure, tmp_path):
    broker, authority = secure
    for wrong in ("", "not a certificate", trustme.CA().cert_pem.bytes().decode()):
        with pytest.raises(BusError, match="SSLError"):
            bus_for(broker.url, tmp_path, wrong)()
    bus_for(broker.url, tmp_path, authority)()
    assert len(broker.requests) == 1


def test_trust_follows_the_mounted_bundles(secure, tmp_path):
    broker, authority = secure
    bundles, send = tmp_path / "bundles", bus_for(broker.url, tmp_path)
    (bundles / "..data").mkdir(parents=True)
    (bundles / "damaged").write_text("-----BEGIN CERTIFICATE-----\né")
    with pytest.raises(BusError):
        send()
    (bundles / "new.pem").write_text(f"# Autorité\n{authority}")
    send()
    (bundles / "new.pem").unlink()
    with pytest.raises(BusError):
        send()
    assert len(broker.requests) == 1
