"""Installing again loses nothing of the user's, however it ends."""

import errno
import itertools
import os
import threading
from pathlib import Path

import pytest
from fixtures import mishaps

from tpuenv import api
from tpuenv._internal.prefix import place, record, swap, tree
from tpuenv.errors import FaultError, InputError

SITE = "lib/python3.12/site-packages"
OLD = {place.LOCK: "old", "bin/python": "old", f"{SITE}/a.py": "old", "include/old.h": "old"}
NEW = {place.LOCK: "new", "bin/python": "new", f"{SITE}/b.py": "new", "etc/new.conf": "new"}
MINE = dict.fromkeys(["ckpt/model", ".hidden", "bin/my-script", "include/my.h", "etc/my.conf"], "mine")


def write(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def texts(root):
    found = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}
    found.pop(record.PATH, None)
    return found


def install(prefix, environment):
    warnings = []
    with place.staged(prefix, warn=warnings.append) as root:
        write(root, environment)
        record.write(root, "t", prefix)
    return warnings


@pytest.fixture
def prefix(tmp_path):
    install(tmp_path / "env", OLD)
    return tmp_path / "env"


def test_the_users_files_stay_the_same_files(prefix, tmp_path):
    write(prefix, MINE)
    write(tmp_path, {"elsewhere/data": "mine"})
    (prefix / "link").symlink_to("../elsewhere")
    (prefix / "empty").mkdir()
    os.mkfifo(prefix / "pipe")
    kept = [prefix, *(prefix / name for name in [*MINE, "ckpt", "link", "link/data", "empty", "pipe"])]
    before = [path.lstat().st_ino for path in kept]
    assert install(prefix, NEW) == []
    assert [path.lstat().st_ino for path in kept] == before
    assert {name: text for name, text in texts(prefix).items() if not name.startswith("link/")} == NEW | MINE


@pytest.mark.parametrize("name", ["bin/python", "etc/new.conf", "etc", "etc/new.conf/inside", f"{SITE}/a.py"])
def test_what_is_in_the_way_is_set_aside_and_named(prefix, name):
    write(prefix, {name: "mine", "set-aside-1/earlier": "mine"})
    (warning,) = install(prefix, NEW)
    assert texts(prefix) == NEW | {f"set-aside-2/{name}": "mine", "set-aside-1/earlier": "mine"}
    assert str(prefix / "set-aside-2") in warning


def test_a_folder_of_the_users_may_stand_where_a_file_comes(prefix):
    write(prefix, {"include/my.h": "mine"})
    install(prefix, NEW | {"include": "new"})
    assert texts(prefix) == NEW | {"include": "new", "set-aside-1/include/my.h": "mine"}


def test_a_kill_at_any_moment_loses_nothing_and_the_next_install_tidies_up(tmp_path):
    for moment in itertools.count(1):
        prefix = tmp_path / str(moment) / "env"
        install(prefix, OLD)
        write(prefix, MINE | {f"{SITE}/a.py": "edited"})
        if not mishaps.killed(lambda: install(prefix, NEW), moment, ["os.rename", "os.remove"]):  # noqa: B023
            break
        found = {name: text for name, text in texts(prefix).items() if not name.startswith(swap.WORK)}
        assert MINE.items() <= found.items() and "edited" in found.values()
        if {"old", "new"} <= set(found.values()) or "bin/python" not in found:
            with pytest.raises(FaultError, match="didn't finish"):
                tree.installed(prefix)
        write(prefix, {"share/later": "mine"})
        install(prefix, OLD)
        (aside,) = (name for name, text in texts(prefix).items() if text == "edited")
        assert texts(prefix) == OLD | MINE | {aside: "edited", "share/later": "mine"}
        assert os.listdir(prefix.parent) == ["env"] and not (prefix / swap.WORK).exists()
    assert moment > 10


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_first_install_is_no_obstacle_to_the_next(tmp_path, exists):
    for moment in itertools.count(1):
        prefix = tmp_path / str(moment) / "env"
        (prefix if exists else prefix.parent).mkdir(parents=True)
        if not mishaps.killed(lambda: install(prefix, OLD), moment, ["os.rename", "os.rmdir"]):  # noqa: B023
            break
        assert exists or not prefix.exists() or texts(prefix) == OLD
        install(prefix, NEW)
        assert texts(prefix) == NEW and os.listdir(prefix.parent) == ["env"]
    assert moment > 2


def test_what_a_killed_install_of_the_release_left_is_cleared_or_brought_back(prefix, tmp_path):
    write(prefix, MINE)
    write(
        tmp_path, {".env-a1b2_c3d/new/lib/x": "", ".env-zzzzzzzz/new/lib/x": "", ".env-settings/new": "mine"}
    )
    prefix.rename(tmp_path / ".env-zzzzzzzz/old")
    install(prefix, NEW)
    assert texts(prefix) == NEW | MINE and sorted(os.listdir(tmp_path)) == [".env-settings", "env"]


def test_a_new_file_system_is_filled_where_it_is(tmp_path):
    (tmp_path / "disk/lost+found").mkdir(parents=True)
    before = (tmp_path / "disk").stat()
    with place.staged(tmp_path / "disk") as root:
        assert root.is_relative_to(tmp_path / "disk")
        write(root, NEW)
        record.write(root, "t", tmp_path / "disk")
    assert os.path.samestat(before, (tmp_path / "disk").stat()) and texts(tmp_path / "disk") == NEW


def test_two_installs_at_once_take_turns(tmp_path):
    second = threading.Thread(target=install, args=(tmp_path / "env", NEW))
    with place.staged(tmp_path / "env") as root:
        second.start()
        second.join(0.2)
        assert second.is_alive()
        write(root, OLD)
        record.write(root, "t", tmp_path / "env")
    second.join()
    assert texts(tmp_path / "env") == NEW and os.listdir(tmp_path) == ["env"]


def test_a_full_disk_is_named(prefix):
    with pytest.raises(OSError) as caught, place.staged(prefix):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(prefix) and texts(prefix) == OLD


@pytest.mark.parametrize("name", ["loop", "loop/inside", "file", "file/inside"])
def test_a_path_that_can_be_no_folder_is_refused(folder, name):
    Path("loop").symlink_to("loop")
    Path("file").write_text("mine")
    with pytest.raises(InputError, match=r"can't hold|didn't make"):
        api.install("tpu-vm-v4", prefix=name, offline=True)
    with pytest.raises(InputError, match="not an environment"):
        api.certify(prefix=name)
    with pytest.raises(InputError):
        api.export("tpu-vm-v4", format="bundle", output=name, offline=True)
