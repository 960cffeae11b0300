"""For generated scripts and commands, we take what bash, pip and uv really install."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.world import locked, read_lock, tpuenv
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from uv import find_uv_bin

from tpuenv._internal.requirements import reading
from tpuenv.errors import InputError


def one_of(*texts):
    return st.sampled_from(texts)


def filled(form, *parts):
    return st.builds(lambda *texts: form % texts, *parts)


NAME = st.integers(0, 99).map("p{}".format)
WORD = NAME | one_of(
    *("$A", "${B}", '"$A"', "x$A", "'q'r", "${U:-fallback}", "${A%1}z", "${A/a/c}", "$LIST", '"${ARRAY[@]}"'),
    *("$(echo sub)", "`echo tick`", "$(cat r.txt)", "-r r.txt", "-qr r.txt", "-r ./r.txt", "con\\\ntinued"),
)
TEST = one_of(
    *("true", "false", '[ "$A" = a1 ]', '[ "$A" != "$B" ]', "[[ $B == b* ]]", '[ -n "$A" -a -z "$E" ]'),
    *(
        "[ -f r.txt ]",
        "[ ! -f absent.txt ]",
        "test -d sub",
        "[[ $A == a1 || ( $B == x && -n $E ) ]]",
        "! true",
    ),
    *("[ $# -gt 0 ]", '[ "$(uname -s)" = Linux ]'),
)
SIMPLE = st.one_of(
    filled("pip install %s %s", WORD, WORD),
    filled("pip install %s > /dev/null 2>&1 %s", WORD, NAME),
    filled("env X=1 pip -q install %s | tee log", WORD),
    filled("echo %s | xargs pip install", NAME),
    filled("echo %s | cat | cat > r.txt", NAME),
    filled("A=%s B=%s", NAME, NAME),
    one_of("echo | cat | cat", "unset E", "{ true # why\n}"),
    filled("sh -c 'pip install %s'", NAME),
    filled("%s=%s", one_of("A", "B", "export A"), NAME),
    filled("ARRAY+=(%s)", NAME),
    filled("echo %s %s r.txt", NAME, one_of(">", ">>")),
    filled("{ cat <<EOF > r.txt && pip install %s\n  %s\n$A\nEOF\n}", NAME, NAME),
    filled("{ cat > r.txt <<-'EOF'\n\t%s\n\tEOF\n}", NAME),
    one_of('cd "$TOP/sub"', 'cd "$TOP"', "pip install -r r.txt", "true", "false"),
)


def scripts(tests):
    def nested(inner):
        return st.one_of(
            filled("%s\n%s", inner, inner),
            filled("%s %s { %s; } %s %s", tests, one_of("&&", "||"), inner, one_of("&&", "||"), SIMPLE),
            filled("%s || %s", SIMPLE, SIMPLE),
            filled("if %s; then %s; fi", tests, inner),
            filled("if %s; then %s; elif %s; then %s; else %s; fi", tests, inner, tests, inner, inner),
            filled("case $A in a1|x) %s;; p*) %s;; *) %s;; esac", inner, inner, inner),
            filled("for B in b1 b2; do %s; %s && %s; true; done", inner, tests, one_of("break", "continue")),
            filled("( %s )", inner),
            filled("f() { local A=$1; %s && return; %s; }; f %s", tests, SIMPLE, NAME),
            filled("if %s; then exit %s; fi", tests, one_of("0", "1")),
        )

    start = "TOP=$PWD A=a1 B=b1 E= LIST='l1 l2'\nARRAY=(r1 'r2')\npip install first\n"
    return filled(start + "%s\n%s\ntrue", *[st.recursive(SIMPLE, nested, max_leaves=8)] * 2)


FAKE_PIP = """#!/bin/sh
while [ $# -gt 0 ]; do
    case $1 in -r|-qr) cat "$2"; shift;; -q|install) ;; *) echo "$1";; esac
    shift
done >> "$LOG"
"""


def make_project(folder, script):
    for name, text in {"r.txt": "top\n", "sub/r.txt": "below\n", "a.sh": script}.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text)


def installed_by_bash(script, probe="exit 0"):
    """Gives None for a script that fails."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as programs:
        make_project(folder, script)
        for name, text in {"pip": FAKE_PIP, "nvidia-smi": f"#!/bin/sh\n{probe}"}.items():
            Path(programs, name).write_text(text)
            Path(programs, name).chmod(0o755)
        env = {"PATH": f"{programs}:/usr/bin:/bin", "LOG": f"{programs}/log"}
        ran = subprocess.run(["bash", "a.sh"], cwd=folder, env=env, capture_output=True, text=True)
        assert not ran.stderr
        return None if ran.returncode else set(Path(programs, "log").read_text().split())


