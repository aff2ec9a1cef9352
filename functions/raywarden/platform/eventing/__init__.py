"""CloudEvents in and out: HTTP, the broker, Pub/Sub and Kubernetes Events."""
