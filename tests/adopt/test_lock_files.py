"""`uv.lock`, `poetry.lock` and `pylock.toml`."""

from pathlib import Path

import pytest
from fixtures.projects import SAVED, applying, install, read, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv.errors import InputError

pytestmark = pytest.mark.usefixtures("folder")
COMMIT = "ab" * 20
TOOL = f"tool @ git+https://x.test/tool@{COMMIT}"
CORP = "https://corp.test/simple"
PYPI = 'source = { registry = "https://pypi.org/simple" }'
HASH = f'hash = "sha256:{"0" * 64}"'

PYPROJECT = """
[project]
name = "app"
dependencies = ["flax>=0.8", "tool", "blob"]
optional-dependencies = { tpu = ["jax[tpu]"], new = ["six"] }
[tool.uv.sources]
tool = { git = "https://x.test/tool", branch = "main" }
blob = [
    { url = "https://x.test/blob-1-py3-none-linux_x86_64.whl", marker = "sys_platform == 'linux'" },
    { url = "https://x.test/blob-1-py3-none-macosx_11_0_arm64.whl", marker = "sys_platform == 'darwin'" },
]
"""
BLOB = "blob @ https://x.test/blob-1-py3-none-linux_x86_64.whl"
LINUX, MAC = (
    f'url = "https://x.test/blob-1-py3-none-{x}.whl"' for x in ("linux_x86_64", "macosx_11_0_arm64")
)
UV_LOCK = f"""
version = 1
requires-python = ">=3.10"
[[package]]
name = "app"
version = "1"
source = {{ editable = "." }}
dependencies = [
    {{ name = "flax" }},
    {{ name = "tool" }},
    {{ name = "blob", version = "1", source = {{ {LINUX} }}, marker = "sys_platform == 'linux'" }},
    {{ name = "blob", version = "1", source = {{ {MAC} }}, marker = "sys_platform == 'darwin'" }},
]
optional-dependencies.tpu = [{{ name = "jax", extra = ["tpu"] }}]
[[package]]
name = "blob"
version = "1"
source = {{ {LINUX} }}
wheels = [{{ {LINUX}, {HASH} }}]
[[package]]
name = "blob"
version = "1"
source = {{ {MAC} }}
wheels = [{{ {MAC}, {HASH} }}]
[[package]]
name = "flax"
version = "0.8.2"
{PYPI}
dependencies = [
    {{ name = "numpy", version = "1.26.4", {PYPI}, marker = "python_full_version < '3.11'" }},
    {{ name = "numpy", version = "2.1.0", {PYPI}, marker = "python_full_version >= '3.11'" }},
    {{ name = "pywin32", marker = "sys_platform == 'win32'" }},
]
[[package]]
name = "numpy"
version = "1.26.4"
{PYPI}
[[package]]
name = "numpy"
version = "2.1.0"
{PYPI}
[[package]]
name = "pywin32"
version = "306"
{PYPI}
[[package]]
name = "tool"
version = "1.0"
source = {{ git = "https://x.test/tool?branch=main#{COMMIT}" }}
dependencies = [{{ name = "inner" }}]
[[package]]
name = "inner"
version = "2.0+corp"
source = {{ registry = "{CORP}" }}
wheels = [{{ url = "https://corp.test/inner-2.0+corp-py3-none-any.whl" }}]
[[package]]
name = "jax"
version = "0.6.2"
{PYPI}
optional-dependencies.tpu = [{{ name = "libtpu" }}]
[[package]]
name = "libtpu"
version = "0.0.17"
{PYPI}
"""


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("given", [".", "pyproject.toml", "uv.lock"])
def test_uvs_versions_commits_and_indexes_are_kept(given, saved):
    found = read({"pyproject.toml": PYPROJECT, "uv.lock": UV_LOCK}, given, ["tpu", "new"], saved)
    assert applying(found.lines) == ["flax>=0.8", TOOL, BLOB, "jax[tpu]", "six"]
    assert applying(found.constraints) == ["flax==0.8.2", "inner==2.0+corp", "jax==0.6.2", "numpy==2.1.0"]
    assert (found.package_indexes("3.12"), found.indexes) == ({"inner": CORP}, [])


