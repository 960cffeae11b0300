"""What is kept of a report, however long: versions, the first line of each symptom, and missing names.

The known messages and their causes come from `data/symptoms/` and `data/signs.toml`.
"""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import IO, cast

import msgspec
import tomli
from packaging.utils import canonicalize_name

from tpuenv._internal.doctor import projects
from tpuenv._internal.doctor.fix import Fix
from tpuenv._internal.logs import pasted
from tpuenv._internal.logs.demands import Demands
from tpuenv._internal.logs.versions import Versions
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.utils import files, logins, places, ui

MAX_EVIDENCE = 240
MAX_NAMES = 20
_LOOK_BACK = 6000
_ERROR_LINE = re.compile(
    r"(?m)^(?! {4}|  File).{0,200}?(?:[Ee]rror|Exception|ERROR|[Ff]ailed|Non-OK|Warning: cloud).{0,600}"
)
_FRAME = re.compile(r"-packages/(\w{1,60})[/.]")
_TRACED = re.compile(r'-packages/(\w{1,60})[/.][^\s"]{0,200}(?:", line |:\d{1,6},? in | in )')
_FILE = re.compile(r'File "([^"\n]{1,400})", line |(Cell In\[|<ipython-input|-packages/\w{1,60}[/.])')
_MAX_FRAMES = 200
_MODULE, _NAME = r"(?P<module>[A-Za-z_][\w.]{0,150})", r"(?P<name>\w{1,100})"
_MISSING = [
    re.compile(pattern)
    for pattern in (
        rf"module '?{_MODULE}'? has no attribute '?{_NAME}",
        rf"cannot import name '{_NAME}' from (?:partially initialized module )?'{_MODULE}'",
        rf"No module named '?{_MODULE}",
        rf"Error: `?{_MODULE}\.{_NAME}`? (?:was|has been|is) (?:removed|deprecated)",
    )
]
_REQUESTS = [
    re.compile(
        rf"{start} `?(?P<name>\w[\w.-]{{0,80}})"
        rf"(?:\[[\w,]{{0,40}}\])?(?P<bounds>[<>=~!][\w.,<>=~!*+]{{1,80}})?"
    )
    for start in ("satisfies the requirement", "No matching distribution found for", "there is no version of")
]
_MACHINE = {
    "accelerator": re.compile(r"[vV](?<![\w.][vV])(?:[2-4]|5e|5p|5litepod|6e)-\d{1,4}\b|tpu7x-\d{1,4}"),
    "chip": re.compile(
        r"TPU ?[vV](?:[2-4]|5e|5p|5 lite|6e|6 lite)\b|v(?<![\w.]v)(?:5e|5p|6e)\b|(?:tpu|TPU)7x"
    ),
    "glibc": re.compile(r"glibc[ -]?2\.\d\d\b|Ubuntu[ -](?:16|18)\.04|CentOS(?: Linux)?(?: release)? 7"),
    "runtime": re.compile(
        r"tpu-(?:vm-(?:v4-)?(?:base|pt-[\d.]+|tf-[\d.]+)|ubuntu2[02]04-base)|v2-alpha[\w-]{0,20}"
    ),
}


class Template(Fix, frozen=True, kw_only=True):
    """A fix as the tables have it."""

    use: str = ""
    """It starts from the fixes of this recipe."""
    when: str = ""
    """It counts only where this fact holds."""


class Cause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    score: int
    cause: str
    fixes: tuple[Template, ...]
    check: str = ""
    packages: tuple[str, ...] = ()
    given: dict[str, int] = msgspec.field(name="if", default_factory=dict)
    last_resort: bool = False
    """It counts only when nothing else explains the failure."""
    in_program: bool = False
    """The fault is the program's own and not the environment's, so it is a warning whatever its score."""


