"""What the commands share: calling the API, and turning its results into JSON and tables."""

import argparse
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from tpuenv.errors import InputError, TpuenvError

if TYPE_CHECKING:
    from tpuenv import api

Arguments = argparse.Namespace
MAIN_PACKAGES = ("jax", "flax", "torch", "torch-xla")


@dataclass
class Result:
    """What a command prints: `data` with --json, and otherwise `text`."""

    data: dict[str, Any]
    text: str = ""
    error: TpuenvError | None = None
    """A failure that still has something to show."""
    closing: str = ""
    """A note that is printed last, on standard error."""
    is_error_shown: bool = True


class Parser(argparse.ArgumentParser):
    example = ""

    def error(self, message: str) -> NoReturn:
        hint = f"See `{self.prog} --help`."
        # A missing first argument is reported as a missing second one, which an example clears up.
        if self.example and "are required" in message:
            hint = f"Write it like `{self.example}`. {hint}"
        raise InputError(f"{message}.", hint)


def keywords(arguments: Arguments) -> dict[str, Any]:
    """Gives a command's options as its function takes them, with progress on standard error."""
    return fields(arguments, but=("handler", "json", "version")) | {"log": sys.stderr}


def pick(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def fields(record: object, but: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in but}


def outcome(done: "api.Result", data: dict[str, Any], text: str) -> Result:
    """Gives the result of a command that makes an image or a prefix, and so may have taken `-no-tpu`."""
    return Result(data | {"warnings": done.warnings}, text, done.error, done.fallback)


def layer_data(layer: "api.Layer") -> dict[str, Any]:
    return pick(layer, "name", "digest", "size", "packages")


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
