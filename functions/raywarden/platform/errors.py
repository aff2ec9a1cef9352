"""The failure that every adapter has in common."""


class Unavailable(Exception):
    """Something that a function depends on has failed. Delivering the event again may mend it."""
