"""Scripts, Dockerfiles and notebooks. A command is understood exactly, or is named with the cause."""

import json
from pathlib import Path

import pytest
from fixtures.world import tpuenv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv._internal.requirements import options, pip_lines, reading
from tpuenv._internal.requirements.commands import installers
from tpuenv.errors import InputError

pytestmark = pytest.mark.usefixtures("folder")
PROJECT = """
[project]
name = "app"
version = "1"
dependencies = ["flax"]
optional-dependencies = { tpu = ["jax[tpu]"], gpu = ["cupy"] }
[dependency-groups]
train = ["optax"]
dev = ["ruff"]
"""
FILES = {
    "requirements.txt": "top",
    "train/requirements.txt": "below",
    "gone.txt": "six",
    "pyproject.toml": PROJECT,
}
PRIVATE = "https://corp.test/simple"


def read(text, name="a.sh", files=FILES):
    for path, content in (files | {name: text}).items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content)
    return reading.read([Path(name)], (), None)


def taken(*arguments, **more):
    found = read(*arguments, **more)
    assert not found.refusals
    return " ".join(str(line.requirement) for line in found.lines)


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}), "a.ipynb"


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ("pip install -qr requirements.txt", "top"),
        ("pip install -rrequirements.txt --no-cache --time 9", "top"),
        ("uv pip install --prerelease allow --link-mode copy six", "six"),
        ("pip install --group train", "optax"),
        ('P="six "\\\n"idna"\npip install $P', "six idna"),
        ("true && export P=six\\\n==1\\\n.0\npip install $P", "six==1.0"),
        ("P=1 \\\npip install six", "six"),
        ("mv gone.txt r.txt; if [ -f gone.txt ]; then pip install a; else pip install -r r.txt; fi", "six"),
        ("cp -t train requirements.txt; pip install -r train/requirements.txt", "top"),
        ("cp -n gone.txt requirements.txt; pip install -r requirements.txt", "top"),
        ("uv pip install -r pyproject.toml --extra tpu", "flax jax[tpu]"),
        ("pip install six > log.txt idna", "six idna"),
        ("pip --no-input -q install six", "six"),
        ("sudo -u me -E timeout 9 python3.12 -u -m pip install six", "six"),
        ("conda run -n x pip install six; uv --no-cache pip install idna", "six idna"),
        ("pip install six==1.16.0 || pip install six==1.12.0", "six==1.16.0"),
        ("pip install --dry-run idna; pip download idna; pip help install; pip install six", "six"),
        ("pip install six==1.12.0; pip install -U six", "six"),
        ("pip install 'jax[tpu]==0.6.2'; pip install einops 'jax>=0.4.30'", "jax[tpu]==0.6.2 einops"),
        ("pip install 'jax[tpu]==0.6.2'; pip install 'jax>=0.7'", "jax[tpu] jax>=0.7"),
        (
            "pip install six==1; pip install 'six==2; sys_platform == \"darwin\"'",
            'six==1 six==2; sys_platform == "darwin"',
        ),
        ("pip install six idna; pip uninstall -y -r gone.txt", "idna"),
        ("pip install six; uv pip sync requirements.txt", "top"),
        ("pip install einops; pip install --no-dependencies -e .", "einops"),
        ("pip install '.[tpu]'; pip install jax==0.6.2", "flax jax[tpu] jax==0.6.2"),
        ("python setup.py develop", "flax"),
        ("uv sync --all-extras --no-dev", "flax jax[tpu] cupy"),
        ("cd train; uv sync --only-group train", "optax"),
        ("cd train && pip install -r requirements.txt", "below"),
        ("pushd train; popd; pip install -r requirements.txt", "top"),
        ("cat > $HOME/r.txt <<- END\n\tsix\n\tEND\npip install -r ~/r.txt", "six"),
        (
            "printf '%s\\n' six idna | sudo tee /tmp/r.txt; cp /tmp/r.txt b.txt; pip install -r b.txt",
            "six idna",
        ),
        ("(sudo bash || bash) <<'EOF'\npip install six\nEOF", "six"),
        ('if [ -z "$DEVICE" ]; then DEVICE=tpu; fi; pip install "jax[$DEVICE]"', "jax[tpu]"),
        ('D=tpu; while [ $# -gt 0 ]; do D=$1; shift; done; pip install "jax[$D]"', "jax[tpu]"),
        ("if nvidia-smi; then pip install six; else pip install six; fi", "six"),
        ('if [ "$X" = tpu ]; then pip install six; else exit 1; fi', "six"),
        ("./build || exit $?; make && pip install six || true", "six"),
        ("python -c 'import jax' || pip install jax flax", "jax flax"),
        (
            "for i in 1 2 3; do pip install six && break; sleep 1; done; until pip install a; do :; done",
            "six a",
        ),
        ("echo 'pip install never'; pip install -U pip uv==0.5 six", "six"),
        (
            "a | b | c\npip install six | tee > log\nV=1 W=2 # why\npip install a\npip install b==$V",
            "six a b==1",
        ),
        ("pip install a \\\nb\n\\pip install c", "a b c"),
    ],
)
def test_a_script(script, wanted):
    assert taken(script) == wanted


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("pip install --frobnicate stranger", "has no option --frobnicate"),
        ("uv pip install --link stranger", "has no option --link"),
        ("apt-get install --frobnicate stranger", "has no option"),
        ("conda install --frobnicate stranger", "has no option"),
        ("poetry install --frobnicate stranger", "has no option"),
        ("pip install stranger -r", "needs a value"),
        ("pip install stranger == 1.0", "in quotes"),
        ("pip install stranger.txt", "write -r stranger.txt"),
        ("uv pip install --overrides stranger six", "under `overrides`"),
        ("pip install $(curl x)", "what another program prints"),
        ("pip install stranger==$V", "the variable V"),
        ('if [ "$DEVICE" = tpu ]; then pip install stranger; fi', '`[ "$DEVICE" = tpu ]` (a.sh:2)'),
        ("nvidia-smi && pip install stranger", "`nvidia-smi` (a.sh:2)"),
        ("./check || pip install stranger", "`./check`"),
        ("./check; if [ $? != 0 ]; then pip install stranger; fi", "depends on"),
        ("[ -f /etc/os-release ] && exit 0; pip install stranger", "/etc/os-release"),
        ("case $1 in tpu) pip install stranger;; esac", "`case $1`"),
        ("V=1; lspci && V=2; pip install stranger==$V", "the variable V"),
        ("while read x; do pip install $x; done < gone.txt", "depends on"),
        ("sed -i /jax/d requirements.txt; pip install -r requirements.txt", "only once a.sh:2 has run"),
        ("grep -v jax gone.txt > r.txt; pip install -r r.txt", "only once"),
        ("git clone https://x.test/train.git && cd train && pip install -r requirements.txt", "git+URL"),
        ("git clone https://x.test/a && bash a/setup.sh", "may install packages"),
        ("rm requirements.txt; pip install -r requirements.txt", "none of the project's files"),
        ("gcloud compute ssh vm --command 'pip install stranger'", "handed to `gcloud`"),
        ("$PIP install stranger", "handed to `${PIP}`"),
        ("uv add stranger", "handed to `uv`"),
        ("conda install -c https://corp.test/channel numpy", "channel"),
        ("pip install --no-index ./train/../x.whl", "none of the project's files"),
    ],
)
def test_what_cant_be_known_is_named(script, said):
    found = read(f"pip install six\n{script}")
    assert found.refusals[0].origin == "a.sh:2" and said in found.refusals[0].reason
    assert "stranger" not in " ".join([*(line.text for line in found.lines), *found.system_packages])


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("if true; then\npip install a", "can't be parsed as shell"),
        ("pip install numpy<2", "a.sh:1: The shell takes <2 for a file"),
        ("[ $# = 1 ] || exit 2\npip install a", "a.sh:1: Run with no arguments"),
        ("cd /; uv sync", "a.sh:1: "),
        ("echo x > ~/.config/uv/uv.toml; uv pip install a", "obeys a uv.toml"),
        ("f() { f; }; f", "nests too deeply"),
        ("A=ab\n" + "A=$A$A\n" * 40, "over 1 MB"),
        ("A='1 2 3 4 5 6 7 8 9'\n" + "for x in $A; do " * 9 + ":" + "; done" * 9, "over 20,000 commands"),
    ],
)
def test_a_script_that_cant_be_followed(script, said):
    with pytest.raises(InputError, match=said.replace("(", r"\(")):
        read(script)


