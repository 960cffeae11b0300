"""Pins ipykernel for each Python, in `src/tpuenv/data/kernel.json`."""

import datetime

import msgspec

from tpuenv._internal.index.wheels import Catalogue, Platform
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import resolvers
from tpuenv._internal.utils import files, places

# An environment's own packages come first, so the kernel's must do with neighbours as old as 2024's.
REQUIREMENTS = ("ipykernel<7", "ipython<9")
DATES = {
    **dict.fromkeys(("3.9", "3.10", "3.11", "3.12", "3.13"), datetime.date(2025, 6, 1)),
    **dict.fromkeys(("3.14", "3.15"), datetime.date(2026, 12, 1)),
}


def main() -> None:
    store, blocks = Store(), []
    for python, as_of in DATES.items():
        catalogue = Catalogue(store, Platform(f"{python}.0", as_of))
        versions = resolvers.uv(catalogue, REQUIREMENTS, (), {}).versions
        pins = (
            msgspec.json.encode(catalogue.pin(name, versions[name])).decode() for name in sorted(versions)
        )
        blocks.append(f'"{python}": [\n' + ",\n".join(pins) + "\n]")
    files.write(places.DATA / "kernel.json", ("{\n" + ",\n".join(blocks) + "\n}\n").encode())


if __name__ == "__main__":
    main()
