from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from tpuenv._internal.requirements import reading
from tpuenv.errors import InputError

pytestmark = pytest.mark.usefixtures("folder")


def read(text, name="requirements.txt", extras=()):
    Path(name).write_bytes(text.encode())
    return reading.read([Path(name)], extras, None)


def lines(wishes):
    return [str(line.requirement).replace("@ ", " @ ").replace("  ", " ") for line in wishes.lines]


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeffMy project's needs:\n\n" + text.replace("\n", "  \r\n").replace("Flax", "FLAX"),
    ],
)
def test_a_file_as_pip_reads_it(saved):
    Path("sub").mkdir()
    Path("sub/base.txt").write_text("six==1.2\n-r ../requirements.txt\n-c limits.txt")
    Path("sub/limits.txt").write_text("numpy<2")
    text = """# comment
Flax[all]>=0.8  # why
-r sub/base.txt
optax==0.2 \\
    --hash=sha256:00
--pre
--extra-index-url=https://x.test/simple
-f https://storage.googleapis.com/jax-releases/libtpu_releases.html
--find-links https://x.test/links.html
--no-binary :all:
-e .
-e git+https://x.test/a.git@v1#egg=a_b
git+https://x.test/c
d@git+https://x.test/d.git ; python_version < "3.9"
https://download.pytorch.org/whl/cpu/torch-2.8.0%2Bcpu-cp312-cp312-manylinux_2_28_x86_64.whl
!pip install -q "e<2" -f https://x.test/more f
"""
    wishes = read(saved(text))
    assert lines(wishes) == [
        *("flax[all]>=0.8", "six==1.2", "optax==0.2", "a-b @ git+https://x.test/a.git@v1#egg=a_b"),
        *("unnamed-source @ git+https://x.test/c", 'd @ git+https://x.test/d.git ; python_version < "3.9"'),
        *("torch==2.8.0", "e<2", "f"),
    ]
    assert [str(line.requirement) for line in wishes.constraints] == ["numpy<2"] and wishes.pre
    assert (wishes.indexes, wishes.links) == (
        ["https://x.test/simple"],
        ["https://x.test/links.html", "https://x.test/more"],
    )
    assert not wishes.refusals


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("a==${ABSENT}", "ABSENT would be written into the lock"),
        ("-r absent.txt", "can't be read"),
        ("a=1", "not a requirement"),
        ("--frobnicate", "has no option"),
        ("../elsewhere", "inside the project's folder"),
        ("hg+https://x.test/a#egg=a", "can be locked"),
        ("-f https://me:s3cret@[x.test/links", "not a valid address"),
        ("-f https://me:s3cret%00@x.test/links", "not a valid address"),
        ("git+https://[x.test/a", "not a valid address"),
        ("a @ https://[x.test]/a.whl", "not a valid address"),
        pytest.param("./" + "x" * 300 + ".whl", "inside the project's folder", id="long name"),
        ("https://x.test/a-1-py3-none-any.whl?token=s3cret", "holds a credential"),
    ],
)
def test_a_line_that_cant_work_is_named(line, said):
    (refusal,) = read(f"six\n{line}").refusals
    assert refusal.origin == "requirements.txt:2" and said in refusal.reason and "s3cret" not in str(refusal)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [*"a1 \n@/.;#[]\\=-'", "://", "git+https", "-r", "-e", "==", "${", ".whl", "pip install "]
        )
    )
)
def test_any_text_is_read_or_refused(pieces):
    wishes = read("six\n" + "".join(pieces))
    assert lines(wishes)[0] == "six"


def test_a_pyproject_with_its_extras_groups_and_sources():
    text = """
[project]
name = "My_App"
requires-python = ">=3.10"
dependencies = ["jax[tpu]", "lib>=1; python_version > '3'"]
optional-dependencies = { train = ["optax", "my-app[data]"], data = ["grain"], unused = ["x"] }
[dependency-groups]
dev = ["pytest", { include-group = "train" }]
[tool.uv.sources]
lib = { git = "https://x.test/lib", tag = "v1" }
"""
    wishes = read(text, "pyproject.toml", ["DEV"])
    assert lines(wishes) == [
        "jax[tpu]",
        'lib @ git+https://x.test/lib@v1 ; python_version > "3"',
        "pytest",
        "optax",
        "grain",
    ]
    with pytest.raises(InputError, match="no extra 'docs'"):
        read(text, "pyproject.toml", ["docs"])


def test_poetrys_table_and_setuptools_file():
    Path("more.txt").write_text("six")
    text = """
[tool.poetry.dependencies]
python = "^3.10"
a = "^0.4.2"
b = { version = "~1.2", extras = ["x"] }
c = "1.0"
d = { version = "*", optional = true }
[tool.setuptools.dynamic]
dependencies = { file = ["more.txt"] }
"""
    wishes = read(text, "pyproject.toml")
    assert lines(wishes) == ["a<0.5,>=0.4.2", "b[x]<1.3,>=1.2", "c==1.0", "six"]
    assert SpecifierSet(wishes.requires_python) == SpecifierSet(">=3.10,<4")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "names no package"),
        ("[project", "not valid TOML"),
        ("project.dependencies = 'a'", "shape"),
        ('tool.setuptools.dynamic.dependencies.file = "\\u0000"', "shape"),
    ],
)
def test_a_pyproject_that_cant_be_used(text, said):
    with pytest.raises(InputError, match=said):
        read(text, "pyproject.toml")
