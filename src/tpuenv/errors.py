"""Every failure that we expect, with the exit status that it stands for."""

from collections.abc import Iterable


class TpuenvError(Exception):
    """A failure that is shown as a message and a next step, never as a traceback."""

    exit_status = 3
    kind = "outside"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class FaultError(TpuenvError):
    """The thing examined is at fault, such as a stale lock or a failed check."""

    exit_status = 1
    kind = "fault"


class ResolutionError(FaultError):
    """No set of packages meets the requirements."""

    def __init__(
        self, message: str, hint: str = "", *, packages: Iterable[str] = (), reason: str = ""
    ) -> None:
        super().__init__(message, hint)
        self.packages = frozenset(packages)
        """The normalised names of the packages that may be to blame."""
        self.reason = reason or " ".join(message.split())[-600:]
        """The gist of the message, on one line."""


class InputError(TpuenvError):
    """Bad usage, or a file that can't be read."""

    exit_status = 2
    kind = "input"


class CommandError(TpuenvError):
    """The user's own command failed, and its exit status becomes ours."""

    kind = "command"

    def __init__(self, status: int) -> None:
        super().__init__(f"The command ended with status {status}.")
        self.exit_status = status


class OutsideError(TpuenvError):
    """The network, the disk or an engine failed."""


class NotStartedError(OutsideError):
    """A program is missing, or may not be run."""


class UnreachableError(OutsideError):
    """An address is forbidden, gives no answer, or doesn't have the file."""


class DeniedError(UnreachableError):
    """The server answered that it won't give the file."""


class NotFoundError(DeniedError):
    """The server answered that it doesn't have the file."""
