"""`make rules`: writes the settings' rules into the chart's schema and for deploy.sh."""

import json
import re
from dataclasses import fields

from raywarden.platform.settings import Settings
from raywarden.sandbox.files import ROOT

# The chart has values of its own for these.
NOT_UNDER_SETTINGS = {"namespace", "namespaces", "image", "take_over", "audit_token"}
_HEADER = """\
# Written by `make rules`. The chart and deploy.sh check these before they apply anything.
# A setting, how it is compared, a regular expression, and what to tell the user; or what it needs.
"""


def _camel(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def rules_file():
    lines = []
    for each in fields(Settings):
        rule = each.metadata["rule"]
        portable = rule.pattern.replace(r"\S", r"[^\s]").replace(r"\s", "[:space:]")
        lines.append(f"{each.name.upper()} {rule.comparison} {portable} {rule.wanted}\n")
    for each in fields(Settings):
        lines += (f"needs {each.name.upper()} {one.upper()}\n" for one in each.metadata["needs"])
    return _HEADER + "".join(lines)


def schema_file():
    own = [each for each in fields(Settings) if each.name not in NOT_UNDER_SETTINGS]
    needs = {
        _camel(f.name): [*map(_camel, f.metadata["needs"])] for f in own if f.metadata["needs"]
    }
    values = (f'        "{_camel(f.name)}": {json.dumps(f.metadata["rule"].schema)}' for f in own)
    section = (
        f'      "dependencies": {json.dumps(needs)},\n'
        + '      "properties": {\n'
        + ",\n".join(values)
        + "\n      }\n"
    )
    written = (ROOT / "infra/values.schema.json").read_text()
    return re.sub(r'(?ms)^      "dependencies".*?^      }\n', lambda _: section, written)


FILES = {"infra/setting-rules.txt": rules_file, "infra/values.schema.json": schema_file}

if __name__ == "__main__":
    for path, content in FILES.items():
        (ROOT / path).write_text(content())
