"""The wheel of one of the project's own packages, built only when what it is made from has changed."""

import dataclasses
import hashlib
import json
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.context import wheel_layout
from tpuenv._internal.context.package_source import Survey, as_text
from tpuenv._internal.model import markers
from tpuenv._internal.model.manifest import CODE_LAYER, BuildTools, Manifest, OwnPackage, Wheel, site_packages
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.index import wheel_metadata
from tpuenv._internal.sdist import from_project
from tpuenv._internal.sdist.from_project import HISTORY, Copy
from tpuenv._internal.utils import files, ui
from tpuenv.errors import FaultError, ResolutionError

MAX_NAMED = 8
_LITTER = re.compile(r"(.*/)?\..*|.*(~|\.(pyc|pyo|log|orig|bak|tmp))")


class Built(msgspec.Struct, frozen=True):
    package: OwnPackage
    members: tuple[str, ...]
    needs: tuple[str, ...]
    """The packages that the wheel requires on the target's Python, with no extra."""
    read: dict[str, str]
    """The state of each file that the build read, and of the repository if it read that."""
    left_out: dict[str, str] = {}
    """The files that the backend would have put into the wheel, had it been given them."""


def states(copy: Copy) -> dict[str, str]:
    history = copy.history and json.dumps([copy.history.refs, copy.history.changed])
    return {**copy.given, HISTORY: files.digest((history or "").encode())}


@contextmanager
def explaining(package: OwnPackage, survey: Survey, target: Target) -> Iterator[None]:
    """Gives a failed build the next steps that suit a user's own package."""
    try:
        yield
    except ResolutionError as error:
        words = set(re.findall(r"[\w.-]*\w", error.message))
        hidden = [path for path in survey.hidden if posixpath.basename(path) in words]
        unseen = f"It isn't given {as_text(hidden[0])}, which {survey.hidden[hidden[0]]}. " if hidden else ""
        raise FaultError(
            error.message,
            f"{unseen}Mend the project until `pip wheel` builds it with no network, then run `tpuenv lock "
            f"{target.name}`. For a compiler, add the system package build-essential. To do without the "
            f'package, add without = ["{package.name}"] to the target.',
        ) from None


