"""Prints the commands and flags of whichever raywarden this interpreter has, as JSON."""

import json
from importlib.metadata import entry_points

import click


def describe(parameter):
    told = parameter.to_info_dict()
    facts = {key: told.get(key) for key in ("nargs", "multiple", "is_flag", "default", "envvar")}
    return facts | {"choices": list(told["type"].get("choices", ())), "required": told["required"]}


interface = {}
for script in entry_points(group="console_scripts"):
    if "raywarden" in script.name:
        main = script.load()
        context = click.Context(main)
        for name in main.list_commands(context):
            interface[f"{script.name} {name}"] = {
                spelling: describe(parameter)
                for parameter in main.get_command(context, name).params
                for spelling in parameter.opts
            }
print(json.dumps(interface, default=str))
