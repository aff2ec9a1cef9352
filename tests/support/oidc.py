"""OIDC tokens like those of a Pub/Sub push, from a key of our own."""

import json
import time
from contextlib import contextmanager

import trustme
from google.auth import crypt, jwt

from tests.support import gke
from tests.support.scripted import Scripted

_AUDIENCE, _SENDER = "https://audit.example", "push@project.example"
_SIGNER = trustme.CA(key_type=trustme.KeyType.RSA)


def oidc_token(signer=_SIGNER, **claims):
    now = int(time.time())
    standard = {
        "iss": "https://accounts.google.com",
        "aud": _AUDIENCE,
        "iat": now,
        "exp": now + 600,
    }
    identity = {"email": _SENDER, "email_verified": True}
    key = crypt.RSASigner.from_string(signer.private_key_pem.bytes(), "key")
    return jwt.encode(key, standard | identity | claims).decode()


@contextmanager
def push_settings():
    certificates = json.dumps({"key": _SIGNER.cert_pem.bytes().decode()}).encode()
    with Scripted(lambda *_: (200, {}, certificates)) as publisher:
        yield {
            "RAYWARDEN_PUSH_AUDIENCE": _AUDIENCE,
            "RAYWARDEN_PUSH_SERVICE_ACCOUNT": _SENDER,
            "RAYWARDEN_PUSH_CERTS_URL": publisher.url,
            "RAYWARDEN_GKE_CLUSTER": gke.CLUSTER,
        }