@dataclasses.dataclass(frozen=True)
class Maker:
    package: OwnPackage
    tools: BuildTools
    survey: Survey
    lock: Manifest
    store: Store

    def _key(self, *inputs: object) -> str:
        system = [pin.sha256 for pin in (*self.lock.debs, *self.lock.conda, *self.tools.wheels)]
        code = code_hash(__name__, besides=("engines.choice", "model.project", "model.target"))
        return files.digest(json.dumps([code, self.package.name, self.package.code, system, inputs]).encode())

    def built(self, rebuild: bool = False) -> Built:
        wanted = self._wanted()
        copy = self.survey.copy(self.package, large=wanted)
        cache, key = self.store.cache, self._key("wheel", states(copy))
        with cache.lock("projects", key):
            found = None if rebuild else cache.read_record("projects", key, Built)
            if not (found and found.package.wheel and self.store.has(found.package.wheel)):
                found = self._build(copy)
                cache.write_record("projects", key, found)
        return replace(found, left_out=self._left_out(wanted, found))

    def _build(self, copy: Copy) -> Built:
        with from_project.building(self.package, copy, self.lock, self.store) as work:
            path = work.build.wheel(self.tools.wheels)
            wheel, read, now = self._pin(path), work.read(), states(copy)
            with zipfile.ZipFile(path) as archive:
                members = {name: _hash(archive, name) for name in archive.namelist()}
                needs = tuple(self._needs(archive))
                points = [one for one in members if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", one)]
        hashes = {path: self._content(copy, path) for path in copy.given}
        sources = wheel_layout.sources(members, hashes)
        package = replace(
            self.package,
            version=wheel.version,
            wheel=wheel,
            sources=sources,
            scripts=members[points[0]] if points else "",
        )
        # Copying an empty file may leave no trace, and some file systems keep none at all.
        used = {*read, *sources.values()} if read else now.keys()
        return Built(package, tuple(members), needs, {path: now[path] for path in sorted(used)})

    def _needs(self, archive: zipfile.ZipFile) -> Iterator[str]:
        environment = markers.environment(self.lock.interpreter.version) | {"extra": ""}
        for line in parse_email(wheel_metadata(archive))[0].get("requires_dist", []):
            with suppress(ValueError):
                need = Requirement(line)
                if need.marker is None or need.marker.evaluate(environment):
                    yield canonicalize_name(need.name)

    def _content(self, copy: Copy, path: str) -> str:
        is_known = path not in self.survey.large and not copy.given[path].startswith(from_project.LINK)
        if is_known:
            return copy.given[path].partition(" ")[0]
        return files.file_hash(copy.root / path) if (copy.root / path).is_file() else ""

    def _pin(self, path: Path) -> Wheel:
        try:
            name, version, _, _ = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise ResolutionError(f"The build made {path.name}, which is not a wheel's name.") from None
        if name != self.package.name:
            raise ResolutionError(f"The build of {self.package.name} made a wheel of {name}.")
        sha256, size = self.store.add(path)
        return Wheel(
            name=name,
            version=str(version),
            url=path.name,
            sha256=sha256,
            size=size,
            destination=site_packages(self.lock.python),
            layer=CODE_LAYER,
        )

    def _wanted(self) -> dict[str, str]:
        """Gives each large or hidden file that the build would use, with its path in the wheel, if any.

        Only the backend knows which those are, so it builds once with a stand-in for each.
        """
        survey = self.survey
        withheld = sorted([*survey.large, *survey.hidden])
        if not withheld:
            return {}
        folder = Path(self.package.folder)
        settings = {path: state for path, state in survey.given.items() if Path(path).parent == folder}
        key = self._key("wanted", withheld, list(survey.given), settings)
        # Names that aren't UTF-8 don't fit into a record, so it holds their numbers.
        found = self.store.cache.read_record("projects", key, list[tuple[int, str]])
        if found is None:
            wanted = self._try(withheld)
            found = [
                (number, as_text(wanted[path])) for number, path in enumerate(withheld) if path in wanted
            ]
            self.store.cache.write_record("projects", key, found)
        return {withheld[number]: member for number, member in found}

    def _try(self, withheld: list[str]) -> dict[str, str]:
        copy = self.survey.copy(self.package)
        # setuptools refuses to choose between a package and a folder of results beside it.
        near = [path for path in withheld if not self._is_beside(path)]
        for attempt in dict.fromkeys([tuple(withheld), tuple(near)]):
            if not attempt:
                return {}
            trial = dataclasses.replace(copy, withheld=attempt)
            with (
                suppress(ResolutionError, UnicodeError),
                from_project.building(self.package, trial, self.lock, self.store) as work,
            ):
                return work.wanted(self.tools.wheels)
        # The stand-ins spoil the build, so we go by which files lie in a package.
        packages = {Path(path).parent for path in copy.given if Path(path).name == "__init__.py"}
        return {path: path for path in near if not packages.isdisjoint(Path(path).parents)}

    def _is_beside(self, path: str) -> bool:
        """Says whether the file is in a folder that is hidden as a whole, at the top of the package's."""
        top = Path(path).parts[: len(Path(self.package.folder).parts) + 1]
        return Path(*top).as_posix() in self.survey.hidden_folders

    def _left_out(self, wanted: dict[str, str], built: Built) -> dict[str, str]:
        """Names each hidden file that the wheel lacks. Those that can't be mere litter fail a certificate."""
        name, hidden = self.package.name, self.survey.hidden
        lacking = [path for path, member in wanted.items() if path in hidden and member not in built.members]
        for why in dict.fromkeys(hidden[path] for path in lacking):
            paths = [as_text(path) for path in lacking if hidden[path] == why]
            more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
            ui.warn(f"{name} is built without {', '.join(paths[:MAX_NAMED])}{more}: each {why}")
        serious = [
            x for x in lacking if wanted[x] and not (_LITTER.fullmatch(wanted[x]) or self._is_beside(x))
        ]
        return {
            as_text(path): f"The backend of {name} puts {as_text(path)} into its wheel, but that file "
            f"{hidden[path]}. Let it in, or exclude it in the backend's settings."
            for path in serious[:MAX_NAMED]
        }


def _hash(archive: zipfile.ZipFile, name: str) -> str:
    hasher = hashlib.sha256()
    with archive.open(name) as stream:
        for chunk in files.chunks(stream):
            hasher.update(chunk)
    return hasher.hexdigest()
