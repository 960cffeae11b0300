"""A project that setuptools builds from `setup.py` and `setup.cfg`. The script is only read here."""

import ast
import configparser
import re
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tpuenv._internal.requirements import conditions, requirements_file
from tpuenv._internal.requirements.projects.listed import Entry, Listed
from tpuenv._internal.requirements.projects.script_files import file_read
from tpuenv._internal.requirements.projects.script_values import MAX_ITEMS, Computed, Script, called
from tpuenv.errors import InputError

_COMPUTED = "The script computes this list. Write it as a plain list, or give a requirements file with -r."


def listed(folder: Path) -> Listed | None:
    script, settings = folder / "setup.py", folder / "setup.cfg"
    if not (script.is_file() or settings.is_file()):
        return None
    found = Listed(script if script.is_file() else settings)
    given = _of_settings(settings) if settings.is_file() else {}
    module = _parsed(script) if script.is_file() else ast.Module([], [])
    of_script = _arguments(module) if script.is_file() else {}
    # Arguments that can't be read may be these two, unless `setup.cfg` has the requirements.
    if "**" in of_script and "install_requires" not in given:
        given |= dict.fromkeys(("install_requires", "extras_require"), Computed(ast.Constant(None)))
    given |= of_script
    if given.get("pbr") and (folder / "requirements.txt").is_file():
        given.setdefault("install_requires", ["-r requirements.txt"])
    name, python = given.get("name"), given.get("python_requires")
    found.name = name if isinstance(name, str) else ""
    found.requires_python = python if isinstance(python, str) else ""

    found.dependencies = _entries("install_requires", given.get("install_requires"), module, folder, found)
    extras = given.get("extras_require") or {}
    found.has_hidden_extras = not isinstance(extras, dict)
    for key, value in () if found.has_hidden_extras else extras.items():
        # setuptools takes `extra:marker` as a key, and with no extra the lines are plain requirements.
        extra, _, marker = str(key).partition(":")
        lines = _entries(f"extras_require[{extra}]", value, module, folder, None)
        holder = found.extras.setdefault(canonicalize_name(extra), []) if extra else found.dependencies
        holder += [_marked(entry, marker) for entry in lines] if marker else lines
    return found


def _marked(entry: Entry, marker: str) -> Entry:
    if entry.fault or entry.text.startswith("-r "):
        return Entry(entry.text, fault=_COMPUTED)
    text, _, own = entry.text.partition(";")
    return Entry(conditions.marked(text.strip(), own.strip(), marker))


def _parsed(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(requirements_file.text_of(path))
    except (SyntaxError, MemoryError):
        raise InputError(f"{path} is not valid Python 3.", "Give the project's requirements file.") from None


def _arguments(module: ast.Module) -> dict[str, Any]:
    """Gives the arguments of `setup()`. Of several calls, only what they agree on is known."""
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call) and called(node) == "setup"]
    unknown = Computed(ast.Constant(None))
    if not 0 < len(calls) < 10:
        return {"**": unknown}
    first, *others = (Script(module, call).arguments() for call in calls)
    for other in others:
        first = {
            key: first[key] if first.get(key, unknown) == other.get(key) else unknown for key in first | other
        }
    return first


def _of_settings(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
    try:
        parser.read_string(requirements_file.text_of(path))
    except configparser.Error:
        raise InputError(
            f"{path} is not a valid setup.cfg.", "Give the project's requirements file."
        ) from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    options = sections.get("metadata", {}) | sections.get("options", {})
    found: dict[str, Any] = {key.replace("-", "_"): value for key, value in options.items()}
    if "install_requires" in found:
        found["install_requires"] = _setting(found["install_requires"])
    extras = sections.get("options.extras_require", {})
    return found | {"extras_require": {name: _setting(value) for name, value in extras.items()}}


def _setting(text: str) -> list[str]:
    """Splits a list of `setup.cfg`. On one line, a semicolon stands between requirements."""
    if text.strip().startswith("file:"):
        return [f"-r {name.strip()}" for name in text.strip().removeprefix("file:").split(",")]
    return text.splitlines() if "\n" in text else re.split(r";(?![^;]*['\"])", text)


def _items(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _entries(key: str, value: Any, module: ast.Module, folder: Path, noting: Listed | None) -> list[Entry]:
    if not isinstance(value, Computed):
        # setuptools takes a list in a list for its items.
        texts = list(islice((text for item in _items(value) for text in _items(item)), MAX_ITEMS + 1))
        if len(texts) > MAX_ITEMS or not all(isinstance(text, str) for text in texts):
            return [Entry(key, fault="This is no list of requirements. Write it as a plain list of texts.")]
        return [Entry(line) for text in texts for _, line in requirements_file.logical_lines(text)]
    if not (name := file_read(value.node, module, folder)):
        return [Entry(key, fault=_COMPUTED)]
    if noting:
        noting.notes.append(f"{noting.path} computes its requirements, so they are read from {name}.")
    return [Entry(f"-r {name}")]