def test_uv_sync_keeps_the_lock_and_pip_doesnt():
    write({"pyproject.toml": PYPROJECT, "uv.lock": UV_LOCK})
    assert "numpy==1.26.4" in applying(install(tool="uv").constraints, "3.10")
    assert not install().constraints


def test_a_lone_uv_lock_gives_what_linux_needs_whatever_this_machine_sets(monkeypatch):
    monkeypatch.setenv("UV_LOCKED", "1")
    found = read({"uv.lock": UV_LOCK}, "uv.lock")
    assert applying(found.lines) == [BLOB, "flax==0.8.2", "inner==2.0+corp", "numpy==2.1.0", TOOL]
    assert [path.name for path in Path().iterdir()] == ["uv.lock"]
    with pytest.raises(InputError, match="has no extra 'gpu'"):
        read({}, "uv.lock", ["gpu"])
    with pytest.raises(InputError, match=r"uv can't read uv\.lock: .*version"):
        read({"uv.lock": UV_LOCK.replace("version = 1\n", "version = 99\n")}, "uv.lock")


def test_a_package_from_a_folder_of_wheels_is_refused():
    text = UV_LOCK.replace(CORP, "wheels").replace('url = "https://corp.test/', 'path = "')
    assert [one.text for one in read({"uv.lock": text}, "uv.lock").refusals] == ["inner @ ./wheels"]


def test_a_lock_file_that_is_behind_its_project_gives_way():
    changed = PYPROJECT.replace(">=0.8", ">=0.9").replace("x.test/tool", "x.test/tool-fork")
    found = read({"pyproject.toml": changed, "uv.lock": UV_LOCK})
    assert applying(found.lines)[:2] == ["flax>=0.9", "tool @ git+https://x.test/tool-fork@main"]
    assert "flax==0.8.2" not in applying(found.constraints)
    assert any("--extra tpu" in note for note in found.notes) and any("is behind" in x for x in found.notes)
    found = read({"pyproject.toml": PYPROJECT.replace('"main"', '"next"')})
    assert applying(found.lines)[1] == "tool @ git+https://x.test/tool@next"


def test_a_line_keeps_its_login_and_its_new_address():
    changed = PYPROJECT.replace("//x.test/tool", "//${TOKEN}@x.test/tool").replace("blob-1", "blob-2")
    found = read({"pyproject.toml": changed, "uv.lock": UV_LOCK})
    assert applying(found.lines)[1:] == [TOOL.replace("//", "//${TOKEN}@"), BLOB.replace("blob-1", "blob-2")]


POETRY_LOCK = f"""
package = [
    {{ name = "flax", version = "0.8.2", groups = ["main"] }},
    {{ name = "black", version = "24.1", groups = ["dev"] }},
    {{ name = "colorama", version = "0.4", groups = ["main", "dev"], markers.main = 'os_name == "nt"' }},
    {{ name = "quick", version = "1", groups = ["main"], markers = 'extra == "fast" and extra != "slow"' }},
    {{ name = "tool", version = "1.0", groups = ["main"], source = {{ type = "git", url = "https://x.test/tool", resolved_reference = "{COMMIT}" }} }},
]
extras = {{ fast = ["quick"], slow = [] }}
metadata.python-versions = "^3.10"
"""  # noqa: E501
FILE = 'hashes.sha256 = "00", url = "https://files.pythonhosted.org/{}-py3-none-any.whl"'
PYLOCK = f"""
lock-version = "1.0"
created-by = "pdm"
requires-python = ">=3.10"
extras = ["fast", "slow"]
dependency-groups = ["dev"]
default-groups = ["main"]
[[packages]]
name = "flax"
version = "0.8.2"
marker = "'main' in dependency_groups"
wheels = [{{ {FILE.format("flax-0.8.2")} }}]
[[packages]]
name = "black"
version = "24.1"
marker = "'dev' in dependency_groups"
wheels = [{{ {FILE.format("black-24.1")} }}]
[[packages]]
name = "quick"
version = "1"
marker = "'fast' in extras and 'slow' not in extras"
wheels = [{{ {FILE.format("quick-1")} }}]
[[packages]]
name = "tool"
vcs = {{ type = "git", url = "https://x.test/tool", commit-id = "{COMMIT}" }}
"""


