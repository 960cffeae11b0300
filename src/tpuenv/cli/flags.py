"""Turns the declarations of a command's options into arguments for argparse."""

import argparse
from typing import Any

from tpuenv._internal.options.declaring import Command, Declaration, Keyword, Options, declarations


def add(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    sections: dict[str, argparse._ActionsContainer] = {"": parser}
    exclusive = None
    for declared in declarations(options):
        if isinstance(declared.option, Keyword):
            continue
        if declared.type == Command:
            # argparse never sees the command, since `main` splits it off at `--`.
            names = [action.dest.upper() for action in parser._get_positional_actions()]
            parser.usage = f"%(prog)s [options] {' '.join(names)} [-- COMMAND ...]"
            continue
        if declared.heading not in sections:
            sections[declared.heading] = parser.add_argument_group(declared.heading)
        section = sections[declared.heading]
        if declared.option.exclusive:
            section = exclusive = exclusive or section.add_mutually_exclusive_group()
        section.add_argument(*(declared.flags or [declared.name]), **_settings(declared))


def _settings(declared: Declaration) -> dict[str, Any]:
    settings: dict[str, Any] = {"help": declared.option.help}
    if not declared.is_required:
        settings["default"] = [] if declared.is_list else declared.field.default
        if settings["default"]:
            settings["help"] += f"; default: {settings['default']}"
    if declared.choices:
        settings["choices"] = declared.choices
    if declared.option.bounds:
        settings["type"] = int
    if declared.flags:
        settings |= {"dest": declared.name, "required": declared.is_required}
        if declared.type is bool:
            settings["action"] = "store_true"
        elif declared.type == bool | None:
            settings["action"] = argparse.BooleanOptionalAction
        elif declared.is_list:
            settings["action"] = "append"
            settings["help"] += "; repeatable"
    elif not declared.is_required:
        settings["nargs"] = "*" if declared.is_list else "?"
    return settings | declared.option.settings
