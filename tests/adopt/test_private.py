"""What a project takes from a private index or a folder never comes from the main index.

Both indexes have `inner`, and the main one's is a stranger's with a higher version.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.projects import write
from fixtures.server import serve
from fixtures.world import locked, read_lock, tpuenv

APP = '[project]\nname = "app"\ndependencies = ["{}"]\n'
REPLACING = {
    "uv": APP.format("outer") + '[tool.uv]\nindex-url = "{}"',
    "poetry": '[tool.poetry]\ndependencies.outer = "*"\nsource = [{{ name = "corp", url = "{}" }}]',
}


@pytest.fixture
def private(mirror, tmp_path):
    """It mirrors `outer`, which needs `inner`."""
    root, outer = tmp_path / "private", packages.wheel("outer", "1.0", ["inner"])
    packages.publish(mirror.root, packages.wheel("inner", "9.0"))
    packages.publish(mirror.root, outer)
    packages.publish(root, outer)
    packages.publish(root, packages.wheel("inner", "1.0"))
    locked("six", name="base")
    with serve(root) as server:
        server.index = f"{server.url}/simple"
        yield server


def new(*flags, status=0, given="."):
    ran = tpuenv("new", "t", "--from=base", "-r", given, "--nearest", *flags, status=status)
    assert not (status and Path("lockfiles/t").exists())
    return ran.err


def is_private(server):
    return next(one for one in read_lock().wheels if one.name == "inner").url.startswith(server.url)


@pytest.mark.parametrize("tool", REPLACING)
def test_an_index_in_place_of_pypi_that_lacks_a_dependency(private, tool):
    write({"pyproject.toml": REPLACING[tool].format(private.index)})
    private.policy["/inner/"] = 404
    assert f"inner is taken only from {private.index}" in new(status=1)
    private.policy.clear()
    new()
    assert (
        is_private(private)
        and private.url not in next(x for x in read_lock().wheels if x.name == "outer").url
    )


@pytest.mark.parametrize(("answer", "status"), [(404, 1), (401, 3), (500, 3)])
def test_an_index_in_place_of_pypi_that_fails_for_every_name(private, answer, status):
    write({"pyproject.toml": REPLACING["uv"].format(private.index)})
    private.policy["/simple/"] = answer
    assert private.index in new(status=status)
    new("--no-lock", "--copy")
    assert private.index in tpuenv("lock", "t", status=status).err and not Path("lockfiles/t").exists()


def test_the_user_can_choose_the_main_indexs_package(private):
    write({"pyproject.toml": REPLACING["uv"].format(private.index)})
    shutil.rmtree(private.root / "simple/inner")
    new("--from-index=inner")
    assert read_lock().versions["inner"] == "9.0"


def test_neither_the_parents_pin_nor_an_earlier_one_outranks_a_new_index(private):
    locked("inner", name="base")
    write({"pyproject.toml": APP.format("outer"), "uv.toml": f'[[index]]\nurl = "{private.index}"'})
    new()
    assert is_private(private)
    Path("uv.toml").rename("later.toml")
    tpuenv("lock", "t", "-P", "inner")
    assert not is_private(private)
    Path("later.toml").rename("uv.toml")
    tpuenv("lock", "t")
    assert is_private(private)


@pytest.mark.parametrize("source", ['{ path = "lib" }', '{ index = "corp" }'])
def test_a_source_in_a_group_that_isnt_chosen_still_keeps_the_stranger_out(private, source):
    index = f'index = [{{ name = "corp", url = "{private.index}", explicit = true }}]'
    text = f'[dependency-groups]\ndev = ["inner"]\n[tool.uv]\n{index}\nsources.inner = {source}'
    write({"pyproject.toml": APP.format("outer") + text})
    assert "doesn't take inner from the main index" in new(status=3)


def test_a_folder_that_is_missing_or_is_no_package_to_build(private):
    text = APP.format('outer", "inner') + '[tool.uv.sources]\ninner = { path = "lib" }'
    write({"pyproject.toml": text})
    assert "doesn't take inner from the main index" in new(status=3)
    write({"lib/pyproject.toml": '[project]\nname = "inner"\n[tool.uv]\npackage = false'})
    new()
    assert "inner" not in read_lock().versions


def test_a_locks_index_that_has_lost_the_package(private):
    row = f'name = "inner"\nversion = "9.0"\nsource = {{ type = "legacy", url = "{private.index}" }}'
    write({"poetry.lock": f"[[package]]\n{row}\n[metadata]"})
    private.policy["/inner/"] = 404
    assert "doesn't take inner from the main index" in new(given="poetry.lock", status=3)


def test_a_file_of_pip_lock_names_no_index(private):
    command = [
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "lock",
        "-q",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ]
    subprocess.run([*command, "-i", private.index, "inner"], check=True, capture_output=True)
    write({"pyproject.toml": APP.format('outer", "inner')})
    new()
    assert is_private(private)


def test_a_lock_stays_current_while_it_meets_the_projects_lock_file(private):
    lock = 'package = [{{ name = "six", version = "2.0", groups = ["main"] }}, {}]\n[metadata]'
    write({"pyproject.toml": APP.format("six"), "poetry.lock": lock.format("")})
    new()
    before = json.loads(Path("lockfiles/t/manifest.json").read_text())["inputs"]
    write({"poetry.lock": lock.format('{ name = "unused", version = "1", groups = ["main"] }')})
    assert "constraints" in before and tpuenv("lock", "t", "--check")
    write({"poetry.lock": lock.format("").replace("2.0", "1.0")})
    assert "`constraints` changed" in tpuenv("lock", "t", "--check", status=1).out


@pytest.mark.parametrize(
    ("name", "text"),
    [("r.txt", "inner\n-i {}"), ("Dockerfile", "FROM x\nRUN pip install six && pip install -i {} inner")],
)
def test_pips_index_url_doesnt_fall_back_to_pypi(private, name, text):
    write({name: text.format(private.index)})
    private.policy["/inner/"] = 404
    assert "inner" in new(given=name, status=(1, 3))
    private.policy.clear()
    new(given=name)
    assert is_private(private)
