"""The outside world: Kubernetes, Redis, the Ray dashboard, CloudEvents and Pub/Sub."""
