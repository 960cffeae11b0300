"""The wheel of one of the project's own packages, built only when what it is made from has changed.

A build gets neither the project's ignored files nor, at first, its large ones. A trial build with a
placeholder for each shows which of them the backend wants: it then gets the large ones, and the ignored
ones are reported.
"""

import dataclasses
import hashlib
import json
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from tpuenv._internal.cache.code_hash import code_hash
from tpuenv._internal.context.package_source import Survey
from tpuenv._internal.context.project_files import MAX_SHOWN, SEEN_BY_BACKENDS, as_text, some
from tpuenv._internal.index.wheels import requirements_of
from tpuenv._internal.model.manifest import CODE_LAYER, BuildTools, Manifest, OwnPackage, Wheel, site_packages
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.sdist.from_project import HISTORY, LINK, Copy, ProjectBuild
from tpuenv._internal.utils import files, places, ui
from tpuenv.errors import FaultError, ResolutionError

# No program needs these members of a wheel: hidden files, leftovers, and the licences among its metadata.
_UNNEEDED = re.compile(r"(.*/)?\..*|.*(~|\.(pyc|pyo|log|orig|bak|tmp))|[^/]+\.dist-info/.*")
_ENTRY_POINTS = re.compile(r"[^/]+\.dist-info/entry_points\.txt")
_UNLIKELY = {"test", "tests", "build", "examples", "docs"}


class Built(msgspec.Struct, frozen=True):
    package: OwnPackage
    members: tuple[str, ...]
    needs: tuple[str, ...]
    """The packages that the wheel requires on the target's Python, with no extra."""
    read: dict[str, str]
    """The state of each file that the build read, and of the repository if it read that."""
    left_out: dict[str, str] = {}
    """The files that the backend would have put into the wheel, had it been given them."""


class _LastBuild(msgspec.Struct):
    """This is kept beside the certificates, so that `list` need build nothing."""

    built: Built
    present: list[str]
    """Every file that the project had then."""


def _states(copy: Copy) -> dict[str, str]:
    """Gives a text for each file of the copy, and for its repository, that changes when they do."""
    history = copy.history and json.dumps([copy.history.refs, copy.history.changed])
    return {**copy.given, HISTORY: files.digest((history or "").encode())}


@contextmanager
def explaining(package: OwnPackage, survey: Survey) -> Iterator[None]:
    """Gives a failed build the next steps that suit a user's own package."""
    try:
        yield
    except ResolutionError as error:
        mentioned = set(re.findall(r"[\w.-]*\w", error.message))
        hidden = next((path for path in survey.hidden if posixpath.basename(path) in mentioned), None)
        unseen = f"It isn't given {as_text(hidden)}, which {survey.hidden[hidden]}. " if hidden else ""
        raise FaultError(
            error.message,
            f"{unseen}Fix the project until `pip wheel` builds it with no network, then run `tpuenv lock "
            f"{survey.target.name}`. For a compiler, add the system package build-essential. To do without "
            f'the package, add without = ["{package.name}"] to the target.',
        ) from None


