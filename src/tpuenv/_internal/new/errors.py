"""The errors with which `new` refuses a project. Each is kept short enough for one screen."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from tpuenv._internal.model.target import Target
from tpuenv._internal.requirements import listing
from tpuenv._internal.requirements.declared import Line, Refusal, public
from tpuenv._internal.resolver import resolver_errors
from tpuenv._internal.resolver.steering import FORCE_HINT
from tpuenv._internal.utils import logins, ui, variables
from tpuenv.errors import FaultError, InputError, ResolutionError

MAX_SHOWN = 4
_MAX_LINES = 8


class Refused(FaultError):
    """Some lines of a project can't work as they are."""

    def __init__(self, refusals: Sequence[Refusal], hint: str) -> None:
        shown = [one.briefly() for one in refusals[:MAX_SHOWN]]
        if rest := refusals[MAX_SHOWN:]:
            others = listing.some(one.text[:40] for one in rest)
            shown.append(f"Nor can these, whose reasons --json gives: {others}")
        super().__init__("These can't work as they are:" + ui.indented(shown), hint)
        self.refusals = refusals


class Unresolved(ResolutionError):
    """The project's lines contradict each other, or the parent's."""

    is_about_python = False


def refuse_secrets(made: Target) -> None:
    """Refuses an address with a token written out in it, or with a variable that has no value."""
    inherited = made.parent.addresses if made.parent else []
    for address in (address for address in made.addresses if address not in inherited):
        url = logins.split(address)[0]
        if logins.holds_secret(address):
            raise InputError(
                f"An address on {urlsplit(url).hostname} holds a credential, which would reach the target.",
                "Write a variable like ${TOKEN} in its place, and export that.",
            )
        # An unset variable fails here. Later it would look like a dead address, and suggest the index's.
        variables.filled(url)


def unresolved(error: ResolutionError, lines: Sequence[Line], nearest: bool) -> Unresolved:
    """Adds the user's own lines to the error, and suits its hint to `new`, which has no --force."""
    explanation = error.message.splitlines()
    is_long = len(explanation) > _MAX_LINES and error.reason
    message = f"{explanation[0]}\n{error.reason}" if is_long else "\n".join(explanation[: 2 * _MAX_LINES])
    if named := [f"{line.origin}: {public(line.text)[:100]}" for line in lines[:_MAX_LINES]]:
        message += f"\nThe lines that take part:{ui.indented(named)}"
    hint = error.hint.removesuffix(f" {FORCE_HINT}")
    if not nearest and any(line.requirement.specifier for line in lines):
        hint += " --nearest loosens such lines by itself."
    found = Unresolved(message, hint, packages=error.packages, reason=error.reason)
    found.is_about_python = resolver_errors.is_about_python(error.message)
    return found
