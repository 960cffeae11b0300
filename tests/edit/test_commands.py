"""`add` and `remove` edit the right file and lock, or change nothing."""

import json
from pathlib import Path

import pytest
from fixtures import backend, packages
from fixtures.world import locked, read_lock, tpuenv, write_target

from tpuenv import api
from tpuenv._internal.lock import stage

pytestmark = pytest.mark.usefixtures("mirror")
PROJECT = '[project]\nname = "app"\nversion = "1"\n'
PLAIN = "[tool.uv]\npackage = false\n"


def following(files, *sources, more="", name="t", extends=None):
    for path, text in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(text.encode())
    listed = json.dumps(sources or list(files)[:1])
    write_target(name, more=f"requirements-from = {listed}\n{more}", extends=extends)


def text(path):
    return Path(path).read_bytes().decode()


def everything():
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*") if path.is_file()
    }


def refused(*words, status=2):
    before = everything()
    said = tpuenv(*words, status=status).err
    assert everything() == before
    return said


def test_a_missing_target_and_a_misspelled_package_are_explained():
    locked("six")
    assert "tpuenv add my-model einops" in refused("add", "sympy")
    assert "Check the spelling of sympi" in refused("add", "t", "sympi", status=1)


def test_a_targets_own_list_is_edited_and_no_other_pin_moves():
    locked("six==1.0", more="# mine")
    locked("six", more="# mine")
    answer = tpuenv("add", "t", "sympy", "--json").json
    assert answer["changes"] == [{"name": "sympy", "from": None, "to": "1.0"}]
    path = str(Path("images/t.toml").resolve())
    assert answer["edits"] == [{"name": "sympy", "path": path, "before": None, "after": "sympy"}]
    assert text("images/t.toml").endswith('requirements = ["six", "sympy"]\n# mine')
    assert "six: 1.0 -> 2.0" in tpuenv("add", "t", "six>=2").out
    assert [(x.name, x.after) for x in api.remove("t", "SymPy").changes] == [("sympy", None)]
    assert text("images/t.toml").endswith('requirements = ["six>=2"]\n# mine')
    tpuenv("lock", "t", "--check")


def test_a_line_is_replaced_where_it_is_and_a_new_one_goes_to_the_top_file():
    base = "Six[a]==1.0 ; os_name == 'posix'  # why\r\nsix==0.1; os_name == 'nt'\r\n"
    following({"r.txt": "-r sub/base.txt\r\n-c c.txt\r\n", "sub/base.txt": base, "c.txt": "six<9\nsympy<9\n"})
    tpuenv("add", "t", "six>=2", "sympy")
    assert text("sub/base.txt") == "six[a]>=2; os_name == \"posix\"  # why\r\nsix==0.1; os_name == 'nt'\r\n"
    assert text("r.txt") == "-r sub/base.txt\r\n-c c.txt\r\nsympy\r\n"
    assert read_lock().versions["six"] == "2.0"
    tpuenv("remove", "t", "six")
    assert (text("sub/base.txt"), text("c.txt")) == ("", "six<9\nsympy<9\n")
    assert "six" not in read_lock().versions


def test_only_the_extras_and_groups_that_the_target_takes_are_edited():
    lists = 'dependencies = ["six"]\n[project.optional-dependencies]\ngpu = ["six", "sympy"]\n'
    groups = '[dependency-groups]\nlint = ["sympy"]\ndev = [{include-group = "lint"}]\n'
    following({"pyproject.toml": PROJECT + lists + groups + PLAIN}, ".", more='extras = ["dev"]')
    assert "doesn't take the extra or group gpu" in refused("add", "t", "scipy", "--extra", "gpu")
    tpuenv("add", "t", "scipy", "six", "--extra", "dev")
    assert "or --file pyproject.toml --extra dev" in refused("add", "t", "six>=2")
    tpuenv("remove", "t", "six", "sympy")
    found = text("pyproject.toml")
    assert 'dependencies = []\n[project.optional-dependencies]\ngpu = ["six", "sympy"]' in found
    assert 'lint = []\ndev = [{include-group = "lint"}, "scipy"]' in found


def test_poetrys_table_gets_poetrys_form_and_its_lock_is_left_to_poetry(mirror):
    head = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.9"\n'
    lock = '[[package]]\nname = "six"\nversion = "1.0"\n[metadata]\nlock-version = "2.0"\n'
    following({"pyproject.toml": head + 'six = {version = "^1", extras = ["a"]}\n', "poetry.lock": lock})
    packages.publish(mirror.root, packages.wheel("user", "1.0", ["six>=2"]))
    assert "poetry.lock holds six" in refused("add", "t", "user", status=1)
    assert "run `poetry lock`" in tpuenv("add", "t", "six>=2,<3", "sympy").out
    assert text("pyproject.toml") == head + 'six = {version = ">=2,<3", extras = ["a"]}\nsympy = "*"\n'
    assert read_lock().versions["six"] == "2.0" and text("poetry.lock") == lock
    assert "poetry add" in refused("add", "t", "new @ https://example.invalid/new-1-py3-none-any.whl")


