"""Asking for `torch_xla[pallas]`, which holds jax at the release that torch_xla's kernels were made for."""

import re
from collections.abc import Collection, Mapping, Sequence
from copy import copy

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import rules
from tpuenv._internal.compat.companions import ON_JAX, WHOLE_STACKS
from tpuenv._internal.compat.families import JAX
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.model.target import Target, with_extras

# A project that names one of these has its own say in the choice of jax or libtpu.
_CHOOSING_JAX = {*JAX, *ON_JAX, *WHOLE_STACKS, *LIBTPUS}


def requirements(target: Target) -> list[Requirement]:
    """Gives a target's requirements. Bounds on jax that were set above the extra give way to it."""
    above: Target | None = target
    while above and any(map(rules.asks_for_pallas, above.requirements)):
        above = above.parent
    inherited = above.requirements if above and above is not target else ()
    found = []
    for requirement in target.requirements:
        found.append(copy(requirement))
        # A line that the target repeats is equal to its parent's, but is the user's own wish.
        if requirement.name in JAX and any(requirement is one for one in inherited):
            found[-1].specifier = SpecifierSet()
    return found


def for_project(
    wanted: Sequence[Requirement], without: Collection[str], parent: Target, kept: Mapping[str, Version]
) -> tuple[str, ...]:
    """Gives the line with the extra, for a project that uses torch_xla and would only inherit its jax.

    `kept` has the versions in the parent's lock.
    """
    own = [one for one in wanted if one.name == "torch-xla"]
    if not own or "jax" not in kept or JAX & set(without) or any(one.name in _CHOOSING_JAX for one in wanted):
        return ()
    if any(one.url or rules.asks_for_pallas(one) for one in own):
        return ()

    # A local version, like 2.9.1+cpu, is a build of that release.
    bounds = ",".join(str(one.specifier) for one in wanted if one.name == "torch")
    of_torch = SpecifierSet(re.sub(r"\+[^,]*", "", bounds))

    def is_allowed(release: Version) -> bool:
        has_torch = any(f"{release.major}.{release.minor}.{patch}" in of_torch for patch in range(3))
        return has_torch and all(one.specifier.contains(release, prereleases=True) for one in own)

    # The parent's torch_xla stays if the project allows it, even when it has no kernels.
    if "torch-xla" in kept and is_allowed(kept["torch-xla"]):
        has_kernels = bool(rules.kernel_jaxes(kept["torch-xla"]))
    else:
        has_kernels = any(map(is_allowed, rules.with_pallas()))
    if not has_kernels:
        return ()
    extras = {extra for one in parent.requirements if one.name == "torch-xla" for extra in one.extras}
    return (with_extras("torch_xla", extras | {"pallas"}),)
