"""Editing a TOML file: an array of requirements, or one of Poetry's tables."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, String

from tpuenv._internal.edit import arrays
from tpuenv._internal.edit.lists import Editable, Item, parsed
from tpuenv._internal.model.target import parse_requirement, with_extras
from tpuenv.errors import InputError

Keys = tuple[str, ...]
_MARK = "tpuenv-marks-this-place"
_POETRY = ("tool", "poetry")
_PLACE_KEYS = ("git", "rev", "tag", "branch", "subdirectory", "url", "path", "file", "develop")


def _at(data: Any, keys: Keys) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _parse(path: Path, text: str) -> tomlkit.TOMLDocument:
    try:
        document = tomlkit.parse(text)
        if document.as_string() == text:
            return document
    except TOMLKitError:
        pass
    raise _not_exact(path)


def _not_exact(path: Path) -> InputError:
    hint = "Edit it by hand, and run `tpuenv lock`."
    return InputError(f"{path} has a layout that can't be written back as it is.", hint)


def _with_key(path: Path, text: str, keys: Keys, value: str) -> str:
    """Adds a key after its table's last one. tomlkit would put it below the next table's comment."""
    document = _parse(path, text)
    _at(document, keys[:-1])[keys[-1]] = _MARK
    marked = document.as_string().split("\n")
    place = next(number for number, line in enumerate(marked) if _MARK in line)
    new, lines = marked[place], text.split("\n")
    place = min(place, len(lines))
    while place and lines[place - 1].strip()[:1] in ("", "#"):
        place -= 1
    lines.insert(place, new)
    # A key of an inline table has no line of its own, and stays where tomlkit put it.
    with suppress(tomli.TOMLDecodeError):
        if tomli.loads("\n".join(lines)) == tomli.loads("\n".join(marked)):
            marked = lines
    return "\n".join(marked).replace(f'"{_MARK}"', value)


@dataclass(frozen=True)
class TomlArray:
    path: Path
    keys: Keys
    extra: str = ""

    def items(self, text: str) -> list[Item]:
        values = _at(tomli.loads(text), self.keys) or ()
        return [item for position, value in enumerate(values) for item in parsed(position, value)]

    def append(self, text: str, line: str) -> str:
        if _at(tomli.loads(text), self.keys) is None:
            text = _with_key(self.path, text, self.keys, "[\n]")
        return self._edited(text, lambda source: arrays.append(source, line))

    def replace(self, text: str, item: Item, line: str) -> str:
        return self._edited(text, lambda source: arrays.replace(source, item.position, line))

    def delete(self, text: str, item: Item) -> str:
        return self._edited(text, lambda source: arrays.delete(source, item.position))

    def _edited(self, text: str, edit: Callable[[str], str]) -> str:
        """tomlkit has no positions, so the array is found by where a mark in its place comes out."""
        document = _parse(self.path, text)
        source: str = _at(document, self.keys).as_string()
        _at(document, self.keys[:-1])[self.keys[-1]] = _MARK
        start = document.as_string().find(f'"{_MARK}"')
        if not text.startswith(source, start):
            raise _not_exact(self.path)
        return text[:start] + edit(source) + text[start + len(source) :]


@dataclass(frozen=True)
class PoetryTable:
    path: Path
    keys: Keys
    extra: str = ""

    def items(self, text: str) -> list[Item]:
        """An item's requirement has only the name and the extras. Its other keys stay in the table."""
        found = []
        for position, (name, value) in enumerate(_at(tomli.loads(text), self.keys).items()):
            table = value if isinstance(value, dict) else {"version": value if isinstance(value, str) else ""}
            for item in parsed(position, with_extras(name, table.get("extras", ()))):
                spelled = f"{item.text} {table.get('version', '')}".strip()
                found += [] if name == "python" else [Item(position, spelled, item.requirement)]
        return found

    def append(self, text: str, line: str) -> str:
        value = self._value(parse_requirement(line), None).as_string()
        return _with_key(self.path, text, (*self.keys, Requirement(line).name), value)

    def replace(self, text: str, item: Item, line: str) -> str:
        document, name = _parse(self.path, text), self._name(text, item)
        table = _at(document, self.keys)
        old = table[name]
        if isinstance(old, list):
            raise self._refusal(f"{name} has several constraints")
        if isinstance(old, dict):
            for key, value in self._settings(parse_requirement(line)).items():
                if old.get(key) != value:
                    old[key] = value
            for key in old.keys() & set(_PLACE_KEYS):
                del old[key]
        else:
            table[name] = self._value(parse_requirement(line), old)
        return document.as_string()

    def delete(self, text: str, item: Item) -> str:
        document = _parse(self.path, text)
        del _at(document, self.keys)[self._name(text, item)]
        # Poetry refuses an extra that names a package which its main table lacks.
        extras = _at(document, (*_POETRY, "extras")) if not self.extra else None
        for names in (extras or {}).values():
            for position in reversed(range(len(names))):
                if canonicalize_name(names[position]) == item.requirement.name:
                    del names[position]
        return document.as_string()

    def _name(self, text: str, item: Item) -> str:
        names: list[str] = list(_at(tomli.loads(text), self.keys))
        return names[item.position]

    def _settings(self, wanted: Requirement) -> dict[str, Any]:
        if wanted.url:
            raise self._refusal(f"{wanted.name} is given by its address")
        bounds = ",".join(sorted(map(str, wanted.specifier), reverse=True))
        settings = {
            "version": bounds or "*",
            "extras": sorted(wanted.extras),
            "markers": str(wanted.marker or "").replace('"', "'"),
        }
        return {key: value for key, value in settings.items() if value}

    def _value(self, wanted: Requirement, old: object) -> String | InlineTable:
        settings = self._settings(wanted)
        if len(settings) == 1:
            is_literal = isinstance(old, String) and old.as_string().startswith("'")
            return tomlkit.string(settings["version"], literal=is_literal)
        table = tomlkit.inline_table()
        table.update(settings)
        return table

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{reason}, which tpuenv doesn't write into Poetry's table in {self.path}.",
            "Use `poetry add`, or edit the file, and run `tpuenv lock`.",
        )


