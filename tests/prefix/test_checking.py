"""A prefix is checked against its lock, file by file."""

import json
import os
import shutil
from pathlib import Path

import pytest
from fixtures import mishaps
from fixtures.certificates import Scripted
from fixtures.pinned import SITE, Shelf
from fixtures.world import locked, tpuenv

from tpuenv._internal.install.stage import lay_down
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.prefix import checking, kernel_spec, place, record, suite
from tpuenv._internal.utils import files, places, ui
from tpuenv.errors import FaultError

SIX = f"{SITE}/six/__init__.py"


class Installed:
    def __init__(self, folder):
        self.shelf, self.prefix = Shelf(folder / "shelf"), folder / "env"
        self.lock = self.shelf.lock()
        self.install()

    def install(self, prefix=None, exact=False):
        with ui.directed_to(None) as warnings:
            lay_down(self.lock, prefix or self.prefix, self.shelf.store(), exact=exact)
        return warnings

    def check(self):
        with ui.directed_to(None) as warnings:
            checking.require_unchanged(self.prefix, self.lock, Store())
        return warnings

    def write(self, name, text="mine"):
        (self.prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (self.prefix / name).write_text(text)


@pytest.fixture
def env(folder, monkeypatch):
    monkeypatch.setattr(suite, "run", Scripted().run)
    return Installed(folder)


def test_an_edit_reaches_neither_the_cache_nor_another_prefix(env, folder):
    env.install(folder / "earlier")
    with (env.prefix / SIX).open("a") as stream:
        stream.write("EDITED = True\n")
    assert env.install(folder / "later") == []
    for other in ("earlier", "later"):
        assert (folder / other / SIX).read_text() == "VERSION = '1.0'\n"
    error = tpuenv("certify", "--prefix=env", "--json", status=1).json["error"]
    assert f"{SIX} was edited" in error["message"]
    assert f"`tpuenv install t --prefix {env.prefix} --no-kernel`" in error["hint"]
    assert not list(places.home().rglob("*.json"))


def test_damage_to_an_unpacked_package_reaches_no_prefix(env, folder):
    (module,) = places.cache().glob(f"trees/*/root/{SIX}")
    mishaps.flip(module)
    assert "is damaged" in env.install(folder / "second")[0]
    assert (folder / "second" / SIX).read_text() == "VERSION = '1.0'\n"
    assert env.check() == []


def test_each_changed_file_is_named_and_installing_again_fixes_it(env):
    changes = {
        SIX: mishaps.flip,
        "bin/python": mishaps.cut,
        "bin/tpuenv-smoke": mishaps.to_folder,
        "lib/libz.so.1": mishaps.to_loop,
        "share/tpuenv/smoke/cli.py": mishaps.flip,
        f"{SITE}/six-1.0.dist-info/RECORD": mishaps.flip,
        "include/Python.h": os.unlink,
    }
    for name, change in changes.items():
        change(env.prefix / name)
    with pytest.raises(FaultError) as caught:
        env.check()
    assert all(name in caught.value.message for name in changes)
    env.install()
    assert env.check() == []


def test_installing_again_rewrites_only_the_files_that_have_changed(env):
    with (env.prefix / SIX).open() as first:
        env.install()
        assert os.fstat(first.fileno()).st_nlink == 1
        (env.prefix / "bin/python").chmod(0o644)
        env.install()
        assert os.fstat(first.fileno()).st_nlink == 1 and os.access(env.prefix / "bin/python", os.X_OK)


def test_added_code_is_named_and_then_set_aside(env):
    names = [
        f"{SITE}/sitecustomize.py",
        f"{SITE}/six/more.py",
        f"{SITE}/x.pth",
        "bin/six.py",
        "lib/libm.so.6",
    ]
    for name in names:
        env.write(name)
    with pytest.raises(FaultError) as caught:
        env.check()
    assert all(f"{name} was added" in caught.value.message for name in names)
    assert "set-aside-1" in env.install(exact=True)[0]
    assert all((env.prefix / "set-aside-1" / name).read_text() == "mine" for name in names)
    assert env.check() == []


def test_a_package_that_pip_added_is_named_and_leaves_with_its_script(env):
    env.write(f"{SITE}/extra.py")
    env.write(f"{SITE}/extra-2.0.dist-info/RECORD", "extra.py,,\n../../../bin/extra,,\n")
    env.write("bin/extra")
    assert "the package extra was added" in tpuenv("certify", "--prefix=env", status=1).err
    assert env.install() == [] and (env.prefix / "bin/extra").exists()
    env.install(exact=True)
    assert env.check() == [] and (env.prefix / "set-aside-1/bin/extra").exists()


def test_the_users_data_is_no_fault_and_bytecode_is_not_trusted(env):
    bytecode = f"{SITE}/six/__pycache__/__init__.cpython-312.pyc"
    for name in ("ckpt/model", "train.py", "share/data/x", bytecode):
        env.write(name)
    assert "warning" not in tpuenv("certify", "--prefix=env").err
    assert not (env.prefix / bytecode).exists()
    env.write("bin/my-script")
    assert "bin/my-script" in env.check()[0]


@pytest.mark.parametrize("name", [record.PATH, place.LOCK])
@pytest.mark.parametrize("damage", [mishaps.cut, os.unlink])
def test_a_prefix_that_lost_its_own_description_is_refused_and_fixed(env, name, damage):
    damage(env.prefix / name)
    assert "`tpuenv install t --prefix" in tpuenv("certify", "--prefix=env", status=1).err
    env.install()
    assert env.check() == []


def test_a_copy_is_refused_since_it_would_run_the_originals_files(env):
    shutil.copytree("env", "copy", symlinks=True)
    assert "can't be moved or copied" in tpuenv("certify", "--prefix=copy", status=1).err


def test_a_home_that_cant_be_written_loses_no_result(env, monkeypatch):
    Path("home").write_text("a file, which even root can't write into")
    monkeypatch.setenv("TPUENV_HOME", "home/tpuenv")
    monkeypatch.setenv("JUPYTER_DATA_DIR", "home/jupyter")
    ran = tpuenv("certify", "--prefix=env", "--json")
    assert Path(ran.json["certificate"]).parent == env.prefix and "can't be written" in ran.err
    assert tpuenv("certify", "--prefix=env", "--json", "--output=c").json["certificate"] == os.path.abspath(
        "c"
    )
    env.write(place.KERNEL)
    warnings = []
    assert kernel_spec.register(env.prefix, "t", warnings.append) is None
    assert "JUPYTER_DATA_DIR" in warnings[0]


@pytest.fixture
def unrecorded(env, folder, monkeypatch):
    """A prefix as the release left it. Today's own files stand in for the release's."""
    names = [name for name in record.read(env.prefix).files if "tpuenv" in name or name == "pyvenv.cfg"]
    own = {name: files.file_hash(env.prefix / name) for name in names}
    (folder / "files-0.1.0.json").write_text(json.dumps({"always": own, "kernel": {}}))
    monkeypatch.setattr(places, "DATA", folder)
    (env.prefix / record.PATH).unlink()
    return env


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_prefix_of_the_release_is_checked_too(unrecorded, is_cached):
    if not is_cached:
        shutil.rmtree(places.cache())
    (warning,) = unrecorded.check()
    assert ("conda-forge" in warning) != is_cached
    unrecorded.write(f"{SITE}/added.py")
    mishaps.flip(unrecorded.prefix / SIX)
    mishaps.flip(unrecorded.prefix / "bin/python")
    with pytest.raises(FaultError) as caught:
        unrecorded.check()
    assert f"{SIX} was edited" in caught.value.message and "added.py was added" in caught.value.message
    assert ("bin/python was edited" in caught.value.message) == is_cached
    shutil.rmtree(unrecorded.prefix / SITE / "six-1.0.dist-info")
    with pytest.raises(FaultError, match="six is gone"):
        unrecorded.check()


def test_a_prefix_of_the_release_needs_no_cache_that_can_be_written(unrecorded, monkeypatch):
    monkeypatch.setenv("TPUENV_CACHE", str(unrecorded.prefix / "pyvenv.cfg/cache"))
    assert "conda-forge" in unrecorded.check()[0]


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_prefix_of_the_release_is_upgraded_around_the_users_files(unrecorded, is_cached):
    unrecorded.write("ckpt/model")
    unrecorded.lock = unrecorded.shelf.lock(unrecorded.shelf.wheel("six", "2.0"))
    if not is_cached:
        shutil.rmtree(places.cache())
        (unrecorded.shelf.folder / "six-1.0-py3-none-any.whl").unlink()
    assert unrecorded.install() == [] and unrecorded.check() == []
    assert (unrecorded.prefix / "ckpt/model").read_text() == "mine"


def test_the_scripts_that_a_kernels_wheel_lists_are_not_expected(env):
    info = "share/tpuenv/kernel/lib/python/site-packages/ipython-1.dist-info"
    env.write(f"{info}/INSTALLER", "tpuenv\n")
    env.write(f"{info}/RECORD", "ipython-1.dist-info/RECORD,,\n../../../../../../bin/ipython,,\n")
    assert {f"{info}/RECORD": record.UNCHECKED} in record.wheel_listings(env.prefix)


def test_what_only_the_image_has_fails_a_prefix_by_name(mirror, programs, monkeypatch, tmp_path):
    monkeypatch.setattr(suite, "run", lambda _, container: Scripted().run(None, container))
    Path("notes.txt").write_text("mine")
    there = tmp_path / "elsewhere/notes.txt"
    locked("six", name="whole", more=f'system-packages = ["hello"]\n[files]\n"{there}" = "notes.txt"')
    programs.add("dpkg-query", "print('not-installed')")
    install = ["install", "whole", "--prefix", "whole-env", "--no-kernel", "--certify", "--json"]
    failed = [
        check["name"] for check in tpuenv(*install, status=1).json["checks"] if check["status"] == "failed"
    ]
    assert failed == [f"left-out:{there}", "left-out:hello"]
    there.parent.mkdir()
    there.write_text("mine")
    programs.add("dpkg-query", "print('installed')")
    assert tpuenv(*install).json["level"] == "simulated"