class Symptom(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    match: tuple[str, ...] = ()
    causes: tuple[Cause, ...] = ()
    shows: tuple[str, ...] = ()
    """The packages that the message can only have come from."""
    harmless: str = ""
    vague: bool = False
    """It is tried last, and on error lines alone."""


@cache
def symptoms() -> dict[str, Symptom]:
    """Gives every symptom by name. A sign, from `signs.toml`, is a symptom with no cause."""
    signs = tomli.loads((places.DATA / "signs.toml").read_text(encoding="utf-8"))
    found = {name: Symptom(tuple(patterns)) for name, patterns in signs.items()}
    for path in sorted(places.DATA.glob("symptoms/*.toml")):
        found |= msgspec.convert(tomli.loads(path.read_text(encoding="utf-8")), dict[str, Symptom])
    return found


@cache
def patterns(name: str) -> list[re.Pattern[str]]:
    symptom = symptoms()[name]
    return [re.compile(pattern, re.IGNORECASE if symptom.vague else 0) for pattern in symptom.match]


def _search(name: str, text: str) -> re.Match[str] | None:
    return next((found for pattern in patterns(name) if (found := pattern.search(text))), None)


@dataclass(frozen=True)
class Hit:
    """The first line in which a symptom showed."""

    line: str
    groups: dict[str, str] = field(default_factory=dict)
    frames: tuple[str, ...] = ()
    """The packages that the traceback before it went through, innermost last."""
    is_in_own_code: bool = False
    """The missing name was asked for by a file of the user's, and by no installed package."""


def _hit(found: re.Match[str]) -> Hit:
    text, start = found.string, found.start()
    earliest = max(0, start - MAX_EVIDENCE // 2)
    line_start = max(earliest, text.rfind("\n", earliest, start) + 1)
    line = text[line_start : line_start + MAX_EVIDENCE].partition("\n")[0]
    before = text[max(0, start - _LOOK_BACK) : start].rpartition("Traceback (most recent")[2]
    groups = {name: value for name, value in found.groupdict().items() if value}
    is_own = "module" in groups and _is_in_own_code(before, groups["module"])
    return Hit(ui.plain(logins.redact(line.strip())), groups, tuple(_FRAME.findall(before)), is_own)


def _is_in_own_code(traceback: str, module: str) -> bool:
    """Looks at the innermost frame that is neither the module's own nor Python's."""
    provider = f"-packages/{module.partition('.')[0]}"
    for path in map("".join, reversed(_FILE.findall(traceback))):
        if "-packages/" in path:
            if f"{provider}/" not in path and f"{provider}." not in path:
                return False
        elif "<frozen" not in path and "/lib/python" not in path:
            return True
    return False


@dataclass
class Report:
    versions: Versions = field(default_factory=Versions)
    hits: dict[str, Hit] = field(default_factory=dict)
    missing: dict[tuple[str, str], Hit] = field(default_factory=dict)
    """The names that were not found, by module and name. For a missing module the name is empty."""
    requests: dict[str, Hit] = field(default_factory=dict)
    """What an installer couldn't find."""
    demands: Demands = field(default_factory=Demands)
    mentioned: set[str] = field(default_factory=set)
    machine: dict[str, str] = field(default_factory=dict)
    own_runtime: bool = False
    """torch_xla is known to have a libtpu in its own folder."""
    _shapes: dict[int, int] = field(default_factory=dict)
    _tail: str = ""
    frames: list[str] = field(default_factory=list)
    """The packages that the last tracebacks went through, innermost last."""

    @property
    def is_empty(self) -> bool:
        return not (self._shapes or self.versions.seen)

    def set_environment(self, versions: Mapping[str, str], accelerator: str) -> None:
        """Replaces what the text said with the known contents of one of our images."""
        self.versions.replace_with(versions)
        self.own_runtime = "jax" in versions
        self.machine["accelerator"] = accelerator

    def read(self, text: str) -> None:
        """Takes whole lines, in pieces of any size."""
        lines = list(pasted.new_lines(text, self._shapes))
        self.versions.read_all(lines)
        if lines:
            text = "\n".join([*lines, ""])
            self.demands.read(text)
            self.mentioned |= projects.mentioned(text)
            text = f"{self._tail}\n{text}"
            self._tail = text[-_LOOK_BACK:].partition("\n")[2]
            self._scan(text)

    def read_file(self, name: str) -> None:
        """`-` is standard input."""
        self._read_parts(pasted.of_file(name))

    def read_stream(self, stream: IO[str] | IO[bytes], source: str) -> None:
        """A stream of bytes is decoded as a file is."""
        with ExitStack() as stack:
            if isinstance(stream.read(0), bytes):
                stream = stack.enter_context(files.decoded(cast(IO[bytes], stream), errors="replace"))
            try:
                self._read_parts(pasted.of_stream(cast(IO[str], stream), source))
            except UnicodeError:
                raise files.not_text(source) from None

    def _read_parts(self, parts: Iterable[str | Certificate]) -> None:
        for part in parts:
            if isinstance(part, Certificate):
                self.read_certificate(part)
            else:
                self.read(part)

    def read_certificate(self, found: Certificate) -> None:
        for check in found.predicate.checks:
            if check.broke:
                details = [str(check.evidence.get(key, "")) for key in ("output", "stack", "traceback")]
                self.read("\n".join([*details, f"Error: {check.message}"]))
        self.set_environment(found.predicate.versions, found.predicate.accelerator)

    def _scan(self, whole: str) -> None:
        text, table = whole, symptoms()
        for name in (name for name in table if table[name].harmless):
            for pattern in patterns(name):
                if found := pattern.search(text):
                    self.hits.setdefault(name, _hit(found))
                    text = pattern.sub("", text)
        self.frames = [*self.frames, *_TRACED.findall(text)][-_MAX_FRAMES:]
        errors = "\n".join(deque(_ERROR_LINE.findall(text), maxlen=MAX_NAMES))
        for name in table.keys() - self.hits.keys():
            if table[name].vague:
                scope = errors
            elif table[name].causes or name == "failed":
                scope = text
            else:
                # Harmless lines are searched for signs too, since they show what kind of machine it is.
                scope = whole
            if found := _search(name, scope):
                self.hits[name] = _hit(found)
        self._note_missing(text)
        for found in (found for pattern in _REQUESTS for found in pattern.finditer(text)):
            name = canonicalize_name(found["name"])
            if name not in self.requests and len(self.requests) < MAX_NAMES:
                self.requests[name] = _hit(found)
        for fact in _MACHINE.keys() - self.machine.keys():
            if found := _MACHINE[fact].search(text):
                self.machine[fact] = found[0]

    def _note_missing(self, text: str) -> None:
        # A library may log an error before it raises it, and only the traceback says who asked for the name.
        for scope in (text[max(0, text.find("Traceback (most recent")) :], text):
            for found in (found for pattern in _MISSING for found in pattern.finditer(scope)):
                key = found["module"].rstrip("."), found.groupdict().get("name", "")
                if key not in self.missing and len(self.missing) < MAX_NAMES:
                    self.missing[key] = _hit(found)
