"""What an index keeps of one object. No I/O."""

import hashlib

import msgspec
from msgspec import Struct


class Entry(Struct, frozen=True, array_like=True, gc=False):
    key: str
    uid: str
    namespace: str
    name: str
    detail: bytes = b""

    @property
    def fingerprint(self) -> bytes:
        return hashlib.blake2b(msgspec.msgpack.encode(self), digest_size=12).digest()
