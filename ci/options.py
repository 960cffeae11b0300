"""Asks the installers for their options, and writes `src/tpuenv/data/options.json`.

Run it on Debian 12, with micromamba on the path. Each table maps an option's spellings to its main name.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from tpuenv._internal.utils import files, places

Table = dict[str, dict[str, str]]

# Users' files still have options that pip has since removed.
PIPS = ("pip==21.2.4", "pip==23.0", "pip")
_ASK_PIP = """
import json, sys
from pip._internal.commands import create_command
options = create_command(sys.argv[1]).parser.option_list_all
print(json.dumps([(x.get_opt_string(), x._short_opts + x._long_opts, x.takes_value()) for x in options]))
"""
_LONG = r"--[a-z][a-z0-9-]+"
_LETTERS = [f"-{letter}" for letter in "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"]


def _said(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return done.stdout + done.stderr


def _empty() -> Table:
    return {"flags": {}, "values": {}, "variables": {}}


def of_pip(command: str) -> Table:
    table = _empty()
    for pip in PIPS:
        run = (find_uv_bin(), "run", "--quiet", "--no-project", "--isolated", "--with", pip)
        listed = subprocess.check_output([*run, "python", "-W", "ignore", "-c", _ASK_PIP, command])
        for name, spellings, has_value in json.loads(listed):
            table["values" if has_value else "flags"] |= dict.fromkeys(spellings, name)
            for spelling in spellings:
                if spelling.startswith("--"):
                    table["variables"]["PIP_" + spelling[2:].upper().replace("-", "_")] = name
    return table


def of_uv(command: str, pips: Iterable[str]) -> Table:
    """uv's help hides its aliases, so each likely spelling is tried. The error gives the main name."""
    table, run = _empty(), (find_uv_bin(), *command.split())
    help_text = _said(*run, "--help")
    known = re.findall(_LONG, help_text + _said(find_uv_bin(), "generate-shell-completion", "bash"))
    for spelling in {*_LETTERS, *pips, *known, *(name.removesuffix("s") for name in known)}:
        answer = _said(*run, spelling, "--help")
        if found := re.search(rf"a value is required for '({_LONG})", answer):
            table["values"][spelling] = found[1]
        elif (found := re.search(rf"\s{spelling}, ({_LONG})", help_text)) or (
            found := re.search(rf"unexpected value 'x' for '({_LONG})", _said(*run, f"{spelling}=x", "-h"))
        ):
            table["flags"][spelling] = found[1]
    for entry in re.split(r"\n {2,6}(?=-)", help_text):
        name, variable = re.search(_LONG, entry), re.search(r"\[env:\s+`?(UV_\w+)`?=?\]", entry)
        if name and variable:
            table["variables"][variable[1]] = name[0]
    return table


def of_apt() -> Table:
    """apt's help lists no options, so each word in its library is tried."""
    table = _empty()
    library = next(Path("/usr/lib").glob("*/libapt-private.so.0.0")).read_bytes().decode("latin-1")
    words = set(re.findall(r"(?<![\w ])([a-z][a-z-]+)\0", library))
    # The linker stores a word that ends another one only once.
    words |= {word[start:] for word in words for start in range(len(word) - 1) if word[start] != "-"}
    for spelling in [*_LETTERS, *(f"--{word}" for word in words)]:
        answer = _said("apt-get", "--version", "install", spelling)
        if "requires an argument" in answer:
            table["values"][spelling] = spelling
        elif "E: " not in answer:
            table["flags"][spelling] = spelling
    # Each of apt's flags can be turned off in this way.
    table["flags"] |= {f"--no-{name[2:]}": f"--no-{name[2:]}" for name in table["flags"] if len(name) > 2}
    return table


def of_help(*commands: tuple[str, ...]) -> Table:
    """Reads lines like `  -n, --name NAME  what it does`."""
    table = _empty()
    for command in commands:
        for usage in re.findall(r"(?m)^ {2,10}(-\S+(?: \S+)*)", _said(*command, "--help")):
            spellings = re.findall(rf"(?:^|[, ])({_LONG}|-[A-Za-z]\b)", usage)
            name = next((one for one in spellings if one.startswith("--")), "")
            has_value = re.search(r"[ =]([A-Z_]{2,}\b|\{)", usage)
            if name:
                table["values" if has_value else "flags"] |= dict.fromkeys(spellings, name)
    table["flags"] = {one: name for one, name in table["flags"].items() if one not in table["values"]}
    return table


def main() -> None:
    tables = {f"pip {command}": of_pip(command) for command in ("install", "uninstall")}
    pips = [*tables["pip install"]["flags"], *tables["pip install"]["values"], "--yes"]
    for command in ("pip install", "pip uninstall", "pip sync", "sync"):
        tables[f"uv {command}"] = of_uv(command, pips)
    tables["apt install"] = of_apt()
    poetries = ("poetry<2", "poetry")
    tables["poetry install"] = of_help(*((find_uv_bin(), "tool", "run", x, "install") for x in poetries))
    with tempfile.TemporaryDirectory() as folder:
        create = ("micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge")
        subprocess.run([*create, "--prefix", f"{folder}/env", "conda"], check=True)
        conda = f"{folder}/env/bin/conda"
        asked = [(conda, *command.split()) for command in ("env update", "env create", "create", "install")]
        tables["conda install"] = of_help(("micromamba", "create"), ("micromamba", "install"), *asked)
    rows = (f'"{name}": {json.dumps(table, sort_keys=True)}' for name, table in tables.items())
    files.write(places.DATA / "options.json", ("{\n" + ",\n".join(rows) + "\n}\n").encode())


if __name__ == "__main__":
    main()
