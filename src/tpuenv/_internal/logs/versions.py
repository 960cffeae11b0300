"""The versions in whatever people paste: freezes, tables, install lines, environment reports and prose."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.logs import margins

MAX_PACKAGES = 20_000
_NAME = r"[A-Za-z][\w.-]{0,80}"
_NUMBER = r"\d{1,9}(?:\.\d{1,9}){1,4}(?:[._-]?(?:a|b|rc|post|dev)\d{1,14}){0,3}(?:\+[a-zA-Z0-9][\w.]{0,60})?"
_ANY_NUMBER = rf"(?:{_NUMBER}|\d{{1,9}})"
_START = r"(?<![\w./-])"
_KNOWN = (
    r"jaxlib|jax|libtpu[-_]nightly|libtpu|(?:py)?torch[-_/ ]?xla|torchvision|torchaudio|(?:py)?torch"
    r"|flax|optax|numpy|scipy|orbax[-_]checkpoint|tensorstore|tensorflow(?:[-_](?:cpu|tpu))?|transformers|python"
)
_ALIASES = {
    "pytorch": "torch",
    "pytorch-xla": "torch-xla",
    "torchxla": "torch-xla",
    "pytorchxla": "torch-xla",
}

_HAS_NUMBER = re.compile(r"\d\.\d|[=<>]= ?\d|[<>]\d|===|install |[ :]\d+\s*$| @ |#egg=|Version")
_ON_TOPIC = re.compile("ax|torch|tpu|py|tensor|transformers")
"""A line without these can't match `_PHRASE`, and this is much quicker to find out."""
_MARGIN = re.compile(r"^(?:[\s|>*•·`+-]|\[(?:pip3?|conda)\]){1,40}")
_PIN = re.compile(rf"{_START}({_NAME})(?:\[[\w, -]{{0,80}}\])? ?(===?|~=|=) ?({_ANY_NUMBER})(\.\*)?(?![\w-])")
_ROW = re.compile(rf"({_NAME})(?::\s+|\s*\|\s*|\s+)v?({_ANY_NUMBER})(?:[\s|]+[\w./+-]+){{0,2}}[\s|`]*")
_WHEEL = re.compile(rf"(?<![\w.-])([A-Za-z]\w{{0,80}})-({_NUMBER})-(?:cp|py)\d[\w.-]{{0,160}}\.whl")
_DASHED = re.compile(rf"({_NAME})-({_ANY_NUMBER})")
_SATISFIED = re.compile(rf"satisfied: ({_NAME}).{{0,600}}\(({_NUMBER})\)$")
_PHRASE = re.compile(
    rf"{_START}({_KNOWN})((?: ?(?:&|and|/) ?jaxlib)?)(?:\.__version__| is)?(?: version)?"
    rf"(?: ?\([^)\n]{{0,40}}\)| ?\[[^\]\n]{{0,40}}\])?[ \t*`'\"]{{0,30}}(?::|->|=|is)?"
    rf"[ \t*`'\"]{{0,30}}v?({_NUMBER})(?!\+|\.?\w)",
    re.IGNORECASE,
)
_NOT_INSTALLED = re.compile(
    r"\b(?:in|of|since|before|after|from|than|until|to|for|requires?|needs?|e\.g\.)[ `]*$", re.I
)
_PASSING = re.compile(
    r"Collecting|Downloading|Using cached|Uninstall|uninstall|Found existing|Ignored the|from versions"
    r"|No matching|depends on|user requested|Cannot install|Because |^#"
)
_INSTALL = re.compile(r"\b(?:pip3?|uv|conda|mamba|poetry) (?:-\S+ )?(?:install|add)\b")
_PYTHON_PATH = re.compile(r"/python(3\.\d{1,2})/")
# A freeze and a table may hold any name and any version that pip allows, like `3to2==1!2.0`.
_PROJECT = r"([A-Za-z0-9][\w.-]{0,120})(?:\[[\w, -]{0,80}\])?"
_AFTER = r"(?:\s*;.*|\s+#.*|\s+--hash.*|\s*\\)?"
_FROZEN = re.compile(rf"{_PROJECT} ?===? ?([\w.!+-]{{1,100}}){_AFTER}")
_TABLE_HEAD = re.compile(r"(?i)#? ?(?:Package|Name)[\s|]+Version\b")
_TABLE_ROW = re.compile(rf"{_PROJECT}[\s|]+(\d[\w.!+-]{{0,100}})(?:[\s|]+(?:[/~]|[A-Z]:\\).*|[\s|]*)")
_INEXACT = re.compile(rf"{_PROJECT} ?(@ \w[\w+]*:\S+|[<>~!=]=? ?\d[\w.,<>~!=* ]{{0,100}}?){_AFTER}")
_EDITABLE = re.compile(r"e (\S+)#egg=([\w.-]{1,120})(&\S*)?")
_MEASURE = re.compile(
    r"(?i)(?:\w+[_.-])?(?:steps?|epochs?|iter(?:ation)?|batch|loss|acc(?:uracy)?|lr|time|elapsed|throughput"
    r"|worker|rank|host|process|pid|page|total|version)"
)
"""Outside a table, `step 100` and `loss: 0.5` are a log's numbers, and no packages."""
_ENTRY = re.compile(
    rf"(?i)(?<![\w.-])[\w.-]{{1,120}}==\d|\b(?:Name|Version): |Successfully installed"
    rf"|\b(?:{_KNOWN})[ :|]+\d+\.\d"
)