@dataclasses.dataclass(frozen=True)
class Builder:
    package: OwnPackage
    tools: BuildTools
    survey: Survey
    lock: Manifest
    store: Store

    def built(self, rebuild: bool) -> Built:
        with explaining(self.package, self.survey):
            wanted = self._wanted()
            copy = self.survey.copy(self.package, large=wanted)
            cache, key = self.store.cache, self._key("wheel", _states(copy))
            with cache.lock("projects", key):
                found = None if rebuild else cache.read_record("projects", key, Built)
                if not (found and found.package.wheel and self.store.has(found.package.wheel)):
                    found = self._build(copy)
                    cache.write_record("projects", key, found)
        found = replace(found, left_out=self._left_out(wanted, found))
        # With a home that can't be written, there is no certificate to list either.
        with suppress(OSError):
            last = _LastBuild(found, [*self.survey.given, *self.survey.large])
            files.write(_last_build_path(self.lock, self.package), files.canonical(last))
        return found

    def _key(self, *inputs: object) -> str:
        system = [pin.sha256 for pin in (*self.lock.debs, *self.lock.conda, *self.tools.wheels)]
        code = code_hash(__name__, besides=("engines.choice", "model.project", "model.target"))
        return files.digest(json.dumps([code, self.package.name, self.package.code, system, inputs]).encode())

    def _build(self, copy: Copy) -> Built:
        with self.store.cache.scratch() as work:
            build = ProjectBuild(self.package, copy, self.lock, work, self.store)
            path = build.wheel(self.tools.wheels)
            wheel, read = self._pin(path), build.read()
            with zipfile.ZipFile(path) as archive:
                members = {name: _hash(archive, name) for name in archive.namelist()}
                needs = tuple(canonicalize_name(one.name) for one in requirements_of(archive, self.lock))
        sources = file_sources(members, {path: self._sha256(copy, path) for path in copy.given})
        scripts = next((sha256 for name, sha256 in members.items() if _ENTRY_POINTS.fullmatch(name)), "")
        package = replace(self.package, version=wheel.version, wheel=wheel, sources=sources, scripts=scripts)
        # Copying an empty file may not change its access time, and some file systems keep no such times.
        states = _states(copy)
        used = {*read, *sources.values()} if read else states.keys()
        return Built(package, tuple(members), needs, {path: states[path] for path in sorted(used)})

    def _sha256(self, copy: Copy, path: str) -> str:
        """Hashes a link or a large file. The state of any other file starts with its hash."""
        if path not in self.survey.large and not copy.given[path].startswith(LINK):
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
        """Gives each large or hidden file that the build would use, with its path in the wheel, if any."""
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
            wanted = self._trial_build(withheld)
            found = [(n, as_text(wanted[path])) for n, path in enumerate(withheld) if path in wanted]
            self.store.cache.write_record("projects", key, found)
        return {withheld[number]: member for number, member in found}

    def _trial_build(self, withheld: list[str]) -> dict[str, str]:
        copy = self.survey.copy(self.package)
        # setuptools won't choose between a package and a folder of results, so a second try omits those.
        inner = [path for path in withheld if not self._is_in_hidden_top_folder(path)]
        for placeholders in [withheld] if inner == withheld else [withheld, inner]:
            if not placeholders:
                return {}
            trial = dataclasses.replace(copy, withheld=placeholders)
            with suppress(ResolutionError, UnicodeError), self.store.cache.scratch() as work:
                build = ProjectBuild(self.package, trial, self.lock, work, self.store)
                return build.wanted(self.tools.wheels)
        # The placeholders break the build, so we take every file that lies in a Python package as wanted.
        packages = {Path(path).parent for path in copy.given if Path(path).name == "__init__.py"}
        return {path: path for path in inner if not packages.isdisjoint(Path(path).parents)}

    def _is_in_hidden_top_folder(self, path: str) -> bool:
        """Says whether the file is in a wholly hidden folder that lies directly in the package's folder."""
        top = Path(path).parts[: len(Path(self.package.folder).parts) + 1]
        return Path(*top).as_posix() in self.survey.hidden_folders

    def _left_out(self, wanted: dict[str, str], built: Built) -> dict[str, str]:
        """Warns of each hidden file that the wheel lacks, and gives those that should fail a certificate."""
        name, hidden = self.package.name, self.survey.hidden
        lacking = [path for path, member in wanted.items() if path in hidden and member not in built.members]
        for why in dict.fromkeys(hidden[path] for path in lacking):
            paths = [path for path in lacking if hidden[path] == why]
            ui.warn(f"{name} is built without {some(paths)}: {'each' if paths[1:] else 'it'} {why}")
        of_wheel = [path for path in lacking if wanted[path] and not _UNNEEDED.fullmatch(wanted[path])]
        serious = [path for path in of_wheel if not self._is_in_hidden_top_folder(path)]
        return {
            as_text(path): f"The backend of {name} puts {as_text(path)} into its wheel, but that file "
            f"{hidden[path]}. Let it in, or exclude it in the backend's settings."
            for path in serious[:MAX_SHOWN]
        }


