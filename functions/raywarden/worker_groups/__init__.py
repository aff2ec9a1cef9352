"""Refusing and reporting the removal of a worker group."""
