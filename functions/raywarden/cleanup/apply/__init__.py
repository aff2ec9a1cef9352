"""Every write: to Kubernetes, and to Redis."""
