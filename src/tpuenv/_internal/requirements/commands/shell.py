"""What the shell commands of a Dockerfile, a notebook or a script install."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuenv._internal.model.target import MAX_REQUIREMENT
from tpuenv._internal.requirements import conda_environment, requirements_file
from tpuenv._internal.requirements.declared import UNNAMED, Dependencies, public
from tpuenv._internal.utils import credentials
from tpuenv.errors import InputError

_LEAD = r"(?:(?:sudo|env|time|-E|\w+=\S*) )*"
_PYTHON = r"(?:\S*python[\d.]*|\{sys\.executable\})"
_PIP = re.compile(rf"{_LEAD}(?:{_PYTHON} -m |uv )?\S*pip[\d.]* (?:-\S+ )*(install|uninstall)(?= |$)")
_APT = re.compile(rf"{_LEAD}apt(?:-get)? (?:-\S+ )*install(?= |$)")
_CONDA = re.compile(rf"{_LEAD}(?:conda|mamba|micromamba) (?:install|create|env create|env update)(?= |$)")
_SYNC = re.compile(rf"{_LEAD}(?:uv sync|poetry install)(?= |$)")
_IDLE = re.compile(
    rf"{_LEAD}(?:apt(?:-get)? (?:-\S+ )*(?:update|upgrade|clean|autoremove)|rm|set|echo|true"
    r"|conda (?:clean|activate)|\S*pip[\d.]* (?:cache|list|freeze|show|config)|ls|pwd)(?: |$)"
)
_KEPT_OPTIONS = {
    *("-r", "--requirement", "-c", "--constraint", "-e", "--editable"),
    *("-f", "--find-links", "-i", "--index-url", "--extra-index-url"),
}
_IDLE_WITH_VALUE = {
    *("--trusted-host", "--no-binary", "--only-binary", "--timeout", "--default-timeout", "--retries"),
    *("--cache-dir", "--progress-bar", "--root-user-action", "--upgrade-strategy", "--use-feature"),
    *("--use-deprecated", "--python", "--target", "-t", "--prefix", "--index-strategy", "--resolution"),
}
# A target has an interpreter and Python packages of its own, and no use for a GPU's libraries.
_NOT_FROM_DEBIAN = re.compile(r"(lib)?python[\d.]*(-.*)?|(nvidia|cuda|libcudnn|libnccl).*")
_INDEX_SETTING = re.compile(
    r"(?:PIP_|UV_|global\.|install\.)(?:(?P<links>FIND.LINKS)|(?:EXTRA.|DEFAULT.)?INDEX(?:.URL)?)",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")


def _may_be_secret(name: str, value: str, found: re.Match[str]) -> bool:
    if credentials.in_variable(name, value[:MAX_REQUIREMENT]):
        return True
    is_mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    if not (is_mixed and re.fullmatch(r"[\w+=-]{12,}", value)) or len(found.string) > MAX_REQUIREMENT:
        return False
    # A commit looks like a token too, but it follows `@` or `#`, or stands in a file's name.
    is_in_place = re.search(r"://[^/]*(/[^@#]*)?\Z", found.string[: found.start()])
    is_in_name = re.match(r"[^/?]*\.(whl|zip|tar\.gz)", found.string[found.end() :])
    return bool(is_in_place and not is_in_name)


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """Puts in the variables that the file itself has set. Any other, and any secret, stays `${NAME}`."""

    def value(found: re.Match[str]) -> str:
        name = found[1] or found[3]
        known = variables.get(name) or found[2] or variables.get(name)
        is_kept = known is None or _may_be_secret(name, known, found)
        return f"${{{name}}}" if is_kept else known or ""

    # Without a limit, each line could double a variable's length.
    return _VARIABLE.sub(value, text)[: requirements_file.MAX_CHARACTERS // 100]


def _commands(line: str) -> Iterator[list[str]]:
    """Splits a line at `&&`, `;` and `|`, and leaves its redirections out."""
    lexer = shlex.shlex(re.sub(r"\s[12&]?>>?\s*(?:&\d|/\S+)", " ", line), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    for word in lexer:
        if word.startswith("#"):
            break
        if word.strip(";&|"):
            words.append(word)
        elif words:
            yield words
            words = []
    if words:
        yield words


class Shell:
    """`locate` finds the project's file for a path that a command names."""

    def __init__(self, declared: Dependencies, locate: Callable[[str], Path]) -> None:
        self.variables: dict[str, str] = {}
        self.installs = 0
        self._declared, self._locate = declared, locate
        self._reader = requirements_file.Reader(declared)
        self._first_line = len(declared.lines)

    def script(self, source: str, text: str) -> None:
        for number, line in requirements_file.logical_lines(text):
            self.run(f"{source}:{number}", line)

    def run(self, origin: str, line: str) -> None:
        try:
            commands = list(_commands(line))
        except ValueError:
            commands = [line.split()]
        for words in commands:
            self._command(origin, [expanded(word, self.variables) for word in words])

    def take_index(self, origin: str, setting: str, value: str) -> bool:
        """Reads a variable or a setting that tells pip or uv where packages are. Says whether it is one."""
        found = _INDEX_SETTING.fullmatch(setting)
        if found:
            option = "--find-links" if found["links"] else "--extra-index-url"
            for address in value.split():
                self._reader.line(origin, f"{option} {address}", Path())
        return bool(found)

    def _command(self, origin: str, words: list[str]) -> None:
        text = " ".join(words)
        if configured := re.search(r"pip[\d.]* config (?:--\w+ )?set (\S+) (.*)", text):
            self.take_index(origin, configured[1], configured[2])
        if found := _PIP.match(text) or _APT.match(text) or _CONDA.match(text) or _SYNC.match(text):
            self.installs += 1
            arguments = words[found[0].count(" ") + 1 :]
            for word in words[: found[0].count(" ")]:
                name, _, value = word.partition("=")
                self.take_index(origin, name, value)
            if found.re is _APT:
                self._apt(origin, arguments)
            elif found.re is _CONDA:
                self._conda(origin, arguments)
            elif found.re is _SYNC:
                extras = re.findall(r"(?:--extras?|--group|--with|-E)[ =]([\w.-]+)", text)
                self._reader.line(origin, f"./[{','.join(extras)}]", self._locate("pyproject.toml").parent)
            elif found[1] == "install":
                self._pip(origin, arguments)
            else:
                self._forget({canonicalize_name(word) for word in arguments}, len(self._declared.lines))
        elif assigned := re.fullmatch(r"(export )?(\w+)=(.*)", text):
            self.variables[assigned[2]] = assigned[3]
            if assigned[1] and not self.take_index(origin, assigned[2], assigned[3]):
                self._declared.not_carried.append(f"{origin}: the variable {assigned[2]}; [env] can set it")
        elif not _IDLE.match(text):
            # Only the program is named, since its arguments may hold a secret.
            program = next((word for word in words if "=" not in word and word != "sudo"), "env")
            self._declared.not_carried.append(f"{origin}: the command {public(program)[:40]}")

    def _pip(self, origin: str, arguments: Sequence[str]) -> None:
        before, words = len(self._declared.lines), iter(arguments)
        for word in words:
            option, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
            if option in _KEPT_OPTIONS | _IDLE_WITH_VALUE and not equals:
                value = next(words, "")
            if option in ("-r", "--requirement", "-c", "--constraint") and "://" not in value:
                path = self._locate(value)
                self._reader.line(origin, f"{option} {path.name}", path.parent)
            elif option in ("-e", "--editable"):
                self._requirement(origin, value)
            elif option in _KEPT_OPTIONS or option == "--pre":
                self._reader.line(origin, f"{option} {value}".strip(), Path())
            elif option == "--no-deps":
                self._declared.not_carried.append(f"{origin}: --no-deps; `without` keeps a package out")
            elif not word.startswith("-") and word not in ("pip", "uv", "poetry"):
                self._requirement(origin, word)
        # As for pip, a later command's version takes the place of an earlier one's.
        added = [line.requirement for line in self._declared.lines[before:]]
        self._forget(
            {one.name for one in added if (one.specifier or one.url) and one.name != UNNAMED}, before
        )

    def _requirement(self, origin: str, text: str) -> None:
        named, bracket, extras = text.partition("[")
        if named.startswith((".", "/")):
            path = self._locate(named)
            self._reader.line(origin, f"./{path.name}{bracket}{extras}", path.parent)
        else:
            self._reader.line(origin, text, self._locate("."))

    def _forget(self, names: set[str], end: int) -> None:
        lines = self._declared.lines
        lines[self._first_line : end] = [
            x for x in lines[self._first_line : end] if x.requirement.name not in names
        ]

    def _apt(self, origin: str, arguments: Sequence[str]) -> None:
        for word in arguments:
            name = word.partition("=")[0]
            if word.startswith("-") or "::" in word:
                continue
            if _NOT_FROM_DEBIAN.fullmatch(name) or not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
                self._declared.not_carried.append(f"{origin}: the system package {public(name)[:60]}")
            else:
                self._declared.system_packages[name] = origin

    def _conda(self, origin: str, arguments: Sequence[str]) -> None:
        words = iter(arguments)
        for word in words:
            if word in ("-f", "--file"):
                try:
                    conda_environment.read(self._locate(next(words, "")), self._declared)
                except InputError as error:
                    self._declared.refuse(origin, "conda " + " ".join(arguments), error.message)
            elif word in ("-n", "--name", "-c", "--channel", "-p", "--prefix"):
                next(words, "")
            elif not word.startswith("-"):
                conda_environment.add(self._declared, origin, word)
