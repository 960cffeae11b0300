"""Each kind of file that a project keeps its dependencies in."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv._internal.model import markers
from tpuenv._internal.requirements import reading
from tpuenv.errors import InputError

pytestmark = pytest.mark.usefixtures("folder")
COMMIT = "ab" * 20
SAVED = [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")]


def read(files, given=None, extras=(), saved=str.encode):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(saved(text))
    return reading.read([Path(given or next(iter(files)))], extras, None)


def applying(lines, python="3.12.1"):
    found = []
    for one in (line.requirement for line in lines):
        if one.marker is None or one.marker.evaluate(markers.environment(python) | {"extra": ""}):
            extras = f"[{','.join(sorted(one.extras))}]" if one.extras else ""
            found.append(f"{one.name}{extras}{f' @ {one.url}' if one.url else one.specifier}")
    return found


PYPROJECT = """
[project]
name = "app"
dependencies = ["flax>=0.8", "tool"]
optional-dependencies = { tpu = ["jax[tpu]"], gpu = ["jax[cuda]"] }
[tool.uv.sources]
tool = { git = "https://x.test/tool", branch = "main" }
"""
PYPI = 'source = { registry = "https://pypi.org/simple" }'
UV_LOCK = f"""
version = 1
requires-python = ">=3.10"
[[package]]
name = "app"
source = {{ editable = "." }}
dependencies = [{{ name = "flax" }}, {{ name = "tool" }}]
optional-dependencies.tpu = [{{ name = "jax", version = "0.6.2", extra = ["tpu"] }}]
optional-dependencies.gpu = [{{ name = "jax", version = "0.7.2" }}]
[[package]]
name = "flax"
version = "0.8.2"
{PYPI}
dependencies = [{{ name = "numpy", version = "1.26.4" }}, {{ name = "numpy", version = "2.1.0" }}]
[[package]]
name = "numpy"
version = "1.26.4"
{PYPI}
resolution-markers = ["python_full_version < '3.11'"]
[[package]]
name = "numpy"
version = "2.1.0"
{PYPI}
resolution-markers = ["python_full_version >= '3.11'"]
[[package]]
name = "tool"
version = "1.0"
source = {{ git = "https://x.test/tool?branch=main#{COMMIT}" }}
dependencies = [{{ name = "inner" }}]
[[package]]
name = "inner"
version = "2.0"
source = {{ registry = "https://corp.test/simple" }}
[[package]]
name = "jax"
version = "0.6.2"
{PYPI}
optional-dependencies.tpu = [{{ name = "libtpu" }}]
[[package]]
name = "jax"
version = "0.7.2"
{PYPI}
[[package]]
name = "libtpu"
version = "0.0.17"
{PYPI}
"""


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("given", [".", "pyproject.toml", "uv.lock"])
def test_uvs_versions_commits_and_indexes_are_kept(given, saved):
    found = read({"pyproject.toml": PYPROJECT, "uv.lock": UV_LOCK}, given, ["tpu"], saved)
    assert applying(found.lines) == ["flax>=0.8", f"tool @ git+https://x.test/tool@{COMMIT}", "jax[tpu]"]
    assert sorted(applying(found.constraints)) == ["flax==0.8.2", "inner==2.0", "jax==0.6.2", "numpy==2.1.0"]
    assert (found.package_indexes, found.indexes) == ({"inner": "https://corp.test/simple"}, [])


def test_a_lock_file_that_is_behind_its_project_gives_way():
    changed = PYPROJECT.replace(">=0.8", ">=0.9").replace("x.test/tool", "x.test/fork")
    found = read({"pyproject.toml": changed, "uv.lock": UV_LOCK})
    assert applying(found.lines) == ["flax>=0.9", "tool @ git+https://x.test/fork@main"]
    assert "flax==0.8.2" not in applying(found.constraints)
    assert any("--extra tpu" in note for note in found.notes) and any("is behind" in x for x in found.notes)


def test_a_commit_is_kept_only_while_the_project_asks_for_the_same_branch():
    found = read({"pyproject.toml": PYPROJECT.replace('"main"', '"next"'), "uv.lock": UV_LOCK})
    assert applying(found.lines)[1] == "tool @ git+https://x.test/tool@next"


POETRY_LOCK = f"""
[[package]]
name = "flax"
version = "0.8.2"
groups = ["main"]
[[package]]
name = "black"
version = "24.1"
groups = ["dev"]
[[package]]
name = "colorama"
version = "0.4"
groups = ["main"]
markers = 'sys_platform == "win32"'
[[package]]
name = "tool"
version = "1.0"
source = {{ type = "git", url = "https://x.test/tool", resolved_reference = "{COMMIT}" }}
[metadata]
python-versions = "^3.10"
"""
PYLOCK = f"""
lock-version = "1.0"
requires-python = ">=3.10"
packages = [
    {{ name = "flax", version = "0.8.2", index = "https://pypi.org/simple" }},
    {{ name = "black", version = "24.1", marker = "'dev' in dependency_groups" }},
    {{ name = "tool", vcs = {{ type = "git", url = "https://x.test/tool", commit-id = "{COMMIT}" }} }},
]
"""


@pytest.mark.parametrize(("name", "text"), [("poetry.lock", POETRY_LOCK), ("pylock.toml", PYLOCK)])
def test_a_lock_file_with_no_project_beside_it(name, text):
    found = read({name: text})
    assert applying(found.lines) == ["flax==0.8.2", f"tool @ git+https://x.test/tool@{COMMIT}"]
    assert found.is_complete and found.suits("3.10") and not found.suits("3.9")
    assert "black==24.1" in applying(read({name: text}, extras=["dev"]).lines)


def test_poetrys_alternatives_groups_and_sources():
    text = """