def test_what_isnt_taken_is_listed():
    found = read(
        """T=tpu
        apt-get install -qq -o A::b=c -t bookworm-backports git=1:2 curl/stable gcc && apt purge -y gcc
        if [ $T = gpu ]; then pip install cupy; fi
        lspci && apt-get install -y pciutils
        pip install six>=1.16 --no-deps
        pip uninstall -y tensorflow"""
    )
    assert list(found.system_packages) == ["git", "curl"] and [x.text for x in found.lines] == ["six"]
    assert [note.split()[0] for note in found.notes] == ["a.sh:3:", "a.sh:5:"]
    said = "\n".join(found.not_carried)
    assert all(
        word in said for word in ("choice of a release", "pciutils, if `lspci`", "--no-deps", "tensorflow")
    )


def test_nearest_settles_a_test_and_leaves_out_the_gpus_branch():
    Path("a.sh").write_text("if lspci; then pip install 'jax[cuda12]'; else pip install einops; fi")
    arguments = ("new", "t", "--from=jax-only", "-r", "a.sh", "--no-lock", "--copy")
    assert "a.sh:1" in tpuenv(*arguments, status=1).err and not Path("images").exists()
    tpuenv(*arguments, "--nearest")
    written = Path("images/t.toml").read_text()
    assert '"einops"' in written and '"jax[cuda12]"' not in written


