"""Prometheus metrics. Every label has a fixed set of values: none names a user's object."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

REGISTRY = CollectorRegistry()


def _counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"raywarden_{name}", description, labels, registry=REGISTRY)


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"raywarden_{name}", description, labels, registry=REGISTRY)


OUTCOMES = _counter("outcomes_total", "Results, by Event reason.", "reason")
DEAD_LETTERS = _counter("dead_letters_total", "Events that the broker gave up on.")
AUDIT_ENTRIES = _counter("audit_entries_total", "Audit entries, by what became of them.", "result")
SERVE_CACHE = _counter("serve_cache_total", "Serve cache hits, misses and evictions.", "result")
DASHBOARD_REQUESTS = _counter("dashboard_requests_total", "Ray dashboard requests.", "result")
DRAINED_PODS = _counter("drained_pods_total", "Pods that a drain deleted.", "result")

REQUEST_SECONDS = Histogram(
    "raywarden_request_duration_seconds",
    "Time to answer a request, by status code.",
    ["code"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=REGISTRY,
)
DELETION_SECONDS = Histogram(
    "raywarden_deletion_duration_seconds",
    "Time from a cluster's deletion to its release.",
    buckets=(1, 5, 15, 60, 300, 900, 3600),
    registry=REGISTRY,
)

QUEUED = _gauge("queued_events", "Events in the queues of `raywarden run`.", "function")

# `function` is always "sweep". Having a label keeps the other functions from exporting a zero.
LAST_SWEEP = _gauge("last_sweep_timestamp_seconds", "When the last sweep finished.", "function")
SWEEP_SECONDS = _gauge("sweep_duration_seconds", "How long the last sweep took.", "function")
CLAIMS = _gauge("claims", "RedisClaims, by phase.", "phase")
STATE_BYTES = _gauge("state_bytes", "Ray's keys in Redis, as last measured.", "phase")
AT_RISK = _gauge("claims_at_risk", "Live clusters whose cleanup would fail.", "function")
LOST = _gauge("lost_states", "Claims whose state was to stay, and has gone.", "function")
DRAINING = _gauge("draining_clusters", "Clusters with a drain under way.", "function")
OLDEST_CLAIM = _gauge("oldest_claim_age_seconds", "Longest time spent in a phase.", "phase")
KEY_TTL_FAILURES = _gauge("key_ttl_failures", "TTLs that cannot be renewed or cleared.", "function")
STUCK_CLUSTERS = _gauge("stuck_clusters", "Clusters still held after their deadline.", "mode")
UNDELIVERED = _gauge("revisits_undelivered", "1 while a probe goes unanswered.", "function")


def forget_sweep() -> None:
    """In a replica that sweeps no longer, whose last figures would keep an alert firing."""
    for each in list(globals().values()):
        if isinstance(each, Gauge) and each is not QUEUED:
            each.clear()


def exposition() -> bytes:
    return generate_latest(REGISTRY)
