"""The shell's built-in commands and the small programs that scripts prepare an install with."""

import codecs
import os
import posixpath
import re
from pathlib import Path

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.requirements.commands import conditions, installers, unknown
from tpuenv._internal.requirements.commands.calls import Call
from tpuenv._internal.requirements.commands.disk import Changed
from tpuenv._internal.requirements.commands.state import State, Status, TooLong
from tpuenv._internal.requirements.commands.steps import Remark
from tpuenv._internal.requirements.commands.words import MAX_LENGTH
from tpuenv._internal.requirements.declared import Refusal, public
from tpuenv.errors import InputError

AN_INSTALL = re.compile(
    r"(?i)(\b(pip[\d.]*|apt|apt-get|conda|mamba|micromamba|poetry)|^\$\{\w+\})[\s'\",]+(-[\w-]+[\s'\",]+){,5}install\b"
    r"|\buv +(-[\w-]+ +){,5}(sync|add)\b|\bpoetry +add\b"
)
"""This matches a text that may install something, in a form that we don't follow."""
_DOES_NOTHING = re.compile(
    r"(:|true|set|shopt|trap|sleep|wait|umask|mkdir|chmod|chown|deactivate|clear|date"
    r"|apt(-get)? (-\S+ )*(update|upgrade|clean|autoclean|autoremove)"
    r"|(micro)?(conda|mamba) (clean|activate|init)|(pip[\d.]*|uv) cache)( .*)?",
    re.DOTALL,
)
_ASKS = re.compile(
    r"(command|which|type|hash|[ef]?grep|nvidia-smi|nvcc|lspci|lsmod|ls|id|pgrep|ping|diff|cmp|stat|dpkg-query"
    r"|dpkg -[sl]|python[\d.]* (-c|--version|-V)|(uv )?pip[\d.]* (show|list|freeze|check|--version))( .*)?",
    re.DOTALL,
)
_ONLY_READS = re.compile(
    r"(head|tail|wc|sort|cut|awk|tr|envsubst|\w+sum|pip[\d.]*|pip-audit|du|sed(?!.* -\w*-?i))( |$)"
)
_TARGET_FOLDER = re.compile(r"(?m)^(?:-[a-zA-Z]*t\n|--target-directory[=\n])(.+)")
_UNAME = {(): "Linux", ("-s",): "Linux", ("-m",): "x86_64", ("-p",): "x86_64"}


def run(call: Call, state: State) -> Status:
    if (status := installers.run(call, state)) is not None:
        return status
    if (printed := _printed(call, state)) is not None:
        state.output += printed
        if len(state.output) > MAX_LENGTH:
            raise TooLong
        return Status.OK
    if _changes_the_shell(call, state) or _changes_files(call, state):
        return Status.OK
    if call.program in ("test", "["):
        return test(list(call.arguments[: -1 if call.program == "[" else None]), False, state)
    if call.program == "false":
        return Status.FAILED
    return _other(call, state)


def test(words: list[str], has_patterns: bool, state: State) -> Status:
    def exists(option: str, named: str) -> bool | None:
        path = state.path(named)
        found = state.disk.find(path)
        if isinstance(found, str):
            return option != "-d"
        # Only the project's files are the same on every machine, and its hidden ones may not be committed.
        known = state.disk.find(posixpath.dirname(path)) if found is None else found
        if (
            not state.disk.is_projects(known)
            or posixpath.basename(path).startswith(".")
            or unknown.is_in(path)
        ):
            return None
        if not isinstance(found, Path) or os.path.isfile(found / "pyvenv.cfg"):
            return False
        return os.path.isdir(found) == (option == "-d") if option in ("-d", "-f") else True

    return Status.of(conditions.test(words, has_patterns, exists))


def read_file(named: str, state: State) -> str:
    found = state.disk.find(state.path(named))
    try:
        if isinstance(found, Path) and state.disk.is_projects(found) and os.path.isfile(found):
            return requirements_file.text_of(found)
    except InputError:
        return unknown.output("cat")
    return found if isinstance(found, str) else unknown.output("cat")


def write_file(origin: str, named: str, text: str, state: State, append: bool) -> None:
    path = state.path(named)
    if append and state.disk.find(path) is not None:
        text = read_file(named, state) + text
    if len(text) > MAX_LENGTH:
        raise TooLong
    if path not in ("/dev/null", "/dev/stdout", "/dev/stderr"):
        state.disk = state.disk.with_file(path, Changed(origin) if unknown.is_output_in(text) else text)


