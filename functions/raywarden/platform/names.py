"""The names that users and their programs rely on. None of them may change once released."""

import re
from enum import StrEnum

SYSTEM_NAMESPACE = "raywarden-system"
# The Deployment of `raywarden run`, and its Lease.
STANDALONE = "raywarden-standalone"
# That of a function, so that the uninstaller and the policies see no change of mode.
STANDALONE_ACCOUNT = "raywarden-finalizer-cleanup"

FINALIZER = "raywarden.dev/redis-cleanup"
CLAIM_FINALIZER = "raywarden.dev/report-deletion"
KUBERAY_FINALIZER = "ray.io/gcs-ft-redis-cleanup-finalizer"
KUBERAY_CLEANUP_VARIABLE = "ENABLE_GCS_FT_REDIS_CLEANUP"
KUBERAY_JOB_POLICY = "raywarden-kuberay-job"

CLAIMED_LABEL = "raywarden.dev/claimed"
PINNED_LABEL = "raywarden.dev/pinned"
# On a cluster its UID, which lets KubeRay's cleanup Job run. On a Job, the mark of a placeholder.
KUBERAY_JOB_LABEL = "raywarden.dev/kuberay-job"
REQUEST_LABEL = "raywarden.dev/request"
JOB_LABEL = "raywarden.dev/cleanup-job"
BASELINE_LABEL = "raywarden.dev/worker-groups"
CREDENTIALS_LABEL = "raywarden.dev/credentials"
HIDDEN_LABEL = "raywarden.dev/hidden-from"
GO_AHEAD = "raywarden.dev/go-ahead"
DRAIN_GATE = "raywarden.dev/drain"
PART_OF_SELECTOR = "app.kubernetes.io/part-of=raywarden"

RAY_CLUSTER_LABEL = "ray.io/cluster"
RAY_GROUP_LABEL = "ray.io/group"
RAY_NODE_TYPE_LABEL = "ray.io/node-type"
HEAD_SELECTOR = f"{RAY_NODE_TYPE_LABEL}=head"

CLUSTER_ANNOTATION = "raywarden.dev/cluster"
STORAGES_ANNOTATION = "raywarden.dev/storage-namespaces"
HOLD_ANNOTATION = "raywarden.dev/head-hold-seconds"
WAITS_ANNOTATION = "raywarden.dev/waits-for"
FT_ENABLED_ANNOTATION = "ray.io/ft-enabled"
STORAGE_NAMESPACE_ANNOTATION = "ray.io/external-storage-namespace"

AUDIT_TYPE = "dev.raywarden.audit"
REVISIT_TYPE = "dev.raywarden.revisit"
PROBE_KIND = "Probe"
OUTCOME_PREFIX = "dev.raywarden.outcome."
PING_TYPE = "dev.knative.sources.ping"

TROUBLESHOOTING_GUIDE = "docs/troubleshooting.md"


class Function(StrEnum):
    FINALIZER_CLEANUP = "finalizer_cleanup"
    CLEANUP_DEADLINE = "cleanup_deadline"
    WORKER_GROUP_GUARD = "worker_group_guard"
    SERVE_CONFIG = "serve_config"
    SWEEP = "sweep"
    AUDIT_INGRESS = "audit_ingress"
    PUBSUB_PUBLISHER = "pubsub_publisher"


class Annotation(StrEnum):
    CLEANUP = "raywarden.dev/cleanup"
    NEXT_START = "raywarden.dev/next-start"
    RETAIN_FOR = "raywarden.dev/retain-for"
    TIMEOUT = "ray.io/gcs-ft-deletion-timeout"
    ROUTE = "raywarden.dev/cleanup-route"
    KEY_TTL = "raywarden.dev/key-ttl"
    ALLOW_REMOVAL = "raywarden.dev/allow-worker-group-removal"
    DRAIN = "raywarden.dev/drain-worker-groups"
    DRAIN_TIMEOUT = "raywarden.dev/drain-timeout"
    SERVE_CONFIG = "raywarden.dev/serve-config"


# Every key of raywarden's that may be on a Ray object. Any other is a slip.
OWN_LABELS = frozenset(
    {CLAIMED_LABEL, PINNED_LABEL, KUBERAY_JOB_LABEL, REQUEST_LABEL, JOB_LABEL}
    | {BASELINE_LABEL, CREDENTIALS_LABEL, HIDDEN_LABEL}
)
OWN_ANNOTATIONS = frozenset(
    {*Annotation, CLUSTER_ANNOTATION, STORAGES_ANNOTATION, HOLD_ANNOTATION, WAITS_ANNOTATION}
    | {"raywarden.dev/used-consent", "raywarden.dev/ready-to-drain", "raywarden.dev/draining"}
)


class Reason(StrEnum):
    SUCCEEDED = "RedisCleanupSucceeded"
    SKIPPED = "RedisCleanupSkipped"
    FAILED = "RedisCleanupFailed"
    DEADLINE_EXCEEDED = "RedisCleanupDeadlineExceeded"
    WAITING = "RedisCleanupWaiting"
    AT_RISK = "RedisCleanupAtRisk"
    STATE_LOST = "RedisStateLost"
    SHARED = "SharedStorageNamespace"
    HEAD_HELD = "HeadHeld"
    GROUP_REMOVED = "WorkerGroupRemoved"
    GROUP_DRAINING = "WorkerGroupDraining"
    GROUP_DRAINED = "WorkerGroupDrained"
    SERVE_DRIFT = "ServeConfigDrift"
    SERVE_REPAIRED = "ServeConfigRepaired"
    INVALID_SETTING = "InvalidSetting"

    @property
    def is_warning(self) -> bool:
        return self not in (Reason.SUCCEEDED, Reason.SKIPPED, Reason.SERVE_REPAIRED)


_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def is_object_name(name: object) -> bool:
    return isinstance(name, str) and _OBJECT_NAME.fullmatch(name) is not None


def derived_name(base: str, suffix: str) -> str:
    """`base-suffix`, cut to fit a label value, since Kubernetes copies a Job's name into one."""
    stem = base.replace(".", "-")[: 62 - len(suffix)].rstrip("-")
    return f"{stem}-{suffix}"