[tool.poetry]
name = "app"
source = [{ name = "corp", url = "https://corp.test/simple", priority = "explicit" }]
group.dev.dependencies = { black = ">=23 <25" }
[tool.poetry.dependencies]
python = "<3.10 || >=3.12"
old = { version = "1.0", python = "<3.9 || >=3.11" }
inner = { version = "*", source = "corp" }
"""
    found = read({"pyproject.toml": text}, extras=["dev"])
    assert applying(found.lines) == ["old==1.0", "inner", "black<25,>=23"]
    assert applying(found.lines, "3.10.1")[0] == "inner"
    assert [found.suits(python) for python in ("3.9", "3.11", "3.13")] == [True, False, True]
    assert (found.package_indexes, found.indexes) == ({"inner": "https://corp.test/simple"}, [])


WORKSPACE = {
    "pyproject.toml": """
[project]
name = "app"
dependencies = ["core[fast]", "tool", "torch", "inner"]
[tool.uv]
workspace.members = ["libs/*"]
override-dependencies = ["numpy<2"]
exclude-dependencies = ["pywin32"]
index = [
    { name = "cpu", url = "https://download.pytorch.org/whl/cpu", explicit = true },
    { name = "corp", url = "https://corp.test/simple", explicit = true },
]
[tool.uv.sources]
core = { workspace = true }
tool = [
    { git = "https://x.test/mac", marker = "sys_platform == 'darwin'" },
    { git = "git@x.test:tool", tag = "v1", marker = "sys_platform == 'linux'" },
]
torch = { index = "cpu" }
inner = { index = "corp" }
""",
    "libs/c/pyproject.toml": """
[project]
name = "core"
dependencies = ["tool"]
optional-dependencies.fast = ["six"]
""",
    "libs/c/src/core/__init__.py": "__version__ = '2.1'",
}


def test_no_source_of_uvs_becomes_a_bare_name_on_the_index():
    found = read(WORKSPACE)
    tool = "tool @ git+ssh://git@x.test/tool@v1"
    assert applying(found.lines) == [tool, "torch", "inner", tool, "six"]
    assert [(x.name, x.code) for x in found.packages] == [("app", ()), ("core", ("libs/c",))]
    assert (found.package_indexes, found.indexes) == ({"inner": "https://corp.test/simple"}, [])
    assert (found.overrides, found.not_carried) == (
        ["numpy<2"],
        ["pyproject.toml: uv's exclude-dependencies"],
    )
    assert applying(read({}, "libs/c").lines) == [tool]
    Path("libs/c/pyproject.toml").unlink()
    with pytest.raises(InputError, match="no member has that name"):
        read({}, ".")


@pytest.mark.parametrize(
    ("settings", "files", "is_built"),
    [
        ("", ["My_App/a.py", "tests/__init__.py"], True),
        ("", ["src/helper.py"], True),
        ("", ["model/__init__.py", "train.py"], True),
        ("", ["my_app.py"], True),
        ("", ["main.py", "tests/__init__.py"], False),
        ('[tool.setuptools]\npackage-dir = { x = "lib" }', ["lib/a.py"], True),
        ('[build-system]\nrequires = ["hatchling"]', [], True),
        ('[build-system]\nbuild-backend = "poetry.core.masonry.api"', ["main.py"], False),
        ('[tool.poetry]\npackages = [{ include = "x", from = "lib" }]', ["lib/x/a.py"], True),
    ],
)
def test_a_folder_of_scripts_is_no_package_to_build(settings, files, is_built):
    text = f'[project]\nname = "my-app"\ndependencies = ["six"]\n{settings}'
    (package,) = read({"pyproject.toml": text} | dict.fromkeys(files, "")).packages
    assert package.code == (".",) * is_built


SETUP = """
import setuptools
open("ran", "w")
BASE = ["flax>=0.8"]
BASE += ["optax"]
EXTRAS = {"test": ["pytest"]}
EXTRAS["tpu"] = [*EXTRAS["test"], "jax[tpu]"]
setuptools.setup(name="app", version="1.2", python_requires=">=3.11", install_requires=BASE + ["six"],
    extras_require=EXTRAS, packages=setuptools.find_packages(),
    entry_points={"console_scripts": ["go = app:go"]})
