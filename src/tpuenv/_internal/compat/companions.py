"""The libraries that TPU users have beside a framework: when each release came out, and what it declares.

`ci/releases.py` generates the table from the index's metadata.
"""

import datetime
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import matched, releases, rules
from tpuenv._internal.compat.releases import LIBTPUS, Release
from tpuenv._internal.compat.rules import Rule
from tpuenv._internal.utils import places

PATH = places.DATA / "companions.json"
MEASURED = places.DATA / "imports.json"
ON_JAX = (
    *("aqtp", "chex", "clu", "distrax", "dm-haiku", "equinox", "flax", "google-tunix", "jaxtyping", "jmp"),
    *("keras", "numpyro", "optax", "orbax-checkpoint", "qwix", "rlax", "tensorflow-probability", "tokamax"),
    *("torchax", "treescope"),
)
"""These set no upper bound on jax, which removes names. So each works with the jax of about its own date."""
UNDER_JAX = ("etils", "ml-dtypes", "numpy", "scipy", "tensorstore")
IN_STEP = (*ON_JAX, "etils", "tensorstore")
"""These must be of about jax's date. The libraries on jax use the last two's newest features undeclared."""
WHOLE_STACKS = ("maxtext", "torch-tpu", "tpu-inference", "vllm-tpu")
"""Each release of these is made for one set of frameworks, and declares it."""
_OTHERS = (
    *("absl-py", "accelerate", "datasets", "diffusers", "huggingface-hub", "keras-hub", "numba", "pandas"),
    *("peft", "protobuf", "pyarrow", "safetensors", "tensorflow", "tensorflow-cpu", "tensorflow-tpu"),
    *("tokenizers", "transformers", "trl", "typing-extensions"),
)
FRAMEWORKS = ("jax", "jaxlib", "torch", "torch-xla", "torchvision")
"""The table has the frameworks too, for the bounds that they put on the libraries."""
NAMES = (*ON_JAX, *UNDER_JAX, *WHOLE_STACKS, *_OTHERS)


@cache
def table() -> dict[str, dict[Version, Release]]:
    return releases.load(PATH, dict[str, dict[Version, Release]])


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
    return releases.load(MEASURED, dict[str, dict[Version, dict[str, SpecifierSet]]])["jax"]


@cache
def bounds(name: str, version: Version) -> tuple[Rule, ...]:
    """Gives all that a release needs of other libraries: declared, listed in the rules, or measured.

    It leaves out jax's bounds on jaxlib and the frameworks' on libtpu, where a near miss often works.
    """
    declared = needs(name, version)
    kind = "version-skew" if name in WHOLE_STACKS else "api-mismatch"
    found = [
        Rule(name, version, other, allowed, "it declares that", kind)
        for other, allowed in declared.items()
        if allowed
    ]
    found += (rule for rule in rules.of_release(name, version) if rule.allowed is not None)
    if name == "jax":
        seen = measured().get(Version(version.public), {})
        why = "releases past that were seen to fail with it"
        found += (Rule(name, version, other, x, why, "api-mismatch") for other, x in seen.items() if x)
    if name in FRAMEWORKS:
        return tuple(rule for rule in found if rule.other not in ("jaxlib", *LIBTPUS))
    return tuple(found)
