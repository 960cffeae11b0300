"""The options of the commands that examine environments, certificates or the cache."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, BinaryIO, TextIO

from tpuenv._internal.options.declaring import (
    AnyPath,
    Command,
    Keyword,
    Option,
    Options,
    Paths,
    Seconds,
    Texts,
)
from tpuenv._internal.options.shared import InProject, Overwrite, WithCache, days, size

_SIDE = "a target, a lock, an installed environment or a list of packages"


@dataclass(frozen=True)
class DoctorOptions(InProject, WithCache):
    files: Annotated[
        Paths, Option("package lists, logs, notebooks or reports; default: this machine", metavar="FILE")
    ] = ()
    _: KW_ONLY
    stream: Annotated[
        TextIO | BinaryIO | None, Keyword("more such text or bytes; an empty stream counts as none")
    ] = None
    python: Annotated[
        AnyPath | None,
        Option("the interpreter or environment to examine, as well as any files", metavar="PATH"),
    ] = None
    try_fix: Annotated[bool, Option("see if the first fix works, and change nothing", "--try")] = False
    deadline: Annotated[int, Seconds("for each import")] = 120


@dataclass(frozen=True)
class CompatOptions(Options):
    query: Annotated[str, Option("a package with or without its version, or a dotted name", nargs="+")]


@dataclass(frozen=True)
class DiffOptions(InProject):
    a: Annotated[AnyPath, Option(_SIDE)]
    b: Annotated[AnyPath, Option("another")]


@dataclass(frozen=True)
class BisectOptions(InProject, WithCache):
    good: Annotated[AnyPath, Option(f"what works: {_SIDE}; or a date")]
    bad: Annotated[AnyPath, Option("another, which fails")]
    command: Annotated[
        Command, Option("the test, run in the project's folder; default: the smoke suite")
    ] = ()
    _: KW_ONLY
    target: Annotated[str | None, Option("for dates: whose requirements; default: your only target")] = None
    requirements: Annotated[Texts, Option("for dates: resolve this", "--with", metavar="REQUIREMENT")] = ()
    python: Annotated[str | None, Option("where the sides don't say; default: 3.12", metavar="3.X")] = None
    timeout: Annotated[int | None, Seconds("a longer run has failed; default: 600")] = None
    restart: Annotated[bool, Option("forget the trials of an interrupted run")] = False


@dataclass(frozen=True)
class StatusOptions(InProject):
    certificates: Annotated[
        Paths, Option("certificates, or their folders; default: those stored here", metavar="PATH")
    ] = ()
    _: KW_ONLY
    output: Annotated[
        AnyPath | None, Option("write index.html, badges/ and certificates/ there", metavar="DIR")
    ] = None
    repository: Annotated[str | None, Option("where the images are published, for the page's commands")] = (
        None
    )
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class PruneOptions(WithCache):
    # The flag defaults to None, so that `tpuenv cache show` can tell that it was given, and refuse it.
    older_than: Annotated[
        float, Option("prune what is unused this long", type=days, default=None, metavar="DAYS")
    ] = 30
    max_size: Annotated[
        float | None,
        Option(
            "then prune the least recently used until the rest fits; bytes in the API",
            type=size,
            metavar="SIZE",
        ),
    ] = None
    areas: Annotated[Texts, Option("also empty this area", "--area", metavar="AREA")] = ()