def test_a_script_follows_the_scripts_that_it_calls():
    files = {"lib/common.sh": "get() { pip install $1; }; V=2", "lib/more.sh": 'pip install "$1==$V$W"'}
    script = 'source "$(dirname "$0")/lib/common.sh"; get six==$V; export V; W=.5 bash -e lib/more.sh idna'
    assert taken(script, files=files) == "six==2 idna==2.5"


def test_a_script_in_a_subfolder_runs_where_its_files_are():
    assert taken("pip install -r train/requirements.txt .", "scripts/a.sh") == "below flax"
    assert taken('cd "$(dirname "$0")"; pip install -r requirements.txt', "train/a.sh") == "below"
    with pytest.raises(InputError, match="other packages when it is run in train"):
        read("pip install -r requirements.txt", "train/a.sh")


@pytest.mark.parametrize(
    "script",
    [
        f"uv pip install --default-index={PRIVATE} inner",
        f"PIP_INDEX_URL={PRIVATE} pip install inner",
        f"export UV_DEFAULT_INDEX={PRIVATE}; uv pip install inner",
        f"pip config set global.index-url {PRIVATE}; pip install inner",
        f"printf '[global]\\nindex-url = {PRIVATE}\\n' > /etc/pip.conf; pip install inner",
        f"echo 'inner\n-i {PRIVATE}' > r.txt; pip install -r r.txt",
    ],
)
def test_an_index_in_place_of_pypi_governs_only_its_own_command(script):
    found = read(f"pip install six\n{script}")
    assert [(x.text, x.sole_index) for x in found.lines] == [("six", ""), ("inner", PRIVATE)]
    assert found.indexes == [PRIVATE]


def test_a_later_command_doesnt_move_a_private_package_to_pypi():
    found = read(f"pip install -i {PRIVATE} inner==1; pip install -U inner==2")
    assert [(str(x.requirement), x.sole_index) for x in found.lines] == [("inner", PRIVATE), ("inner==2", "")]


def test_an_index_beside_pypi_and_pre_releases():
    found = read(f"uv pip install --index corp={PRIVATE} --prerelease=allow inner")
    assert (found.indexes, found.pre, found.lines[0].sole_index) == ([PRIVATE], True, "")
    assert (
        read(f"pip install -i {PRIVATE} --extra-index-url https://pypi.org/simple a").lines[0].sole_index
        == ""
    )


