"""The options of the commands that write a target or its lock."""

import datetime
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from tpuenv._internal.options.declaring import AnyPath, Option, Paths, Texts
from tpuenv._internal.options.shared import FindLinks, InProject, Overwrite, WithCache

Day = datetime.date | str


@dataclass(frozen=True)
class NewOptions(InProject, WithCache):
    name: Annotated[str, Option("the new target's name")]
    parent: Annotated[str, Option("the target to extend", "--from", metavar="TARGET")]
    _: KW_ONLY
    requirements: Annotated[
        Paths,
        Option(
            "the project's folder, or its requirements, pyproject.toml, setup.py, lock file, "
            "environment.yml, Dockerfile or notebook",
            "-r",
            "--requirements",
            metavar="FILE",
        ),
    ] = ()
    extras: Annotated[Texts, Option("take this extra or dependency group", "--extra", metavar="EXTRA")] = ()
    freeze: Annotated[AnyPath | None, Option("the package list of a working machine", metavar="FILE")] = None
    nearest: Annotated[bool, Option("take the nearest thing in place of a line that can't work")] = False
    without: Annotated[Texts, Option("keep this package out, whoever asks for it", metavar="PACKAGE")] = ()
    from_index: Annotated[
        Texts, Option("take this package from the index, in place of its address", metavar="PACKAGE")
    ] = ()
    copy: Annotated[bool, Option("write the dependencies into the target, and follow no file")] = False
    python: Annotated[str, Option("default: the project's, or the one that suits it best", metavar="3.X")] = (
        ""
    )
    accelerator: Annotated[str, Option("default: the parent's", metavar="TYPE")] = ""
    as_of: Annotated[
        Day | None, Option("default: the parent's date, or a later one if a line needs it", metavar="DATE")
    ] = None
    system_packages: Annotated[
        Texts, Option("add this Debian package", "--system-package", metavar="NAME")
    ] = ()
    no_lock: Annotated[bool, Option("only write the target, with no network and no checks")] = False
    overwrite: Annotated[bool, Option("replace an earlier target's dependencies, and keep the rest")] = False


@dataclass(frozen=True)
class LockOptions(InProject, WithCache):
    targets: Annotated[Texts, Option("default: every target in ./images", metavar="TARGET")] = ()
    _: KW_ONLY
    check: Annotated[bool, Option("change nothing, and fail if a lock is stale; needs no network")] = False
    as_of: Annotated[Day | None, Option("choose nothing uploaded after this day", metavar="DATE")] = None
    upgrade_packages: Annotated[
        Texts, Option("let this pin move", "--upgrade-package", "-P", metavar="P")
    ] = ()
    upgrade: Annotated[bool, Option("let every pin move")] = False
    certify: Annotated[bool, Option("write only what certifies, holding back the pins that break it")] = False
    upgrade_os: Annotated[bool, Option("move the shared Debian pins to today's")] = False
    resolver: Annotated[Literal["uv", "pip-tools"], Option("uv is the faster")] = "uv"
    force: Annotated[bool, Option("write a lock that the compatibility rules refuse")] = False
    fetch_runtimes: Annotated[bool, Option("pin each libtpu that has no hash yet")] = False
    overwrite: Overwrite = False
    find_links: FindLinks = ()


@dataclass(frozen=True, kw_only=True)
class EditOptions(InProject, WithCache):
    """The flags that `add` and `remove` share."""

    file: Annotated[
        AnyPath | None,
        Option(
            "edit this file, which may be the target's own; default: the one that it reads", metavar="FILE"
        ),
    ] = None
    extra: Annotated[str, Option("edit this extra or dependency group", metavar="EXTRA")] = ""
    find_links: FindLinks = ()


@dataclass(frozen=True)
class AddOptions(EditOptions):
    target: Annotated[str, Option("a target in ./images")]
    requirements: Annotated[
        Texts, Option("as pip takes it, like flax>=0.8", nargs="+", metavar="REQUIREMENT")
    ]


@dataclass(frozen=True)
class RemoveOptions(EditOptions):
    target: Annotated[str, Option("a target in ./images")]
    packages: Annotated[Texts, Option("a package's name", nargs="+", metavar="PACKAGE")]
