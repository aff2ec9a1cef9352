"""Which replica watches and sweeps. Two at once are correct, so in doubt a replica does."""

import math
import time
from datetime import UTC, datetime

from raywarden.platform import logs, names
from raywarden.platform.kube.api import SERVICE_ACCOUNTS, Kube, KubeError, Resource, Stale
from raywarden.platform.kube.objects import Obj, mapping, owner_reference, text

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
RENEW_EVERY = 2
# Less than a sweep's period, which is what a deadline may be missed by.
_LASTS = 10


class Lease:
    def __init__(self, kube: Kube, namespace: str, identity: str) -> None:
        self._kube, self._namespace, self._identity = kube, namespace, identity
        self._leads = False
        # By our own clock, since another node's may differ.
        self._rival: Obj = {}
        self._rival_seen_at = -math.inf

    def renew(self) -> bool:
        """Whether this replica is to do the work: unless another was lately seen doing it."""
        try:
            found = self._read()
            spec = mapping(found, "spec")
            if text(spec, "holderIdentity") in ("", self._identity):
                self._rival_seen_at = -math.inf
            elif spec != self._rival:
                self._rival, self._rival_seen_at = spec, time.monotonic()
            if self._is_free():
                self._take(found)
        except Stale:
            return self._leads
        except KubeError as error:
            logs.warning(f"cannot renew the Lease: {error}")
        self._leads = self._is_free()
        return self._leads

    def release(self) -> None:
        try:
            found = self._read()
            if found and text(found, "spec", "holderIdentity") == self._identity:
                self._kube.patch(LEASES, found, {"spec": {"holderIdentity": None}})
        except KubeError as error:
            logs.info(f"the Lease is left to expire: {error}")

    def _is_free(self) -> bool:
        return time.monotonic() - self._rival_seen_at >= _LASTS

    def _read(self) -> Obj | None:
        return self._kube.get(LEASES, self._namespace, names.STANDALONE)

    def _take(self, found: Obj | None) -> None:
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _LASTS,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if found:
            self._kube.patch(LEASES, found, {"spec": spec})
            return
        # No manifest holds it, so it goes with the account.
        account = self._kube.get(SERVICE_ACCOUNTS, self._namespace, names.STANDALONE_ACCOUNT)
        metadata = {
            "name": names.STANDALONE,
            "namespace": self._namespace,
            "ownerReferences": [owner_reference(account)] if account else [],
        }
        self._kube.create(LEASES, {"metadata": metadata, "spec": spec})
