"""A list of what is installed on a machine, such as `pip freeze` prints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from tpuenv._internal.compat.families import is_cuda
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.logs import margins, pasted
from tpuenv._internal.logs.versions import MAX_PACKAGES, Certainty, Versions, is_entry
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.target import parse_requirement
from tpuenv._internal.requirements.declared import Dependencies, Line, public
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError

_MOST_NAMED = 10
# This is a padded row of a table, a row that ends with its version, an address or a range.
_ROW = re.compile(
    r"\w(?:  |\t| \|)[\s|]{0,200}\d|\w:? v?\d[\w.!+-]{0,100}\s{0,200}$| @ |#egg=|[<>~!]= ?\d|\w[<>]\d|\d=\w"
)


@dataclass(frozen=True)
class Listing:
    versions: dict[str, Version]
    """Each package's version, and Python's if the list says it."""
    inexact: dict[str, str]
    """The packages that have only an address or a range, with that text."""


def read(name: str) -> Listing:
    """`-` is standard input."""
    return of_parts(pasted.of_file(name), name)


def of_parts(parts: Iterable[str | Certificate], source: str) -> Listing:
    versions = Versions()
    counts: dict[int, int] = {}
    for part in parts:
        if isinstance(part, Certificate):
            versions.replace_with(part.predicate.versions)
        else:
            versions.read_all(list(pasted.new_lines(part, counts, _may_list)))
    if max(len(versions.seen), len(versions.inexact)) >= MAX_PACKAGES:
        raise InputError(f"{source} lists {MAX_PACKAGES:,} packages or more.", "Is it the right file?")
    found = versions.at_least(Certainty.ASKED)
    inexact = {name: ui.plain(public(text)) for name, text in versions.inexact.items() if name not in found}
    if not (found or inexact):
        raise InputError(f"{source} lists no package.", "Make it with `pip freeze`.")
    if twice := [
        f"{name} {old} and {found[name]}" for name, old in versions.replaced.items() if name in found
    ]:
        ui.warn(f"{source} lists two versions, of which the last is taken: {some(twice)}")
    return Listing(found, inexact)


def add(listed: Listing, path: Path, declared: Dependencies) -> None:
    """Takes a machine's list. libtpu and CUDA are left out, since `lock` derives them from the frameworks."""
    versions = dict(listed.versions)
    if listed.inexact:
        declared.notes.append(
            f"{path} gives no version of these, so they are left out: {some(listed.inexact)}."
        )
    python = versions.pop("python", None)
    declared.python = f"{python.major}.{python.minor}" if python else ""
    declared.is_listing = declared.is_complete = True
    declared.only_here = f"{path} lists what a machine had"
    if not versions:
        raise InputError(f"{path} lists no package.", "Make it with `pip freeze`.")
    declared.lines += [
        Line(str(path), f"{name}=={version}", parse_requirement(f"{name}=={version.public}"))
        for name, version in versions.items()
        if not (name in LIBTPUS or is_cuda(name))
    ]


def _may_list(line: str) -> bool:
    """Errs on the side of yes, since a line that is passed over could be the one that differs."""
    return is_entry(line) or bool(_ROW.search(line)) or len(margins.strip(line).split()) <= 4


def some(items: Iterable[str]) -> str:
    """Names the first few items, and counts the others."""
    listed = list(items)
    more = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
