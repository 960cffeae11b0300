"""The commands of pip, uv, Poetry, apt and conda, as steps."""

import configparser
import posixpath
import re
import shlex
from dataclasses import replace
from pathlib import Path

from tpuenv._internal.requirements import options, pip_lines, requirements_file
from tpuenv._internal.requirements.commands import unknown
from tpuenv._internal.requirements.commands.calls import Call
from tpuenv._internal.requirements.commands.state import State, Status
from tpuenv._internal.requirements.commands.steps import Change, Remark
from tpuenv._internal.requirements.declared import Install, Refusal
from tpuenv._internal.requirements.options import ARGUMENT, Options
from tpuenv._internal.requirements.requirements_file import PACKAGE_FILES
from tpuenv.errors import InputError

_TOOLS = {"apt-get": "apt", "mamba": "conda", "micromamba": "conda"}
_SAME_AS_INSTALL = ("conda create", "conda env create", "conda env update", "poetry sync", "apt reinstall")
_APT_REMOVALS = ("apt remove", "apt purge")
_DOES_NOTHING = (
    *("--dry-run", "--help", "--version", "--check", "--download-only", "--print-uris", "--only-upgrade"),
    *("--simulate", "--just-print", "--no-act", "--recon", "-s", "-d"),
)
_TAKES_THE_NEWEST = ("--upgrade", "--force-reinstall", "--ignore-installed", "--reinstall")
_FROM_VARIABLES = (
    *(*pip_lines.FOLLOWED, *pip_lines.NOT_CARRIED, *pip_lines.REFUSED, "--prerelease", "--no-config"),
    *("--no-dev", "--no-group", "--no-default-groups", "--no-install-project", "--project", "--directory"),
    *("--target", "--prefix", "--user", "--system"),
)
# These install the other packages, and a target has no need of them.
_INSTALLER = re.compile(r"(?i)(pip|uv|poetry)([=<>!~ ][^@]*)?")
_PIP_SETTINGS = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


def run(call: Call, state: State) -> Status | None:
    """Gives None for any other command than one that installs or removes packages."""
    tool = re.sub(r"[\d.]+$", "", _TOOLS.get(call.program, call.program))
    for command in (*options.tables(), *_SAME_AS_INSTALL, *_APT_REMOVALS):
        arguments = _after(command, tool, call.arguments)
        if arguments is None:
            continue
        command = f"{tool} install" if command in _SAME_AS_INSTALL else command
        try:
            given = options.parse("apt install" if command in _APT_REMOVALS else command, arguments)
            if not given.has(*_DOES_NOTHING):
                _add_steps(command, given, call, state)
        except InputError as error:
            state.steps.append(Refusal(call.origin, str(call), error.message))
        return Status.OK
    return None


def _after(command: str, tool: str, words: tuple[str, ...]) -> list[str] | None:
    """Gives the words without the command's name, if they are a call of it. Options may stand before that."""
    name, *subcommands = command.split()
    if name != tool:
        return None
    with_values = options.tables()[command if command in options.tables() else f"{tool} install"].values
    rest: list[str] = []
    for word in words:
        if not subcommands or word.startswith("-") or (rest and rest[-1] in with_values):
            rest.append(word)
        elif word != subcommands.pop(0):
            return None
    return None if subcommands else rest


