"""Turning audit logs into CloudEvents."""
