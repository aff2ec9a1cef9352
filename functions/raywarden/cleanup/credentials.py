"""A claim's credentials: the originals while they last, and the copy that outlives a namespace."""

import base64
from collections.abc import Iterator
from functools import cached_property

from raywarden.cleanup.access import Material, assemble, pieces_of, source_of
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.visit import Visit
from raywarden.platform import names
from raywarden.platform.context import Context, secret_data
from raywarden.platform.credentials import Credentials
from raywarden.platform.environment import read_source
from raywarden.platform.kube import SECRETS
from raywarden.platform.objects import is_owned_by, owner_reference, uid_of


def keep_copy(context: Context, claim: Claim, material: Material) -> None:
    """A piece that cannot be read just now keeps its earlier copy."""
    if not material:
        return
    kube, namespace = context.kube, context.settings.namespace
    stored = kube.get(SECRETS, namespace, claim.name)
    if not context.settings.copy_credentials:
        if stored:
            kube.delete(SECRETS, stored)
        return
    earlier = secret_data(stored)
    needed = {piece["key"] for piece in pieces_of(claim.access)}
    wanted = {key: value for key, value in (earlier | material).items() if key in needed}
    if wanted == earlier and is_owned_by(stored, uid_of(claim.body)):
        return
    secret = stored or {"metadata": {"name": claim.name, "namespace": namespace}}
    secret["metadata"]["labels"] = {names.CREDENTIALS_LABEL: "true"}
    secret["metadata"]["ownerReferences"] = [owner_reference(claim.body)]
    secret["data"] = {
        key: base64.b64encode(value.encode(errors="surrogateescape")).decode()
        for key, value in wanted.items()
    }
    (kube.replace if stored else kube.create)(SECRETS, secret)


class Keyring:
    def __init__(self, visit: Visit, claim: Claim) -> None:
        self._visit = visit
        self._claim = claim

    @cached_property
    def _copy(self) -> Material:
        context = self._visit.context
        return secret_data(context.kube.get(SECRETS, context.settings.namespace, self._claim.name))

    @cached_property
    def originals(self) -> Material:
        """What a Job would be given: each Secret as it is now, and the manifest's own text."""
        material: Material = {}
        pieces = pieces_of(self._claim.access)
        at_home = any(map(source_of, pieces)) and self._visit.has_namespace(self._claim)
        written = self._visit.material.get(self._claim.name, {})
        for piece in pieces:
            if source := source_of(piece):
                value = read_source(source, self._visit.lookup) if at_home else None
            else:
                value = written.get(piece["key"]) or self._copy.get(piece["key"])
            if value is not None:
                material[piece["key"]] = value
        return material

    def candidates(self) -> Iterator[Credentials]:
        """The originals, then the copy: a Secret may have been rewritten for another Redis."""
        access = self._claim.access
        is_whole = len(self.originals) == len(pieces_of(access))
        first = assemble(access, self.originals if is_whole else self._copy | self.originals)
        yield first
        if pieces_of(access) and (second := assemble(access, self.originals | self._copy)) != first:
            yield second