def _add_steps(command: str, given: Options, call: Call, state: State) -> None:
    change = Change(call.origin, "install", (), folder=state.folder, disk=state.disk)
    if command in _APT_REMOVALS:
        state.steps.append(replace(change, action="apt-remove", lines=tuple(given.values(ARGUMENT))))
        return
    if command == "apt install":
        if given.has("-t", "--target-release", "--default-release"):
            state.not_carried(call.origin, "apt's choice of a release; packages come from Debian 12")
        state.steps.append(replace(change, action="apt", lines=_shown(given.values(ARGUMENT))))
        return
    if unknown.is_output_in("".join(given.values(*pip_lines.FOLLOWED))):
        raise InputError("An argument is what another program prints: write its value out.")
    if command == "conda install":
        files = [f"--file {state.path(one)}" for one in given.values("--file")]
        channels = [f"--channel {one}" for one in given.values("--channel")]
        lines = _shown([*channels, *files, *given.values(ARGUMENT)])
        state.steps.append(replace(change, action="conda", lines=lines))
        return
    variables = state.environment() | call.variables
    if not (command.startswith("poetry") or given.has("--isolated")):
        settings = _pip_settings(state, variables) if command.startswith("pip") else {}
        implied = options.of_variables(command, settings | variables).given
        given = Options((*(one for one in implied if one[0] in _FROM_VARIABLES), *given.given))
    folder = state.path(given.last("--directory"))
    for text in pip_lines.not_carried(given):
        state.not_carried(call.origin, text)
    place = _place(command, given, call, state, variables)
    change = replace(change, folder=folder, places=(place,))
    if command == "uv sync":
        state.environments += (place,)
    elif command == "poetry install" and not place:
        # Poetry's settings decide between these two.
        change = replace(change, places=("", state.path(".venv")))
    if command in ("uv sync", "poetry install"):
        project = Path(folder, given.last("--project"))
        install = _of_uv(project, given) if command == "uv sync" else _of_poetry(project, given)
        lines, _ = _lines(given, folder)
        state.steps.append(replace(change, lines=lines, projects=(install,), upgrades=("*",)))
    else:
        state.steps.append(_of_pip(command, given, change))
    if re.fullmatch(r"(python)?3\.\d+(\.\d+)?", given.last("--python")):
        state.steps.append(Remark(call.origin, "python", given.last("--python")))


def _shown(words: list[str]) -> tuple[str, ...]:
    return tuple(map(unknown.shown, words))


def _of_pip(command: str, given: Options, change: Change) -> Change:
    if command == "uv pip sync":
        given = Options(tuple((name or "--requirement", value) for name, value in given.given))
    lines, described = _lines(given, change.folder)
    extras = tuple(_listed(given.values("--extra")))
    projects = [
        Install(x, extras=extras, all_extras=given.has("--all-extras"), package=False) for x in described
    ]
    for group in given.values("--group"):
        named, _, name = group.rpartition(":")
        folder = Path(change.folder, named).parent if named else Path(change.folder, given.last("--project"))
        projects.append(Install(folder, groups=(name,), dependencies=False, package=False))
    upgrades = given.values("--upgrade-package", "--reinstall-package")
    is_exact = command == "uv pip sync" or given.has("--exact")
    return replace(
        change,
        action="uninstall" if command.endswith("uninstall") else "sync" if is_exact else "install",
        lines=lines,
        projects=tuple(projects),
        upgrades=("*",) if given.has(*_TAKES_THE_NEWEST) else tuple(upgrades),
        has_dependencies=not given.has("--no-deps"),
        has_uvs_settings=command in ("uv pip install", "uv pip sync") and not given.has("--no-config"),
    )


def _lines(given: Options, folder: str) -> tuple[tuple[str, ...], list[Path]]:
    """Gives the command as a requirements file's lines, and the folders whose `pyproject.toml` it reads."""
    lines, described = [], []
    for name, value in pip_lines.followed(given):
        if name in (ARGUMENT, "--editable"):
            lines += [] if _INSTALLER.fullmatch(value) else [unknown.shown(value)]
        elif name == "--requirement" and posixpath.basename(value) in PACKAGE_FILES:
            described.append(Path(folder, value).parent)
        elif name == "--requirement" and value.endswith((".toml", ".py")):
            raise InputError(
                f"{posixpath.basename(value)[:60]} is no requirements file: give it to -r itself."
            )
        elif name in ("--requirement", "--constraint") and unknown.starts(value):
            # A script may write a file under a folder like `$HOME`, and then install it.
            lines.append(f"{name} {shlex.quote('/' + value)}")
        else:
            lines.append(f"{name} {shlex.quote(unknown.shown(value))}" if value else name)
    return tuple(lines), described


def _listed(values: list[str]) -> list[str]:
    return [unknown.shown(name) for value in values for name in value.replace(",", " ").split()]


