"""A day's work on a project whose target points at its files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import backend, packages
from fixtures.world import SITE, image_files, locked, read_lock, tpuenv

PYPROJECT = '[project]\nname = "app"\nversion = "1.0"\ndependencies = {}\nscripts.go = "app:main"\n'


def depend_on(*requirements):
    Path("pyproject.toml").write_text(backend.SYSTEM + PYPROJECT.format(list(requirements)))


def code(text):
    Path("src/app").mkdir(parents=True, exist_ok=True)
    Path("src/app/__init__.py").write_text(text)


@pytest.fixture(autouse=True)
def _project(mirror):
    locked("jax[tpu]==0.6.2", "jaxlib==0.6.2", "six<2", name="base", as_of="2025-07-01")
    backend.publish(mirror.root)
    depend_on("flax")
    code("N = 1")


def new(*flags, status=0):
    return tpuenv("new", "t", "--from", "base", "-r", ".", *flags, "--json", status=status).json


def test_lock_follows_the_project_and_leaves_the_target_alone(mirror):
    made = new()
    assert (made["follows"], made["packages"], made["asked"]) == (["."], ["app"], {"flax": "0.8.2"})
    tpuenv("export", "t")
    tpuenv("lock", "--check")
    target = Path("images/t.toml").read_text()
    depend_on("flax", "jax>=0.7")
    assert "`requirements` changed" in tpuenv("lock", "--check", status=1).out
    assert "tpuenv lock t" in tpuenv("certify", "t", status=1).err
    tpuenv("lock", "t")
    versions = read_lock().versions
    assert (versions["jaxlib"], versions["six"], str(read_lock().as_of)) == ("0.7.2", "1.0", "2025-09-16")
    assert Path("images/t.toml").read_text() == target
    depend_on("flax", "jax>=0.7", "a=1")
    assert "not a requirement" in tpuenv("lock", "--check", status=1).out
    assert "[instead]" in tpuenv("lock", "t", status=2).err


def test_a_lock_files_versions_are_followed():
    lock = '[[package]]\nname = "scipy"\nversion = "{}"\n[metadata]\n'
    Path("poetry.lock").write_text(lock.format("1.12.0"))
    assert new()["versions"]["scipy"] == "1.12.0"
    Path("poetry.lock").write_text(lock.format("1.13.1"))
    tpuenv("lock", "--check", status=1)
    tpuenv("lock")
    assert read_lock().versions["scipy"] == "1.13.1"


def test_uvs_overrides_are_followed(mirror):
    packages.publish(mirror.root, packages.wheel("strict", "1.0", ["six<2"]))
    depend_on("strict")
    assert new()["versions"]["six"] == "1.0"
    with open("pyproject.toml", "a") as settings:
        settings.write('[tool.uv]\noverride-dependencies = ["six>=2"]')
    assert "`overrides` changed" in tpuenv("lock", "--check", status=1).out
    tpuenv("lock", "t")
    assert read_lock().versions["six"] == "2.0"


def test_a_replaced_line_stays_so_until_the_project_changes_it():
    depend_on("sympy==7")
    assert new("--nearest")["versions"]["sympy"] == "1.0"
    tpuenv("lock", "--check")
    depend_on("sympy==8")
    tpuenv("lock", "t", status=1)


def test_a_copy_follows_nothing_and_overwriting_keeps_the_settings():
    new()
    with open("images/t.toml", "a") as target:
        target.write('[env]\nA = "1"\n')
    made = new("--overwrite", "--copy")
    assert (made["follows"], made["packages"], read_lock().env) == ([], [], {"A": "1"})
    Path("pyproject.toml").unlink()
    tpuenv("lock", "--check")


def test_an_edit_of_code_changes_the_last_layer_alone_and_needs_a_new_certificate(mirror, engine):
    packages.publish(mirror.root, packages.wheel("app", "9.0"))
    packages.publish(mirror.root, packages.wheel("plugin", "1.0", ["app"]))
    depend_on("plugin")
    locked(name="child", extends=new()["name"])
    first = tpuenv("build", "child", "--json").json["layers"]
    tpuenv("certify", "child")

    def level():
        return next(
            row["level"] for row in tpuenv("list", "--json").json["targets"] if row["name"] == "child"
        )

    assert level() == "simulated"
    code("N = 2")
    tpuenv("lock", "--check")
    assert level() is None
    second = tpuenv("build", "child", "--output=image", "--json").json["layers"]
    assert [x["digest"] == y["digest"] for x, y in zip(first, second, strict=True)][-2:] == [True, False]
    image = image_files("image")
    assert (
        image[f"{SITE}/app/__init__.py"] == b"N = 2" and b"from app import main" in image["opt/tpuenv/bin/go"]
    )
    assert b"app/__init__.py" in image[f"{SITE}/app-1.0.dist-info/RECORD"]
    Path("src/app/id_rsa").write_text("x")
    assert "src/app/id_rsa" in tpuenv("build", "child", status=2).err


def test_in_a_prefix_the_package_is_editable_and_in_a_bundle_it_is_a_copy(tmp_path):
    new()
    tpuenv("install", "t", "--prefix", tmp_path / "env", "--no-kernel")
    tpuenv("export", "t", "--format=bundle", "--no-kernel", "--output", tmp_path / "bundle")
    subprocess.check_output([sys.executable, tmp_path / "bundle/install.py", "--prefix", tmp_path / "copy"])
    code("N = 2")

    def seen_from(prefix):
        site = tmp_path / prefix / SITE.removeprefix("opt/tpuenv/")
        script = f"import site; site.addsitedir({str(site)!r}); import app; print(app.N)"
        return subprocess.check_output([sys.executable, "-I", "-c", script], text=True)

    assert (seen_from("env"), seen_from("copy")) == ("2\n", "1\n")
    assert str(tmp_path / "env") in (tmp_path / "env/bin/go").read_text()
    assert "has changed since" in tpuenv("certify", "--prefix", tmp_path / "copy", status=1).err


def test_installing_again_changes_only_what_differs_and_keeps_what_was_added(tmp_path):
    new()
    install = ["install", "t", "--prefix", tmp_path / "env", "--no-kernel"]
    site = tmp_path / "env" / SITE.removeprefix("opt/tpuenv/")
    tpuenv(*install)
    for name in ("mine/__init__.py", "sympy/old.py", "sympy-0.1.dist-info/RECORD"):
        (site / name).parent.mkdir()
        (site / name).write_text("")
    (site / "scipy/__init__.py").write_text("edited")
    before = os.stat(site / "jax/__init__.py")
    depend_on("sympy", "six>=2")
    tpuenv("lock", "t")
    tpuenv(*install)
    after = os.stat(site / "jax/__init__.py")
    assert (before.st_ino, before.st_ctime_ns) == (after.st_ino, after.st_ctime_ns)
    assert (
        "2.0" in (site / "six/__init__.py").read_text()
        and "VERSION" in (site / "scipy/__init__.py").read_text()
    )
    gone = ("flax", "six-1.0.dist-info", "sympy/old.py", "sympy-0.1.dist-info")
    assert (site / "mine/__init__.py").exists() and not any((site / name).exists() for name in gone)
    assert "--exact" in tpuenv("certify", "--prefix", tmp_path / "env", status=1).err
    tpuenv(*install, "--exact")
    assert not (site / "mine").exists() and list(tmp_path.glob("env/set-aside-2/**/mine"))
