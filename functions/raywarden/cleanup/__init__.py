"""Claiming a cluster's Redis state, and purging it once nothing needs it."""
