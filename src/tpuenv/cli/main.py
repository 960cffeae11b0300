"""The entry point: one place turns every result and every failure into output and an exit status."""

import argparse
import gc
import importlib
import json
import os
import signal
import sys
import threading
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TextIO

from tpuenv._internal.utils import ui
from tpuenv.cli.common import Arguments, Parser, Result
from tpuenv.errors import InputError, OutsideError, TpuenvError

# `--help` lists the commands in this order. Each has a module of its name, with OPTIONS, EXAMPLES and `run`.
_COMMANDS = {
    "list": "show the targets, with their main versions and levels",
    "new": "write and lock a target of your own, from a project's requirements",
    "add": "add requirements to the file that a target takes them from, and lock",
    "remove": "take packages out of a target's requirements, and lock",
    "lock": "resolve a target, and pin every file of its image",
    "build": "write a target's image from its lock",
    "certify": "build a target if needed, run its smoke suite, and store the certificate",
    "rehearse": "run your program on a virtual TPU, to see whether it starts, compiles and fits",
    "publish": "push a certified image as REPOSITORY:TARGET, with its certificates and SBOM",
    "verify": "check a published image's certificate",
    "run": "run a command in a certified image: here, on a slice, or on GKE",
    "install": "put a target's interpreter and wheels in a folder, with no container and no root",
    "export": "write a lock as pylock.toml, as a bundle that installs with no network, or as an SBOM",
    "doctor": "name the cause of a broken environment, and the fix",
    "compat": "show what goes with a release, or which releases have a name",
    "diff": "show what differs between two environments, the TPU stack first",
    "bisect": "find the smallest set of changes that breaks an environment",
    "status": "show where each target stands, and write badges and a page",
    "inspect": "show where an image's bytes go, and which targets share its layers",
    "cache": "show or prune the cache",
    "completion": "print the script that completes commands, options and targets",
}
_WITH_COMMAND = ("rehearse", "run", "bisect")


class Interrupted(TpuenvError):
    exit_status = 130
    kind = "interrupted"


class Bug(TpuenvError):
    kind = "bug"


