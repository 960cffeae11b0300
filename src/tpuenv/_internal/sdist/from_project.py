"""A wheel from the user's project. Its backend runs in a copy, and so can write nothing into the original."""

import os
import re
import shutil
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from tpuenv._internal.archive.entries import MTIME
from tpuenv._internal.model.manifest import Manifest, OwnPackage, Source, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.sdist.checkout import GIT_TIMEOUT
from tpuenv._internal.sdist.from_source import Build
from tpuenv._internal.utils import files, process, ui
from tpuenv.errors import FaultError, OutsideError

HISTORY = ".git"
"""Among the files that a build read, this stands for the repository."""
LINK = "-> "
_COMPILERS = re.compile(r"(gcc|g\+\+|clang|rustc)(-\d+)?")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_POETRY = '\n[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
_PLACEHOLDER = b"# tpuenv withheld file %d\n"


class _Folder(Source, frozen=True):
    def __str__(self) -> str:
        return f"the package {self.repository}"


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> str:
    # Inside a git hook, these variables would point a command at the original and not at the copy.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "--no-optional-locks", *arguments]
    return os.fsdecode(process.run(command, env=env, cwd=folder, stdin=stdin, timeout=GIT_TIMEOUT).stdout)


@dataclass(frozen=True)
class History:
    """What a build may ask git about the project, such as a version."""

    top: Path
    refs: str
    """The commit, its branch and the tags."""
    changed: tuple[str, ...]
    """The tracked files that differ from the commit, by their paths from `top`."""

    def write(self, copy: Path) -> None:
        """Gives the copy of `top` a repository of its own, with none of the user's settings or hooks."""
        clone = copy.with_name(f"{copy.name}.clone")
        try:
            flags = ["--quiet", "--no-checkout", "--no-hardlinks", "--template="]
            _git(self.top, "clone", *flags, "--", ".", str(clone.absolute()))
        except OutsideError as error:
            ui.warn(f"the build can't be shown the history of {self.top}: {error.message}")
            return
        (clone / ".git").rename(copy / ".git")
        clone.rmdir()
        _git(copy, "read-tree", "HEAD")
        # A tracked file that the build isn't given must not pass for a deleted one.
        same = set(_git(copy, "ls-files", "-z").split("\0")) - {"", *self.changed}
        for flags, paths in ((["--assume-unchanged"], same), (["--add", "--remove"], set(self.changed))):
            _git(copy, "update-index", *flags, "-z", "--stdin", stdin=os.fsencode("\0".join(sorted(paths))))


