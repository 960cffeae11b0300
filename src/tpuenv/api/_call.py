"""What all the functions share: their arguments, where they work and report, and how they fail."""

import datetime
import errno
import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TextIO, TypeVar, cast

from tpuenv._internal.options.declaring import AnyPath, Declaration, Options, Paths, as_list, declarations
from tpuenv._internal.utils import places, ui, variables
from tpuenv.errors import InputError, OutsideError, TpuenvError

if TYPE_CHECKING:
    from tpuenv._internal.cache.directory import Cache
    from tpuenv._internal.model.manifest import Manifest, Pin
    from tpuenv._internal.model.project import Project
    from tpuenv._internal.network.downloads import Store

ResultT = TypeVar("ResultT", bound="Result")
P = ParamSpec("P")
OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every result has."""

    error: TpuenvError | None = None
    """Why the answer is bad, if it is. The command would end with this error's `exit_status`."""
    warnings: list[str] = field(default_factory=list)
    fallback: str = ""
    """If the `-no-tpu` variant was taken unasked: what it lacks, and how to get the whole image."""

    @property
    def ok(self) -> bool:
        return self.error is None

    def raise_if_failed(self: ResultT) -> ResultT:
        """Raises `error` if there is one, and otherwise gives the result itself."""
        if self.error:
            raise self.error
        return self


@dataclass(frozen=True)
class Call:
    """One call of a function."""

    folder: Path
    """The project's folder. It is `Path()` by default, so that messages spell paths as the user did."""
    cache: Path
    warnings: list[str]
    caches: "list[Cache]" = field(default_factory=list)
    """The cache of each store that was made, to be kept to its limit when the call ends."""
    checks: "list[Callable[[Pin], None]]" = field(default_factory=list)
    """For each lock that was read, the check for secrets in the files that are still to be fetched."""

    @property
    def project(self) -> "Project":
        from tpuenv._internal.model.project import Project

        return Project(self.folder.absolute())

    def path(self, given: AnyPath) -> Path:
        return self.folder / os.path.expanduser(given)

    def paths(self, given: Paths) -> list[Path]:
        return [self.path(one) for one in as_list(given)]

    def key(self, given: AnyPath | None) -> str | None:
        """Locates a key's file. A key service's address stays as it is, and so does an empty text."""
        if given is None:
            return None
        text = os.fspath(given)
        return text if not text or "://" in text else str(self.path(text))

    def store(self, offline: bool = False, find_links: Paths = ()) -> "Store":
        from tpuenv._internal.cache import pruning
        from tpuenv._internal.cache.directory import Cache
        from tpuenv._internal.network.downloads import Store
        from tpuenv._internal.network.settings import Settings

        folders = self.paths(find_links)
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder.", "Check the path given for --find-links.")
        # A bad limit is refused now, and not when the work is done.
        pruning.configured_limit()
        cache = Cache(self.cache, is_offline=offline)
        self.caches.append(cache)
        return Store(cache, Settings(offline=offline), folders, self.folder, self.checks)

    def lock(self, name: str, no_tpu: bool, store: "Store", rebuild: bool = False) -> "tuple[Manifest, bool]":
        """Reads a target's current lock, and says whether its `-no-tpu` variant is wanted.

        The project's own packages are built with `store`, which says whether that must be done offline.
        """
        from tpuenv._internal.context import secrets
        from tpuenv._internal.lock import freshness

        target = self.project.target_of_image(name)
        lock = freshness.current_lock(self.project, target, store, rebuild)
        self.checks.append(secrets.check_lock(lock, target, self.project.folder, store.cache))
        return lock, no_tpu or name.lower() == f"{lock.target}-no-tpu"