def taken_by_us(script):
    """Gives None for a script that is refused."""
    with tempfile.TemporaryDirectory() as folder:
        make_project(folder, script)
        try:
            found = reading.read([Path(folder, "a.sh")], (), None, Path(folder))
        except InputError:
            return None
    return None if found.refusals else {line.text for line in found.lines}


@settings(max_examples=100)
@given(scripts(TEST))
def test_a_script_installs_what_it_does_under_bash(script):
    assert taken_by_us(script) == installed_by_bash(script)


@settings(max_examples=60)
@given(scripts(TEST | one_of("nvidia-smi", "! nvidia-smi")))
def test_a_script_is_read_only_if_an_unknown_test_cant_change_what_it_installs(script):
    if taken := taken_by_us(script):
        assert {frozenset(installed_by_bash(script, probe) or taken) for probe in ("exit 0", "exit 1")} == {
            frozenset(taken)
        }


REQUIREMENT = st.builds(
    "'{}{}{}'".format,
    one_of("red", "green"),
    one_of("", "", "[more]"),
    one_of("", "==1.0", "==2.0", ">=2.0", "<3", "<2", ">=1.0"),
)
OPTION = one_of(
    *("", "", "-U", "-qU", "--upgrade", "--force-reinstall", "--no-cache-dir", "--dry-run", "> log.txt"),
    *("-r r.txt", "-qr r.txt", "--requirement=r.txt", "--cache-dir blue", "--only-binary blue"),
)
OF_PIP = one_of("", "--timeout 9", "--no-cache", "--progress-bar off", "--upgrade-strategy only-if-needed")
OF_UV = one_of("", "--link-mode copy", "--prerelease disallow", "--index-strategy first-index", "-P red")


def commands(tool):
    own = OF_UV if tool == "uv pip" else OF_PIP
    removal = filled(f"{tool} uninstall {'-y' * (tool == 'pip')} %s", one_of("red", "green", "-r r.txt"))
    install = filled(f"{tool} install %s %s %s", own, REQUIREMENT, OPTION)
    return st.lists(st.one_of(install, install, install, removal), min_size=2, max_size=4)


def publish_colours(root):
    for name in ("red", "green", "blue", "yellow", "grey"):
        for version in ("1.0", "2.0", "3.0"):
            extra = ["grey; extra == 'more'"] if name in ("red", "green") else []
            built = packages.wheel(name, version, extra)
            packages.publish(root, built)


def installed_by(tool, script, folder, index):
    python = Path(folder, "env/bin/python")
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, f"{folder}/env"], check=True)
    env = {"PATH": os.environ["PATH"], "HOME": folder, "VIRTUAL_ENV": f"{folder}/env", "UV_NO_CONFIG": "1"}
    env |= {"PIP_INDEX_URL": index, "UV_DEFAULT_INDEX": index, "PIP_CONFIG_FILE": os.devnull}
    env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    tools = f'pip() {{ {sys.executable} -m pip --python {python} "$@"; }}; uv() {{ {find_uv_bin()} "$@"; }}'
    subprocess.run(["bash", "-ec", f"{tools}\n{script}"], env=env, check=True, capture_output=True)
    listed = subprocess.check_output([find_uv_bin(), "pip", "list", "-q", "--format=json"], env=env)
    return {row["name"]: row["version"] for row in json.loads(listed)}


@pytest.mark.parametrize(
    ("tool", "examples"),
    [
        ("uv pip", 8),
        pytest.param("pip", 3, marks=pytest.mark.integration),
        pytest.param("uv pip", 100, marks=[pytest.mark.integration, pytest.mark.heavy]),
        pytest.param("pip", 25, marks=[pytest.mark.integration, pytest.mark.heavy]),
    ],
)
def test_the_lock_has_what_the_installer_leaves(tool, examples, mirror):
    publish_colours(mirror.root)
    locked("six", name="base")
    Path("r.txt").write_text("yellow==2.0")

    @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(commands(tool))
    def check(lines):
        script = "\n".join([*lines, f"{tool} install six"])
        Path("a.sh").write_text(script)
        tpuenv("new", "t", "--from=base", "-r", "a.sh", "--copy", "--overwrite")
        ours = {pin.name: pin.version for pin in read_lock().wheels if pin.name not in ("pip", "pytest")}
        Path("images/t.toml").unlink()
        Path("lockfiles/t/manifest.json").unlink()
        with tempfile.TemporaryDirectory() as folder:
            theirs = installed_by(tool, script, folder, f"{mirror.url}/simple")
        # A removed package leaves its dependencies behind, which nothing then asks for.
        if "uninstall" in script and "grey" not in ours:
            theirs.pop("grey", None)
        assert ours == theirs, script

    check()
