"""Why `new` refuses a project, in errors that each fit on one screen.

Above all, leaving a line out must not change where a package comes from. A line that names a source is all
that keeps the index's package of that name, which may be a stranger's, from coming in as a dependency.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.index import extra_indexes, origins
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.requirements import listing
from tpuenv._internal.requirements.declared import Line, Refusal, public
from tpuenv._internal.resolver import resolver_errors
from tpuenv._internal.resolver.steering import FORCE_HINT
from tpuenv._internal.utils import logins, ui, variables
from tpuenv.errors import FaultError, InputError, ResolutionError

_NAME = r"[A-Za-z0-9][\w.-]{0,120}"
# These list what is known to name no source, so that a line which we don't understand counts as naming one.
_PLAIN_ARGUMENT = re.compile(r"(?![-.])([\w.,;<>=!~^*+()\[\]'\"-]|(?<==)\$\{\w+\})+")
_IGNORED_OPTION = re.compile(
    r"-U|-q+|--(hash|config-settings|global-option|install-option)=\S+"
    r"|--(upgrade|quiet|user|force-reinstall|ignore-installed|break-system-packages)"
    r"|--no-(deps|cache-dir|build-isolation|compile|warn-script-location)"
)
_ARCHIVE = re.compile(r"\.(whl|zip|egg|tar|tgz|tar\.\w+)\b", re.IGNORECASE)
_NAMED = re.compile(
    rf"(?:-e |--editable )?(?:({_NAME})\s*(?:\[[^\]]*\])?\s*@\s*\S+|[^-\s]\S*#egg=({_NAME})\S*"
    r"|(?:[^-\s]\S*/)?([\w.]+)-\d[^/\s]*\.whl\S*)(?:\s+;.*)?"
)
_FROZEN = re.compile(
    rf"^\W*(?:({_NAME}) @ \w[\w+]*:|-e \S+#egg=({_NAME})|Editable .{{0,80}}\(({_NAME})==).*", re.MULTILINE
)
_BUILT_BY_CONDA = re.compile(r"file://\S*(/work(/|$)|conda-bld|feedstock_root)")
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


def is_public(address: str) -> bool:
    return extra_indexes.is_vendors(address) or address.startswith(f"{PYPI_FILES}/")


def package_of(text: str) -> str:
    """Names the package that a line takes from a path or an address, if the line says that for certain."""
    found = _NAMED.fullmatch(text)
    return canonicalize_name(found[1] or found[2] or found[3]) if found else ""


def _names_a_source(text: str) -> bool:
    is_plain = all(_PLAIN_ARGUMENT.fullmatch(x) or _IGNORED_OPTION.fullmatch(x) for x in text.split())
    return not is_plain or bool(_ARCHIVE.search(text))


def left_out(refusals: Sequence[Refusal], can_check: bool) -> dict[str, Refusal]:
    """Gives the packages whose source these lines name. It fails if a line's package can't be told."""
    placing = [one for one in refusals if not one.instead and _names_a_source(one.text)]
    named = {package_of(one.text): one for one in placing}
    if unsafe := [one for one in placing if not (can_check and package_of(one.text))]:
        raise Refused(
            unsafe,
            "Fix or remove those lines. --nearest doesn't leave them out, since a package could then come "
            "from another place.",
        )
    return named


def of_machine(origin: str, text: str) -> Iterator[tuple[str, Refusal]]:
    """Finds the packages that a machine's list has from an address or a folder, which `new` drops."""
    for found in _FROZEN.finditer(text):
        name, line = canonicalize_name(found[1] or found[2] or found[3]), found[0].strip()
        address = line.partition(" @ ")[2]
        if not (name in STACK or is_public(address) or _BUILT_BY_CONDA.match(address)):
            yield name, Refusal(origin, line, "A machine's list is taken without its addresses.")


def refuse_strangers(lost: Mapping[str, Refusal], lock: Manifest, *, only_main: bool = False) -> None:
    """Fails if the lock has one of these packages from an index, or with `only_main` from the main one."""
    taken = {pin.name for pin in lock.wheels if origins.is_from_main(pin.download)}
    if not only_main:
        taken = lock.versions.keys() - {pin.name for pin in lock.wheels if pin.asked}
    if names := sorted(taken & lost.keys()):
        then = "{} would then come from the index, where it may be a stranger's."
        raise Refused(
            [replace(lost[name], reason=f"{lost[name].reason}\n    {then.format(name)}") for name in names],
            "Fix those lines, or name each package with --from-index or --without.",
        )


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
    # A failed build's reason only repeats its heading, and the cause is in its output.
    is_long = len(explanation) > _MAX_LINES and error.reason.rstrip(".") not in explanation[0]
    message = f"{explanation[0]}\n{error.reason}" if is_long else "\n".join(explanation[: 2 * _MAX_LINES])
    if named := [f"{line.origin}: {public(line.text)[:100]}" for line in lines[:_MAX_LINES]]:
        message += f"\nThe lines that take part:{ui.indented(named)}"
    hint = error.hint.removesuffix(f" {FORCE_HINT}")
    if not nearest and any(line.requirement.specifier for line in lines):
        hint += " --nearest loosens such lines by itself."
    found = Unresolved(message, hint, packages=error.packages, reason=error.reason)
    found.is_about_python = resolver_errors.is_about_python(error.message)
    return found
