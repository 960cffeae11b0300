"""The options that several commands have, and the functions that read a flag's text."""

import os
from argparse import ArgumentTypeError
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TextIO

from tpuenv._internal.options.declaring import AnyPath, Keyword, Option, Options, Paths, Texts
from tpuenv._internal.utils import ui


def existing_folder(text: str) -> Path:
    if not os.path.isdir(text):
        raise ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def resolved_path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("it is empty")
    # Unlike pathlib, these raise nothing for an unknown user or a loop of links. Using the path reports it.
    return Path(os.path.realpath(os.path.expanduser(text)))


def output_path(text: str) -> Path:
    """Keeps links as they are, since /dev/stdout is one."""
    if not text:
        raise ArgumentTypeError("it is empty")
    return Path("/dev/stdout" if text == "-" else os.path.expanduser(text)).absolute()


def size(text: str) -> int:
    if (count := ui.read_size(text)) is None:
        raise ArgumentTypeError(f"{text!r} is not a size like 20GB")
    return count


def days(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number of days")
    return int(text)


PassingLevel = Literal["simulated", "compiled", "hardware"]
Engine = Annotated[Literal["docker", "podman", "sandbox"] | None, Option("default: the first that works")]
Env = Annotated[
    Texts, Option("set a variable, or with no value pass yours on", "--env", "-e", metavar="NAME[=VALUE]")
]
FindLinks = Annotated[Paths, Option("look for files here first", type=existing_folder, metavar="DIR")]
Offline = Annotated[bool, Option("use the cache alone")]
Overwrite = Annotated[bool, Option("replace files that tpuenv didn't write, or that were edited since")]


@dataclass(frozen=True, kw_only=True)
class Logging(Options):
    log: Annotated[TextIO | None, Keyword("a stream for progress and warnings; default: print nothing")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class InProject(Logging):
    project: Annotated[
        AnyPath | None,
        Keyword("the folder that holds images/, where relative paths start; default: the current folder"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class WithCache(Logging):
    cache: Annotated[
        AnyPath | None, Keyword("the cache's folder; default: TPUENV_CACHE, or else the user's cache")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Building(InProject, WithCache):
    """The options of a command that makes an image or a prefix from a lock."""

    no_tpu: Annotated[bool, Option("use the variant without libtpu")] = False
    offline: Offline = False
    find_links: FindLinks = ()


@dataclass(frozen=True, kw_only=True)
class Signing(Options):
    key: Annotated[AnyPath | None, Option("sign with this cosign key", exclusive=True)] = None
    keyless: Annotated[bool, Option("sign with this CI job's Sigstore identity", exclusive=True)] = False


@dataclass(frozen=True, kw_only=True)
class Trusting(Options):
    key: Annotated[
        AnyPath | None, Option("require a signature by this cosign public key", exclusive=True)
    ] = None
    identity: Annotated[
        str | None, Option("require a keyless signature by this Sigstore identity", exclusive=True)
    ] = None
    issuer: Annotated[str | None, Option("of the identity; default: GitHub Actions", metavar="URL")] = None