def export(origin: str, name: str, state: State) -> None:
    state.exported.add(name)
    value = state.variables.get(name)
    is_index = isinstance(value, str) and installers.take_index(origin, name, value, state)
    if not (is_index or re.match("PIP_|UV_|POETRY_|DEBIAN_FRONTEND", name)):
        state.not_carried(origin, f"the variable {name}; [env] can set it")


def _printed(call: Call, state: State) -> str | None:
    """Gives what the program prints, if it is one of those that only work with text."""
    arguments, operands = call.arguments, call.operands
    match call.program, *arguments:
        case ["echo", "-n" | "-e" | "-ne" | "-en" as option, *words]:
            text = " ".join(words) + ("" if "n" in option else "\n")
            return _unescaped(text) if "e" in option else text
        case ["echo", *words]:
            # Debian's `sh`, which runs a Dockerfile's commands, reads `\n` with no option.
            return " ".join(words).replace("\\n", "\n") + "\n"
        case ["printf", form, *words] if not re.search("^-|%[^s]", form):
            texts = _unescaped(form).split("%s")
            count = len(texts) - 1
            rows = [words[x : x + count] for x in range(0, len(words), count)] if count and words else [[]]
            return "".join(
                a + b for row in rows for a, b in zip(texts, row + [""] * len(texts), strict=False)
            )
        case ["cat", *words] if len(words) == len(operands):
            return "".join(read_file(word, state) for word in words) if words else call.input
        case ["tee", *_]:
            for word in operands:
                write_file(call.origin, word, call.input, state, "-a" in arguments or "--append" in arguments)
            return call.input
        case ["pwd", *_]:
            return state.folder + "\n"
        case ["dirname", *_] if len(operands) == 1:
            return (posixpath.dirname(operands[0].rstrip("/")) or ".") + "\n"
        case ["basename", *_] if len(operands) == 1:
            return posixpath.basename(operands[0].rstrip("/")) + "\n"
        case ["realpath", *_] | ["readlink", "-f" | "-e" | "-m", *_] if len(operands) == 1:
            return state.path(operands[0]) + "\n"
        case ["uname", *_] if arguments in _UNAME:
            return _UNAME[arguments] + "\n"
    return None


def _unescaped(text: str) -> str:
    return re.sub(r"\\[nt\\]", lambda found: codecs.decode(found[0], "unicode_escape"), text)


def _changes_the_shell(call: Call, state: State) -> bool:
    operands = call.operands
    pushed = state.variables.get("DIRSTACK")
    pushed = pushed if isinstance(pushed, tuple) else ()
    match call.program, *call.arguments:
        case ["cd", "-"]:
            state.change_folder(str(state.variables.get("OLDPWD", ".")))
        case ["cd", *_]:
            state.change_folder([*operands, str(state.variables.get("HOME", unknown.variable("HOME")))][0])
        case ["pushd", folder]:
            state.variables["DIRSTACK"] = (state.folder, *pushed)
            state.change_folder(folder)
        case ["popd"] if pushed:
            state.variables["DIRSTACK"] = pushed[1:]
            state.change_folder(pushed[0])
        case ["shift", *count] if isinstance(given := state.variables.get("@", ()), tuple):
            state.variables["@"] = given[int(count[0]) if re.fullmatch("[0-9]", "".join(count)) else 1 :]
        case ["set", "--", *words]:
            state.variables["@"] = tuple(words)
        case ["read" | "mapfile" | "readarray" | "getopts", *_] | ["printf", "-v", *_]:
            for name in ("REPLY", *filter(str.isidentifier, operands)):
                state.variables[name] = unknown.variable(name)
            return False
        case [pip, "config", *_] if pip.startswith("pip") and operands[1:2] == ["set"] and len(operands) == 4:
            name = installers.variable_of(operands[2])
            state.pip_settings[name] = operands[3]
            installers.take_index(call.origin, name, operands[3], state)
        case ["venv" | "virtualenv", *words] | ["uv", "venv", *words]:
            _make_environment(call, words, state)
        case _:
            return False
    return True