@contextmanager
def calling(project: AnyPath | None, cache: AnyPath | None, log: TextIO | None) -> Iterator[Call]:
    """Runs the body of a function. Within it, a failure of the system becomes one of our errors."""
    folder = Path() if project is None else Path(project).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"The project {project} is not a folder.", "Name the folder that holds images/.")
    cache_folder = places.cache() if cache is None else Path(cache).expanduser().absolute()
    with ui.directed_to(log) as warnings:
        call = Call(folder, cache_folder, warnings)
        try:
            yield call
        except TpuenvError as error:
            # A server or a program may have repeated an address, with a variable's value in it.
            error.message, error.hint = variables.concealed(error.message), variables.concealed(error.hint)
            error.args = (error.message,)
            raise
        except OSError as error:
            raise _from_system(error, cache_folder) from error
        except KeyboardInterrupt:
            # Shrinking the cache takes seconds, and Ctrl-C must stop the program at once.
            call.caches.clear()
            raise
        finally:
            for used in call.caches:
                _keep_limit(used)


def _keep_limit(cache: "Cache") -> None:
    """Shrinks the cache to its limit. A failure is only a warning, since the call's own work is done."""
    from tpuenv._internal.cache import pruning

    try:
        pruning.keep_to_limit(cache)
    except OSError as error:
        ui.warn(f"the cache can't be kept to its limit: {error}")


def _from_system(error: OSError, cache: Path) -> OutsideError:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        hint = _disk_space_hint(error.filename2 or error.filename, cache)
    else:
        hint = "Check the path and its permissions; TPUENV_CACHE and TPUENV_HOME move tpuenv's own folders."
    return OutsideError(f"{where}{error.strerror or error}.", hint)


def _disk_space_hint(written: object, cache: Path) -> str:
    """A failed write to an open file comes with no name, so the disk that filled may be unknown."""
    move = f"move the cache ({cache}) with TPUENV_CACHE"
    if not isinstance(written, str | bytes | os.PathLike):
        return f"Free some space where the command writes (`df -h` shows which disk is full), or {move}."
    path = Path(os.path.abspath(os.fsdecode(written)))
    if path.is_relative_to(cache):
        return f"Free some space, or {move}."
    disk = next(folder for folder in (path, *path.parents) if os.path.ismount(folder))
    return f"Free some space on the disk at {disk}, or write elsewhere."


def day(given: datetime.date | str | None) -> datetime.date | None:
    if isinstance(given, datetime.datetime):
        return given.date()
    if not isinstance(given, str):
        return given
    try:
        return datetime.date.fromisoformat(given)
    except ValueError:
        raise InputError(f"{given!r} is not a date.", "Write it like 2024-03-19.") from None


def takes(
    options_class: Callable[P, OptionsT],
) -> Callable[[Callable[[OptionsT, Call], ResultT]], Callable[P, ResultT]]:
    """Gives the decorated function the arguments of `options_class`, for type checkers and for `help` too.

    The function's body gets them checked and as one value. Its result gets the call's warnings.
    """
    declared = declarations(cast(type[Options], options_class))

    def decorate(body: Callable[[OptionsT, Call], ResultT]) -> Callable[P, ResultT]:
        @functools.wraps(body)
        def function(*arguments: P.args, **keywords: P.kwargs) -> ResultT:
            options = options_class(*arguments, **keywords)
            # Some commands have no use for a project, a cache or a log, and so lack that option.
            given = vars(options)
            with calling(given.get("project"), given.get("cache"), given.get("log")) as call:
                return replace(body(options, call), warnings=call.warnings)

        signature = inspect.signature(body).replace(parameters=[_parameter(one) for one in declared])
        vars(function)["__signature__"] = signature
        function.__annotations__ = {one.name: one.type for one in declared}
        function.__annotations__["return"] = signature.return_annotation
        function.__doc__ = "\n".join([inspect.getdoc(body) or "", "", "Args:", *map(_meaning, declared)])
        return function

    return decorate


def _parameter(declared: Declaration) -> inspect.Parameter:
    return inspect.Parameter(
        declared.name,
        inspect.Parameter.KEYWORD_ONLY if declared.field.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=inspect.Parameter.empty if declared.is_required else declared.field.default,
        annotation=declared.type,
    )


def _meaning(declared: Declaration) -> str:
    metavar = declared.option.settings.get("metavar")
    name = f"{declared.name} ({metavar})" if metavar else declared.name
    line = f"    {name}: {declared.option.help}"
    return textwrap.fill(line, 100, subsequent_indent=" " * 8, break_on_hyphens=False)
