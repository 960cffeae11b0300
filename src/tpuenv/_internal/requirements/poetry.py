"""Poetry's way of writing a dependency, put as pip's."""

import re
from collections.abc import Iterator
from typing import Any

from tpuenv._internal.model.target import with_extras


def alternatives(text: str) -> list[str]:
    """Writes Poetry's bounds as pip's. `^1.2, !=1.4 || 3.0` gives two, since pip has no `or`."""
    found = []
    for alternative in re.split(r"\|\|?", text):
        # A space between two bounds means the same as a comma.
        bounds = re.split(r",|(?<=[\d*])\s+(?=[<>=!~^])", alternative)
        found.append(",".join(_bound(bound.strip()) for bound in bounds))
    return found


def _bound(bound: str) -> str:
    if bound == "*":
        return ""
    if bound[:1].isdigit():
        return f"=={bound}"
    found = re.fullmatch(r"([\^~])\s*(\d+(?:\.\d+)*)(\S*)", bound)
    if not found:
        return bound
    sign, release, suffix = found.groups()
    numbers = [int(number) for number in release.split(".")]
    # `^` holds the first number that isn't zero, and `~` holds the minor number if there is one.
    if sign == "^":
        held = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
    else:
        held = min(1, len(numbers) - 1)
    limit = ".".join(map(str, [*numbers[:held], numbers[held] + 1]))
    return f">={release}{suffix},<{limit}"


def place(table: dict[str, Any]) -> str:
    """Gives the address or path in a table of Poetry's or uv's, which name a source with the same keys."""
    if "git" not in table:
        path = table.get("path")
        return str(table.get("url") or (f"./{path}" if path else ""))
    ref = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
    inside = f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
    # `git@host:path` is short for an address of SSH's.
    address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", table["git"].removeprefix("git+"))
    return f"git+{address}{ref}{inside}"


def _python_marker(text: str) -> str:
    ways = []
    for bounds in alternatives(text):
        parts = []
        for sign, version in re.findall(r"([<>=!~]+)\s*([\d.*]+)", bounds):
            variable = "python_full_version" if version.count(".") > 1 else "python_version"
            parts.append(f"{variable} {sign} '{version}'")
        ways.append(" and ".join(parts))
    return " or ".join(ways) if all(ways) else ""


def marked(line: str, *markers: str) -> str:
    """Adds the markers that aren't empty to a requirement which has none."""
    joined = " and ".join(f"({marker})" for marker in markers if marker.strip())
    return f"{line} ; {joined}" if joined else line


def tables(entry: Any) -> list[dict[str, Any]]:
    """A dependency is a version, a table, or a list of tables."""
    if isinstance(entry, str):
        return [{"version": entry}]
    return entry if isinstance(entry, list) else [entry]


def requirements(name: str, entry: Any) -> Iterator[str]:
    for table in tables(entry):
        line = with_extras(name, table.get("extras", ()))
        # Of several ranges of versions the last is taken, since people write the newest last.
        line += f" @ {place(table)}" if place(table) else alternatives(table.get("version", "*"))[-1]
        system = f"sys_platform == '{table['platform']}'" if "platform" in table else ""
        yield marked(line, _python_marker(table.get("python", "*")), table.get("markers", ""), system)