def is_entry(line: str) -> bool:
    """Says whether the line looks like one of a list of packages."""
    return bool(_ENTRY.search(line[:1000]))


class Certainty(IntEnum):
    """How sure it is that a version was installed: only mentioned, asked of an installer, or listed."""

    MENTIONED = 0
    ASKED = 1
    LISTED = 2


@dataclass(frozen=True)
class Seen:
    version: Version
    certainty: Certainty


@dataclass
class Versions:
    """The version of each package, and of Python. The most certain mention wins, and on a tie the last."""

    seen: dict[str, Seen] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    """The packages that an install command names, with or without a version."""
    _shown: str = ""
    _continued: bool = False
    inexact: dict[str, str] = field(default_factory=dict)
    """What a list gives in place of a version: an address or a range."""
    replaced: dict[str, Version] = field(default_factory=dict)
    """The earlier version of each package that was listed with two."""
    _in_table: bool = False
    _margins: margins.Learner = field(default_factory=margins.Learner)

    def get(self, package: str) -> Version | None:
        return self.seen[package].version if package in self.seen else None

    def at_least(self, certainty: Certainty) -> dict[str, Version]:
        return {name: seen.version for name, seen in self.seen.items() if seen.certainty >= certainty}

    def add(self, spelled: str, number: str, certainty: Certainty) -> None:
        name = _package(spelled)
        try:
            seen = Seen(Version(number.rstrip("._")), certainty)
        except ValueError:
            if certainty == Certainty.LISTED:
                self._add_inexact(name, number)
            return
        earlier = self.seen.get(name, seen)
        if (len(self.seen) < MAX_PACKAGES or name in self.seen) and certainty >= earlier.certainty:
            if earlier.certainty == Certainty.LISTED and earlier.version != seen.version:
                self.replaced[name] = earlier.version
            self.seen[name] = seen

    def _add_inexact(self, spelled: str, text: str) -> None:
        if len(self.inexact) < MAX_PACKAGES:
            self.inexact[_package(spelled)] = text

    def replace_with(self, installed: Mapping[str, str]) -> None:
        """Replaces all that was seen so far with a list that is known to be complete."""
        self.seen.clear()
        for name, number in installed.items():
            self.add(name, number, Certainty.LISTED)

    def read_all(self, lines: Sequence[str]) -> None:
        """Reads lines that may stand behind timestamps, workers' names or a logger's fields."""
        for line in self._margins.strip_all(lines):
            self.read(line)

    def read(self, line: str) -> None:
        if line.startswith("Name: "):  # pip show
            self._shown = line.removeprefix("Name: ")[:80].strip()
        elif line.startswith("Version: ") and self._shown:
            self.add(self._shown, line.removeprefix("Version: ")[:80].strip(), Certainty.LISTED)
            self._shown = ""
        elif self._continued or _HAS_NUMBER.search(line):
            for found in self._in(_MARGIN.sub("", line).rstrip()):
                self.add(*found)
        elif self._in_table and line.strip(" \t|:=-"):
            self._in_table = False

    def _in(self, line: str) -> Iterator[tuple[str, str, Certainty]]:
        if path := _PYTHON_PATH.search(line):
            yield "python", path[1], Certainty.ASKED
        installing = self._continued or bool(_INSTALL.search(line))
        self._continued = installing and line.endswith("\\")
        if not installing and (listed := self._listed(line)):
            yield listed[1], listed[2], Certainty.LISTED
            return
        if _PASSING.search(line):
            return
        if line.startswith("Successfully installed "):
            dashed = filter(None, map(_DASHED.fullmatch, line.split()))
            yield from ((found[1], found[2], Certainty.LISTED) for found in dashed)
        elif line.startswith("Requirement already"):
            if satisfied := _SATISFIED.search(line):
                yield satisfied[1], satisfied[2], Certainty.LISTED
        elif len(line) < 400 and (row := _ROW.fullmatch(line)):
            if not _MEASURE.fullmatch(row[1]):
                yield row[1], row[2], Certainty.LISTED
        else:
            if installing and len(self.named) < MAX_PACKAGES:
                self.named |= set(map(canonicalize_name, re.findall(rf"{_START}{_NAME}", line)))
            yield from _scattered(line.partition(" #")[0], installing)

    def _listed(self, line: str) -> re.Match[str] | None:
        """Matches a whole line of a freeze or of a table, and notes one that gives no version."""
        if len(line) > 2000:
            return None
        row = _TABLE_ROW.fullmatch(line) if self._in_table else None
        self._in_table = bool(row or _TABLE_HEAD.match(line))
        if found := row or _FROZEN.fullmatch(line):
            return found
        if editable := _EDITABLE.fullmatch(line):
            self._add_inexact(editable[2], f"@ {editable[1]}")
        elif (inexact := _INEXACT.fullmatch(line)) and not re.match(r"= ?\d", inexact[2]):
            self._add_inexact(inexact[1], inexact[2])
        return None


