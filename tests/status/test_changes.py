"""`status`, `list` and `lock --check` agree on what has changed."""

import shutil
from pathlib import Path

import pytest
from fixtures import backend
from fixtures.world import tpuenv, write_target

from tpuenv._internal.context import project_files
from tpuenv._internal.utils import places

pytestmark = pytest.mark.usefixtures("mirror", "engine")
PROJECT = backend.SYSTEM + '[project]\nname = "app"\nversion = "1.0"\ndependencies = ["six"]\n'


def standing():
    status, listed = (
        next(row for row in tpuenv(command, "--json").json["targets"] if row["name"] == "t")
        for command in ("status", "list")
    )
    (checked,) = tpuenv("lock", "t", "--check", "--json", status=[0, 1]).json["targets"]
    assert [status[key] for key in ("lock", "changed", "why")] == [
        listed[x] for x in ("lock", "changed", "why")
    ]
    assert checked["current"] == (status["lock"] == "current")
    assert checked["current"] or status["why"] == "; ".join(checked["problems"])
    assert listed["level"] == (None if status["state"] in ("stale", "uncertified") else status["state"])
    return status["state"], status["lock"], status["changed"]


def test_the_code_the_requirements_and_the_lock_are_told_apart(mirror):
    backend.publish(mirror.root)
    Path("lib").mkdir()
    for name, text in {"pyproject.toml": PROJECT, "layout": "lib app", "lib/__init__.py": "N = 1"}.items():
        Path(name).write_text(text)
    write_target("t", more='requirements-from = ["."]')
    assert standing() == ("uncertified", "none", "requirements")
    tpuenv("lock", "t")
    tpuenv("certify", "t")
    assert standing() == ("simulated", "current", None)
    Path("lib/__init__.py").write_text("N = 2")
    assert standing() == ("stale", "current", "code")
    assert "t: your code has changed since the certificate" in tpuenv("list").out
    shutil.rmtree(places.home() / "packages")
    assert standing() == ("stale", "current", "unknown")
    Path("pyproject.toml").write_text(PROJECT.replace('"six"', '"six<2"'))
    assert standing() == ("stale", "stale", "requirements")
    tpuenv("lock", "t")
    assert standing() == ("stale", "current", "lock")


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [
        ("MAX_FILES", 5, "over 5 files of its own, mostly in app/data/many."),
        ("MAX_BYTES", 900, "over 900 B of its own, mostly in app/weights.bin."),
    ],
)
def test_a_limit_on_files_says_which_and_where(monkeypatch, limit, value, said):
    monkeypatch.setattr(project_files, limit, value)
    Path("app/data/many").mkdir(parents=True)
    for name in ("a.py", *(f"data/many/{number}" for number in range(6))):
        Path("app", name).write_text("x")
    Path("app/weights.bin").write_text("x" * 1000)
    write_target("t", more='[files]\n"/app" = "app"')
    assert said in tpuenv("lock", "t", status=2).err
