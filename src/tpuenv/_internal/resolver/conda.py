"""The interpreter, and torch without CUDA, from conda-forge."""

import asyncio
import datetime
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import rattler
import zstandard
from packaging.version import InvalidVersion, Version
from rattler import BuildString, PackageName
from rattler.exceptions import SolverError

from tpuenv._internal.compat.families import TORCH, is_cuda
from tpuenv._internal.index.wheels import GLIBC_MINOR, cutoff
from tpuenv._internal.model.manifest import PREFIX, Conda
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import CONDA_FORGE
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.resolver.resolvers import Resolution
from tpuenv._internal.resolver.steering import Steering
from tpuenv._internal.utils import files, parallel, ui
from tpuenv.errors import NotFoundError, OutsideError, ResolutionError, UnreachableError

TORCH_FAMILY = {
    "torch": ("pytorch", "cpu_generic*"),
    "torchvision": ("torchvision", "cpu*"),
    "torchaudio": ("torchaudio", "cpu*"),
}
"""Each one's name and build on conda-forge. PyPI's torchvision and torchaudio need torch with CUDA."""
FIRST_TORCH = Version("2.8")
"""The oldest conda-forge torch that we have run with PyPI's torch_xla. Before 2.7 their C++ ABIs differ."""
_OWN_LAYER = ("libtorch", "pytorch")
MAX_TORCH_TRIES = 3


class Channel:
    def __init__(self, store: Store, as_of: datetime.date) -> None:
        self.store, self.as_of = store, as_of

    @cached_property
    def _repodata(self) -> list[rattler.SparseRepoData]:
        channel = rattler.Channel(CONDA_FORGE)
        return [rattler.SparseRepoData(channel, sub, self._download(sub)) for sub in ("linux-64", "noarch")]

    def _download(self, subdir: str) -> Path:
        """Gives the index's file. It is large, so a copy serves every date before the day it was fetched."""
        service, cache = self.store.settings.conda, self.store.cache
        key = files.digest(files.canonical([service.urls, subdir]))
        path = cache.path("indexes", f"{key}.json")
        with cache.lock("indexes", key), cache.scratch() as scratch:
            recent = datetime.datetime.now().timestamp() - 3600
            if path.exists() and path.stat().st_mtime > min(cutoff(self.as_of).timestamp(), recent):
                recorded = cache.read_record("indexes", key, str)
                if path.is_file() and files.file_hash(path) == recorded:
                    return path
                # A copy with no recorded hash isn't known to be damaged, so it is replaced silently.
                if recorded:
                    cache.report_damage(path, "conda-forge's index")
                cache.remove(path)
            ui.say(f"Downloading conda-forge's {subdir} index")
            failure = UnreachableError("No conda mirror is configured.")
            for url in service.urls:
                try:
                    self._fetch(f"{url}/{subdir}/repodata.json", scratch).replace(path)
                    cache.write_record("indexes", key, files.file_hash(path))
                    return path
                except UnreachableError as error:
                    failure = error
            raise failure

    def _fetch(self, url: str, scratch: Path) -> Path:
        service, packed, plain = self.store.settings.conda, scratch / "packed", scratch / "plain"
        try:
            self.store.download(f"{url}.zst", service, packed)
        except NotFoundError:
            self.store.download(url, service, plain)
            return plain
        try:
            with packed.open("rb") as source, plain.open("wb") as sink:
                zstandard.ZstdDecompressor().copy_stream(source, sink)
        except zstandard.ZstdError:
            raise OutsideError("conda-forge's index arrived damaged.", "Check your conda mirror.") from None
        return plain

    def releases(self, name: str, build: str, python: str) -> set[Version]:
        """Lists a package's versions that have a build of this pattern, and for no other Python."""
        limit, found = cutoff(self.as_of), set()
        for data in self._repodata:
            for record in data.load_records(PackageName(name)):
                own_build = str(record.build)
                is_there = record.timestamp is None or record.timestamp <= limit
                is_for_python = set(re.findall(r"py(3\d+)", own_build)) <= {python.replace(".", "")}
                if is_there and is_for_python and fnmatchcase(own_build, build):
                    with suppress(InvalidVersion):
                        found.add(Version(str(record.version)))
        return found

    def solve(self, python: str, torch: Mapping[str, Version], keep: Sequence[Conda]) -> tuple[Conda, ...]:
        """Pins the interpreter and `torch`'s packages, with their native libraries. PyPI has the rest."""
        # The build's name keeps out PyPy, and the free-threaded builds from 3.13 on.
        build = "cpython" if Version(python) < Version("3.13") else f"cp{python.replace('.', '')}"
        specs = [f"python {python}.* *_{build}"]
        for name, version in torch.items():
            conda_name, pattern = TORCH_FAMILY[name]
            specs.append(f"{conda_name} =={version} {pattern}")
        # The index is fetched first, since the solver's thread may be abandoned and must hold no lock.
        _ = self._repodata
        try:
            # The solver gets a thread of its own, since a notebook's thread already runs an event loop.
            solved = parallel.abandonable(lambda: asyncio.run(self._solve(specs, keep)))
        except SolverError as error:
            wanted = "".join(f", {name} {version}" for name, version in torch.items())
            reason = "\n".join(str(error).splitlines()[:8])
            raise ResolutionError(
                f"conda-forge has no Python {python}{wanted} as of {self.as_of}:\n{reason}",
                "Move the target's python or as-of.",
                packages=torch,
            ) from None
        records = {record.name.normalized: record for record in solved}
        provides = {TORCH_FAMILY[name][0]: name for name in torch}
        needs = {name: _needs(record) for name, record in records.items()}
        native = {name: needs[name] for name in records if name in provides or "python" not in needs[name]}
        base = _closure(["python"], native)
        pins = []
        for name in sorted(base | _closure(provides, native)):
            if name in base:
                layer = "python"
            elif name in _OWN_LAYER:
                layer = name
            else:
                layer = "torch-libraries"
            pins.append(_pin(records[name], layer, provides.get(name, "")))
        return tuple(pins)

    async def _solve(self, specs: list[str], keep: Sequence[Conda]) -> list[rattler.RepoDataRecord]:
        limit = cutoff(self.as_of)
        locked = [
            record
            for pin in keep
            for data in self._repodata
            for record in data.load_records(PackageName(pin.name))
            if record.file_name == pin.filename and (record.timestamp is None or record.timestamp <= limit)
        ]
        machine = {"__glibc": f"2.{GLIBC_MINOR}", "__linux": "5.4", "__unix": "0"}
        virtual = [
            rattler.GenericVirtualPackage(PackageName(name), rattler.Version(version), BuildString("0"))
            for name, version in machine.items()
        ]
        return await rattler.solve_with_sparse_repodata(
            specs,
            self._repodata,
            locked_packages=locked,
            virtual_packages=virtual,
            exclude_newer=limit,
            timestamp_policy="allow-missing",
        )


