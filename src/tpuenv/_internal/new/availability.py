"""Whether each requirement can be had for a target, and if not, the nearest that can."""

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.compat import matched, releases
from tpuenv._internal.compat.families import FAMILIES
from tpuenv._internal.index.extra_indexes import may_do_without
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.model.manifest import Manifest, filename
from tpuenv._internal.model.target import Target, with_extras
from tpuenv._internal.network.index import OUR_LINUX
from tpuenv._internal.requirements.declared import UNNAMED, Line, Refusal
from tpuenv._internal.utils import logins, variables
from tpuenv.errors import OutsideError, TpuenvError


def loosened(wanted: Requirement) -> str:
    """Gives the requirement without its bounds."""
    return with_extras(wanted.name, wanted.extras)


def refusal(line: Line, catalogue: Catalogue, with_xla: bool) -> Refusal | None:
    """Says why the index can't meet the line, if it can't. `with_xla` is for a target with torch_xla."""
    wanted, python = line.requirement, catalogue.platform.minor
    if wanted.name == "libtpu-nightly":
        return None
    catalogue.look_up(wanted.name, wanted.specifier)
    usable, offered = catalogue.usable(wanted.name), catalogue.offered(wanted.name)
    asked = list(wanted.specifier.filter(offered))
    if not offered:
        reason = f"The index has no package {wanted.name}."
        reason = " ".join([reason, *catalogue.origins.limits([wanted.name])])
    elif not asked:
        reason = f"The index has no such release of {wanted.name}."
        reason = " ".join([reason, *catalogue.origins.limits([wanted.name])])
    elif not set(asked) & set(usable):
        reason = f"It has no wheel for Python {python} on Linux."
        filenames = [file.filename for version in asked for file in offered[version]]
        if others := [other for other in _pythons(filenames) if other != python]:
            reason += f" --python could be {', '.join(others)}."
    else:
        reason = ""
    if wanted.name == "torch" and with_xla:
        minors = {version.release[:2] for version in catalogue.wheels("torch-xla")}
        usable = [version for version in usable if version.release[:2] in minors]
        if not (reason or set(asked) & set(usable)):
            reason = f"No torch_xla for Python {python} goes with it; --from jax-only has none."
    if wanted.name == "jax":
        jaxlibs = catalogue.wheels("jaxlib")
        usable = [v for v in usable if not releases.find("jax", v) or matched.jaxlib_of(v) in jaxlibs]
        if not (reason or set(asked) & set(usable)):
            reason = f"The index lacks its jaxlib for Python {python}."
    return Refusal(line.origin, line.text, reason, _nearest(wanted, usable)) if reason else None


def _pythons(filenames: Iterable[str]) -> list[str]:
    """Lists the Pythons that these wheels are compiled for, of those that a target can have."""
    for_linux = [name for name in filenames if OUR_LINUX.search(name)]
    minors = {int(minor) for name in for_linux for minor in re.findall(r"-cp3(\d+)-", name)}
    return [f"3.{minor}" for minor in sorted(minors) if minor >= 9]


def _nearest(wanted: Requirement, usable: Sequence[Version]) -> str:
    final = [version for version in usable if not version.is_prerelease] or usable
    if not final:
        return ""
    bounds = (re.match(r"\d+(\.\d+)*", part.version) for part in wanted.specifier)
    near = min((Version(found[0]) for found in bounds if found), default=final[-1])
    chosen = next((version for version in final if version >= near), final[-1])
    return f"{loosened(wanted)}=={chosen.public}"


def reason_of(error: TpuenvError) -> str:
    return "\n    ".join([*error.message.splitlines(), *error.hint.splitlines()])


def unfetched(line: Line, error: TpuenvError, catalogue: Catalogue) -> Refusal:
    """Refuses an address that failed, and suggests the index's release of what seems the same package."""
    wanted, reason = Requirement(loosened(line.requirement)), reason_of(error)
    address = line.requirement.url or ""
    has_login = variables.VARIABLE.search(address) or logins.split(address)[1] or "ssh://" in address
    # Such an address may hold a private package, and the index a stranger's package of the same name.
    if has_login or (isinstance(error, OutsideError) and not may_do_without(address, catalogue.store)):
        return Refusal(line.origin, line.text, reason)
    last, wanted.name = filename(address), likely_name(line)
    usable = catalogue.usable(wanted.name) if re.fullmatch(r"[\w-]+", wanted.name) else []
    if last.endswith(".whl") and (found := re.match(r"[^-]+-(\d+(?:\.\d+)*)", last)):
        wanted.specifier = SpecifierSet(f"=={found[1]}")
        return Refusal(line.origin, line.text, reason, _nearest(wanted, usable))
    if usable:
        reason += f"\n    --from-index {wanted.name} takes the index's, which may be a stranger's."
    return Refusal(line.origin, line.text, reason, str(wanted) if usable else "")


def likely_name(line: Line) -> str:
    """Names a line's package. For a bare address that is a guess, from its last part."""
    if line.requirement.name != UNNAMED:
        return line.requirement.name
    last = filename(re.sub(r"(?<=[^/])@[^/]*$|(?<=\.git)@.*", "", (line.requirement.url or "").rstrip("/")))
    return canonicalize_name(re.split(r"\.git$|-\d", last)[0])


def released(wanted: Iterable[Requirement], parent: Target, lock: Manifest) -> Iterator[Requirement]:
    """Gives the parent's requirements that must lose their bounds, so that a matched set moves as one."""
    asked = {requirement.name: requirement for requirement in wanted}
    for family in FAMILIES:
        present = family & asked.keys() & lock.versions.keys()
        if any(asked[x].url or not asked[x].specifier.contains(lock.versions[x], True) for x in present):
            bound = (r for r in parent.requirements if r.name in family - asked.keys() and r.specifier)
            yield from (Requirement(loosened(requirement)) for requirement in bound)
