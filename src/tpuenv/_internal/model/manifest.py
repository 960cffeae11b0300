"""The lock's manifest: every file that goes into an image."""

import datetime
import posixpath
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct, convert, to_builtins

from tpuenv._internal.utils import files

FORMAT = 1
PREFIX = "/opt/tpuenv"
TESTS = f"{PREFIX}/share/tpuenv/tests"
CODE_LAYER = "project"
LIBRARY = "libtpu/libtpu.so"
"""Where a wheel of libtpu has the library."""

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Name = Annotated[str, Meta(pattern=r"^[a-z0-9]+([._-][a-z0-9]+)*\Z", max_length=64)]
Framework = Literal["jax", "torch_xla", "other"]
"""`other` stands for whatever needs libtpu in an image that has neither of the two, such as TorchTPU."""
Compression = Literal["gzip", "zstd"]


def site_packages(python: str) -> str:
    return f"{PREFIX}/lib/python{python}/site-packages"


def filename(url: str) -> str:
    return posixpath.basename(unquote(urlsplit(url).path))


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Defaults are left out of the file, so that a new field changes no stored lock's digest."""


class Pin(Record, frozen=True, kw_only=True):
    name: str
    version: str
    url: str
    """The public upstream location, never a mirror. `./PATH` is a file of the user's project."""
    sha256: Sha256
    size: int
    destination: str
    layer: str = ""
    login: str = ""
    """The variables that hold its credentials, like `${USER}:${TOKEN}`."""
    index: str = ""
    """The target's own index or page of links that listed it. It is empty for the main index."""

    @property
    def filename(self) -> str:
        return filename(self.url)

    @property
    def content(self) -> tuple[str, ...]:
        """The fields that decide which files it puts into an image."""
        return self.name, self.sha256, self.destination


class Deb(Pin, frozen=True, kw_only=True):
    sha1: str
    """Debian's snapshot archive finds files by this."""


class Conda(Pin, frozen=True, kw_only=True):
    build: str
    provides: str = ""
    """The PyPI distribution that this package stands in for."""


class File(Pin, frozen=True, kw_only=True):
    executable: bool = False

    @property
    def content(self) -> tuple[str, ...]:
        return *super().content, str(self.executable)


class Source(Record, frozen=True, kw_only=True):
    """What a wheel was built from: an archive, or else a commit."""

    archive: Pin | None = None
    repository: str = ""
    commit: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] = ""
    login: str = ""
    subdirectory: str = ""
    tools: "tuple[Wheel, ...]" = ()
    """Its build dependencies."""

    def __str__(self) -> str:
        return self.archive.filename if self.archive else f"{self.repository}@{self.commit[:12]}"


class Wheel(Pin, frozen=True, kw_only=True):
    asked: str = ""
    """The address that the target gave for it."""
    source: Source | None = None
    """When set, the wheel is built, and `url` is only its file's name."""
    member: str = ""
    """When set, only this file of the wheel is taken, and `destination` is its path."""
    patch: Literal["", "leave-library-path-unset"] = ""
    """Importing libtpu sets TPU_LIBRARY_PATH, which would make torch_xla pass over its own copy."""

    @property
    def content(self) -> tuple[str, ...]:
        return *super().content, self.member, self.patch

    @property
    def download(self) -> Pin:
        """The file that was downloaded for it: its sdist, or itself."""
        return (self.source and self.source.archive) or self


class Runtime(Record, frozen=True, kw_only=True):
    """The libtpu that one framework loads. Its wheel is among the manifest's once it is pinned."""

    framework: Framework
    name: str
    version: str
    url: str
    path: str
    sha256: Sha256 | None


class OwnPackage(Record, frozen=True, kw_only=True):
    """A package of the user's project. Until it is built, only its name and its folder are known."""

    name: Name
    version: str
    code: tuple[str, ...]
    """The project's folder that it is built in, if it is. With no `wheel`, a prefix lists its code here."""
    entry_points: dict[str, dict[str, str]] = {}
    """Only the lock of a prefix whose package has no `wheel` holds these."""
    wheel: Wheel | None = None
    sources: dict[str, str] = {}
    """Each path in the wheel that has a file of the project behind it, with that file."""
    scripts: str = ""
    """A hash of the wheel's entry points."""
    is_editable: bool = False

    @property
    def folder(self) -> str:
        return self.code[0]


