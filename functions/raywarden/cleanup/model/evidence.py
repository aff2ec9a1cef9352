"""What a visit to Redis found, in the form in which a Job's container reports it."""

from enum import IntEnum, StrEnum
from typing import Self

import msgspec

from raywarden.platform.kube.objects import digest
from raywarden.platform.kube.stored import Stored
from raywarden.platform.redis import errors
from raywarden.platform.redis.identity import Memory, ServerIdentity

# Seconds for which a Job may act on a function's word that nobody needs the state.
GO_AHEAD_LASTS = 10
GO_AHEAD_VARIABLE = "GO_AHEAD_FILE"


class Exit(IntEnum):
    """The exit codes of `raywarden purge`."""

    CLEAN = 0
    FAILED = 1
    BAD_SETTINGS = 2
    UNREACHABLE = 3
    REFUSED = 4
    IN_USE = 5
    TAKEN_OVER = 6


class Finding(StrEnum):
    """The reasons of the Purgeable condition."""

    KEYS_FOUND = "KeysFound"
    SIGNED_IN = "SignedIn"
    CHECKING = "Checking"
    NOT_CHECKED = "NotChecked"
    UNREACHABLE = "Unreachable"
    UNTRUSTED = "UntrustedCertificate"
    REFUSED = "CredentialsRefused"
    DENIED = "CommandDenied"
    BAD_SETTINGS = "BadSettings"
    MISSING_SECRET = "MissingSecret"
    NO_JOB = "NoJob"
    NO_KEYS = "NoKeys"
    SERVER_CHANGED = "ServerChanged"
    STATE_LOST = "StateLost"


class Probe(Stored, frozen=True):
    """A sign-in that wrote nothing. `storages` are the tags of the names that it holds for."""

    finding: Finding
    message: str = ""
    server: ServerIdentity | None = None
    storages: tuple[str, ...] = ()
    # A live head writes KV again, but not NODE. None where the probe was not for this name.
    has_nodes: bool | None = None
    # In bytes. A Job gives one for each of `storages` instead.
    size: int | None = None
    sizes: tuple[int | None, ...] = ()
    memory: Memory | None = None

    @classmethod
    def of_failure(cls, error: Exception) -> Self:
        findings: dict[type, Finding] = {
            errors.Untrusted: Finding.UNTRUSTED,
            errors.Unreachable: Finding.UNREACHABLE,
            errors.Denied: Finding.DENIED,
            errors.Refused: Finding.REFUSED,
        }
        return cls(findings.get(type(error), Finding.BAD_SETTINGS), str(error)[:300])

    @property
    def has_signed_in(self) -> bool:
        return self.finding in (Finding.KEYS_FOUND, Finding.SIGNED_IN)


class Census(Stored, frozen=True):
    """The largest states on a Redis, in bytes. Those that have a claim go by their tags."""

    claimed: dict[str, int | None] = {}
    unclaimed: dict[str, int | None] = {}
    # The unclaimed ones for which there was no room.
    others: int = 0
    others_size: int | None = 0
    memory: Memory | None = None


class Result(Stored, frozen=True):
    """A container's termination message. `keys` is None where it does not say."""

    message: str = ""
    keys: int | None = None
    server: ServerIdentity | None = None
    probes: tuple[Probe, ...] = ()
    # Of a purge that was refused: no stranger was found, but the table could not be read.
    is_unknown: bool = False
    size: int | None = None
    census: Census | None = None

    @classmethod
    def read(cls, written: str) -> Self:
        try:
            return msgspec.json.decode(written, type=cls)
        except msgspec.DecodeError:
            # The container runtime's own words, or those of a Job from an earlier release.
            return cls(written.strip())

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def storage_tag(storage: str) -> str:
    """Short, since a termination message has 4 KiB."""
    return digest(storage, length=12)