STAGES = """ARG BASE=run
FROM python:3.12 AS run
RUN pip install six==1.16.0
FROM python:3.10 AS docs
RUN pip install sphinx six==1.12.0 && apt-get install -y make
FROM $BASE
"""
SYNCED = "FROM a\nWORKDIR /app\nCOPY . .\nRUN %s\nFROM b\n"
BUILDER = """FROM python:3.12 AS build
RUN pip install hatch && python -m venv /opt/venv
ENV PATH="/opt/venv/bin:$PATH"
COPY train/*.txt /src/
RUN pip install six && pip install --target /extra idna
FROM debian
"""


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (STAGES, "six==1.16.0"),
        (STAGES + "COPY --from=docs /html /html", "six==1.16.0"),
        (BUILDER + "COPY --from=build /opt/venv /opt/venv", "six"),
        (SYNCED % "uv sync --no-dev && uv pip install six" + "COPY --from=0 /app /app", "flax six"),
        (SYNCED % "poetry install --only main" + "COPY --from=0 /usr/local /usr/local", "flax"),
        (BUILDER + "COPY --from=0 /extra /x", "idna"),
        (BUILDER + "COPY --from=build /usr/local/lib/python3.12/site-packages /x", "hatch"),
        (BUILDER + "COPY --from=build /src/requirements.txt /r.txt\nRUN pip install -r /r.txt", "below"),
        ("FROM a\nWORKDIR /app\nCOPY . .\nRUN cd train\nRUN pip install -r requirements.txt", "top"),
        ("FROM a\nWORKDIR /app\nCOPY . .\nRUN cd train && pip install -r requirements.txt", "below"),
        ("FROM a\nRUN --mount=type=bind,source=train,target=/t pip install -r /t/requirements.txt", "below"),
        (
            "FROM a\nCOPY . /t\nRUN --mount=src=train,dst=/t true\nRUN pip install -r /t/requirements.txt",
            "top",
        ),
        ("FROM a\nRUN pip install six && python - <<EOF\nRUN pip\nEOF\nRUN pip install idna", "six idna"),
        ("FROM a\nARG V=2\nCOPY <<EOF /r.txt\nsix==$V\nEOF\nRUN pip install -r /r.txt", "six==2"),
        (
            'FROM a\nARG T=tpu\nRUN if [ "$T" = tpu ]; then \\\n pip install a; \\\n else pip install b; fi',
            "a",
        ),
        ("ARG V=1\nFROM a\nARG V\nENV V=2 W=$V\nRUN V=3\nRUN pip install a==$V b==$W", "a==2 b==1"),
        ('FROM a\nRUN ["/bin/sh", "-c", "pip install six"]', "six"),
        ("FROM a\nCOPY train/requirements.txt /srv\nRUN pip install -r /srv/requirements.txt", "below"),
        ("# escape=`\nFROM a\nRUN pip install `\n six", "six"),
    ],
)
def test_a_dockerfile(text, wanted):
    assert taken(text, "Dockerfile") == wanted


def test_only_the_last_stage_gives_the_python_and_the_system_packages():
    found = read(STAGES, "Dockerfile")
    assert (found.python, found.system_packages) == ("3.12", {})
    assert found.notes == ["Dockerfile:5: The last stage lacks what the stage docs installs."]
    with pytest.raises(InputError, match=r"Dockerfile:6: \$\{BASE\} may name any stage"):
        read(STAGES.replace("BASE=run", "BASE"), "Dockerfile")
    assert "handed to `PIP`" in read("FROM a\npip install six", "Dockerfile").refusals[0].reason
    with pytest.raises(InputError, match="never ends"):
        read("FROM a\nRUN <<EOF\npip install six", "Dockerfile")


@pytest.mark.parametrize(
    "lines",
    [
        "RUN --mount=target=/t true\nRUN pip install -r /t/gone.txt",
        "COPY . /t\nRUN --mount=source=train,target=/t pip install -r /t/gone.txt",
        "COPY . /t\nRUN mv /t/gone.txt /t/r.txt && pip install -r /t/gone.txt",
    ],
)
def test_a_file_that_was_unmounted_hidden_or_moved_is_gone(lines):
    found = read(f"FROM a\n{lines}", "Dockerfile")
    assert not found.lines and "gone.txt is none of the project's files" in found.refusals[0].reason


def test_a_dockerfile_is_built_where_its_files_are():
    text = "FROM a\nCOPY . /app\nRUN pip install -r /app/%s"
    assert taken(text % "gone.txt", "train/Dockerfile") == "six"
    found = read(text % "requirements.txt", "train/Dockerfile")
    assert found.lines[0].text == "below" and "`docker build train`" in found.notes[0]


def test_a_dockerfile_never_reads_this_machines_files(tmp_path_factory):
    outside = tmp_path_factory.mktemp("machine") / "r.txt"
    outside.write_text("stranger")
    found = read(f"FROM a\nCOPY train /t\nRUN pip install -r {outside}", "Dockerfile")
    assert not found.lines and "none of the project's files" in found.refusals[0].reason


