"""Regenerates `src/tpuenv/data/companions.json` from the index's metadata. Known releases are kept."""

import msgspec
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage

from ci.releases import files_by_version
from tpuenv._ground.compat import companions
from tpuenv._ground.compat.companions import Companion
from tpuenv._ground.store.downloads import Store
from tpuenv._ground.util import files, parallel, ui


def describe(store: Store, wheel: DistributionPackage) -> Companion | None:
    """Gives None for a release whose metadata pip would refuse."""
    fields, _ = parse_email(store.index.metadata(wheel))
    try:
        needs = [Requirement(line) for line in fields.get("requires_dist", [])]
    except InvalidRequirement:
        return None
    plain: dict[str, Requirement] = {
        canonicalize_name(x.name): x for x in needs if "extra" not in str(x.marker)
    }
    assert wheel.upload_time
    return Companion(
        date=wheel.upload_time.date(),
        python=fields.get("requires_python", ""),
        jax=str(plain["jax"].specifier) if "jax" in plain else "",
        uses=tuple(name for name in companions.NAMES if name in plain),
    )


def rows_of(store: Store, name: str) -> str:
    known = companions.table().get(name, {}) if companions.PATH.exists() else {}
    wheels = {
        version: file
        for version, listed in files_by_version(store, name, "0").items()
        for file in listed
        if file.package_type == "wheel" and not file.is_yanked
    }
    rows = parallel.each(lambda v: known.get(v) or describe(store, wheels[v]), sorted(wheels), 4)
    ui.say(f"{name}: {len(rows)} releases")
    pairs = zip(sorted(wheels), rows, strict=True)
    return ",\n".join(f'    "{v}": {msgspec.json.encode(row).decode()}' for v, row in pairs if row)


def main() -> None:
    store = Store()
    blocks = [f'  "{name}": {{\n{rows_of(store, name)}\n  }}' for name in companions.NAMES]
    files.write(companions.PATH, ("{\n" + ",\n".join(blocks) + "\n}\n").encode())


if __name__ == "__main__":
    main()
