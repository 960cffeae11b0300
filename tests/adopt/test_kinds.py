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
    st.sampled_from([("e.yml", ENVIRONMENT), ("Dockerfile", DOCKERFILE)]),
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