def test_a_new_list_never_hides_the_file_that_is_read_in_its_place():
    following({"pyproject.toml": PROJECT + PLAIN, "requirements.txt": "six\n"}, ".")
    tpuenv("add", "t", "sympy")
    assert (text("pyproject.toml"), text("requirements.txt")) == (PROJECT + PLAIN, "six\nsympy\n")


def test_two_files_need_a_choice():
    following({"a.txt": "six\n", "b.txt": "scipy\n"}, "a.txt", "b.txt")
    assert "Say which: --file a.txt, or --file b.txt." in refused("add", "t", "sympy")
    assert "It has: --file a.txt" in refused("add", "t", "sympy", "--file", "c.txt")
    assert "It is at --file a.txt" in refused("remove", "t", "six", "--file", "b.txt")
    tpuenv("add", "t", "sympy", "--file", "b.txt")
    assert text("b.txt") == "scipy\nsympy\n"


NOTEBOOK = {"nbformat": 4, "cells": [{"cell_type": "code", "source": ["%pip install six"]}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Dockerfile", "FROM debian\nRUN pip install six\n"),
        ("n.ipynb", json.dumps(NOTEBOOK)),
        ("setup.py", "from setuptools import setup\nsetup(install_requires=['six'])\n"),
        ("environment.yml", "dependencies:\n  - pip:\n    - six\n"),
    ],
)
def test_what_cant_be_edited_exactly_is_refused_with_the_next_step(name, content):
    following({name: content})
    assert f"six is asked for in {name}" in refused("add", "t", "six>=2")
    assert f"six is asked for in {name}" in refused("remove", "t", "six")
    assert "--file images/t.toml" in refused("add", "t", "sympy")
    tpuenv("add", "t", "sympy", "--file", "images/t.toml")
    assert {"six", "sympy"} <= read_lock().versions.keys() and text(name) == content


def test_other_refusals():
    write_target("base", "six")
    write_target("t", "sympy", extends="base", more='without = ["scipy"]')
    assert "Only the parent, base, asks for six" in refused("remove", "t", "six")
    assert "Did you mean sympy?" in refused("remove", "t", "simpy")
    assert "under `without`" in refused("add", "t", "scipy")
    assert "tpuenv new NAME --from colab" in refused("add", "colab", "six")
    assert "named twice" in refused("add", "t", "six", "Six>1")
    for line in ("six\n--pre", "six ==", "-r x.txt", "a @ https://u:secret@example.invalid/a.whl", ""):
        assert "secret" not in refused("add", "t", "--", line)
    for content in ("six==1.0 --hash=sha256:00\n", "# This file is autogenerated by pip-compile\nsix\n"):
        following({"r.txt": content})
        assert "is generated" in refused("add", "t", "sympy") and "is generated" in refused(
            "remove", "t", "six"
        )


def test_a_failure_an_interrupt_or_an_edit_meanwhile_loses_nothing(monkeypatch):
    following({"r.txt": "six\n"})
    tpuenv("lock", "t")
    assert "No file was changed." in refused("add", "t", "sympy", "six>=9", status=1)
    assert "drop `requirements-from`" in refused("remove", "t", "six")
    make, before = stage.make, everything()

    def interrupted(*arguments):
        make(*arguments)
        assert everything() == before
        raise KeyboardInterrupt

    def edited_meanwhile(*arguments):
        Path("r.txt").write_text("six  # mine\n")
        return make(*arguments)

    monkeypatch.setattr(stage, "make", interrupted)
    refused("add", "t", "sympy", status=130)
    monkeypatch.setattr(stage, "make", edited_meanwhile)
    tpuenv("add", "t", "sympy", status=2)
    assert text("r.txt") == "six  # mine\n" and "sympy" not in read_lock().versions


def test_a_file_that_a_parent_a_sibling_and_the_image_share():
    following({"r.txt": "six\n"}, name="base", more='[files]\n"/app/r.txt" = "r.txt"')
    following({}, "r.txt", name="other")
    following({}, "r.txt", extends="base")
    tpuenv("lock")
    assert "run `tpuenv lock other`" in tpuenv("add", "t", "sympy").out
    tpuenv("lock", "base", "t", "--check")


def test_a_parents_extras_stay_and_a_package_that_stays_is_named():
    locked("six[a]", name="base")
    write_target("t", extends="base")
    assert api.add("t", "six<2").edits[0].after == "six[a]<2"
    assert "six stays in the lock" in tpuenv("remove", "t", "six").out


def test_a_project_that_is_a_package_is_locked_with_the_edited_file(mirror):
    backend.publish(mirror.root)
    following({"pyproject.toml": backend.SYSTEM + PROJECT, "layout": "lib app", "lib/__init__.py": ""}, ".")
    tpuenv("add", "t", "six")
    assert text("pyproject.toml") == backend.SYSTEM + PROJECT + 'dependencies = [\n    "six",\n]\n'
    assert "own package" in refused("add", "t", "app")
    tpuenv("lock", "t", "--check")


def test_what_poetrys_table_adds_to_a_standard_line_goes_with_that_line():
    table = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\n"
    following({"pyproject.toml": f'{PROJECT}dependencies = ["six", "sympy"]\n{table}six = "^1"\n'})
    tpuenv("remove", "t", "six")
    assert text("pyproject.toml") == f'{PROJECT}dependencies = ["sympy"]\n{table}'
