"""Who did what to a RayCluster, or deleted its owner, as the other functions are told it."""

from dataclasses import asdict, dataclass

from raywarden.platform.eventing.hints import Hint
from raywarden.platform.kube.objects import Obj, integer, strings, text


@dataclass(frozen=True)
class AuditRecord:
    """The data of a `dev.raywarden.audit` event. `uid` to `may_remove_groups` need bodies."""

    id: str
    verb: str
    namespace: str
    name: str
    user: str
    time: float
    uid: str = ""
    generation: int = 0
    groups: tuple[str, ...] | None = None
    may_remove_groups: bool = True
    kind: str = "RayCluster"

    def to_data(self) -> Obj:
        data = asdict(self)
        data["mayRemoveGroups"] = data.pop("may_remove_groups")
        return data

    @classmethod
    def from_hint(cls, hint: Hint) -> "AuditRecord":
        data = hint.payload
        moment = data.get("time")
        return cls(
            id=text(data, "id"),
            verb=text(data, "verb"),
            namespace=hint.namespace,
            name=hint.name,
            user=printable_user(text(data, "user")),
            time=moment if isinstance(moment, int | float) and 0 < moment < 2**40 else 0,
            uid=text(data, "uid"),
            generation=integer(data, "generation"),
            groups=tuple(strings(data, "groups")) if isinstance(data.get("groups"), list) else None,
            may_remove_groups=data.get("mayRemoveGroups") is not False,
            kind=hint.kind,
        )


def printable_user(user: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in user[:200])
