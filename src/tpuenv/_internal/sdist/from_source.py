"""A wheel from a source, built in the sandbox by the target's interpreter, with pinned tools and no network.

Without system packages in the target, the build borrows this machine's programs and libraries, to have git.
With them it runs in the target's own OS, and so can use a compiler. Neither shows it the user's files.
"""

import os
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess

import msgspec
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing, UnsupportedOperation

from tpuenv._internal.archive.entries import MTIME, unpacking
from tpuenv._internal.conda import interpreter
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.layers import making, plan
from tpuenv._internal.model.manifest import PREFIX, Manifest, Pin, Source, Wheel, site_packages
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.image import Image
from tpuenv._internal.prefix import tree
from tpuenv._internal.sdist import checkout
from tpuenv._internal.utils import files, process, ui
from tpuenv.errors import FaultError, InputError, ResolutionError

TIMEOUT = 3600
_ENVIRONMENT = {"SOURCE_DATE_EPOCH": str(MTIME), "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8", "TZ": "UTC"}
# Debugging data is turned off, since a compiler writes the names of temporary folders into it.
_COMPILER_FLAGS = {"CFLAGS": "-O2 -g0", "CXXFLAGS": "-O2 -g0"}
_NEEDS_COMPILER = "If it needs a compiler, give the target the system package build-essential."
_SANDBOX_WORK = "/tmp/build"
# Given the whole work folder, a build could leave a link there through which we would later write.
_WRITABLE = ("source", "out")
_UNCONFINED = "TPUENV_UNCONFINED_BUILDS"
# These arguments go before a folder and a command. They start the command there, with the usual umask.
_IN_FOLDER = ["/bin/sh", "-c", 'umask 022 && cd "$0" && exec "$@"']


