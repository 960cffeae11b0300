"""Start a probe in a process of its own and collect what it left."""

from __future__ import annotations

import json
import signal
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model.report import Evidence, NotPassed
from . import environment, process
from .forkserver import ForkServers, NoServer

# The suite's parent folder ends up last on the path: spawned workers need it, and it must shadow nothing.
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); from smoke.probes import main; "
    "sys.path.append(sys.path.pop(0)); main(sys.argv[2])"
)


@dataclass(frozen=True)
class Outcome:
    exit: process.Exit
    deadline: float
    #: Everything the probe noted, however far it came.
    notes: Evidence
    stack: str

    def failure(self) -> NotPassed | None:
        """Says why the probe did not run to a clean end, if it didn't."""
        doing = self.notes.get("doing", "starting Python")
        output, status = self.exit.output, self.exit.status
        if self.exit.overran:
            message = f"Still {doing} after {self.deadline:g} s."
            return NotPassed(message, "hung", deadline=self.deadline, stack=self.stack, output=output)
        if "error" in self.notes:
            message = f"Failed while {doing}: {_one_line(self.notes['error'])}"
            return NotPassed(message, traceback=self.notes["traceback"], output=output)
        if status < 0:
            name = _signal_name(-status)
            message = f"Killed by {name} while {doing}."
            return NotPassed(message, "crashed", signal=name, stack=self.stack, output=output)
        if status or "result" not in self.notes:
            message = f"The process ended with status {status} while {doing}."
            return NotPassed(message, "crashed", exit_status=status, output=output)
        return None


@dataclass(frozen=True)
class Sharing:
    """Probes that name the same framework share one import of it, so they must have the same variables."""

    servers: ForkServers
    framework: str
    #: Whether this probe imports the framework for the others.
    serves: bool


def run(
    probe: str,
    arguments: Mapping[str, Any],
    env: Mapping[str, str],
    deadline: float,
    compile_deadline: float | None,
    state: process.RunState,
    sharing: Sharing,
) -> Outcome:
    """Runs a probe. `compile_deadline` takes over while the probe notes that it is compiling."""
    with tempfile.TemporaryDirectory(prefix="tpuenv-smoke-") as name, ExitStack() as until_it_ends:
        folder = Path(name)
        own_env = environment.for_any_user(env, folder)

        def request(**more: object) -> None:
            (folder / "request.json").write_text(json.dumps({"probe": probe, "arguments": arguments, **more}))

        def start(output: int) -> process.Child:
            if sharing.serves:
                descriptor = until_it_ends.enter_context(sharing.servers.starting(sharing.framework))
                request(forkserver=descriptor)
                return process.Fresh(_command(folder), own_env, folder, output, [descriptor])
            # A user with no home got the server's folder as one, and that has been deleted.
            request(home=own_env["HOME"])
            with suppress(NoServer):
                return sharing.servers.fork(sharing.framework, folder, output)
            return process.Fresh(_command(folder), own_env, folder, output)

        def notes() -> Evidence:
            found: Evidence = json.loads(_read(folder / "notes.json") or "{}")
            return found

        last_seen: Evidence = {}

        def while_compiling() -> float | None:
            last_seen.update(notes())
            return compile_deadline if last_seen.get("compiling") else None

        ended = process.watch(start, deadline, state, while_compiling if compile_deadline else None)
        stack = _read(folder / "stack.txt")[-process.OUTPUT_LIMIT :]
        # A probe that overran may have gone on to its next step before it was stopped.
        found = {**notes(), **last_seen} if ended.overran else notes()
        last_deadline = compile_deadline if compile_deadline and found.get("compiling") else deadline
        return Outcome(ended, last_deadline, found, stack)


def _command(folder: Path) -> list[str]:
    # A probe must find the packages that this interpreter would.
    command = [sys.executable, "-u"]
    if sys.flags.no_user_site:
        command.append("-s")
    if sys.flags.ignore_environment:
        command.append("-E")
    return [*command, "-c", _START, str(Path(__file__).parents[2]), str(folder)]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 400 else line[:400] + "..."


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