def _make_environment(call: Call, words: list[str], state: State) -> None:
    text = " ".join(words)
    if python := re.search(r"(?:-p|--python)[ =](?:python)?(3\.\d+)", text):
        state.steps.append(Remark(call.origin, "python", python[1]))
    folders = re.sub(r"(?:^| )(-p|--python|--prompt) \S+|(?:^| )-\S+", "", text).split()
    state.environments += (state.path([".venv", *folders][-1]),)


def _changes_files(call: Call, state: State) -> bool:
    paths = [state.path(word) for word in call.operands]
    if call.program == "rm":
        for path in paths:
            state.disk = state.disk.with_file(path, None)
    elif call.program == "touch":
        for path in paths:
            write_file(call.origin, path, "", state, append=True)
    elif call.program in ("cp", "mv") and call.operands:
        _copy_or_move(call, state)
    else:
        return False
    return True


def _copy_or_move(call: Call, state: State) -> None:
    before, sources = state.disk, call.operands
    options = " ".join(word for word in call.arguments if word.startswith("-"))
    named = _TARGET_FOLDER.search("\n".join(call.arguments))
    target = named[1] if named else sources[-1]
    sources = [word for word in sources if word != target] if named else sources[:-1]
    there = before.find(state.path(target))
    is_folder = state.path(target) == "/tmp" or (isinstance(there, Path) and os.path.isdir(there))
    is_into = bool(named) or len(sources) > 1 or target.endswith(("/", ".")) or is_folder
    for word in sources:
        path = state.path(word)
        goal = state.path(f"{target}/{posixpath.basename(word.rstrip('/'))}" if is_into else target)
        if re.search(r"(^| )-[a-zA-Z]*n|--no-clobber", options) and before.find(goal) is not None:
            continue
        if call.program == "mv":
            state.disk = state.disk.with_file(path, None)
        if before.find(path) is None:
            state.disk = state.disk.with_file(goal, Changed(call.origin))
        state.disk = state.disk.with_copy(goal, before, path)


def refuse_install(origin: str, text: str, program: str, state: State) -> None:
    """Refuses a text that seems to install something, if it is handed to a program that isn't followed."""
    if found := AN_INSTALL.search(unknown.shown(text)):
        reason = (
            f"It is handed to `{public(program)[:40]}`, which isn't followed. "
            "Write the install as a command of its own."
        )
        state.steps.append(Refusal(origin, found.string[found.start() :].partition("\n")[0][:500], reason))


def _other(call: Call, state: State) -> Status:
    """Takes a program that isn't followed. It must not hide an install, and may change the files it names."""
    text = " ".join([call.program, *call.arguments])
    if _DOES_NOTHING.fullmatch(text):
        return Status.OK
    state.output += unknown.output(call.program)
    if re.fullmatch(r"python[\d.]* (\S*/)?setup\.py (install|develop)( --user)?", text):
        folder = state.path(posixpath.dirname(call.arguments[0]))
        return run(Call(call.origin, ("pip", "install", folder), call.variables), state)
    if not re.match("[ef]?grep|sed", call.program):
        refuse_install(call.origin, f"{text}\n{call.input}", unknown.shown(call.program), state)
    if _ASKS.fullmatch(text) or call.program in ("read", "getopts"):
        return Status.UNKNOWN
    if not _ONLY_READS.match(text):
        _doubt_files(call, state)
    # Only the program is named, since its arguments may hold a secret.
    state.not_carried(call.origin, f"the command {public(unknown.shown(call.program))[:40]}")
    return Status.LIKELY


def _doubt_files(call: Call, state: State) -> None:
    is_clone = call.program == "git" and "clone" in call.arguments
    names = [word.rpartition("=")[2] for word in call.arguments]
    if call.program in ("pip-compile", "uv", "poetry"):
        # These write the file that an option names, and only read the others.
        names = re.findall(r"(?: -o| --output| --output-file)[ =](\S+)", " ".join(call.words))
        names = names or ["requirements.txt"] * (call.program == "pip-compile")
    # A download or a clone goes by the end of its address, unless the command names another place.
    names = [posixpath.basename(x).removesuffix(".git") if re.search("://|@.*:", x) else x for x in names]
    for name in names[-1:] if is_clone and not re.search("://|@.*:", call.operands[-1]) else names:
        if is_clone or re.search(r"\w\.\w+$", name):
            state.disk = state.disk.with_file(state.path(name), Changed(call.origin, is_clone))
