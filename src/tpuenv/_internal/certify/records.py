"""The user's certificates, by digest and accelerator. They live outside the cache.

The last result on a TPU and the last one without are kept apart, so that neither erases the other.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from tpuenv._internal.model import certificate
from tpuenv._internal.model.certificate import LEVELS, Certificate
from tpuenv._internal.utils import files, places, ui
from tpuenv.errors import InputError


def _current_of(results: Iterable[Certificate]) -> Certificate:
    """Chooses among one image's results on one accelerator: a real TPU's, unless the latest run failed."""
    newest_first = sorted(results, key=lambda found: found.predicate.issued)[::-1]
    newest = newest_first[0]
    if newest.level == "failed":
        return newest
    return next((found for found in newest_first if found.predicate.on_hardware), newest)


def current(results: Iterable[Certificate]) -> list[Certificate]:
    """Gives the certificate that counts for each image and accelerator, oldest first."""
    groups: dict[tuple[str, str], list[Certificate]] = {}
    for found in results:
        groups.setdefault((found.digest, found.predicate.accelerator), []).append(found)
    return sorted(map(_current_of, groups.values()), key=lambda found: found.predicate.issued)


def principal(results: Iterable[Certificate], accelerator: str) -> Certificate:
    """Chooses among one image's current certificates: the one for this accelerator, or else the best."""
    return max(results, key=lambda x: (x.predicate.accelerator == accelerator, LEVELS.index(x.level)))


class Records:
    def __init__(self) -> None:
        self.root = places.home() / "certificates"

    def path(self, of: Certificate) -> Path:
        suffix = ".hardware.json" if of.predicate.on_hardware else ".json"
        return self.root / of.digest.removeprefix("sha256:") / (of.predicate.accelerator + suffix)

    def save(self, result: Certificate) -> Path:
        files.write(self.path(result), files.pretty(result))
        return self.path(result)

    def stored(self, digest: str = "*") -> Iterator[Certificate]:
        for path in self.root.glob(f"{digest.removeprefix('sha256:')}/*.json"):
            try:
                found = certificate.read(path)
            except InputError as error:
                ui.warn(error.message)
                continue
            if self.path(found).parent == path.parent:
                yield found
            else:
                ui.warn(f"{path} is damaged: it is about another digest than its folder's.")

    def all(self, digest: str = "*") -> list[Certificate]:
        return current(self.stored(digest))
