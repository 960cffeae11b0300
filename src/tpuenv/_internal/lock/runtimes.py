"""Choosing a libtpu for each framework, and pinning those that are on no index."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from tpuenv._internal.compat import rules
from tpuenv._internal.compat.releases import LIBTPU, LIBTPUS
from tpuenv._internal.index import libtpu_files
from tpuenv._internal.index.wheels import UNPINNED, Catalogue
from tpuenv._internal.model.manifest import (
    LIBRARY,
    Framework,
    Manifest,
    Runtime,
    Wheel,
    filename,
    site_packages,
)
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import ui
from tpuenv.errors import ResolutionError, UnreachableError

BUCKETS = "https://storage.googleapis.com"
_LAST_IN_FIRST_BUCKET = Version("0.1.dev20240729")
_PACKAGES: dict[Framework, str] = {"jax": "jax", "torch_xla": "torch-xla"}


def nightly_url(version: Version) -> str:
    bucket, spelled = "cloud-tpu-tpuvm-artifacts", str(version)
    if Version(version.public) > _LAST_IN_FIRST_BUCKET:
        bucket, spelled = "libtpu-nightly-releases", f"{version.public}+nightly"
    return f"{BUCKETS}/{bucket}/wheels/libtpu-nightly/libtpu_nightly-{quote(spelled)}-py3-none-any.whl"


def choose(
    versions: Mapping[str, Version],
    resolved: Sequence[Wheel],
    catalogue: Catalogue,
    earlier: Sequence[Wheel],
    shared: bool,
) -> tuple[tuple[Runtime, ...], list[Wheel]]:
    """Gives each framework's runtime, and the wheels that they need beyond the `resolved` ones.

    The first framework's is the installed `libtpu` package. torch_xla looks in its own `lib/` before it
    looks there, so that is where its runtime goes when the two differ.
    """
    site = site_packages(catalogue.platform.minor)
    installed = next(((name, versions[name]) for name in LIBTPUS if name in versions), None)
    libraries = Catalogue(catalogue.store, catalogue.platform, catalogue.origins, any_python=True)
    keep = frozenset(wheel.sha256 for wheel in earlier)
    installed_pin = next((wheel for wheel in resolved if wheel.name == LIBTPU), None)
    frameworks = {framework: package for framework, package in _PACKAGES.items() if package in versions}
    if installed_pin and not frameworks:
        frameworks = {"other": LIBTPU}
    if rules.is_pallas_pair(versions):
        # jax lowers torch_xla's kernels in torch_xla's process, so it takes the same libtpu.
        frameworks["jax"], shared = "torch-xla", True
    chosen: list[Runtime] = []
    extra: list[Wheel] = []
    for framework, package in frameworks.items():
        is_first = not chosen
        if installed and (shared or is_first):
            name, version = installed
        elif not (wanted := rules.runtime(package, versions[package], catalogue.release)):
            continue
        elif installed and installed[0] == wanted.name == LIBTPU and installed[1] in wanted.specifier:
            name, version = installed
        else:
            name, version = wanted.name, _version(wanted, libraries, package, versions[package])
        pin: Wheel | None
        if name == "libtpu-nightly":
            pin = next((wheel for wheel in earlier if wheel.url == nightly_url(version)), None)
        elif (name, version) == installed:
            pin = installed_pin
        else:
            pin = libraries.pin(name, version, keep)
        is_own_copy = not is_first and (chosen[0].name, chosen[0].version) != (name, str(version))
        runtime = Runtime(
            framework=framework,
            name=name,
            version=str(version),
            url=pin.url if pin else nightly_url(version),
            path=f"{site}/torch_xla/lib/libtpu.so" if is_own_copy else f"{site}/{LIBRARY}",
            sha256=pin.sha256 if pin and pin.sha256 != UNPINNED else None,
        )
        # The resolver knows neither of a second copy nor of a nightly, so their wheels are added here.
        if pin and (is_own_copy or (is_first and name == "libtpu-nightly")):
            wheel = _wheel(runtime, pin.sha256, pin.size, catalogue.platform.minor)
            extra.append(replace(wheel, login=pin.login, index=pin.index))
        chosen.append(runtime)
    return tuple(chosen), extra


def _version(wanted: Requirement, libraries: Catalogue, package: str, release: Version) -> Version:
    """Chooses the newest libtpu that one release of a framework accepts."""
    if wanted.name == "libtpu-nightly":
        return Version(next(iter(wanted.specifier)).version)
    if offered := libraries.matching(wanted.name, wanted.specifier):
        return offered[-1]
    framework, as_of = ui.display(package), libraries.platform.as_of
    raise ResolutionError(
        f"{framework} {release} needs {wanted}, which the index doesn't have as of {as_of}.",
        f"Choose another {framework}, or a later date.",
        packages=[package, wanted.name],
    )


def _wheel(runtime: Runtime, sha256: str, size: int, python: str) -> Wheel:
    whole = runtime.path.endswith(f"/{LIBRARY}")
    return Wheel(
        name=runtime.name,
        version=runtime.version,
        url=runtime.url,
        sha256=sha256,
        size=size,
        destination=site_packages(python) if whole else runtime.path,
        member="" if whole else LIBRARY,
        layer="libtpu" if whole else "libtpu-for-torch-xla",
    )


def keep_apart(wheels: Sequence[Wheel], runtimes: Sequence[Runtime]) -> tuple[Wheel, ...]:
    """With two runtimes, patches the installed one so that importing it doesn't redirect torch_xla."""
    if len({runtime.path for runtime in runtimes}) < 2:
        return tuple(wheels)
    found = []
    for wheel in wheels:
        is_installed_runtime = wheel.name in LIBTPUS and not wheel.member
        found.append(replace(wheel, patch="leave-library-path-unset") if is_installed_runtime else wheel)
    return tuple(found)


def fetch(lock: Manifest, store: Store) -> tuple[Manifest, list[str]]:
    """Pins every nightly that can be had. Gives the new lock, and why each unpinned runtime stays so."""
    runtimes, wheels, failures = list(lock.runtimes), list(lock.wheels), []
    for runtime in {runtime.url: runtime for runtime in lock.unpinned}.values():
        subject = f"{runtime.name} {runtime.version} for {runtime.framework}"
        if runtime.name == LIBTPU:
            # The lock was just made, so it would have the hash if the index had given one.
            failures.append(f"{subject}: the package index refuses it.")
            continue
        try:
            sha256, size = _obtain(runtime, store)
        except UnreachableError as error:
            failures.append(f"{subject}: {error.message}")
            continue
        runtimes = [replace(r, sha256=sha256) if r.url == runtime.url else r for r in runtimes]
        wheels.append(_wheel(runtime, sha256, size, lock.python))
    wheels.sort(key=lambda wheel: (wheel.name, wheel.member))
    return replace(lock, runtimes=tuple(runtimes), wheels=keep_apart(wheels, runtimes)), failures


def _obtain(runtime: Runtime, store: Store) -> tuple[str, int]:
    version = Version(runtime.version)
    local = libtpu_files.local_wheels(runtime.name, store)
    brought = [path for path, own in local if own.public == version.public]
    with store.cache.scratch() as scratch:
        if brought:
            # One build was published under several names, so the exact one is taken first.
            path = min(brought, key=lambda path: path.name != filename(runtime.url))
        else:
            ui.say(f"Fetching {runtime.url}")
            path = scratch / "wheel"
            store.download(runtime.url, store.settings.other, path)
        libtpu_files.check_wheel(path, str(path) if brought else runtime.url, runtime.name, version)
        return store.add(path)