def parser(wanted: Collection[str] = _COMMANDS) -> Parser:
    """Lists every command, but loads only the wanted ones, so that the program starts quickly."""
    root = Parser(
        prog="tpuenv",
        description="Locked, reproducible and certified environments for Google TPUs.",
        epilog="Exit status: 0 fine, 1 the thing examined is at fault, 2 bad usage or input, "
        "3 the network, the disk or an engine failed.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="store_true", help="print the version")
    root.add_argument("--json", action="store_true", help="print one JSON object")
    commands = root.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name in wanted:
            _load(name, command)
    return root


def _load(name: str, command: Parser) -> None:
    from tpuenv.cli import flags

    module = importlib.import_module(f"tpuenv.cli.{name}")
    command.add_argument("--json", action="store_true", help="print one JSON object")
    flags.add(command, module.OPTIONS)
    command.epilog = f"examples:{ui.indented(module.EXAMPLES)}"
    command.example = module.EXAMPLES[0]
    command.set_defaults(handler=module.run)


def _own_arguments(argv: Sequence[str]) -> list[str]:
    """Gives the arguments before `--`. What follows it is the user's own command."""
    return list(takewhile(lambda argument: argument != "--", argv))


def _dispatch(argv: Sequence[str]) -> Result:
    if "_ARGCOMPLETE" in os.environ:
        from tpuenv.cli import completion

        completion.answer(parser())
    own = _own_arguments(argv)
    command_name = next((argument for argument in own if not argument.startswith("-")), "")
    root = parser([command_name])
    if command_name in _WITH_COMMAND:
        arguments = root.parse_args(own)
        arguments.command = list(argv[len(own) + 1 :])
    else:
        arguments = root.parse_args(argv)
    arguments.json = "--json" in own
    if arguments.version:
        from importlib.metadata import version

        return Result({"version": version("tpuenv")}, f"tpuenv {version('tpuenv')}")
    if "handler" not in arguments:
        root.error("a command is needed")
    fills_stdout = _fills_standard_output(arguments)
    if fills_stdout and arguments.json:
        raise InputError("--json and the file can't both go to standard output.", "Drop one of them.")
    result: Result = arguments.handler(arguments)
    if fills_stdout:
        _print(result.text, sys.stderr)
        result.text = ""
    return result


def _fills_standard_output(arguments: Arguments) -> bool:
    """Says whether the command writes a file to standard output, where our own text would spoil it."""
    given = (getattr(arguments, name, None) for name in ("output", "report"))
    paths = [path for path in given if isinstance(path, Path)]
    if not paths:
        return False
    # Most commands never need this module, which takes a while to import.
    from tpuenv._internal.utils import user_files

    return any(user_files.descriptor(path) == 1 for path in paths)


def _outcome(argv: Sequence[str]) -> Result:
    """Runs the command. Whatever it raises becomes the result's error."""
    try:
        return _dispatch(argv)
    except TpuenvError as error:
        return Result({}, error=error)
    except KeyboardInterrupt:
        return Result({}, error=Interrupted("Interrupted.", "Run the command again to go on from here."))
    except Exception as error:
        if os.environ.get("TPUENV_TRACEBACK"):
            raise
        return Result({}, error=_unforeseen(error))


def _unforeseen(error: Exception) -> TpuenvError:
    if isinstance(error, UnicodeEncodeError):
        # The text around these characters isn't shown, since it may be a secret's value.
        characters = error.object[error.start : error.end][:20]
        return InputError(
            f"A path, an argument or a variable holds {characters!a}, which is not {error.encoding}.",
            "Use a UTF-8 locale, and names and values that are valid UTF-8.",
        )
    if isinstance(error, OSError):
        return OutsideError(
            f"{ui.brief(str(error))}.", "Check the path, and that the current folder still exists."
        )
    return Bug(
        f"tpuenv has a bug: {type(error).__name__}: {ui.brief(str(error))}",
        "Run the command again with TPUENV_TRACEBACK=1, and report what it prints.",
    )


def _as_json(value: object) -> object:
    """Turns the paths, dates and records inside a result into values that JSON has."""
    # Importing msgspec at the top would slow `--help` down.
    import msgspec

    return str(value) if isinstance(value, Path) else msgspec.to_builtins(value, enc_hook=os.fspath)


def _print(text: str, stream: TextIO | None) -> OSError | None:
    """Gives the error if the text can't be written. A closed stream takes nothing, and is no error."""
    if not (text and stream):
        return None
    try:
        print(ui.printable(text, stream), file=stream, flush=True)
    except OSError as error:
        # Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        # Imports and index pages make many objects that stay, which the usual threshold would keep walking.
        gc.set_threshold(50_000)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        for number in (signal.SIGHUP, signal.SIGQUIT):
            # A signal that is ignored, as nohup does to SIGHUP, stays ignored.
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
    result = _outcome(argv)
    failure = result.error
    if "--json" in _own_arguments(argv):
        data = {"ok": not failure, **result.data}
        if failure:
            data["error"] = {"kind": failure.kind, "message": failure.message, "hint": failure.hint}
        result.text = json.dumps(data, indent=2, default=_as_json)
    unwritten = _print(result.text, sys.stdout)
    # A broken pipe is no failure: the reader has left early, as `head` does.
    if unwritten and not (failure or isinstance(unwritten, BrokenPipeError)):
        failure = OutsideError(f"The output can't be written: {unwritten.strerror}.", "Check where it goes.")
    _print(ui.plain(result.closing), sys.stderr)
    if failure and (result.is_error_shown or failure is not result.error):
        _print(ui.plain(f"error: {failure.message}\n{failure.hint}".rstrip()), sys.stderr)
    return failure.exit_status if failure else 0