"""


@pytest.mark.parametrize("saved", SAVED)
def test_a_setup_py_is_read_and_not_run(saved):
    files = {"setup.py": SETUP, "pyproject.toml": "[tool.black]", "app/__init__.py": ""}
    found = read(files, ".", ["tpu"], saved)
    assert applying(found.lines) == ["flax>=0.8", "optax", "six", "pytest", "jax[tpu]"]
    assert [(package.name, package.code) for package in found.packages] == [("app", (".",))]
    assert not found.suits("3.10") and not Path("ran").exists()


@pytest.mark.parametrize(
    "computed", ["BASE.append(other())", "if linux():\n    BASE += ['x']", "BASE = read()"]
)
def test_requirements_that_a_setup_py_computes_are_never_taken_in_part(computed):
    script = SETUP.replace("EXTRAS = {", f"{computed}\nEXTRAS = {{")
    with pytest.raises(InputError, match="computes its requirements"):
        read({"setup.py": script})
    files = {"setup.py": f"{script}\nopen('requirements.txt')", "requirements.txt": "einops"}
    assert applying(read(files).lines) == ["einops"]


def test_a_setup_cfg():
    text = "[metadata]\nname = app\n[options]\ninstall_requires =\n  six  # why\n  flax\n"
    text += "[options.extras_require]\ntpu = jax[tpu]"
    assert applying(read({"setup.cfg": text}, ".", ["tpu"]).lines) == ["six", "flax", "jax[tpu]"]


ENVIRONMENT = """
name: x
dependencies:
  - python=3.10
  - pip
  - conda-forge::numpy >=1.24, <2
  - pytorch=2.3.0
  - scipy 1.12
  - pillow=10.2.0=py310h5eee18b_0
  - lz4-c=1.9.4=h6a678d5_0
  - ffmpeg
  - cudatoolkit=11.8
  - pip:
      - -r more.txt
      - jax[tpu]==0.4.28
"""


@pytest.mark.parametrize("saved", SAVED)
def test_condas_environment(saved):
    found = read({"environment.yml": ENVIRONMENT, "more.txt": "six"}, saved=saved)
    wanted = ["numpy<2,>=1.24", "torch==2.3.0", "scipy==1.12.*", "pillow==10.2.0", "six", "jax[tpu]==0.4.28"]
    assert applying(found.lines) == wanted
    assert (found.python, list(found.system_packages)) == ("3.10", ["ffmpeg"])
    assert [line.split()[-1] for line in found.not_carried] == ["lz4-c", "cudatoolkit"]


DOCKERFILE = """# syntax=docker/dockerfile:1
ARG PYTHON=3.11
FROM --platform=linux/amd64 python:${PYTHON}-slim AS base
ARG JAX="0.6.2"
ENV HF_TOKEN=s3cret
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get -y install --no-install-recommends \\
    # for decoding
    ffmpeg=7:5.1 \\

    git python3-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY deps/base.txt ./needs.txt
