"""A lock as `pylock.toml`: the same Python environment as its `requirements.txt`, and what was built."""

from typing import Any

import tomli_w
from packaging.pylock import Pylock, PylockValidationError

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.index.wheels import Catalogue, Platform
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.model.manifest import Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import resolvers
from tpuenv.errors import FaultError


def _file(pin: Pin) -> dict[str, Any]:
    place = {"path": pin.url} if pin.url.startswith("./") else {"url": pin.url}
    return place | {"size": pin.size, "hashes": {"sha256": pin.sha256}}


def _package(pin: Wheel) -> dict[str, Any]:
    if pin.source is None:
        return {"name": pin.name, "version": pin.version, "wheels": [{"name": pin.filename} | _file(pin)]}
    inside = {"subdirectory": pin.source.subdirectory} if pin.source.subdirectory else {}
    if pin.source.archive is None:
        vcs = {"type": "git", "url": pin.source.repository, "commit-id": pin.source.commit}
        return {"name": pin.name, "vcs": vcs | inside}
    kind = "archive" if pin.asked else "sdist"
    return {"name": pin.name, "version": pin.version, kind: _file(pin.source.archive) | inside}


def text(lock: Lock, store: Store, no_tpu: bool = False) -> str:
    """Gives the file's content. Where the image has conda-forge's torch, the file has PyPI's, with CUDA."""
    manifest = lock.manifest
    catalogue = Catalogue(store, Platform(manifest.interpreter.version, manifest.as_of))
    pins = {pin.name: pin for pin in manifest.wheels if not pin.member}
    versions = resolvers.parse(lock.body).versions
    pins |= {name: catalogue.pin(name, version) for name, version in versions.items() if name not in pins}
    document = {
        "lock-version": "1.0",
        "created-by": "tpuenv",
        "requires-python": f"=={manifest.python}.*",
        "environments": ["sys_platform == 'linux' and platform_machine == 'x86_64'"],
        "packages": [_package(pins[name]) for name in sorted(pins) if not (no_tpu and name in LIBTPUS)],
    }
    try:
        Pylock.from_dict(document)
    except PylockValidationError as error:
        message = f"The lock of {manifest.target} makes no valid pylock.toml: {error}."
        raise FaultError(message, "Install from its requirements.txt instead.") from None
    return tomli_w.dumps(document)