def _package(spelled: str) -> str:
    name: str = canonicalize_name(re.sub(r"[ /]", "-", spelled))
    return _ALIASES.get(name, name)


def _scattered(line: str, installing: bool) -> Iterator[tuple[str, str, Certainty]]:
    """Finds versions anywhere in a line that is no row of a table."""
    if installing:
        certainty = Certainty.ASKED
    elif _PIN.match(line) or " @ " in line:
        certainty = Certainty.LISTED
    else:
        certainty = Certainty.MENTIONED
    if "=" in line:
        yield from _pins(line, certainty)
    if ".whl" in line:
        yield from ((found[1], found[2], certainty) for found in _WHEEL.finditer(unquote(line)))
    if not installing and _ON_TOPIC.search(line.lower()):
        yield from _phrases(line)


def _text_before(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - 12) : found.start()]


def _pins(line: str, certainty: Certainty) -> Iterator[tuple[str, str, Certainty]]:
    for found in _PIN.finditer(line):
        name, sign, number, wildcard = found.groups()
        # A single `=` is a conda pin if a build follows it, and otherwise a log's `loss=0.5`.
        is_pin = sign != "=" or line.startswith("=", found.end()) or name == "python"
        if is_pin and not _NOT_INSTALLED.search(_text_before(found)):
            is_range = sign == "~=" or wildcard
            yield name, number, Certainty.MENTIONED if is_range else certainty


def _phrases(line: str) -> Iterator[tuple[str, str, Certainty]]:
    """Finds what people write, like `jax version: 0.4.23` or `jax and jaxlib 0.4.23`."""
    starts_with_one = bool(_PHRASE.match(line))
    for found in _PHRASE.finditer(line):
        name, and_jaxlib, number = found.groups()
        before, after = _text_before(found), line[found.end() : found.end() + 80]
        if _NOT_INSTALLED.search(before):
            continue
        is_prose = len(after.split()) > 4 and name.lower() != "python"
        is_sure = (starts_with_one and not is_prose) or before.endswith("you have ")
        certainty = Certainty.LISTED if is_sure else Certainty.MENTIONED
        yield name, number, certainty
        if and_jaxlib:
            yield "jaxlib", number, certainty
