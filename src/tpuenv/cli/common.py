"""What the commands share: their options, the types of those, and tables."""

import argparse
import datetime
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from tpuenv import api
from tpuenv.errors import InputError, TpuenvError

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction["Parser"]

Arguments = argparse.Namespace
LEVELS = ("simulated", "compiled", "hardware")
MAIN_PACKAGES = ("jax", "flax", "torch", "torch-xla")
MAX_NUMBER = 2_000_000
"""The system waits for 2**31 milliseconds at most, which is a little more than this many seconds."""
ENGINES = ("docker", "podman", "sandbox")


@dataclass
class Result:
    """What a command prints: `data` with --json, and otherwise `text`."""

    data: dict[str, Any]
    text: str = ""
    error: TpuenvError | None = None
    """A failure that still has something to show."""
    closing: str = ""
    """The last word, on standard error."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.", f"See `{self.prog} --help`.")


def command(
    commands: "Commands", name: str, handler: Callable[[Arguments], Result], summary: str, *examples: str
) -> Parser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="examples:\n" + "\n".join(f"  {line}" for line in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(handler=handler)
    return parser


def folder(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def place(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    # Unlike pathlib, these raise nothing for an unknown user or a loop of links. Using the path says so.
    return Path(os.path.realpath(os.path.expanduser(text)))


def output(text: str) -> Path:
    """Keeps links as they are, since /dev/stdout is one."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return Path("/dev/stdout" if text == "-" else os.path.expanduser(text)).absolute()


def date(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date like 2024-03-19") from None


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    if int(text) > MAX_NUMBER:
        raise argparse.ArgumentTypeError(f"{text} is over the limit of {MAX_NUMBER:,}")
    return int(text)


def takes_command(parser: Parser) -> None:
    """Makes what follows `--` the argument `command`, untouched."""
    parser.set_defaults(command=[])
    names = [str(action.metavar or action.dest).upper() for action in parser._get_positional_actions()]
    parser.usage = f"%(prog)s [options] {' '.join(names)} [-- COMMAND ...]"


def add_trust_options(parser: Parser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--key", help="require a signature by this cosign public key")
    either.add_argument("--identity", help="require a keyless signature by this identity")
    parser.add_argument("--issuer", metavar="URL", help="of the identity; default: GitHub Actions")


def add_image_options(
    parser: Parser, what: str = "a name from `tpuenv list`", optional: bool = False
) -> None:
    parser.add_argument("target", nargs="?" if optional else None, help=what)
    parser.add_argument("--no-tpu", action="store_true", help="use the variant without libtpu")
    parser.add_argument("--offline", action="store_true", help="use the cache alone")
    add_find_links(parser)


def add_find_links(parser: Parser) -> None:
    parser.add_argument(
        "--find-links",
        type=folder,
        action="append",
        default=[],
        metavar="DIR",
        help="look for files here first",
    )


def add_overwrite(parser: Parser) -> None:
    said = "replace files that tpuenv didn't write, or that were edited since"
    parser.add_argument("--overwrite", action="store_true", help=said)


def image_options(arguments: Arguments) -> dict[str, Any]:
    """Gives the options of `add_image_options` as the API takes them, with progress on standard error."""
    return {
        "no_tpu": arguments.no_tpu,
        "offline": arguments.offline,
        "find_links": arguments.find_links,
        "log": sys.stderr,
    }


def keywords(arguments: Arguments) -> dict[str, Any]:
    """Gives a command's options as its function takes them, with progress on standard error."""
    return fields(arguments, but=("handler", "json", "version")) | {"log": sys.stderr}


def fields(record: object, but: Collection[str] = ()) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in but}


def outcome(done: "api.Result", data: dict[str, Any], text: str) -> Result:
    """Gives the result of a command that makes an image or a prefix, and so may have taken `-no-tpu`."""
    return Result(data | {"warnings": done.warnings}, text, done.error, done.fallback)


def plain_data(value: object) -> Any:
    """Turns the records inside a result into lists and dicts."""
    # Importing msgspec at the top would slow `--help` down.
    import msgspec

    return msgspec.to_builtins(value)


def layer_data(layer: "api.Layer") -> dict[str, Any]:
    return {"name": layer.name, "digest": layer.digest, "size": layer.size, "packages": layer.packages}


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
