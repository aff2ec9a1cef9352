"""The annotations that a claim keeps. A wish to keep state outlasts a slip and a tool."""

import re

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, annotations_of, mapping
from raywarden.platform.names import Annotation
from raywarden.platform.setting_rules import parse_retention
from raywarden.platform.settings import Mode, Settings

Wishes = dict[str, str]

RECORDED = (
    Annotation.CLEANUP,
    Annotation.TIMEOUT,
    Annotation.ROUTE,
    Annotation.KEY_TTL,
    Annotation.NEXT_START,
    Annotation.RETAIN_FOR,
    names.FT_ENABLED_ANNOTATION,
    names.STORAGE_NAMESPACE_ANNOTATION,
)
_MOST_LOOKALIKES = 4
# In lower case. infra/base/annotations-policy.yaml refuses the same keys, and says which they are.
LIKE_OURS = re.compile(
    "^raywarden([.][a-z]+)?/|^ray[.]io/(clean[-_]?up|retain([-_]?for)?)$|"
    "^([a-z0-9-]+[.])*(ray[-_.]?wa[a-z]{2,5}|ray[-_.]?[a-z]{1,3}den|[arye]{2,4}[-_.]?warden)"
    "([.-][a-z0-9.-]*)?[/._-](clean|retain|drain|next.?start|key.?ttl|serve.?config|allow.?worker)"
)


def recorded_annotations(obj: Obj | None) -> Wishes:
    """Those that must outlive the object, and any key that was meant to be one of them."""
    present, labels = annotations_of(obj), mapping(obj, "metadata", "labels")
    strays = [key for key in present if key not in names.OWN_ANNOTATIONS and looks_ours(key)]
    strays += [f"label {key}" for key in labels if key not in names.OWN_LABELS and looks_ours(key)]
    return dict.fromkeys(strays[:_MOST_LOOKALIKES], "") | {
        str(key): present[key].strip()[:256]
        for key in RECORDED
        if isinstance(present.get(key), str)
    }


def looks_ours(key: str) -> bool:
    return LIKE_OURS.match(key[:317].lower()) is not None


def lookalikes(wishes: Wishes) -> list[str]:
    return [key for key in wishes if key not in RECORDED]


def names_a_purge(wishes: Wishes) -> bool:
    return wishes.get(Annotation.CLEANUP, "").strip().lower() in (Mode.BEST_EFFORT, Mode.STRICT)


def asks_to_retain(wishes: Wishes) -> bool:
    """A mode that cannot be read retains too."""
    is_said = Annotation.CLEANUP in wishes or Annotation.RETAIN_FOR in wishes
    return is_said and not names_a_purge(wishes)


def remembered(recorded: list[Wishes], present: list[Wishes], settings: Settings) -> list[Wishes]:
    """`present`, for a cluster and its owner, with a `retain` that has vanished without a word.

    Flux removes what kubectl has written. Only newly naming another mode on either object ends it.
    """
    pairs = list(zip(recorded, present, strict=True))
    cleanup = Annotation.CLEANUP
    if any(names_a_purge(now) and now[cleanup] != was.get(cleanup) for was, now in pairs):
        return present
    return [_retention(was, now, settings) | now for was, now in pairs]


def _retention(was: Wishes, now: Wishes, settings: Settings) -> Wishes:
    if not asks_to_retain(was):
        return {}
    kept = {str(Annotation.CLEANUP): was.get(Annotation.CLEANUP, str(Mode.RETAIN))}
    span = was.get(Annotation.RETAIN_FOR)
    if span is not None and _outlasts(span, settings.default_retain_for):
        kept[str(Annotation.RETAIN_FOR)] = span
    # An object that still says so needs no reminder.
    is_unchanged = Annotation.CLEANUP not in was and Annotation.RETAIN_FOR in now
    return {} if is_unchanged else kept


def _outlasts(span: str, default: int) -> bool:
    """Zero is for ever, and so is what cannot be read."""
    try:
        seconds = parse_retention(span)
    except ValueError:
        seconds = 0
    return bool(default) and (not seconds or seconds > default)


def lost_annotations(recorded: Wishes, present: Wishes, owner: Wishes) -> Wishes:
    """What a RayService's cluster asked for until KubeRay copied the owner's annotations over it.

    A value that is not the owner's was set since. A TTL is not worth bringing back: it destroys.
    """
    choices = [
        Annotation.CLEANUP,
        Annotation.TIMEOUT,
        Annotation.ROUTE,
        Annotation.NEXT_START,
        Annotation.RETAIN_FOR,
    ]
    choices += [Annotation.KEY_TTL] if recorded.get(Annotation.KEY_TTL, "").lower() == "off" else []
    return {
        str(key): recorded[key]
        for key in choices
        if key in recorded and recorded[key] != present.get(key) == owner.get(key)
    }