PIP = 'subprocess.run([sys.executable, "-m", "pip", "install", "-q", %s], check=True)'


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["%pip install -qr requirements.txt"], "top"),
        (["%cd train", "!pip install -r requirements.txt"], "below"),
        (["!cd train", "!pip install -r requirements.txt"], "top"),
        (["import os; os.chdir('train')\npip install -r requirements.txt"], "below"),
        (
            [
                "%%writefile requirements.txt\nsix",
                "%%writefile -a requirements.txt\nidna",
                "%pip install -r requirements.txt",
            ],
            "six idna",
        ),
        (["%pip install tqdm", PIP % '"jax[tpu]==0.6.2"'], "tqdm jax[tpu]==0.6.2"),
        (["V = '1'\nall = [f'a=={V}'] + 'b c'.split()", PIP % "*all"], "a==1 b c"),
        ([f"for x in ('a', 'b'):\n    {PIP % 'x'}"], "a b"),
        (["os.system('pip install a')\nget_ipython().run_line_magic('pip', 'install b')"], "a b"),
        (["%%capture\nTPU = True\nif not TPU:\n  !pip install a\nelse:\n  !pip install b"], "b"),
        (["try:\n  import a\nexcept ImportError:\n  !pip install a\n  import a"], "a"),
        (["V = 1\n%env W=2\n!pip install 'a=={V}' b==$V c==$W"], "a==1 b==1 c==2"),
        (
            [
                "print('pip install a')\ns = '''\n!pip install b\n'''\n%pip install c",
                "%%script false\npip install d",
            ],
            "c",
        ),
    ],
)
def test_a_notebook(cells, wanted):
    assert taken(*notebook(*cells)) == wanted


@pytest.mark.parametrize(
    "cell",
    [
        PIP % "choose()",
        f"def install(name):\n    {PIP % 'name'}\ninstall('stranger')",
        f"all = ['stranger']\nall.append(other)\n{PIP % '*all'}",
        "if on_colab():\n    !pip install stranger",
        "V = 1\nif on_colab():\n    V = 2\n!pip install stranger=={V}",
        "shell('pip install stranger')",
        "%%px\n!pip install stranger",
        "try:\n  connect()\nexcept OSError:\n  !pip install stranger",
        "on_colab() and os.system('pip install stranger')",
    ],
)
def test_a_cell_whose_install_is_computed_is_named(cell):
    found = read(*notebook("%pip install six", cell))
    assert [line.text for line in found.lines] == ["six"]
    assert {refusal.origin for refusal in found.refusals} == {"a.ipynb, cell 2"}


def test_a_requirements_file_follows_pips_rules():
    files = {"limits.txt": "numpy<2\n-r gone.txt", "mac/pyproject.toml": PROJECT, "gone.txt": "six"}
    text = f"-c limits.txt\n./mac ; sys_platform == 'darwin'\nid\\\nna\n--pre --extra-index {PRIVATE}"
    found = read(text, "r.txt", files)
    assert [[x.text for x in lines] for lines in (found.lines, found.constraints)] == [
        ["six", "idna"],
        ["numpy<2"],
    ]
    assert (found.pre, found.indexes, found.refusals) == (True, [PRIVATE], [])
    assert taken("-e .[tpu]", "requirements/tpu.txt") == "flax jax[tpu]"
    for line in ("--pre stranger", "stranger\n--no-index"):
        assert read(line, "r.txt", files).refusals


def test_each_option_that_we_give_a_meaning_is_in_a_table():
    known = {name for table in options.tables().values() for name in (table.flags | table.values).values()}
    ours = {*pip_lines.FOLLOWED, *pip_lines.NOT_CARRIED, *pip_lines.REFUSED, *installers._DOES_NOTHING}
    assert ours - known == {options.ARGUMENT}


PIECES = [
    *"\n\n \"'`$(){}[]<>|&;\\=!%#",
    "pip install a ",
    "if ",
    "then ",
    "fi",
    "<<E",
    "E",
    "A=",
    "${A",
    "-r ",
]
PIECES += [
    "for ",
    "do ",
    "done",
    "case ",
    " in ",
    "esac",
    "cd ",
    "RUN ",
    "COPY ",
    "FROM ",
    "ENV ",
    "\ue000",
    "é",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.integers(0, 2))
def test_any_text_is_read_or_refused(text, kind):
    forms = [(f"pip install six\n{text}", "a.sh"), (f"FROM a\nRUN pip install six\n{text}", "Dockerfile")]
    try:
        found = read(*[*forms, notebook("%pip install six", text)][kind], files={})
    except InputError as error:
        assert len(error.message) < 500
    else:
        assert found.lines or found.refusals