@pytest.mark.parametrize(("name", "text"), [("poetry.lock", POETRY_LOCK), ("pylock.toml", PYLOCK)])
def test_a_lock_file_with_no_project_beside_it(name, text):
    found = read({name: text}, name)
    assert applying(found.lines) == ["flax==0.8.2", TOOL]
    assert found.is_complete and found.suits("3.10") and not found.suits("3.9")
    assert {"flax==0.8.2", "black==24.1", "quick==1"} <= set(applying(read({}, name, ["dev", "fast"]).lines))
    assert "quick==1" not in applying(read({}, name, ["fast", "slow"]).lines)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        (PYLOCK.replace('created-by = "pdm"', ""), "not a valid pylock.toml: .*created-by"),
        (f"environments = [\"os_name == 'nt'\"]{PYLOCK}", "not for Linux"),
        (PYLOCK.replace("files.pythonhosted.org", "corp.test").replace("any", "win32"), "no file of flax"),
    ],
)
def test_a_pylock_that_cant_be_used(text, said):
    with pytest.raises(InputError, match=said):
        read({"pylock.toml": text}, "pylock.toml")


@pytest.mark.parametrize(("asked", "taken"), [("^2.8 || ^3.0", "<4,>=2.8"), ("^4 || ^2.8", "<3,>=2.8")])
def test_of_poetrys_alternatives_the_locked_one_is_taken(asked, taken):
    lock = 'package = [{ name = "idna", version = "2.10", groups = ["main"] }]\n[metadata]'
    found = read({"pyproject.toml": f'[tool.poetry.dependencies]\nidna = "{asked}"', "poetry.lock": lock})
    assert applying(found.lines + found.constraints) == [f"idna{taken}", "idna==2.10"]


def test_a_lock_of_poetry_1_has_its_markers_on_the_edges():
    text = """
[[package]]
name = "tqdm"
version = "4"
dependencies.colorama = { version = "*", markers = 'os_name == "nt"' }
dependencies.tomli = { version = "*", markers = 'python_version < "3.11"' }
dependencies.numpy = "*"
"""
    rows = (("colorama", 1), ("tomli", 2), ("numpy", 1), ("numpy", 2))
    text += "".join(f'[[package]]\nname = "{name}"\nversion = "{version}"\n' for name, version in rows)
    found = read({"poetry.lock": f"{text}[metadata]"}, "poetry.lock")
    assert applying(found.lines) == ["tqdm==4", "numpy"] and "tomli==2" in applying(found.lines, "3.10")
    assert "none is kept: numpy" in found.notes[0]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(
    st.sampled_from(
        [("uv.lock", UV_LOCK), ("poetry.lock", POETRY_LOCK), ("p.toml", PYLOCK), ("a.toml", PYPROJECT)]
    ),
    st.floats(0, 1),
    st.integers(0, 30),
    st.sampled_from(["", "\n", '"', "1", "[]", "{}", "${", "\\", "/", "=", "*"]),
)
def test_a_damaged_file_is_read_or_refused(sample, where, length, put):
    name, text = sample
    start = int(where * len(text))
    try:
        found = read({name: text[:start] + put + text[start + length :]}, name)
    except InputError as error:
        assert len(error.message) < 500
    else:
        assert found.lines or found.refusals or found.constraints