class _BuildSystem(msgspec.Struct, rename="kebab"):
    """The table `[build-system]`. Its defaults are those of a project that has only a setup.py."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0", "wheel")
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] | None = None


class Build:
    """The build of one source, in the folder `work`. `base` gives the OS and the interpreter."""

    is_trusted = False
    """Whether the code is the user's own, which may run unconfined on a machine with no sandbox."""

    def __init__(self, source: Source, base: Manifest, work: Path, store: Store) -> None:
        self._source, self._base, self._work, self._store = source, base, work, store
        self._needs_sandbox = any(pin.layer != "os" for pin in base.debs)
        self._write()
        (work / "out").mkdir()
        path = work / "source" / source.subdirectory / "pyproject.toml"
        if not (path.exists() or path.with_name("setup.py").exists()):
            raise FaultError(f"{source} has no pyproject.toml or setup.py.", "Name its #subdirectory=.")
        try:
            declared = files.read_toml(path, files.CHUNK) if path.exists() else {}
            self._system = msgspec.convert(declared.get("build-system", {}), _BuildSystem)
        except InputError as error:
            raise self._invalid(error.message.replace(str(path), "Its pyproject.toml")) from None
        except msgspec.ValidationError as error:
            raise self._invalid(f"The [build-system] of its pyproject.toml is not valid: {error}.") from None

    def _write(self) -> None:
        """Makes the folder `source` in the work folder."""
        checkout.write(self._source, self._work / "source", self._store)

    def _requirements(self, asked: object) -> list[str]:
        """Checks what the source asks for. The resolver would obey a line like `--index-url`."""
        if not isinstance(asked, list | tuple):
            raise self._invalid("Its build backend gives no list of requirements.")
        for line in asked:
            if not (isinstance(line, str) and _is_requirement(line)):
                raise self._invalid(f"It needs {str(line)[:200]!r} to build, which is not a requirement.")
        return list(asked)

    def tools(self, pin: Callable[[Sequence[str]], tuple[Wheel, ...]]) -> tuple[Wheel, ...]:
        """Pins what `[build-system]` requires, with whatever else the backend then asks for."""
        requires = self._requirements(self._system.requires)
        tools = pin(requires)
        # Few backends ask for more, so a machine that can't run the target's interpreter doesn't ask.
        if not interpreter.can_run():
            return tools
        with self._backend(tools) as backend:
            more = self._requirements(backend.get_requires_for_build_wheel())
        # Asking writes into the source, and the wheel must not depend on whether we asked.
        for name in ("source", "unpacked"):
            shutil.rmtree(self._work / name, ignore_errors=True)
        self._write()
        return pin([*requires, *more]) if more else tools

    def wheel(self, tools: tuple[Wheel, ...], quiet: bool = False) -> Path:
        if not quiet:
            ui.say(f"Building {self._source}")
        output = self._work / "out"
        with self._backend(tools) as backend:
            name = Path(str(backend.build_wheel(self._as_seen(str(output))))).name
        if not (name.endswith(".whl") and (output / name).is_file()) or (output / name).is_symlink():
            raise self._invalid("Its build backend made no wheel.")
        try:
            with unpacking():
                _normalise(output / name, self._work / name)
        except zipfile.BadZipFile as error:
            raise self._invalid(f"The wheel that it made is damaged: {error}.") from None
        return self._work / name

    @contextmanager
    def _backend(self, tools: tuple[Wheel, ...]) -> Iterator[BuildBackendHookCaller]:
        """Gives the source's build backend, which runs with the interpreter and `tools` alone."""
        python = tuple(pin for pin in self._base.conda if pin.layer == "python")
        lock = replace(self._base, conda=python, wheels=tools, runtimes=(), files=(), env={}, packages=())
        try:
            backend = BuildBackendHookCaller(
                str(self._work / "source" / self._source.subdirectory),
                self._system.build_backend,
                self._system.backend_path,
                runner=partial(self._run_hook, lock),
            )
        except ValueError as error:
            raise self._failure(f"Its backend-path can't be used: {error}.") from None
        try:
            with warnings.catch_warnings():
                # The backend's warnings are for its authors, and pyproject-hooks would repeat them here.
                warnings.simplefilter("ignore")
                yield backend
        except BackendUnavailable as error:
            raise self._failure(error.traceback or str(error)) from None
        except (HookMissing, UnsupportedOperation):
            raise self._failure("Its build backend makes no wheels.") from None

    def _run_hook(
        self,
        lock: Manifest,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        """Runs one hook for pyproject-hooks, which passes its messages in the folder `control`."""
        _, script, hook, control = cmd
        env = _ENVIRONMENT | {name: self._as_seen(value) for name, value in (extra_environ or {}).items()}
        start = [*_IN_FOLDER, self._as_seen(cwd or "."), "python"]
        if self._needs_sandbox:
            mounts = {
                **{self._work / name: f"{_SANDBOX_WORK}/{name}" for name in _WRITABLE},
                Path(script): "/tmp/hook/run.py",
                Path(control): "/tmp/control",
            }
            container = Container([*start, "/tmp/hook/run.py", hook, "/tmp/control"], env | _COMPILER_FLAGS)
            sandbox = self._sandbox()
            layers = making.layers(plan.steps(lock, self._store), self._store, unpack=True)
            outcome = sandbox.run(Image(lock, layers, self._store.cache), container, mounts)
            status, output = outcome.status, outcome.stdout + outcome.stderr
        else:
            done = self._in_prefix(lock, [*start, script, hook, control], env, Path(script), Path(control))
            status, output = done.returncode, done.stdout + done.stderr
        if status:
            raise self._failure(output.decode(errors="replace"))

    def _as_seen(self, text: str) -> str:
        """Spells the paths in `text` as the build sees them."""
        return text.replace(str(self._work), _SANDBOX_WORK) if self._needs_sandbox else text

    def _in_prefix(
        self, lock: Manifest, command: Sequence[str], env: dict[str, str], script: Path, control: Path
    ) -> CompletedProcess[bytes]:
        prefix = self._work / "tools"
        shutil.rmtree(prefix, ignore_errors=True)
        tree.install(lock, lock.target, prefix, self._store, self._store.fetch_all)
        if git := shutil.which("git"):
            os.symlink(git, prefix / "bin/git")
        site = site_packages(lock.python).replace(PREFIX, str(prefix))
        env = env | {"PATH": f"{prefix}/bin", "HOME": str(self._work), "PYTHONPATH": site}
        readable = [script, *_system_folders(git)]
        writable = [prefix, control, *(self._work / name for name in _WRITABLE)]
        confined = self._confinement(readable, writable)
        return process.run([*confined, *command], env=env, timeout=TIMEOUT, check=False)

    def _confinement(self, readable: Sequence[Path], writable: Sequence[Path]) -> list[str]:
        """Gives the arguments that run a command in the sandbox, or else just without a network."""
        if os.environ.get(_UNCONFINED) == "1":
            return process.without_network()
        try:
            return self._sandbox().confining(readable, writable)
        except Unavailable as error:
            if self.is_trusted:
                return process.without_network()
            raise Unavailable(
                f"Building {self._source} runs its code, which is done only in the sandbox. {error.message}",
                f"{error.hint} Or bring a bundle, or the built wheel with --find-links. "
                f"On a machine with nothing to lose, set {_UNCONFINED}=1.",
            ) from None

    def _sandbox(self) -> Sandbox:
        return choice.sandbox(Project(self._store.project_folder).os_path, self._store)

    def _invalid(self, fault: str) -> ResolutionError:
        return self._failure(fault, "Fix the source, or pin another release of it.")

    def _failure(self, output: str, hint: str = _NEEDS_COMPILER) -> ResolutionError:
        summary = f"{self._source} doesn't build on Python {self._base.python}"
        return ResolutionError(
            f"{summary}:\n{process.tail(output.encode(errors='replace'), 12)}",
            hint,
            packages=[self._source.archive.name] if self._source.archive else [],
            reason=f"{summary}.",
        )


def _system_folders(git: str | None) -> list[Path]:
    """Lists where the shell, git and their libraries lie. All of /usr could hold the user's files too."""
    tops = {Path("/"), Path("/usr")}
    if git:
        tops |= {Path(git).parent.parent, Path(git).resolve().parent.parent}
    folders = [top / name for top in sorted(tops) for name in ("bin", "lib", "lib64", "libexec")]
    return [path for path in (*folders, Path("/etc/ld.so.cache")) if path.exists()]


def _is_requirement(line: str) -> bool:
    try:
        Requirement(line.strip())
    except (InvalidRequirement, RecursionError):
        return False
    # A line break inside an address would start a line of the resolver's input.
    return "\n" not in line.strip() and "\r" not in line.strip()


def _normalise(built: Path, path: Path) -> None:
    """Rewrites a wheel without what differs between machines: order, times, modes and compression."""
    with zipfile.ZipFile(built) as source, zipfile.ZipFile(path, "w") as wheel:
        for member in sorted(source.infolist(), key=lambda member: member.filename):
            info = zipfile.ZipInfo(member.filename)
            is_executable = (member.external_attr >> 16) & 0o111
            info.external_attr = (0o100755 if is_executable else 0o100644) << 16
            if member.filename.endswith(".dist-info/RECORD"):
                wheel.writestr(info, b"\n".join([*sorted(source.read(member).splitlines()), b""]))
            elif not member.is_dir():
                info.file_size = member.file_size
                with source.open(member) as content, wheel.open(info, "w") as copy:
                    shutil.copyfileobj(content, copy)


def ensure(pins: Iterable[Pin], lock: Manifest, store: Store, rebuild: bool = False) -> None:
    """Builds each of these wheels that is neither in the cache nor in a folder of the user's."""
    for pin in pins:
        if not (isinstance(pin, Wheel) and pin.source) or (store.has(pin) and not rebuild):
            continue
        with store.cache.scratch() as work:
            sha256, _ = store.add(Build(pin.source, lock, work, store).wheel(pin.source.tools))
        if sha256 != pin.sha256:
            raise FaultError(
                f"{pin.name} {pin.version} was built again from {pin.source}, and differs: its sha256 is "
                f"{sha256}, and the lock has {pin.sha256}.",
                f"Bring the first wheel with --find-links, or run `tpuenv lock {lock.target} -P {pin.name}`.",
            )
