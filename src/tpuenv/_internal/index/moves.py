"""Telling the user of each package whose source is not what they may think."""

from collections.abc import Iterable, Iterator, Sequence

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.index.extra_indexes import place
from tpuenv._internal.index.origins import Origins, has_file, is_from_main
from tpuenv._internal.model.manifest import Wheel
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.utils import logins, parallel, ui
from tpuenv.errors import NotFoundError


def _source(wheel: Wheel) -> str:
    """It is empty for a pin that names no index, as those of release 0.1.0 don't."""
    pin = wheel.download
    return wheel.asked or ("the main index" if is_from_main(pin) else pin.index)


def _notes(before: Iterable[Wheel], after: Sequence[Wheel], origins: Origins) -> Iterator[str]:
    earlier = {wheel.name: wheel for wheel in before if not wheel.member}
    for wheel in after:
        old = earlier.get(wheel.name)
        if old is None or wheel.asked or old.download.sha256 == wheel.download.sha256:
            continue
        if _source(old) != _source(wheel) and (_source(old) or is_from_main(wheel.download)):
            yield f"{wheel.name} now comes from {_source(wheel)}, and came from {_source(old) or old.url}"
        elif old.download.filename == wheel.download.filename:
            yield f"{wheel.download.filename} on {_source(wheel)} differs from the file that was pinned"

    names = [wheel.name for wheel in after if not wheel.asked]
    for name, extra in zip(names, parallel.each(origins.passed_over, names, WORKERS), strict=True):
        if extra:
            yield (
                f"{name} stays with the main index, though {extra.url} has one of its own. "
                f'Choose under [package-indexes]: {name} = "{extra.url}", or {name} = "main"'
            )

    tools = [tool for wheel in after if wheel.source for tool in wheel.source.tools]
    used = {wheel.download.index for wheel in (*after, *tools)}
    for extra in origins.extras:
        if place(extra.url) not in used:
            yield f"no package comes from {extra.url}; if one should, check that address and its login"


def report(before: Iterable[Wheel], after: Sequence[Wheel], origins: Origins) -> None:
    for note in _notes(before, after, origins):
        ui.warn(logins.redact(note))


def refuse_another_main_index(before: Iterable[Wheel], after: Sequence[Wheel], store: Store) -> None:
    """Refuses to replace a pin whose file the main index lacks.

    A lock doesn't name the machine's main index. If that was a private one, and now is PyPI, this is the
    only sign that a name has come to stand for a stranger's package.
    """
    now = {wheel.name: wheel.download for wheel in after if not wheel.asked}
    for wheel in before:
        old, new = wheel.download, now.get(wheel.name)
        # libtpu is no private name, and the index may refuse to list it.
        if wheel.asked or wheel.name in LIBTPUS or new is None or new.sha256 == old.sha256:
            continue
        if is_from_main(old) and is_from_main(new) and not has_file(store.index.files(wheel.name), old):
            raise NotFoundError(
                f"The main index lacks the pinned {old.filename}, so its {wheel.name} may be another's.",
                f"Check pip's index-url. To take its {new.filename}, lock with -P {wheel.name}.",
            )
