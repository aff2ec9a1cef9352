"""Which Redis server answered. An address does not say: it may be pointed elsewhere, or a proxy."""

from raywarden.platform.kube.stored import Stored


class Memory(Stored, frozen=True):
    """In bytes, of all primaries. `limit` is None where there is none, or it is hidden."""

    used: int
    limit: int | None = None


class ServerIdentity(Stored, frozen=True):
    """`ids` are the run id, then the replication ids, which a promoted replica inherits.

    There are none where INFO is hidden.
    """

    ids: tuple[str, ...] = ()
    up_since: str = ""
    seen_at: str = ""

    def __str__(self) -> str:
        return f"server {self.ids[0][:12]}" if self.ids else "a server that hides its run id"

    def is_same(self, other: "ServerIdentity") -> bool:
        return not set(self.ids).isdisjoint(other.ids)

    def is_another(self, other: "ServerIdentity") -> bool:
        """A restart changes every id too, so the two must have been up at the same time."""
        overlap = max(self.up_since, other.up_since) < min(self.seen_at, other.seen_at)
        return bool(self.ids and other.ids) and overlap and not self.is_same(other)

    def has_changed_to(self, other: "ServerIdentity") -> bool:
        return bool(self.ids) and not self.is_same(other)