def of_target(path: Path, text: str) -> TomlArray:
    """A target's keys may be spelled in any case."""
    return TomlArray(
        path, (next((x for x in tomli.loads(text) if x.lower() == "requirements"), "requirements"),)
    )


def of_pyproject(path: Path, text: str) -> list[Editable]:
    """Lists its lists. Of two for the same extra, the first is the one that new lines go to."""
    data = tomli.loads(text)

    def names(*keys: str) -> list[str]:
        table = _at(data, keys)
        return list(table) if isinstance(table, dict) else []

    main = TomlArray(path, ("project", "dependencies"))
    standard = [main]
    for above in (("project", "optional-dependencies"), ("dependency-groups",)):
        standard += [TomlArray(path, (*above, name), canonicalize_name(name)) for name in names(*above)]
    standard.append(TomlArray(path, ("tool", "uv", "dev-dependencies"), "dev"))
    tables = [PoetryTable(path, (*_POETRY, "dependencies"))]
    for name in names(*_POETRY, "group"):
        tables.append(PoetryTable(path, (*_POETRY, "group", name, "dependencies"), canonicalize_name(name)))
    tables.append(PoetryTable(path, (*_POETRY, "dev-dependencies"), "dev"))

    filled = [one for one in standard if _at(data, one.keys)]
    empty = [one for one in standard if _at(data, one.keys) == []]
    # Poetry's table counts until the standard list has a line, so a first line there would hide the table.
    poetrys = [one for one in tables if isinstance(_at(data, one.keys), dict)]
    used = [one for one in poetrys if one.items(text)]
    found: list[Editable] = [*filled, *used, *empty, *(one for one in poetrys if one not in used)]
    can_start = "project" in data and "dependencies" not in (_at(data, ("project", "dynamic")) or ())
    return [*found, main] if can_start and main not in found else found
