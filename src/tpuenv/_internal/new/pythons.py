"""Which Pythons suit a project that names none, by what the index has for each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.version import Version

from tpuenv._internal.compat.releases import LIBTPUS, STACK
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import WORKERS
from tpuenv._internal.requirements.declared import PYTHONS, Dependencies
from tpuenv._internal.resolver import conda, newest
from tpuenv._internal.utils import parallel

MAX_TRIES = 3


def allowed(declared: Dependencies, usual: str) -> list[str]:
    """Lists the Pythons that the project allows, nearest to the usual one first, and then older first."""
    minors = sorted(Version(python).minor for python in {usual, *PYTHONS} if declared.suits(python))
    return [f"3.{minor}" for minor in sorted(minors, key=lambda minor: abs(minor - Version(usual).minor))]


def ranked(
    target: Target, choices: list[str], latest: Catalogue, kept: Mapping[str, Version]
) -> Iterator[str]:
    """Gives the few `choices` that are worth a try, best first. `kept` are the parent's versions."""

    def lacks(python: str) -> tuple[int, int, int]:
        platform = replace(latest.platform, python=f"{python}.99")
        return _lacks(target, Catalogue(latest.store, platform, origins=latest.origins), kept)

    scores = {choices[0]: lacks(choices[0])}
    # As a rule the first one lacks nothing, and the others needn't be looked at.
    is_flawless = not any(scores[choices[0]]) and target.parent and choices[0] == target.parent.python
    if is_flawless:
        yield choices[0]
    on_conda = conda.Channel(latest.store, latest.platform.as_of).releases("python", "*", choices[0])
    available = {f"{version.major}.{version.minor}" for version in on_conda if not version.is_prerelease}
    scores |= {python: lacks(python) for python in choices[1:] if python in available}
    order = sorted(scores, key=scores.__getitem__)
    best = [python for python in order if scores[python][0] == scores[order[0]][0]][:MAX_TRIES]
    yield from best[1:] if is_flawless else best


def _lacks(target: Target, catalogue: Catalogue, kept: Mapping[str, Version]) -> tuple[int, int, int]:
    """Counts what has no release for this Python, what lacks its current one, and the parent's lost pins."""
    lines = catalogue.platform.applying([*target.requirements, *target.constraints])
    listed = [one for one in lines if not one.url and one.name not in LIBTPUS]
    usable = parallel.each(lambda one: newest.usable_releases(one.name, catalogue), listed, WORKERS)
    impossible = [
        one for one, found in zip(listed, usable, strict=True) if not list(one.specifier.filter(found))
    ]
    behind = 0
    for name, bounds in newest.unsettled(target, catalogue, kept).items():
        offered = [version for version, files in catalogue.offered(name).items() if not files[0].is_yanked]
        latest = max(bounds.filter(offered), default=None)
        behind += latest is not None and latest not in newest.usable_releases(name, catalogue)
    pinned = [name for name in STACK if name in kept and name not in LIBTPUS]
    lost = [name for name in pinned if kept[name] not in catalogue.wheels(name)]
    return len(impossible), behind, len(lost)
