"""What a build may ask git about the user's project, such as a version."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tpuenv._internal.sdist.checkout import GIT_TIMEOUT
from tpuenv._internal.utils import process, ui
from tpuenv.errors import OutsideError


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> str:
    # Inside a git hook, these variables would point a command at the original and not at the copy.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "--no-optional-locks", *arguments]
    return os.fsdecode(process.run(command, env=env, cwd=folder, stdin=stdin, timeout=GIT_TIMEOUT).stdout)


@dataclass(frozen=True)
class History:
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


def read(folder: Path, root: Path, given: Collection[str]) -> History | None:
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
