"""Whether a prefix is still what its lock says, file by file."""

from contextlib import suppress
from pathlib import Path

from tpuenv._internal.layers import plan
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import record, swap, tree, unrecorded
from tpuenv._internal.utils import ui
from tpuenv.errors import FaultError

MAX_NAMED = 10


def require_unchanged(prefix: Path, lock: Manifest, store: Store) -> record.Survey:
    _, name = plan.variant(lock, no_tpu=False)
    fix = tree.command_to_install(name, prefix)
    recorded = record.read(prefix)
    if recorded:
        _require_in_place(prefix, recorded, fix)
        found = record.survey(prefix, [recorded.files], ignored=[swap.WORK])
    elif (prefix / record.PATH).exists():
        raise FaultError(
            f"{prefix / record.PATH} is damaged, so the prefix can't be checked.", f"Run `{fix}`."
        )
    else:
        found = _survey_unrecorded(prefix, lock, store, fix)
    if faults := _faults(found):
        more = [f"and {len(faults) - MAX_NAMED} more"] if len(faults) > MAX_NAMED else []
        fix += " --exact" if found.added else ""
        raise FaultError(
            f"{prefix} is no longer what its lock says:{ui.indented([*faults[:MAX_NAMED], *more])}",
            f"Run `{fix}`, which keeps your files and sets your changes aside.",
        )
    if extra := [name for name in found.data if name.startswith(("bin/", "lib/"))]:
        ui.warn(f"{prefix} also holds files that its lock doesn't name: {', '.join(extra[:MAX_NAMED])}")
    return found


def survey(prefix: Path, lock: Manifest) -> record.Survey:
    """Reads a prefix wherever it lies, with no cache."""
    if recorded := record.read(prefix):
        return record.survey(prefix, [recorded.files], ignored=[swap.WORK])
    return unrecorded.survey_of_wheels(prefix, lock)


def _require_in_place(prefix: Path, recorded: record.Record, fix: str) -> None:
    """Refuses a copy, whose scripts would start the original's Python and so run other files than these."""
    origin = Path(recorded.prefix)
    if not (origin.exists() and origin.samefile(prefix)):
        raise FaultError(
            f"{prefix} was installed at {origin}, and can't be moved or copied.", f"Run `{fix}`."
        )


def _survey_unrecorded(prefix: Path, lock: Manifest, store: Store, fix: str) -> record.Survey:
    listing = None
    # A cache that can't be written, as in a read-only home, counts as an empty one.
    with suppress(OSError), store.cache.in_use():
        listing = unrecorded.package_listing(prefix, lock, store)
    unchecked = "tpuenv's own settings in it"
    if listing is None:
        unchecked += " and the files from conda-forge, which the cache lacks,"
    ui.warn(f"{prefix} has no {record.PATH}, so {unchecked} go unchecked; `{fix}` makes one")
    if listing is None:
        return unrecorded.survey_of_wheels(prefix, lock)
    return record.survey(prefix, [listing | unrecorded.own_listing(prefix, lock)])


def _faults(found: record.Survey) -> list[str]:
    """Lists whole packages first, since each explains many files."""
    gone = {unrecorded.package_of(name) for name in found.missing if name.endswith(".dist-info/RECORD")}
    added = {unrecorded.package_of(name) for name in found.added if name.endswith(".dist-info")}
    gone, added = gone - {""}, added - {""}
    return [
        *(f"the package {name} was replaced" for name in sorted(gone & added)),
        *(f"the package {name} is gone" for name in sorted(gone - added)),
        *(f"the package {name} was added" for name in sorted(added - gone)),
        *(f"{name} was edited" for name in found.edited),
        *(f"{name} was added" for name in found.added),
        *(f"{name} is missing" for name in found.missing),
    ]
