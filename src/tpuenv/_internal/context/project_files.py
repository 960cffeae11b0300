"""A target's own files and tests, pinned like everything else in an image."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from tpuenv._internal.cache import directory
from tpuenv._internal.model.manifest import TESTS, File
from tpuenv._internal.model.target import Target
from tpuenv._internal.model.written import STATUS_PAGE
from tpuenv._internal.utils import files, places, ui
from tpuenv.errors import InputError

MAX_FILES = 20_000
MAX_BYTES = 5 * 10**9
MAX_ENTRIES = 200_000
"""How many files and folders are looked at, with those that are left out."""
MAX_DEPTH = 100
SEEN_BY_BACKENDS = re.compile(
    r"__init__\.py|setup\.(py|cfg)|MANIFEST\.in|hatch\.toml|\w+_build\.py|(LICEN[CS]E|COPYING|NOTICE|AUTHORS).*"
)
MAX_SHOWN = 8
_HEAD = 4096
_TOO_MUCH = "Name that in .dockerignore, or take it out of [files] and `tests`, and mount it at run time."
_HIDDEN, _OUR_OWN = "hidden", "tpuenv's own"
# What tpuenv wrote into the project stays out, since pinning it would make the lock stale at each use.
_OUTPUT_MARKS = re.compile(
    rb'"predicateType": ?"urn:tpuenv:certificate"|^created-by = "tpuenv"|"name": ?"tpuenv:\w+",\s*"value"|'
    + STATUS_PAGE,
    re.MULTILINE,
)


class LeftOut(msgspec.Struct, frozen=True):
    """A file or folder that lies in a folder which the target names, and stays out of the image."""

    path: str
    why: str


def as_text(path: Path | str) -> str:
    """Spells a name so that JSON can hold it. Bytes that aren't UTF-8 become escapes, like `\\xe9`."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def some(paths: Sequence[str]) -> str:
    """Names the first few paths, and counts the others."""
    more = f" and {len(paths) - MAX_SHOWN} more" if len(paths) > MAX_SHOWN else ""
    return ", ".join(map(as_text, paths[:MAX_SHOWN])) + more


def fullest(weights: Iterable[tuple[Path, int]]) -> str:
    """Names the deepest path that holds over half of the weight, or else the one that holds most."""
    totals: Counter[Path] = Counter()
    for path, weight in weights:
        totals.update(dict.fromkeys([path, *path.parents], weight))
    whole = totals.pop(Path())
    if heavy := [path for path, total in totals.items() if 2 * total > whole]:
        return f"mostly in {as_text(max(heavy, key=lambda path: len(path.parts)))}"
    largest = max(totals, key=lambda path: (totals[path], -len(path.parts)))
    return f"with the largest share in {as_text(largest)}"