class BuildTools(Record, frozen=True, kw_only=True):
    """What one of the project's own packages is built with."""

    package: Name
    asked: tuple[str, ...]
    """The requirements in its `[build-system]`."""
    wheels: tuple[Wheel, ...]


class Manifest(Record, frozen=True, kw_only=True, dict=True):
    format: int
    target: Name
    inputs: dict[str, str]
    """A checksum of each thing that the lock was made from."""
    requirements_digest: str
    as_of: datetime.date
    python: Annotated[str, Meta(pattern=r"^3\.\d+\Z")]
    accelerator: str
    named: tuple[str, ...]
    """The distributions that the smoke suite imports."""
    env: dict[str, str] = {}
    checks: tuple[str, ...] = ()
    deadlines: dict[str, int] = {}
    rehearsals: dict[str, tuple[str, ...]] = {}
    forced: tuple[str, ...] = ()
    """The compatibility rules that `--force` overrode."""
    runtimes: tuple[Runtime, ...] = ()
    debs: tuple[Deb, ...]
    conda: tuple[Conda, ...]
    wheels: tuple[Wheel, ...]
    files: tuple[File, ...] = ()
    without: tuple[str, ...] = ()
    compression: Compression = "gzip"
    build_tools: tuple[BuildTools, ...] = ()
    packages: tuple[OwnPackage, ...] = ()
    """A lockfile has none. They are built and added when the lock is put to use."""
    left_out: dict[str, str] = {}
    """What the target declares and the image lacks, with the reason. This too is added at use."""
    has_tests_at_top: bool = False
    """Whether `tests` names the project's folder itself, which its pins can't tell. It is added at use."""
    test_patterns: dict[str, tuple[str, ...]] = {}
    """The project's own settings for which names pytest takes for tests. This too is added at use."""

    @cached_property
    def digest(self) -> str:
        """The hash of the content and not of the file, so that line ends and indentation don't count."""
        return files.digest(files.canonical(self.normalised()))

    def normalised(self) -> "Manifest":
        """Gives the lock as it would be read back.

        msgspec leaves a default out only if it is the very same object, and on Python 3.10 an empty tuple
        that was made from a generator is another.
        """
        return convert(to_builtins(self), Manifest)

    @property
    def interpreter(self) -> Conda:
        return next(pin for pin in self.conda if pin.name == "python")

    @property
    def versions(self) -> dict[str, str]:
        """Every Python distribution in the image."""
        found = {pin.name: pin.version for pin in self.wheels if not pin.member}
        found |= {pin.provides: pin.version for pin in self.conda if pin.provides}
        found |= {package.name: package.version for package in self.packages}
        return dict(sorted(found.items()))

    @property
    def wanted_versions(self) -> dict[str, str]:
        """Every Python distribution in the whole image, whether or not its libtpu is pinned yet."""
        installed = {one.name: one.version for one in self.runtimes if one.path.endswith(f"/{LIBRARY}")}
        return dict(sorted((installed | self.versions).items()))

    @property
    def own_wheels(self) -> tuple[Wheel, ...]:
        return tuple(package.wheel for package in self.packages if package.wheel)

    @property
    def unpinned(self) -> tuple[Runtime, ...]:
        """The runtimes that have no hash, and so can't be in the image yet."""
        return tuple(runtime for runtime in self.runtimes if runtime.sha256 is None)

    def __post_init__(self) -> None:
        if not any(pin.name == "python" for pin in self.conda):
            raise ValueError("it pins no interpreter")


def read(path: Path) -> Manifest:
    return files.read_json(path, Manifest, FORMAT, "Restore it, or delete it and run `tpuenv lock` again.")
