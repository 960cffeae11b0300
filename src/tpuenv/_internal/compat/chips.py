"""The first release of each framework that knows a generation of TPU.

These are the first releases after the chip's PCI id came into the framework's source.
"""

from packaging.version import Version

_FIRST = {
    "v6e": {"jax": "0.4.32", "torch-xla": "2.5.0", "libtpu-nightly": "0.1.dev20240911"},
    "tpu7x": {"jax": "0.7.0", "torch-xla": "2.9.0", "libtpu": "0.0.19"},
}
"""The libtpu in each row is the one that its jax was released with."""


def first_release(package: str, generation: str) -> Version | None:
    found = _FIRST.get(generation, {}).get(package)
    return Version(found) if found else None


def is_too_old(package: str, version: Version, generation: str) -> bool:
    first = first_release(package, generation)
    if first is None:
        return False
    # A nightly build of a framework counts as the release that it leads to.
    return (version if first.is_devrelease else Version(version.base_version)) < first