def _of_uv(folder: Path, given: Options) -> Install:
    only = _listed(given.values("--only-group")) + ["dev"] * given.has("--only-dev")
    has_no_package = given.has("--no-install-project", "--no-install-workspace", "--no-install-local")
    return Install(
        folder,
        "uv",
        extras=tuple(_listed(given.values("--extra"))),
        all_extras=given.has("--all-extras"),
        without_extras=tuple(_listed(given.values("--no-extra"))),
        groups=(*only, *_listed(given.values("--group"))),
        all_groups=given.has("--all-groups"),
        without_groups=(*_listed(given.values("--no-group")), *["dev"] * given.has("--no-dev")),
        default_groups=not (only or given.has("--no-default-groups")),
        dependencies=not only,
        package=not (only or has_no_package),
        member="*" if given.has("--all-packages") else given.last("--package"),
    )


def _of_poetry(folder: Path, given: Options) -> Install:
    only, without = _listed(given.values("--only")), _listed(given.values("--without"))
    is_limited = bool(only) or given.has("--only-root", "--no-dev")
    has_main = "main" in only if only else "main" not in without and not given.has("--only-root")
    return Install(
        folder,
        "poetry",
        extras=tuple(_listed(given.values("--extras"))),
        all_extras=given.has("--all-extras"),
        groups=tuple(name for name in only or _listed(given.values("--with")) if name != "main"),
        all_groups=given.has("--all-groups"),
        without_groups=tuple(name for name in without if name != "main"),
        default_groups=not is_limited,
        dependencies=has_main,
        package=not given.has("--no-root"),
    )


def _place(command: str, given: Options, call: Call, state: State, variables: dict[str, str]) -> str:
    """Gives the folder that the command installs into, which a later stage of a Dockerfile may copy."""
    if named := given.last("--target", "--prefix", "--root"):
        return state.path(named)
    if given.has("--user"):
        return state.path(variables.get("PYTHONUSERBASE") or f"{state.variables.get('HOME')}/.local")
    if command == "uv sync" and not given.has("--active"):
        return state.path(variables.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    if given.has("--system"):
        return ""
    programs = [given.last("--python"), call.words[0], variables.get("VIRTUAL_ENV", "")]
    programs += variables.get("PATH", "").split(":")
    programs += ["./.venv"] * command.startswith("uv")
    paths = [state.path(one) + "/" for one in programs if "/" in one]
    return next((x for path in paths for x in state.environments if path.startswith(f"{x}/")), "")


def _pip_settings(state: State, variables: dict[str, str]) -> dict[str, str]:
    """Gives what `pip config set` and the `pip.conf` files that the script put in place say."""
    settings = configparser.RawConfigParser(strict=False)
    home = state.variables.get("HOME") or unknown.variable("HOME")
    for name in filter(None, (*_PIP_SETTINGS, variables.get("PIP_CONFIG_FILE"))):
        path = state.path(name.replace("~", str(home)))
        if state.disk.find(path) is None:
            continue
        located = state.disk.locate(Path(path))
        try:
            settings.read_string(located if isinstance(located, str) else requirements_file.text_of(located))
        except configparser.Error:
            raise InputError(f"pip can't read its settings in {name}: correct that file.") from None
    sections = [settings[name] for name in ("global", "install") if settings.has_section(name)]
    stored = {variable_of(key): value for section in sections for key, value in section.items()}
    return stored | {name: str(value) for name, value in state.pip_settings.items()}


def variable_of(setting: str) -> str:
    """Gives the variable that means the same as one of pip's settings, like `global.index-url`."""
    return "PIP_" + setting.rpartition(".")[2].upper().replace("-", "_")


def take_index(origin: str, name: str, value: str, state: State) -> bool:
    """Carries over an index that a variable sets up, which other tools may use too. Says if it is one."""
    lines: tuple[str, ...] = ()
    for command in ("pip install", "uv pip install"):
        given = options.of_variables(command, {name: value})
        if given.has("--index-url", "--default-index", "--extra-index-url", "--index", "--find-links"):
            lines = tuple(x.replace("--index-url", "--extra-index-url", 1) for x in _lines(given, "/")[0])
    if lines:
        state.steps.append(Change(origin, "index", lines))
    return bool(lines)
