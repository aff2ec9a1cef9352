"""A claim's credentials: the originals while they last, and the copy that outlives a namespace."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import islice

from raywarden.cleanup.model import Claim, Phase, Snapshot
from raywarden.cleanup.model.access import Material, assemble
from raywarden.cleanup.routes.direct import Link, Session, connect
from raywarden.platform.context import Context, secret_data
from raywarden.platform.kube.api import CLAIMS, NAMESPACES, SECRETS
from raywarden.platform.kube.environment import read_source
from raywarden.platform.kube.objects import Obj, uid_of
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.times import parse_time


def read_namespace(context: Context, claim: Claim) -> Obj | None:
    """The cluster's namespace. One of the same name with another UID is someone else's."""
    found = context.kube.get(NAMESPACES, "", claim.spec.cluster.namespace)
    return found if uid_of(found) == claim.spec.namespace_uid else None


class Keyring:
    def __init__(self, context: Context, snapshot: Snapshot, claim: Claim) -> None:
        self._context, self._snapshot, self._claim = context, snapshot, claim

    @cached_property
    def copy(self) -> Material:
        context = self._context
        return secret_data(context.kube.get(SECRETS, context.settings.namespace, self._claim.name))

    @cached_property
    def originals(self) -> Material:
        """What a Job would be given: each Secret as it is now, and the manifest's own text."""
        context, claim, manifest = self._context, self._claim, self._snapshot.manifest
        if manifest and manifest.claim == claim.name and manifest.material is not None:
            return manifest.material
        pieces, lookup = claim.spec.access.pieces, context.lookup(claim.spec.cluster.namespace)
        at_home = any(piece.source for piece in pieces) and read_namespace(context, claim)
        values = {piece.key: self.copy.get(piece.key) for piece in pieces if not piece.source}
        values |= {p.key: read_source(p.source, lookup) for p in pieces if p.source and at_home}
        return {key: value for key, value in values.items() if value is not None}

    @cached_property
    def is_outdated(self) -> bool:
        """Whether a Secret has changed since it was paired with this address."""
        claim, manifest = self._claim, self._snapshot.manifest
        is_trusted = (parse_time(claim.status.secrets_trusted_until) or 0) > time.time()
        if is_trusted or (manifest and manifest.claim == claim.name) or not self.originals:
            return False
        if self.originals | self.copy == self.copy | self.originals:
            return False
        copies = (Keyring(self._context, self._snapshot, each).copy for each in self._neighbours())
        return not any(self.originals.items() <= each.items() for each in islice(copies, 5))

    def _neighbours(self) -> Iterator[Claim]:
        """Live clusters that take the same Secrets to the same address."""

        def pairing(claim: Claim) -> object:
            return claim.spec.namespace_uid, claim.spec.redis, claim.spec.access.pieces

        every = map(Claim.read, self._context.kube.scan(CLAIMS, self._context.settings.namespace))
        live = (each for each in every if each.status.phase is Phase.ACTIVE)
        return (each for each in live if pairing(each) == pairing(self._claim))

    @property
    def sendable(self) -> Material:
        return self.originals | self.copy if self.is_outdated else self.originals

    def candidates(self) -> Iterator[Credentials]:
        """The originals, then the copy: a Secret may have been rewritten for another Redis."""
        access = self._claim.spec.access
        is_whole = len(self.sendable) == len(access.pieces)
        first = assemble(access, self.sendable if is_whole else self.copy | self.sendable)
        yield first
        if access.pieces and (second := assemble(access, self.originals | self.copy)) != first:
            yield second


def sign_in(context: Context, snapshot: Snapshot, claim: Claim) -> AbstractContextManager[Link]:
    return connect(context, snapshot, claim, Keyring(context, snapshot, claim).candidates())


def open_session(context: Context) -> Session:
    return Session(context.visits, partial(sign_in, context))
