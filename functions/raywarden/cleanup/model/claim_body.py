"""A claim as a Kubernetes object: its JSON, and the labels that it is found by."""

from msgspec.structs import replace

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Phase, Spec
from raywarden.platform.kube.objects import Obj, digest, finalizers_of, is_deleting, mapping, uid_of
from raywarden.platform.kube.stored import encode_over
from raywarden.platform.names import CLAIM_FINALIZER

API_VERSION = "raywarden.dev/v1alpha1"
# Digests, because neither a name nor a storage namespace need be a valid label value.
_CLUSTER_LABEL = "raywarden.dev/cluster"
_STORAGE_LABEL = "raywarden.dev/storage"
_OWNER_LABEL = "raywarden.dev/owner"
_SETTINGS_LABEL = "raywarden.dev/redis-settings"
_HOLDS_LABEL = "raywarden.dev/holds-heads"
_QUEUE_LABEL = "raywarden.dev/queue"
HAS_JOB_LABEL = "raywarden.dev/has-job"
UNFILED = f"!{_STORAGE_LABEL}"


def sections(claim: Claim) -> Obj:
    """The spec and the status. Fields that this version does not know are written back."""
    status = claim.status
    stored, read = claim.stored, claim.as_stored
    own_uid, is_retained = (claim.spec.claim_uid or uid_of(stored), status.phase is Phase.RETAINED)
    fields = mapping(stored, "spec") | mapping(stored, "status")
    spec = replace(claim.spec, claim_uid=own_uid, retained=is_retained)
    fields = encode_over(fields, read.spec if stored else None, spec)
    fields = encode_over(fields, read.status if stored else None, claim.status)
    in_spec = {*Spec.__struct_encode_fields__, *mapping(stored, "spec")} & fields.keys()
    return {
        "spec": {key: fields.pop(key) for key in in_spec},
        "status": fields | {"phase": status.phase},
    }


def body_of(claim: Claim, system_namespace: str) -> Obj:
    spec, status, metadata = claim.spec, claim.status, mapping(claim.stored, "metadata")
    own = _index(claim) | {
        _SETTINGS_LABEL: claim.settings_digest,
        _HOLDS_LABEL: status.holds_heads_until and "true",
        HAS_JOB_LABEL: status.job and "true",
        _QUEUE_LABEL: claim.is_queued and digest(spec.redis),
    }
    labels = {k: v for k, v in (mapping(metadata, "labels") | own).items() if v or k not in own}
    identity = {"name": claim.name, "namespace": system_namespace, "labels": labels}
    finalizers = [each for each in finalizers_of(claim.stored) if each != CLAIM_FINALIZER]
    # Nothing else would notice that the only record of some keys is being deleted.
    is_guarded = claim.is_guarded or not (claim.is_awaited or is_deleting(claim.stored))
    finalizers += [CLAIM_FINALIZER] if is_guarded and not status.settled else []
    marks = {"finalizers": finalizers} if finalizers or claim.is_guarded else {}
    head = {
        "apiVersion": API_VERSION,
        "kind": "RedisClaim",
        "metadata": metadata | identity | marks,
    }
    return claim.stored | head | sections(claim)


def is_filed(claim: Claim) -> bool:
    """Whether it has the labels that it is found by. A backup tool may drop them."""
    return _index(claim).items() <= mapping(claim.stored, "metadata", "labels").items()


def _index(claim: Claim) -> dict[str, str]:
    spec = claim.spec
    return {
        _CLUSTER_LABEL: digest(spec.cluster.namespace, spec.cluster.name),
        _STORAGE_LABEL: digest(spec.storage_namespace),
        **({_OWNER_LABEL: digest(spec.owner.uid)} if spec.owner else {}),
    }


def cluster_selector(namespace: str, name: str) -> str:
    return f"{_CLUSTER_LABEL}={digest(namespace, name)}"


def storage_selector(storage: str) -> str:
    return f"{_STORAGE_LABEL}={digest(storage)}"


def settings_selector(claim: Claim) -> str:
    return f"{_SETTINGS_LABEL}={claim.settings_digest}"


def queue_selector(claim: Claim) -> str:
    return f"{_QUEUE_LABEL}={digest(claim.spec.redis)}"


def owner_selector(uid: str) -> str:
    return f"{_OWNER_LABEL}={digest(uid)}"
