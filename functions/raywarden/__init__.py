"""Knative functions that keep KubeRay's Ray clusters safe to change and to delete."""
