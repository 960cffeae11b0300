"""Which of a package's extras and groups an install takes."""

from collections.abc import Iterable

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements.declared import Dependencies, Install
from tpuenv._internal.requirements.projects.listed import Listed
from tpuenv.errors import InputError

_IMPLICIT_GROUPS = {"uv": "dev", "poetry": "main"}
"""The group that a tool knows even where the project doesn't define it."""


def _names(names: Iterable[str]) -> list[str]:
    return [canonicalize_name(name) for name in names]


def _chosen_groups(listed: Listed, install: Install) -> list[str]:
    """Picks the groups among the names from `--extra`. Of two lists with one name, the extra is meant."""
    return [name for name in _names(install.chosen) if name in listed.groups and name not in listed.extras]


def extras(listed: Listed, install: Install, declared: Dependencies) -> list[str]:
    asked = list(listed.extras) if install.all_extras else _names((*install.extras, *install.chosen))
    unwanted = {*_names(install.without_extras), *_chosen_groups(listed, install)}
    wanted = [name for name in dict.fromkeys(asked) if install.dependencies and name not in unwanted]
    return [name for name in wanted if has_extra(name, listed, install, declared)]


def has_extra(name: str, listed: Listed, install: Install, declared: Dependencies) -> bool:
    """An unknown extra is an error, but pip passes over one, and only one member of a workspace needs it."""
    if name in listed.extras or install.member == "*":
        return name in listed.extras
    if listed.has_hidden_extras:
        raise InputError(
            f"{listed.path} computes its extras, so {name!r} can't be read from it.",
            "Write that extra as a plain list, or give its requirements in a file.",
        )
    if install.tool == "pip" and name not in _names(install.chosen):
        declared.notes.append(f"{listed.path} has no extra {name!r}, so pip adds nothing for it.")
        return False
    known = ", ".join(listed.extras | (listed.groups if install.chosen else {}))
    raise InputError(f"{listed.path} has no extra {name!r}.", f"It has: {known or 'none'}.")


def groups(listed: Listed, install: Install, defaults: list[str]) -> list[str]:
    asked = list(listed.groups) if install.all_groups else _names(install.groups)
    asked += [*_chosen_groups(listed, install), *(defaults if install.default_groups else ())]
    wanted = [name for name in dict.fromkeys(asked) if name not in _names(install.without_groups)]
    unknown = set(wanted) - {*listed.groups, _IMPLICIT_GROUPS.get(install.tool)}
    if unknown and install.member != "*":
        known = ", ".join(listed.groups) or "none"
        raise InputError(f"{listed.path} has no group {min(unknown)!r}.", f"It has: {known}.")
    return [name for name in wanted if name in listed.groups]