RUN --mount=type=cache,target=/c pip install -qq --timeout 9 -r needs.txt jax==0.4.1 tensorflow > /dev/null
run python3 -m pip install -U "jax[tpu]==$JAX" 'six<2'; pip uninstall -y tensorflow
RUN ["pip", "install", "einops"]
RUN <<EOF
uv pip install --system optax
curl -u me:s3cret https://x.test/i.sh | sh
EOF
"""


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["Dockerfile", "tpu.image"])
def test_a_dockerfile(name, saved):
    found = read({name: DOCKERFILE, "deps/base.txt": "flax"}, saved=saved)
    assert applying(found.lines) == ["flax", "jax[tpu]==0.6.2", "six<2", "einops", "optax"]
    assert (found.python, found.system_packages) == ("3.11", {"ffmpeg": f"{name}:6", "git": f"{name}:6"})
    said = "\n".join(found.not_carried)
    assert all(word in said for word in ("HF_TOKEN", "python3-dev", "COPY", "curl")) and "s3cret" not in said
    assert not found.refusals


def test_a_dockerfile_that_installs_the_project_from_a_few_copied_files():
    text = "FROM python:3.12\nWORKDIR /app\nADD pyproject.toml README.md /app/\nRUN pip install -e '.[tpu]'"
    found = read({"docker/Dockerfile": text, "pyproject.toml": PYPROJECT, "README.md": ""})
    assert applying(found.lines)[::2] == ["flax>=0.8", "jax[tpu]"] and not found.refusals


def test_a_projects_file_that_is_given_as_a_freeze_loses_nothing():
    Path("environment.yml").write_text(ENVIRONMENT.replace("- -r more.txt", "- six"))
    assert "numpy<2,>=1.24" in applying(reading.read([], (), Path("environment.yml")).lines)


def test_a_notebook():
    cells = [
        ("markdown", "!pip install no"),
        (
            "code",
            "V = '0.6.2'\nif V:\n  !{sys.executable} -m pip install -q jax=={V} \\\n flax 2>&1|tail",
        ),
        ("code", "%%bash\nsudo apt install -y ffmpeg\npip install six"),
        ("code", "# !pip install never\n%pip install optax"),
    ]
    text = json.dumps({"cells": [{"cell_type": kind, "source": source} for kind, source in cells]})
    found = read({"train.ipynb": text})
    assert applying(found.lines) == ["jax==0.6.2", "flax", "six", "optax"]
    assert found.system_packages == {"ffmpeg": "train.ipynb, cell 3"}


def test_a_folder_says_which_file_it_took_and_which_it_left():
    files = {
        "requirements.txt": "jax[cuda]",
        "requirements/TPU.txt": "jax[tpu]",
        ".python-version": "3.12.4\n",
    }
    found = read(files | {"apt.txt": "git\n"}, ".")
    assert (applying(found.lines), found.python, list(found.system_packages)) == (
        ["jax[tpu]"],
        "3.12",
        ["git"],
    )
    assert "requirements.txt" in found.notes[1]
    Path("empty").mkdir()
    with pytest.raises(InputError, match="no file of dependencies"):
        read({}, "empty")


def test_many_blank_lines_and_comments_dont_hang_the_search_for_a_dockerfile():
    assert applying(read({"r.txt": "\n \n# why\n" * 100 + "six"}).lines) == ["six"]


def test_a_wheels_extra_stays():
    assert applying(read({"r.txt": "./x-1-py3-none-any.whl[tpu]", "x-1-py3-none-any.whl": ""}).lines) == [
        "x[tpu] @ ./x-1-py3-none-any.whl"
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.py", "import jax"),
        ("README.md", "# Model\n\nIt trains, as you'd think!\n\n* one thing\n* another"),
        ("Pipfile", '[packages]\nsix = "*"'),
        ("Cargo.toml", '[package]\nname = "x"'),
        ("config.yaml", "steps: 3"),
        ("index.html", "<p>"),
    ],
)
def test_an_unknown_kind_gets_one_sentence(name, text):
    with pytest.raises(InputError, match=r"^\S+ is not a requirements file, .*notebook\.$"):
        read({name: text})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(
    st.sampled_from(
        [
            *(
                ("uv.lock", UV_LOCK),
                ("poetry.lock", POETRY_LOCK),
                ("pylock.toml", PYLOCK),
                ("setup.py", SETUP),
            ),
            *(("e.yml", ENVIRONMENT), ("Dockerfile", DOCKERFILE), ("a.toml", WORKSPACE["pyproject.toml"])),
        ]
    ),
    st.floats(0, 1),
    st.integers(0, 30),
    st.sampled_from(["", "\n", '"', "1", "[]", "{}", "${", "\\", "/", "=", "*"]),
)
def test_a_damaged_file_is_read_or_refused(sample, where, length, put):
    name, text = sample
    start = int(where * len(text))
    try:
        found = read({name: text[:start] + put + text[start + length :]})
    except InputError as error:
        assert len(error.message) < 500
    else:
        assert found.lines or found.refusals or found.constraints
