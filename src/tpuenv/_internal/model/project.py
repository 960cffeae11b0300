"""Finding targets and their locks: those in the project's folder first, then the shipped ones."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tpuenv._internal.compat.companions import WHOLE_STACKS
from tpuenv._internal.compat.releases import FRAMEWORKS
from tpuenv._internal.model import manifest, target
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.target import Target
from tpuenv._internal.utils import places, ui
from tpuenv.errors import InputError

MAX_ANCESTORS = 16
MANIFEST = "manifest.json"
OS_PINS = "os.json"
REQUIREMENTS = "requirements.txt"


def _target_files(root: Path) -> dict[str, Path]:
    """Hidden files are left out: macOS leaves `._NAME.toml` on shared disks, and Emacs `.#NAME.toml`."""
    return {path.stem.lower(): path for path in sorted(root.glob("images/[!.]*.[tT][oO][mM][lL]"))}


def _alias(path: Path) -> str:
    """A target that can't be read has no alias, so that it doesn't keep the others from being found."""
    try:
        return target.read(path).alias.lower()
    except InputError as error:
        ui.warn(error.message)
        return ""


def _check_name(path: Path) -> None:
    name = path.stem.lower()
    if not target.NAME.fullmatch(name):
        raise InputError(
            f"{path} can't name an image.", "Rename it: up to 64 letters and digits, with - . or _ between."
        )
    if name == OS_PINS:
        raise InputError(f"{path} can't be a target: lockfiles/{OS_PINS} holds the OS's pins.", "Rename it.")
    for other in path.parent.glob("*.[tT][oO][mM][lL]"):
        if other != path and other.stem.lower() == name:
            raise InputError(f"{path} and {other.name} both name the target {name}.", "Rename one of them.")


@dataclass(frozen=True)
class Project:
    folder: Path = field(default_factory=Path.cwd)
    shipped: Path = field(default_factory=places.bundled)

    def files(self) -> dict[str, Path]:
        return dict(sorted((_target_files(self.shipped) | _target_files(self.folder)).items()))

    def own_names(self) -> list[str]:
        """Names the targets in the project's own `images/`, without those that only ship with tpuenv."""
        return sorted(_target_files(self.folder))

    def target(self, name: str) -> Target:
        """Finds a target by its name or its alias."""
        known, wanted = self.files(), name.strip().lower()
        if wanted in known:
            return self._load(known[wanted], ())
        for root in (self.shipped, self.folder):
            for own_name, path in _target_files(root).items():
                if wanted and _alias(path) == wanted:
                    return self._load(known[own_name], ())
        raise InputError(f"There is no target {name!r}.", _suggest(wanted, known))

    def target_of_image(self, name: str) -> Target:
        """Finds a target by the name of its image, which may end in `-no-tpu`."""
        if name.lower() in self.files():
            return self.target(name)
        return self.target(name.lower().removesuffix("-no-tpu"))

    def _load(self, path: Path, children: tuple[Path, ...]) -> Target:
        """Reads a target and its ancestors. `children` are the targets that led here."""
        if path in children or len(children) > MAX_ANCESTORS:
            chain = " -> ".join(step.stem for step in (*children, path))
            fault = "goes in a circle" if path in children else f"is over {MAX_ANCESTORS} deep"
            raise InputError(f"`extends` {fault}: {chain}.", "Remove one of the links.")
        _check_name(path)
        own = target.read(path)
        if not (wanted := own.extends.strip().lower()):
            return target.merge(path, own, None)
        # A user's target may extend the shipped one whose name it takes.
        extends_shipped = self._is_shipped(path) or wanted == path.stem.lower()
        known = _target_files(self.shipped) if extends_shipped else self.files()
        if wanted not in known:
            raise InputError(f"{path} extends {own.extends!r}, which is no target.", _suggest(wanted, known))
        return target.merge(path, own, self._load(known[wanted], (*children, path)))

    def _is_shipped(self, path: Path) -> bool:
        return path.parents[1] == self.shipped

    def own_lock_folder(self, of: Target) -> Path:
        """Gives the folder that `lock` writes to, which is never in the installed package."""
        return self.folder / "lockfiles" / of.name

    def lock_folder(self, of: Target) -> Path:
        """Gives the folder that the lock is read from. Until a shipped target is relocked, that is ours."""
        own = self.own_lock_folder(of)
        if not self._is_shipped(of.path):
            return own
        # If one of the user's targets has taken the name, the lock of that name is that target's.
        name_is_taken = self.files().get(of.name) != of.path
        if (own / MANIFEST).exists() and not name_is_taken:
            return own
        return self.shipped / "lockfiles" / of.name

    def find_lock(self, of: Target) -> Manifest | None:
        path = self.lock_folder(of) / MANIFEST
        return manifest.read(path) if path.exists() else None

    def lock(self, of: Target) -> Manifest:
        if (found := self.find_lock(of)) is None:
            raise InputError(f"{of.name} has no lock yet.", f"Run `tpuenv lock {of.name}`.")
        return found

    @property
    def own_os_path(self) -> Path:
        return self.folder / "lockfiles" / OS_PINS

    @property
    def os_path(self) -> Path:
        return self.own_os_path if self.own_os_path.is_file() else self.shipped / "lockfiles" / OS_PINS


def _suggest(wanted: str, known: dict[str, Path]) -> str:
    near = difflib.get_close_matches(wanted, known, 1)
    return f"Did you mean {near[0]!r}?" if near else f"The targets are: {', '.join(known)}."


@cache
def shipped_locks() -> list[Manifest]:
    project = Project(places.bundled())
    return [project.lock(project.target(name)) for name in project.files()]


def best_lock(among: Iterable[Manifest], platform: str | None, generation: str) -> Manifest:
    """Chooses the lock that suits a machine best.

    The chip counts most, if it is known. Then come the platform, having both frameworks, and being new.
    A lock that is made for one stack, such as vLLM's, is chosen only where there is no other.
    """

    def fit(lock: Manifest) -> tuple[object, ...]:
        frameworks = sum(name in lock.versions for name in FRAMEWORKS)
        same_chip = lock.accelerator.startswith(f"{generation}-")
        is_general = lock.versions.keys().isdisjoint(WHOLE_STACKS)
        return is_general, same_chip, lock.target.startswith(platform or "tpu-vm"), frameworks, lock.as_of

    return max(among, key=fit)
