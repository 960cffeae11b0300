"""What an older prefix should hold, which lacks the record of the files that were installed."""

import hashlib
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from tpuenv._internal.layers import extras
from tpuenv._internal.model.manifest import PREFIX, Manifest, site_packages
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import packages, parts, place, record
from tpuenv._internal.prefix.record import UNCHECKED
from tpuenv._internal.utils import places


def _inside(path: str) -> str:
    return path.removeprefix(f"{PREFIX}/")


def own_listing(prefix: Path, lock: Manifest) -> dict[str, str]:
    """Lists the files that came from no package."""
    site = _inside(site_packages(lock.python))
    table = msgspec.json.decode(
        (places.DATA / "files-0.1.0.json").read_bytes(), type=dict[str, dict[str, str]]
    )
    found = table["always"] | (table["kernel"] if (prefix / place.KERNEL).exists() else {})
    found = {name.format(site=site): described for name, described in found.items()}
    for path in extras.first_libraries(lock):
        library = path.rpartition("/")[2]
        found[_inside(path)] = f"-> ../{library}"
        if "torch-xla" in lock.versions:
            found[f"{site}/torch_xla/lib/{library}"] = f"-> ../../../../{library}"
    inside = [pin for pin in lock.files if pin.destination.startswith(f"{PREFIX}/")]
    return found | {_inside(pin.destination): pin.sha256 for pin in inside}


def package_listing(prefix: Path, lock: Manifest, store: Store) -> dict[str, str] | None:
    """Lists the files of the lock's packages. It gives None unless all are at hand with no download."""
    wanted = parts.pins(lock, kernel=(prefix / place.KERNEL).exists())
    if not all(map(store.has, wanted)):
        return None
    found: dict[str, str] = {}
    for package in packages.unpacked(wanted, store, store.fetch_all):
        found |= package.files
        for name, (placeholder, mode) in package.placeholders.items():
            data = place.relocated((package.root / name).read_bytes(), prefix, placeholder, mode)
            found[name] = hashlib.sha256(data).hexdigest()
    return found


def survey_of_wheels(prefix: Path, lock: Manifest) -> record.Survey:
    """Compares the prefix with what its wheels say of themselves. conda-forge's files go unchecked."""
    site = _inside(site_packages(lock.python))
    listings = record.wheel_listings(prefix)
    present = {package_of(name) for listing in listings for name in listing}
    expected = own_listing(prefix, lock)
    for pin in lock.wheels:
        if pin.member:
            expected[_inside(pin.destination)] = UNCHECKED
        elif canonicalize_name(pin.name) not in present:
            expected[f"{site}/{pin.name.replace('-', '_')}-{pin.version}.dist-info/RECORD"] = "gone"
    found = record.survey(prefix, [expected, *listings])
    from_conda = {canonicalize_name(pin.provides) for pin in lock.conda if pin.provides}

    def is_not_from_conda(name: str) -> bool:
        if package := package_of(name):
            return package not in from_conda
        if name.startswith(f"{site}/"):
            return not from_conda and name != f"{site}/README.txt"
        return name.startswith(f"{extras.SHARE}/")

    return record.Survey(
        found.ours, found.edited, found.missing, list(filter(is_not_from_conda, found.added))
    )


def package_of(name: str) -> str:
    """Names the package whose metadata this path is, if it is any's."""
    top = name.partition("/site-packages/")[2].partition("/")[0]
    return canonicalize_name(top.partition("-")[0]) if top.endswith(".dist-info") else ""