def read_history(folder: Path, root: Path, given: Collection[str]) -> History | None:
    """Gives None unless the folder is in a repository with a commit. `given` are paths from `root`."""
    if not (shutil.which("git") and any((above / ".git").exists() for above in (folder, *folder.parents))):
        return None
    try:
        top = Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
        refs = _git(top, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
        refs += _git(top, "for-each-ref", "refs/tags")
        flags = ["--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules"]
        status = _git(top, "status", *flags)
    except OutsideError:
        return None

    def counts(path: Path) -> bool:
        """A change counts only if the build could see it, so a new lock leaves the version as it is."""
        if not path.is_relative_to(root):
            return False
        return path.relative_to(root).as_posix() in given or not os.path.lexists(path)

    changed = sorted(line[3:] for line in status.split("\0") if line and counts(top / line[3:]))
    return History(top, refs, tuple(changed))


@dataclass(frozen=True)
class Copy:
    """What a build sees of the project in `root`."""

    root: Path
    given: Mapping[str, str]
    """Each file's path, with its sha256 if that is known, or with `LINK` and its target."""
    history: History | None
    withheld: Sequence[str] = ()
    """The files that get a placeholder in their stead, to learn whether the build wants them."""

    @property
    def base(self) -> Path:
        """The folder that holds both the project and its repository."""
        return Path(os.path.commonpath([self.root, self.history.top if self.history else self.root]))


class ProjectBuild(Build):
    is_trusted = True

    def __init__(self, package: OwnPackage, copy: Copy, base: Manifest, work: Path, store: Store) -> None:
        self._package, self._copy, self._top = package, copy, work / "source"
        self._root = self._top / copy.root.relative_to(copy.base)
        # Only a compiler is a reason to build in the image's OS, which needs the sandbox and may lack git.
        if not any(_COMPILERS.fullmatch(pin.name) for pin in base.debs):
            base = replace(base, debs=tuple(pin for pin in base.debs if pin.layer == "os"))
        inside = os.path.relpath(copy.root / package.folder, copy.base)
        repository = copy.history.top if copy.history else copy.base
        self._head = self._top / repository.relative_to(copy.base) / ".git/HEAD"
        super().__init__(_Folder(repository=package.name, subdirectory=inside), base, work, store)

    def _write(self) -> None:
        copy, root = self._copy, self._root
        for path in (*copy.given, *copy.withheld):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
        for path, state in copy.given.items():
            if state.startswith(LINK):
                os.symlink(state.removeprefix(LINK), root / path)
            else:
                files.copy(copy.root / path, root / path)
                (root / path).chmod(0o755 if (copy.root / path).stat().st_mode & 0o100 else 0o644)
                # The wheel is cached under these hashes, so it must be made of the very same files.
                if (sha256 := _SHA256.match(state)) and files.file_hash(root / path) != sha256[0]:
                    raise FaultError(f"{path} changed while the project was read.", "Run the command again.")
        for number, path in enumerate(copy.withheld):
            (root / path).write_bytes(_PLACEHOLDER % number)
        if copy.history:
            copy.history.write(self._head.parents[1])
        settings = root / self._package.folder / "pyproject.toml"
        if settings.is_file() and (more := _default_settings(settings, self._package.name)):
            # The copy of a link is replaced, so that the file behind it stays as it is.
            text = settings.read_bytes() + more.encode()
            settings.unlink()
            settings.write_bytes(text)
        # Fixed old times keep the clock out of the wheel, and let a later access time show a read.
        for file in self._files().values():
            os.utime(file, (MTIME, MTIME))

    def _files(self) -> dict[str, Path]:
        found = {path: self._root / path for path in (*self._copy.given, *self._copy.withheld)}
        found[HISTORY] = self._head
        return {name: path for name, path in found.items() if path.is_file() and not path.is_symlink()}

    def read(self) -> set[str]:
        """Names the files that the build has read. It is empty if the file system keeps no such times."""
        return {name for name, path in self._files().items() if path.stat().st_atime > MTIME}

    def wanted(self, tools: tuple[Wheel, ...]) -> dict[str, str]:
        """Builds, and gives each withheld file that was read, with its path in the wheel if it has one."""
        wheel, withheld = self.wheel(tools, quiet=True), self._copy.withheld
        read = self.read()
        placeholders = {_PLACEHOLDER % number: path for number, path in enumerate(withheld)}
        # A placeholder that the build overwrote was only an earlier build's output, and isn't wanted.
        found = {
            path: ""
            for text, path in placeholders.items()
            if path in read and (self._root / path).read_bytes() == text
        }
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                if member.file_size < 100 and (path := placeholders.get(archive.read(member), "")):
                    found[path] = member.filename
        return found


def _default_settings(settings: Path, name: str) -> str:
    """Gives what to add to a `pyproject.toml` that says nothing of how it is built."""
    data, folder = files.read_toml(settings, files.CHUNK), settings.parent
    if "build-system" in data:
        return ""
    # Poetry builds such a project with its own backend, where pip would try setuptools.
    if "poetry" in data.get("tool", {}):
        return _POETRY
    has_settings = any((folder / one).exists() for one in ("src", "setup.py", "setup.cfg"))
    if has_settings or "setuptools" in data.get("tool", {}):
        return ""
    # Unless told, setuptools won't choose between the project's package and a folder like `configs`.
    for path in sorted(folder.iterdir()):
        if canonicalize_name(path.name) == name and path.is_dir():
            return f'\n[tool.setuptools.packages.find]\ninclude = ["{path.name}", "{path.name}.*"]\n'
        if path.suffix == ".py" and canonicalize_name(path.stem) == name:
            return f'\n[tool.setuptools]\npy-modules = ["{path.stem}"]\n'
    return ""
