"""A target: the file that a person writes."""

import datetime
import difflib
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args
from urllib.parse import urlsplit

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tpuenv._internal.compat import rules
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.manifest import Compression, OwnPackage
from tpuenv._internal.utils import files, logins
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import InputError

FORMAT = 1
MAX_CHARACTERS = 1 << 20
MAX_REQUIREMENT = 2000
MAIN_INDEX = "main"
NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+([._-][a-z0-9]+)*")
_MACHINE_VARIABLES = re.compile(
    r"TPU_(PROCESS_ADDRESSES|PROCESS_BOUNDS|HOST_BOUNDS|CHIPS_PER_\w+_BOUNDS|WORKER_ID|WORKER_HOSTNAMES"
    r"|ACCELERATOR_TYPE|TOPOLOGY\w*|VISIBLE_\w+)|CLOUD_TPU_TASK_ID"
)
_COMPRESSIONS: tuple[Compression, ...] = get_args(Compression)
Choice = TypeVar("Choice", bound=str)
TorchSource = Literal["auto", "conda-forge", "pypi"]


class TargetFile(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """What one file says, before its parent is merged in."""

    format: int = FORMAT
    description: str = ""
    alias: str = ""
    extends: str = ""
    python: str = ""
    accelerator: str = ""
    as_of: datetime.date | None = None
    requirements: tuple[str, ...] = ()
    system_packages: tuple[str, ...] = ()
    torch_source: TorchSource | None = None
    checks: tuple[str, ...] | None = None
    deadlines: dict[str, Annotated[int, msgspec.Meta(gt=0)]] = {}
    env: dict[str, str | int] = {}
    constraints: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    pre: bool | None = None
    imports: tuple[str, ...] | None = None
    tests: tuple[str, ...] = ()
    files: dict[str, str] = {}
    package_indexes: dict[str, str] = {}
    allow_secrets: tuple[str, ...] = ()
    requirements_from: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    instead: dict[str, str] = {}
    overrides: tuple[str, ...] = ()
    compression: str = ""
    rehearsals: dict[str, str | tuple[str, ...]] = {}
    no_fallback: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    name: str
    path: Path
    python: str
    accelerator: str
    description: str = ""
    alias: str = ""
    parent: "Target | None" = None
    as_of: datetime.date | None = None
    """The date in the target's own file. A child with none takes the date of its parent's lock."""
    requirements: tuple[Requirement, ...] = ()
    system_packages: tuple[str, ...] = ()
    torch_source: TorchSource = "auto"
    checks: tuple[str, ...] = ()
    deadlines: dict[str, int] = field(default_factory=dict)
    rehearsals: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The commands that certifying rehearses, by name."""
    env: dict[str, str] = field(default_factory=dict)
    constraints: tuple[Requirement, ...] = ()
    without: tuple[str, ...] = ()
    """Packages that stay out, whoever asks for them."""
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    pre: bool = False
    imports: tuple[str, ...] | None = None
    """The packages that the smoke suite imports. None stands for every requirement."""
    tests: tuple[str, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """Each path in the image, with the project's file or folder that goes there."""
    package_indexes: dict[str, str] = field(default_factory=dict)
    """Packages, each with the address of the only index that it may come from, or `MAIN_INDEX`."""
    no_fallback: tuple[str, ...] = ()
    """Packages that the main index may supply only if another index lists them. `*` is any new one."""
    allow_secrets: tuple[str, ...] = ()
    """The variables, the project's paths and the hosts whose secrets are meant to go in."""
    overrides: tuple[Requirement, ...] = ()
    """Bounds that take the place of whatever any package declares for these."""
    unread: TargetFile | None = None
    """Its own file, while the project's files that it or an ancestor points at are still to be read."""
    follows: bool = False
    """Whether it has requirements that were read from the project's files."""
    packages: tuple[OwnPackage, ...] = ()
    unbuilt: dict[str, str] = field(default_factory=dict)
    """The project's packages that can't be built, each with the reason."""
    replaced: tuple[str, ...] = ()
    """The packages whose lines in the project's files `[instead]` replaces or leaves out."""
    compression: Compression = "gzip"

    @property
    def addresses(self) -> list[str]:
        """Every address that the target names."""
        of_requirements = [requirement.url for requirement in self.requirements if requirement.url]
        of_packages = [address for address in self.package_indexes.values() if address != MAIN_INDEX]
        return [*of_requirements, *self.extra_indexes, *self.find_links, *of_packages]


def read(path: Path) -> TargetFile:
    table = files.read_toml(path, MAX_CHARACTERS)
    known = TargetFile.__struct_encode_fields__
    plain: dict[str, Any] = {}
    for spelled, value in table.items():
        key = spelled.lower().replace("_", "-")
        if key in plain:
            raise InputError(f"{path} sets {key!r} twice, in two spellings.", "Keep one.")
        plain[key] = value
    files.check_format(plain.get("format"), FORMAT, path)
    for key in plain.keys() - set(known):
        near = difflib.get_close_matches(key, known, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"The keys are: {', '.join(known)}."
        raise InputError(f"{path} has the unknown key {key!r}.", hint)
    try:
        return msgspec.convert(plain, TargetFile)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}.", "docs/targets.md shows what each key takes.") from None


def merge(path: Path, own: TargetFile, parent: Target | None) -> Target:
    """Checks what one file says, and lays it over its parent."""
    base = parent or Target("", path, "", "")
    try:
        requirements = [_requirement(line) for line in own.requirements if line.strip()]
        replaced = {requirement.name for requirement in requirements}
        without = {parse_requirement(name).name for name in own.without}
        if both := without & replaced:
            raise InputError(f"{min(both)} is both required and left out.", "Drop one of the two.")
        own = msgspec.structs.replace(own, requirements_from=tuple(map(_project_path, own.requirements_from)))
        if (own.extras or own.instead) and not own.requirements_from:
            raise InputError(
                "`extras` and [instead] are about the files of `requirements-from`.", "Name those."
            )
        return Target(
            name=path.stem.lower(),
            path=path,
            description=own.description,
            alias=own.alias.lower(),
            parent=parent,
            python=_python(own.python.strip() or base.python),
            accelerator=_accelerator(own.accelerator or base.accelerator),
            as_of=own.as_of,
            requirements=(*(r for r in base.requirements if r.name not in replaced | without), *requirements),
            system_packages=tuple(sorted({*base.system_packages, *map(_debian_name, own.system_packages)})),
            torch_source=own.torch_source or base.torch_source,
            checks=base.checks if own.checks is None else tuple(sorted(set(map(_workload, own.checks)))),
            deadlines=base.deadlines | {_deadline(name): value for name, value in own.deadlines.items()},
            rehearsals=base.rehearsals | dict(map(_rehearsal, own.rehearsals.items())),
            env=base.env | {_variable(name): _value(value) for name, value in own.env.items()},
            constraints=(*base.constraints, *map(_constraint, own.constraints)),
            without=tuple(sorted({*base.without, *without} - replaced)),
            extra_indexes=tuple(dict.fromkeys([*base.extra_indexes, *map(_page, own.extra_indexes)])),
            find_links=tuple(dict.fromkeys([*base.find_links, *map(_page, own.find_links)])),
            pre=base.pre if own.pre is None else own.pre,
            imports=base.imports if own.imports is None else tuple(map(canonicalize_name, own.imports)),
            tests=tuple(dict.fromkeys([*base.tests, *map(_project_path, own.tests)])),
            files=base.files | {_image_path(there): _project_path(here) for there, here in own.files.items()},
            package_indexes=base.package_indexes | dict(map(_package_index, own.package_indexes.items())),
            no_fallback=tuple(sorted({*base.no_fallback, *map(canonicalize_name, own.no_fallback)})),
            allow_secrets=(*base.allow_secrets, *(name.strip() for name in own.allow_secrets)),
            overrides=(*base.overrides, *map(_override, own.overrides)),
            unread=own if own.requirements_from or base.unread else None,
            follows=base.follows,
            unbuilt={name: why for name, why in base.unbuilt.items() if name not in without | replaced},
            replaced=base.replaced,
            packages=tuple(package for package in base.packages if package.name not in without | replaced),
            compression=_one_of(own.compression or base.compression, _COMPRESSIONS, "compression for layers"),
        )
    except InputError as error:
        raise InputError(f"{path}: {redact(error.message)}", error.hint) from None


def parse_requirement(line: str) -> Requirement:
    """Parses a requirement from outside a target, where nothing can say that a secret in it is meant."""
    requirement = _requirement(line)
    if requirement.url and logins.holds_secret(requirement.url):
        raise InputError(
            f"the address {redact(requirement.url)} holds a credential, which would reach the lock.",
            "Write it like https://${USER}:${TOKEN}@host/path, and export those variables.",
        )
    return requirement


def _requirement(line: str) -> Requirement:
    """Parses one requirement, and puts its name and extras in their normal form."""
    if len(line) > MAX_REQUIREMENT:
        raise InputError(
            f"a requirement is over {MAX_REQUIREMENT} characters long.", "Put each in an item of its own."
        )
    try:
        requirement = Requirement(line.strip())
    except (InvalidRequirement, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{redact(line)!r} is not a requirement: {reason}.", 'Write it as pip takes it, like "flax>=0.8".'
        ) from None
    if requirement.url:
        _address(requirement.url, r"(git\+(https?|ssh|file)|https?)://|\./")
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    return requirement


def with_extras(name: str, extras: Iterable[str]) -> str:
    """Spells a package as pip takes it, like `jax[tpu]`."""
    listed = ",".join(sorted(extras))
    return f"{name}[{listed}]" if listed else name


def _address(url: str, kinds: str) -> str:
    """Refuses a URL that doesn't start as the pattern `kinds` says, or whose host or port is malformed."""
    try:
        parts = urlsplit(logins.split(url)[0])
        if parts.scheme.endswith(("http", "https")):
            _ = parts.port
    except ValueError:
        raise InputError("an address has a host or a port that can't be read.", "Check it.") from None
    if not re.match(kinds, url):
        # `redact` recognises a login only after a scheme.
        shown = redact(url) if "://" in url else url.rpartition("@")[2].partition("?")[0]
        raise InputError(f"{shown!r} is not an address that can be locked.", "docs/sources.md lists them.")
    return url


def _page(url: str) -> str:
    return _address(url.strip(), r"https?://|\$\{\w+\}")


def _package_index(entry: tuple[str, str]) -> tuple[str, str]:
    package, address = entry
    is_main = address.strip().lower() == MAIN_INDEX
    return parse_requirement(package).name, MAIN_INDEX if is_main else _page(address)


def _constraint(line: str) -> Requirement:
    if (found := parse_requirement(line)).url or found.extras:
        raise InputError(f"the constraint on {found.name} is more than a version.", "Make it a requirement.")
    return found


def _override(line: str) -> Requirement:
    if (found := parse_requirement(line)).url:
        raise InputError(f"the override of {found.name} is an address.", "Make it a requirement.")
    return found


def _project_path(text: str) -> str:
    path = posixpath.normpath(text.strip().replace("\\", "/"))
    if path.startswith(("/", "../")) or path == ".." or "\0" in path:
        raise InputError(
            f"{text!r} is not inside the project.", "Name it from the folder that holds images/."
        )
    return path


def _image_path(text: str) -> str:
    path = posixpath.normpath(text.strip())
    # /bin, /sbin, /lib and /lib64 are links in the image, and a layer that wrote there would replace one.
    if not re.fullmatch(r"/(?!(bin|sbin|lib|lib64)(/|$))[^/\0][^\0]*", path):
        raise InputError(
            f"{text!r} is no place for files.", 'Write it like "/app" = "src", and /bin as /usr/bin.'
        )
    return path


def _python(text: str) -> str:
    if not re.fullmatch(r"3\.(9|[1-9]\d)", text):
        said = f"python is {text!r}" if text else "it names no python"
        raise InputError(f"{said}.", 'Give a minor release from 3.9 on, like python = "3.12".')
    return text


def _accelerator(text: str) -> str:
    if not text:
        raise InputError("it names no accelerator.", 'Add one, like accelerator = "v4-8", or use extends.')
    return accelerators.find(text).accelerator_type


def _one_of(text: str, known: Collection[Choice], what: str) -> Choice:
    for name in known:
        if name == text.strip().lower().replace("_", "-"):
            return name
    raise InputError(f"{text!r} is not a {what}.", f"Choose from: {', '.join(known)}.")


def _workload(text: str) -> str:
    return _one_of(text, rules.workloads(), "check that a target can list")


def _deadline(text: str) -> str:
    return _one_of(text, ("import", "step", "compile", "join"), "kind of deadline")


def _rehearsal(item: tuple[str, str | tuple[str, ...]]) -> tuple[str, tuple[str, ...]]:
    name, given = item
    if not NAME.fullmatch(name := name.strip().lower()):
        raise InputError(f"{name!r} can't name a rehearsal.", "Use letters, digits, dots and dashes.")
    try:
        command = tuple(shlex.split(given)) if isinstance(given, str) else given
    except ValueError:
        command = ()
    if not (command and command[0]) or any("\0" in argument for argument in command):
        raise InputError(f"the rehearsal {name} has no whole command.", 'Write it like "python train.py".')
    if isinstance(given, str) and ({"&&", "||", "|", ";", ">", "<"} & set(command) or "=" in command[0]):
        raise InputError(f"the rehearsal {name} needs a shell.", "Write it like \"sh -c '...'\".")
    return name, command


def _debian_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name := text.strip().lower()):
        raise InputError(f"{text!r} is not a Debian package's name.", "Put one plain name in each item.")
    return name


def _variable(name: str) -> str:
    if name.lower().replace("_", "-") in TargetFile.__struct_encode_fields__ and name.islower():
        raise InputError(f"{name!r} stands below [env], so it is read as a variable.", "Move it above [env].")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is not a variable's name.", "Use letters, digits and underscores.")
    if _MACHINE_VARIABLES.fullmatch(name):
        raise InputError(
            f"{name} describes one machine's topology, and in an image it would break the others.",
            "Remove it from [env], and set it when you run the image.",
        )
    return name


def _value(value: str | int) -> str:
    if "\0" in str(value):
        raise InputError("a variable's value holds a NUL.", "Remove it.")
    return str(value)
