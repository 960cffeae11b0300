"""Following both ways out of a test that can't be decided, for the shell and for a notebook's Python."""

from collections.abc import Callable
from typing import Literal

from tpuenv._internal.requirements.commands.state import State, Status, TooLong
from tpuenv._internal.requirements.commands.steps import Change, Test

MAX_COMMANDS = 20_000
Kind = Literal["exit", "return", "break", "continue"]
Branch = Callable[[], Status]


class Jump(Exception):
    def __init__(self, kind: Kind, status: Status, origin: str) -> None:
        self.kind, self.status, self.origin = kind, status, origin


class Flow:
    def __init__(self, state: State) -> None:
        self.state = state
        self._commands = 0
        self._left_early: list[tuple[Jump, State, Test]] = []
        """The branches that jumped while their other branch went on. Each rejoins where its jump lands."""

    def count(self) -> None:
        self._commands += 1
        if self._commands > MAX_COMMANDS:
            raise TooLong

    def choose(self, status: Status, test: Test, then: Branch, otherwise: Branch) -> Status:
        if status in (Status.OK, Status.FAILED):
            return then() if status is Status.OK else otherwise()
        start = self.state.copy()
        ends: list[tuple[Status | Jump, State]] = []
        for branch in (then, otherwise):
            self.state.become(start.copy())
            try:
                ends.append((branch(), self.state.copy()))
            except Jump as jump:
                ends.append((jump, self.state.copy()))
        # A run that stops with an error gives no environment, so the other branch is the one that counts.
        ends = [end for end in ends if not _gives_up(*end, start, status)] or ends[:1]
        (result, going_on), *others = sorted(ends, key=lambda end: isinstance(end[0], Jump))
        self.state.become(going_on)
        for other, state in others:
            if isinstance(other, Jump):
                self._left_early.append((other, state, test))
            else:
                self.state.become(self.state.merged(state, test))
                result = result if result is other else Status.UNKNOWN
        if isinstance(result, Jump):
            raise result
        return result

    def until(self, kinds: tuple[Kind, ...], body: Branch) -> Status:
        """Runs a function, a loop or a script, which is where these kinds of jump land."""
        before = len(self._left_early)
        try:
            status = body()
        except Jump as jump:
            if jump.kind not in kinds:
                raise
            status = jump.status
        inside = self._left_early[before:]
        self._left_early[before:] = [one for one in inside if one[0].kind not in kinds]
        for jump_out, state, test in reversed(inside):
            if jump_out.kind in kinds:
                self.state.become(self.state.merged(state, test))
                status = status if status is jump_out.status else Status.UNKNOWN
        return status


def _gives_up(end: Status | Jump, state: State, start: State, tested: Status) -> bool:
    """Says whether a branch ends in an error, as in `make || exit $?` and `make || return 1`."""
    if not isinstance(end, Jump) or end.status is Status.OK:
        return False
    if end.kind == "return":
        return tested is Status.LIKELY and end.status is Status.FAILED
    has_installed = any(isinstance(step, Change) for step in state.steps[len(start.steps) :])
    return end.kind == "exit" and (end.status is Status.FAILED or not has_installed)
