"""Refusing and reporting the removal of a worker group, and draining one that may go."""