def _hash(archive: zipfile.ZipFile, name: str) -> str:
    hasher = hashlib.sha256()
    with archive.open(name) as stream:
        for chunk in files.chunks(stream):
            hasher.update(chunk)
    return hasher.hexdigest()


def _last_build_path(lock: Manifest, package: OwnPackage) -> Path:
    key = files.digest(files.canonical([lock.digest, package.name, package.code]))
    return places.home() / "packages" / f"{key.removeprefix('sha256:')}.json"


def was_built(lock: Manifest, package: OwnPackage) -> bool:
    """Says whether this machine has built the package for this lock, from whichever state of its code."""
    return _last_build_path(lock, package).exists()


def last_built(lock: Manifest, package: OwnPackage, survey: Survey) -> Built | None:
    """Gives the last build, unless a file that it read has changed or it would take in a new one."""
    try:
        last = msgspec.json.decode(_last_build_path(lock, package).read_bytes(), type=_LastBuild)
    except (OSError, msgspec.DecodeError):
        return None
    now = _states(survey.copy(package, large=last.built.read))
    if any(now.get(path) != state for path, state in last.built.read.items()):
        return None
    # A new file counts in or beside a folder that the build read from, but the project's top seldom has code.
    tops = {Path(), Path(package.folder)}
    folders = {Path(path).parent for path in last.built.read} - tops
    folders |= {folder.parent for folder in folders} - tops
    for path in map(Path, {*survey.given, *survey.large} - set(last.present)):
        if SEEN_BY_BACKENDS.fullmatch(path.name) or not folders.isdisjoint(path.parents):
            return None
    return last.built


def file_sources(members: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Maps paths in the wheel to paths in the project, which an editable install needs to know.

    Both arguments give each file's sha256.
    """
    holders: dict[tuple[str, str], list[str]] = {}
    for path, sha256 in given.items():
        holders.setdefault((posixpath.basename(path), sha256), []).append(posixpath.dirname(path))
    groups: dict[str, list[str]] = {}
    for member in sorted(members):
        top, _, rest = member.partition("/")
        if not top.endswith((".dist-info", ".data")) and (rest or top.endswith(".py")):
            # Each top-level module may come from a folder of its own.
            groups.setdefault(posixpath.dirname(member) or member, []).append(member)
    folders: dict[str, str] = {}
    found: dict[str, str] = {}
    for group, inside in sorted(groups.items()):
        # Each file of the group votes for the project's folders that have a file of its name and content.
        votes = Counter(x for one in inside for x in holders.get((posixpath.basename(one), members[one]), ()))
        parent, name = posixpath.split(group)
        usual = posixpath.join(folders[parent], name) if parent in folders else None
        if usual is not None and (usual in votes or not votes):
            folders[group] = usual
        elif votes:
            most = max(votes.values())
            best = sorted(folder for folder, count in votes.items() if count == most)
            folders[group] = max(best, key=lambda one: _likeness(group, one, members, given))
        else:
            continue
        # A file that the build only edits, as for its version, is still taken from the project.
        paths = {member: posixpath.join(folders[group], posixpath.basename(member)) for member in inside}
        found |= {member: path for member, path in paths.items() if path in given}
    return found


def _likeness(
    group: str, folder: str, members: Mapping[str, str], given: Mapping[str, str]
) -> tuple[int, ...]:
    """Ranks folders that have the same files, as many do if that is one empty `__init__.py`."""
    below = [member for member in members if member.startswith(f"{group}/")]
    agreeing = sum(given.get(posixpath.join(folder, one[len(group) + 1 :])) == members[one] for one in below)
    parts = folder.split("/")
    return _UNLIKELY.isdisjoint(parts), agreeing, f"/{folder}".endswith(f"/{group}"), -len(parts)