def _pin(record: rattler.RepoDataRecord, layer: str, provides: str) -> Conda:
    return Conda(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        url=f"{CONDA_FORGE}/{record.subdir}/{record.file_name}",
        sha256=(record.sha256 or b"").hex(),
        size=record.size or 0,
        destination=PREFIX,
        layer=layer,
        provides=provides,
    )


def _needs(record: rattler.RepoDataRecord) -> list[str]:
    return [spec.split()[0].partition("[")[0] for spec in record.depends]


def _closure(roots: Iterable[str], needs: Mapping[str, Sequence[str]]) -> set[str]:
    """Gives `roots` and all that they need. A package that is no key of `needs` is left out."""
    found: set[str] = set()
    pending = list(roots)
    while pending:
        if (name := pending.pop()) in needs and name not in found:
            found.add(name)
            pending += needs[name]
    return found


def without_cuda(via: Mapping[str, Sequence[str]], named: Collection[str]) -> set[str]:
    """Names the packages that are still needed once torch stops asking for CUDA."""
    needs: dict[str, list[str]] = {name: [] for name in via}
    for name, users in via.items():
        for user in users:
            if not (user in TORCH_FAMILY and is_cuda(name)):
                needs[user].append(name)
    return _closure((name for name, users in via.items() if name in named or not users), needs)


def prefer_cpu_torch(found: Resolution, steering: Steering, channel: Channel) -> Resolution:
    """Takes an older torch that conda-forge has, if that moves no requirement and no earlier pin."""
    torch, python = found.versions.get("torch"), steering.catalogue.platform.minor
    if torch is None or torch <= FIRST_TORCH or torch.local:
        return found
    if steering.asked("torch") is not None or steering.prefer.get("torch") == torch:
        return found

    def is_on_conda(versions: Mapping[str, Version]) -> bool:
        present = TORCH_FAMILY.keys() & versions.keys()
        return all(versions[name] in channel.releases(*TORCH_FAMILY[name], python) for name in present)

    if is_on_conda(found.versions):
        return found
    staying = {
        name: version
        for name, version in found.versions.items()
        if steering.asked(name) is not None or (name not in TORCH and steering.prefer.get(name) == version)
    }
    staying.pop("libtpu-nightly", None)
    offered = channel.releases(*TORCH_FAMILY["torch"], python)
    earlier = [version for version in offered if FIRST_TORCH <= version < torch]
    for version in sorted(earlier, reverse=True)[:MAX_TORCH_TRIES]:
        pinned = steering.with_pins(staying | {"torch": version})
        with suppress(Unsolvable, ResolutionError):
            pinned.resolve_without_rules()
            if is_on_conda((other := pinned.solve({})).versions):
                return other
    return found
