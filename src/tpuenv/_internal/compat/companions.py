"""The libraries that TPU users have beside a framework: when each release came out, and what it declares.

`ci/companions.py` generates the table from the index's metadata.
"""

import datetime
from functools import cache

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import matched, releases
from tpuenv._internal.compat.releases import Release
from tpuenv._internal.utils import places

PATH = places.DATA / "companions.json"
MEASURED = places.DATA / "imports.json"
ON_JAX = (
    *("aqtp", "chex", "clu", "distrax", "dm-haiku", "equinox", "flax", "google-tunix", "jaxtyping", "jmp"),
    *("keras", "numpyro", "optax", "orbax-checkpoint", "qwix", "rlax", "tensorflow-probability", "tokamax"),
    *("torchax", "treescope"),
)
"""These declare a lowest jax at most, and jax removes names. So each suits the jax of its own time."""
UNDER_JAX = ("etils", "ml-dtypes", "numpy", "scipy", "tensorstore")
IN_STEP = (*ON_JAX, "etils", "tensorstore")
"""The libraries on jax also use the newest features of these two, and seldom declare it."""
WHOLE_STACKS = ("maxtext", "torch-tpu", "tpu-inference", "vllm-tpu")
"""Each release of these is made for one set of frameworks, and declares it."""
_OTHERS = (
    *("absl-py", "accelerate", "datasets", "diffusers", "huggingface-hub", "keras-hub", "numba", "pandas"),
    *("peft", "protobuf", "pyarrow", "safetensors", "tensorflow", "tensorflow-cpu", "tensorflow-tpu"),
    *("tokenizers", "transformers", "trl", "typing-extensions"),
)
FRAMEWORKS = ("jax", "jaxlib", "torch", "torch-xla", "torchvision")
"""These are listed for what they ask of the others."""
NAMES = (*ON_JAX, *UNDER_JAX, *WHOLE_STACKS, *_OTHERS)


@cache
def table() -> dict[str, dict[Version, Release]]:
    raw = msgspec.json.decode(PATH.read_bytes(), type=dict[str, dict[str, Release]])
    return {name: {Version(version): row for version, row in rows.items()} for name, rows in raw.items()}


def find(name: str, version: Version) -> Release | None:
    return table().get(name, {}).get(Version(version.public))


def _listed(name: str, version: Version) -> Version:
    """A yanked release or a nightly build isn't in the table, so the release that followed it stands in."""
    own = Version(version.public)
    if name not in NAMES or name in WHOLE_STACKS or own in table()[name]:
        return own
    return next((v for v in table()[name] if v > own and v.release[:2] == own.release[:2]), own)


def needs(name: str, version: Version) -> dict[str, SpecifierSet]:
    """Gives the bounds that a release declares on the others in the table, and on libtpu."""
    release = find(name, _listed(name, version))
    return {other: SpecifierSet(bounds) for other, bounds in release.needs.items()} if release else {}


def available(name: str, python: Version | None) -> list[Version]:
    return [version for version, row in table()[name].items() if matched.runs_on(row, python)]


@cache
def time_of(name: str, version: Version) -> tuple[datetime.date, datetime.date] | None:
    """Gives the first and the last day on which this was the newest release."""
    # The stack's own table also has the old releases of jax, which came with no wheel.
    rows = releases.table().get(name) or table().get(name, {})
    version = _listed(name, version)
    own = rows.get(version)
    if own is None or own.date is None:
        return None
    later = [row.date for other, row in rows.items() if other > version and row.date]
    return own.date, max(own.date, min(later, default=datetime.date.max))


@cache
def measured() -> dict[Version, dict[str, SpecifierSet]]:
    """Gives, for each jax, the bounds past which a library failed when `ci/imports.py` tried it."""
    raw = msgspec.json.decode(MEASURED.read_bytes(), type=dict[str, dict[str, dict[str, str]]])
    return {
        Version(jax): {name: SpecifierSet(bounds) for name, bounds in row.items()}
        for jax, row in raw["jax"].items()
    }
