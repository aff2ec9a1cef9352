"""A step as plain data, to compare with a row of decisions.yaml."""

import msgspec

from raywarden.cleanup.model import steps
from raywarden.cleanup.model.claim_body import sections


def whole(step, known):
    """Of its claim, only what differs from the snapshot's. What is empty is left out."""
    fields = msgspec.structs.asdict(step)
    shown = {"step": type(step).__name__}
    if claim := fields.pop("claim", None):
        before = next(each for each in known.claims if each.name == claim.name)
        shown["changes"] = _changes(before, claim)
    if isinstance(step, steps.Report):
        return shown | {"reports": [_report(step)]}
    shown["reports"] = list(map(_report, fields.pop("reports", ())))
    shown["wake"] = [each.name for each in fields.pop("wake", ())]
    shown["obj"] = fields.pop("obj", {}).get("kind")
    plain = msgspec.json.decode(msgspec.json.encode(shown | fields))
    return {key: value for key, value in plain.items() if value}


def _changes(*claims):
    before, after = (sections(each)["spec"] | sections(each)["status"] for each in claims)
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return {key: after.get(key) for key in sorted(changed)}


def _report(report):
    about = f" on {report.about['kind']} {report.about['name']}" if report.about else ""
    kind = {None: "", True: "Warning ", False: "Normal "}[report.is_warning]
    return f"{kind}{report.reason}{about}: {report.message}"
