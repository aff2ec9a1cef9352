"""Kubernetes, Redis, the bus, HTTP, settings and metrics."""

import gc

# Here, to come before the imports. At its default the collector takes 8% of their time.
gc.set_threshold(20_000)
