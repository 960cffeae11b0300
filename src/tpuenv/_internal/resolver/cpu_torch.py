"""Choosing a torch that conda-forge has with no CUDA, where the target leaves torch's release open."""

from collections.abc import Mapping
from contextlib import suppress

from packaging.version import Version

from tpuenv._internal.compat.families import TORCH
from tpuenv._internal.resolver import conda
from tpuenv._internal.resolver.resolution import Resolution
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.resolver.steering import Steering
from tpuenv.errors import ResolutionError

MAX_TRIES = 3


def preferred(found: Resolution, steering: Steering, channel: conda.Channel) -> Resolution:
    """Goes back to an earlier torch if that moves nothing which was asked for, and no earlier pin."""
    torch, python = found.versions.get("torch"), steering.catalogue.platform.minor
    if torch is None or torch <= conda.FIRST_TORCH or torch.local:
        return found
    if steering.asked("torch") is not None or steering.prefer.get("torch") == torch:
        return found

    def is_on_conda(versions: Mapping[str, Version]) -> bool:
        present = conda.TORCH_FAMILY.keys() & versions.keys()
        return all(versions[name] in channel.releases(*conda.TORCH_FAMILY[name], python) for name in present)

    if is_on_conda(found.versions):
        return found
    staying = {
        name: version
        for name, version in found.versions.items()
        if steering.asked(name) is not None or (name not in TORCH and steering.prefer.get(name) == version)
    }
    staying.pop("libtpu-nightly", None)
    earlier = [
        x for x in channel.releases(*conda.TORCH_FAMILY["torch"], python) if conda.FIRST_TORCH <= x < torch
    ]
    for version in sorted(earlier, reverse=True)[:MAX_TRIES]:
        pinned = steering.with_pins(staying | {"torch": version})
        with suppress(Unsolvable, ResolutionError):
            pinned.resolve_without_rules()
            if is_on_conda((other := pinned.solve({})).versions):
                return other
    return found