class _Walk:
    """A walk through what the target names. Paths are from `root`, which has no link in it."""

    def __init__(self, target: Target, root: Path) -> None:
        # pathspec takes long to import, and most targets have no files.
        from tpuenv._internal.context.ignores import Ignores

        self.target, self.root, self.ignores = target, root, Ignores(root)
        self.left_out: list[LeftOut] = []
        self.entries = 0

    def placed(self) -> Iterator[tuple[str, Path]]:
        """Gives each file's path in the image, and its path here."""
        owner = self.target.name
        tests = [(f"{TESTS}/{Path(name).name}", name) for name in self.target.tests]
        for destination, name in [*self.target.files.items(), *tests]:
            source = Path(name)
            if source.is_relative_to(f"lockfiles/{owner}"):
                raise InputError(f"{owner} names {name}, which is its own lock.", "Drop that line.")
            if not os.path.exists(self.root / source):
                raise InputError(f"{owner} names {name}, which doesn't exist.", "Name it from above images/.")
            if (real := self._real(source)) is None:
                raise _not_inside(source)
            if not (self.root / source).is_dir():
                yield destination, source
                continue
            for path in self._inside(source, source, (real,)):
                yield posixpath.join(destination, path.relative_to(source)), path

    def _real(self, path: Path) -> Path | None:
        """Follows the links. It gives None where they lead out of the project."""
        real = Path(os.path.realpath(self.root / path))
        return real.relative_to(self.root) if real.is_relative_to(self.root) else None

    def _inside(self, folder: Path, named: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        """Gives the files to take. `above` has the real path of each folder from `named` to this one."""
        names = sorted(os.listdir(self.root / folder))
        self.entries += len(names)
        hint = "Name a smaller folder, or leave data out in .dockerignore."
        if self.entries > MAX_ENTRIES:
            where = f"The limit was reached in {as_text(folder)}."
            raise InputError(f"{named} has over {MAX_ENTRIES:,} entries. {where}", hint)
        if len(above) > MAX_DEPTH:
            raise InputError(f"{named} is over {MAX_DEPTH} folders deep.", hint)
        for name in names:
            if name == "__pycache__":
                continue
            path = folder / name
            is_folder, is_link = os.path.isdir(self.root / path), os.path.islink(self.root / path)
            real = self._real(path) if is_link else above[-1] / name
            why = self._why_out(path, is_folder, named)
            if not why and real and real != path:
                why = self._why_real_is_out(real, is_folder, above, is_link)
            if not why and real is None:
                if not is_folder:
                    raise _not_inside(path)
                why = "a link that leaves the project"
            if why or real is None:
                self.left_out.append(LeftOut(as_text(path) + ("/" if is_folder else ""), why))
            elif is_folder:
                yield from self._inside(path, named, (*above, real))
            else:
                yield path

    def _why_out(self, path: Path, is_folder: bool, named: Path) -> str:
        # Hidden files stay out, since those like `.env` and `.git` hold credentials.
        if path.name.startswith("."):
            return _HIDDEN
        return self._why_unwanted(path, is_folder, named)

    def _why_unwanted(self, path: Path, is_folder: bool, named: Path) -> str:
        if ignore_file := self.ignores.why(path, is_folder, named):
            return f"in {ignore_file}"
        if not is_folder:
            return _OUR_OWN if is_output_file(self.root / path, self.root) else ""
        if is_output_folder(self.root / path, self.target, self.root):
            return _OUR_OWN
        return "a virtual environment" if (self.root / path / "pyvenv.cfg").is_file() else ""

    def _why_real_is_out(self, real: Path, is_folder: bool, above: tuple[Path, ...], is_link: bool) -> str:
        """Judges a path by where its links lead, since a link must not bring in what is left out."""
        named = above[0] if real.is_relative_to(above[0]) else Path()
        if not is_link:
            return self._why_unwanted(real, is_folder, named)
        if any(folder.is_relative_to(real) for folder in above):
            return "a link to a folder above itself"
        # The folders on the way to the link's target have not been checked yet.
        for step in reversed([real, *real.parents][: len(real.parts) - len(named.parts)]):
            # A link to a hidden file is taken as meant, and is still checked for secrets.
            check = self._why_out if is_folder else self._why_unwanted
            if why := check(step, is_folder or step != real, named):
                return f"a link to what is {why}"
        return ""


def _not_inside(path: Path) -> InputError:
    hint = "Copy it in, or mount it at run time."
    return InputError(f"{as_text(path)} is not a file inside the project.", hint)


def _survey(target: Target, root: Path) -> tuple[dict[str, Path], list[LeftOut]]:
    """Gives the project's file for each path in the image, and what stays out."""
    if not (target.files or target.tests):
        return {}, []
    root = Path(os.path.realpath(root))
    walk = _Walk(target, root)
    found: dict[str, Path] = {}
    size = 0
    for destination, path in walk.placed():
        if not os.path.isfile(root / path):
            raise _not_inside(path)
        if found.setdefault(destination, path) != path:
            both = f"{found[destination]} and {path} both go to {destination}."
            raise InputError(as_text(both), "Rename one.")
        size += (root / path).stat().st_size
        if len(found) > MAX_FILES:
            most = fullest((path, 1) for path in found.values())
            raise InputError(f"{target.name} has over {MAX_FILES:,} files of its own, {most}.", _TOO_MUCH)
        if size > MAX_BYTES:
            most = fullest((path, (root / path).stat().st_size) for path in found.values())
            raise InputError(f"{target.name} has over {ui.size(MAX_BYTES)} of its own, {most}.", _TOO_MUCH)
    taken = set(found.values())
    return found, [one for one in dict.fromkeys(walk.left_out) if Path(one.path) not in taken]


def pins(target: Target, root: Path) -> tuple[File, ...]:
    """Pins the files as they are now, and prints nothing. `check` says whether a lock may have them."""
    try:
        return tuple(
            File(
                name=as_text(path.name),
                version="",
                url=f"./{as_text(path)}",
                sha256=files.file_hash(root / path),
                size=files.file_size(root / path),
                destination=as_text(destination),
                layer="files",
                executable=bool((root / path).stat().st_mode & 0o100),
            )
            for destination, path in sorted(_survey(target, root)[0].items())
        )
    except OSError as error:
        raise InputError(
            f"{as_text(error.filename or target.name)} can't be read: {error.strerror}.",
            "Check its permissions, or name it in .dockerignore.",
        ) from None


def check(own: tuple[File, ...], root: Path) -> None:
    """Refuses pins from which no image can be built."""
    destinations = {pin.destination for pin in own}
    for pin in own:
        if not (root / pin.url).is_file():
            raise InputError(
                f"The name of {pin.url.removeprefix('./')} is not UTF-8, so a lock can't hold it.",
                "Rename it, or name its folder in .dockerignore.",
            )
        if clash := destinations & {str(folder) for folder in Path(pin.destination).parents}:
            raise InputError(f"{min(clash)} would be both a file and a folder in the image.", "Rename one.")


def report_left_out(target: Target, root: Path) -> list[LeftOut]:
    """Tells the user what stays out of the folders that the target names."""
    left_out = _survey(target, root)[1]
    for why in dict.fromkeys(one.why for one in left_out):
        paths = [one.path for one in left_out if one.why == why]
        tell = ui.say if why in (_HIDDEN, _OUR_OWN) else ui.warn
        tell(f"{target.name} leaves out {some(paths)} ({why})")
    return left_out


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(_HEAD)


def is_output_folder(folder: Path, target: Target, root: Path) -> bool:
    """Recognises the locks, the cache, the certificates, an OCI layout, a prefix, a bundle and the badges."""
    locks = root / "lockfiles"
    if folder in (locks, locks / target.name, places.cache().resolve(), places.home().resolve()):
        return True
    if _head(folder / directory.TAG) == directory.TAG_TEXT:
        return True
    if (folder / "oci-layout").is_file() or (folder / "share/tpuenv/manifest.json").is_file():
        return True
    if (folder / "bundle.json").is_file() and (folder / "part-0.tpuenv").is_file():
        return True
    return folder.name == "badges" and STATUS_PAGE in _head(folder.with_name("index.html"))


def is_output_file(path: Path, root: Path) -> bool:
    """Recognises a target, a certificate, a `pylock.toml`, an SBOM and the status page."""
    if path.parent == root / "images" and path.suffix.lower() == ".toml":
        return True
    return path.suffix in (".json", ".toml", ".html") and bool(_OUTPUT_MARKS.search(_head(path)))
