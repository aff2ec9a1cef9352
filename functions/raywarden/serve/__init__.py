"""Comparing a RayService's Serve config with what runs.

Only a service that the operator has settled is judged. An LRU cache keeps an unchanged one from
costing a request. Differences are timed in memory, so a restart only delays a report.
"""
