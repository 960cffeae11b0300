"""Adding to a lock in use which tests the image lacks, and the project's settings for pytest."""

import configparser
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tpuenv._internal.context.project_files import as_text, is_output_folder
from tpuenv._internal.model.manifest import TESTS, Manifest
from tpuenv._internal.model.target import Target
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

MAX_NAMED = 100
_TEST_FILE = re.compile(r"(test_.*|.*_test)\.py")
_TEST = re.compile(rb"^\s*(async\s+)?def test", re.MULTILINE)
_NOT_THE_USERS = {"__pycache__", ".git", ".ipynb_checkpoints", "node_modules", "site-packages"}
_SETTINGS = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_PATTERNS = ("python_functions", "python_classes")


def added(lock: Manifest, target: Target, root: Path) -> Manifest:
    """Notes each test that is declared and not pinned, so that the smoke suite fails by its name."""
    pinned = [Path(pin.url) for pin in lock.files if pin.destination.startswith(f"{TESTS}/")]
    real = {os.path.realpath(root / path) for path in pinned}
    left_out: dict[str, str] = {}
    patterns: dict[str, tuple[str, ...]] = {}
    for entry in target.tests:
        if not any(path.is_relative_to(entry) for path in pinned):
            left_out[entry] = f"`tests` names {entry}, and no file of it is in the image."
        for path in _test_files(root / entry, target, root):
            if os.path.realpath(path) not in real and len(left_out) < MAX_NAMED:
                name = as_text(path.relative_to(root))
                left_out[name] = f"{name} has tests and is not in the image. `tpuenv lock` says why."
        for setting, names in _patterns(root, Path(entry)).items():
            patterns[setting] = tuple(dict.fromkeys([*patterns.get(setting, ()), *names]))
    left_out = lock.left_out | left_out
    return replace(lock, left_out=left_out, test_patterns=patterns, has_tests_at_top="." in target.tests)


def _test_files(folder: Path, target: Target, root: Path) -> Iterator[Path]:
    """Finds the files with tests, even those that an ignore rule or a link keeps out of the image."""
    # A link to a folder above itself leads to no more of these tests.
    seen = set(Path(os.path.realpath(folder)).parents)
    for top, folders, names in os.walk(folder, followlinks=True):
        real = Path(os.path.realpath(top))
        is_tools = real.name in _NOT_THE_USERS or "pyvenv.cfg" in names or "conda-meta" in folders
        if real in seen or is_tools or is_output_folder(real, target, root):
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(top, name) for name in sorted(names) if _has_tests(Path(top, name)))


def _has_tests(path: Path) -> bool:
    if _TEST_FILE.fullmatch(path.name):
        return True
    if path.suffix != ".py" or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        return bool(_TEST.search(stream.read(files.CHUNK)))


def _patterns(root: Path, entry: Path) -> dict[str, list[str]]:
    """Reads which names the project gives its tests, from the first file that pytest would take."""
    for folder in (entry, *entry.parents):
        for name in _SETTINGS:
            if (settings := _settings(root / folder / name)) is not None:
                values = {key: settings[key] for key in _PATTERNS if key in settings}
                return {
                    key: list(map(str, value)) if isinstance(value, list) else str(value).split()
                    for key, value in values.items()
                }
    return {}


def _settings(path: Path) -> dict[str, Any] | None:
    if not os.path.isfile(path):
        return None
    # A file that can't be read has no settings that the user's own runs of pytest could rely on.
    with suppress(InputError, configparser.Error, KeyError, AttributeError, TypeError, ValueError):
        if path.suffix == ".toml":
            data = files.read_toml(path, files.CHUNK)
            table = (data if path.name == "pytest.toml" else data["tool"])["pytest"]
            return dict(table.get("ini_options", table))
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(files.read_text(path, files.CHUNK))
        return dict(parser["tool:pytest" if path.suffix == ".cfg" else "pytest"])
    return None
