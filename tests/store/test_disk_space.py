"""A long job first checks for disk space, on a made-up disk that holds only the cache."""

import os
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from fixtures import packages
from fixtures.caches import another_command, put
from fixtures.world import locked, tpuenv

from tpuenv import api
from tpuenv._internal.archive import folder
from tpuenv._internal.build.stage import build
from tpuenv._internal.cache import disk_space
from tpuenv._internal.engines import sandbox
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import places

MB = 10**6
BUILD = ("build", "t")
INSTALL = ("install", "t", "--prefix=env", "--no-kernel")
BUNDLE = ("export", "t", "--format=bundle", "--no-kernel", "--output=bundle")


@pytest.fixture
def lock(mirror):
    """The target `t` has a wheel of 2 MB that can't be compressed."""
    data = random.Random(0).randbytes(2 * MB)
    packages.publish(mirror.root, packages.wheel("large", "1.0", files={"large/data": data}))
    found = locked("large")
    mirror.requests.clear()
    return found


@pytest.fixture
def leave(monkeypatch):
    """Gives a function that leaves this many bytes free. What the cache gains or loses then counts."""

    def leave(free):
        total = api.cache().size + free
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _: SimpleNamespace(total=total, free=total - api.cache().size)
        )

    monkeypatch.setattr(folder, "can_clone", lambda *_: False)
    return leave


@pytest.mark.parametrize(("command", "takes"), [(BUILD, 4), (INSTALL, 6), (BUNDLE, 4)])
def test_a_job_is_refused_before_any_download_unless_it_can_fit(lock, mirror, leave, command, takes):
    leave((takes - 0.5) * MB)
    error = tpuenv(*command, "--json", status=3).json["error"]
    assert error["kind"] == "outside" and "TPUENV_CACHE" in error["hint"]
    assert f"needs at least {takes}.0 MB" in error["message"] and f"{takes - 0.5} MB free" in error["message"]
    assert not mirror.requests
    leave((takes + 0.5) * MB)
    tpuenv(*command)


@pytest.mark.parametrize("command", [BUILD, INSTALL, BUNDLE])
def test_old_entries_free_disk_space(lock, leave, command):
    newer, older = put("blobs", "a", 20 * MB, 1), put("blobs", "b", 20 * MB, 2)
    leave(MB)
    assert "removed 20.0 MB" in tpuenv(*command).err
    assert (newer.exists(), older.exists()) == (True, False)


def test_nothing_is_removed_for_a_job_that_cant_fit_anyway(lock, leave):
    path = put("blobs", "a", MB, 9)
    leave(MB)
    with pytest.raises(api.OutsideError, match="Building needs at least"):
        api.build("t")
    assert path.exists()


def test_nothing_is_removed_under_another_command_or_with_the_limit_off(lock, leave, monkeypatch):
    path = put("blobs", "a", 20 * MB, 9)
    leave(MB)
    with another_command():
        assert "Another tpuenv command is using the cache" in tpuenv(*BUILD, status=3).err
    monkeypatch.setenv("TPUENV_CACHE_LIMIT", "off")
    tpuenv(*BUILD, status=3)
    assert path.exists()


def test_a_jobs_own_downloads_neither_count_nor_go(lock, mirror, leave):
    Store().fetch_all((*lock.debs, *lock.conda, *lock.wheels))
    for path in places.cache().glob("files/*"):
        os.utime(path, (0, 0))
    put("blobs", "a", 2 * MB, 1)
    mirror.requests.clear()
    leave(MB)
    tpuenv(*BUILD)
    assert not mirror.requests


def test_what_is_there_already_needs_no_disk_space(lock, leave):
    commands = [(*BUILD, "--output=out"), INSTALL]
    for command in commands:
        tpuenv(*command)
    leave(MB / 2)
    for command in [*commands, (*BUILD, "--rebuild")]:
        tpuenv(*command)


def test_a_file_that_compresses_well_is_not_counted_twice(mirror, leave):
    Path("zeros").write_bytes(bytes(10 * MB))
    locked(more='[files]\n"/zeros" = "zeros"')
    leave(11 * MB)
    tpuenv(*BUILD)


def test_a_downloaded_wheel_tells_its_real_size_before_it_is_unpacked(mirror, leave):
    packages.publish(mirror.root, packages.wheel("zeros", "1.0", files={"zeros/data": bytes(10 * MB)}))
    locked("zeros")
    leave(15 * MB)
    ran = tpuenv(*INSTALL, status=3)
    assert "needs at least 20.0 MB" in ran.err and "Unpacking" not in ran.err


def test_a_prefix_needs_disk_space_unless_its_files_share_the_caches_blocks(lock, leave, monkeypatch):
    tpuenv("install", "t", "--prefix=first", "--no-kernel")
    leave(MB)
    monkeypatch.setenv("TPUENV_CACHE_LIMIT", "off")
    assert "The prefix needs at least 2.0 MB" in tpuenv(*INSTALL, status=3).err
    assert not Path("env").exists()
    monkeypatch.setattr(folder, "can_clone", lambda *_: True)
    tpuenv(*INSTALL)


@pytest.mark.parametrize("command", [INSTALL, BUNDLE, (*BUILD, "--output=out")])
def test_the_cache_gives_nothing_up_for_another_disk(lock, leave, monkeypatch, command):
    tpuenv(*BUILD)
    path = put("blobs", "a", 20 * MB, 9)
    leave(MB)
    monkeypatch.setattr(disk_space, "is_on_caches_disk", lambda *_: False)
    assert "write to another disk" in tpuenv(*command, status=3).err
    assert path.exists()


def test_an_image_is_unpacked_only_if_it_fits(lock, leave, tmp_path):
    image = build(lock, Store())
    (tmp_path / "root").mkdir()
    leave(MB)
    with pytest.raises(api.OutsideError, match="Unpacking the image needs at least"):
        sandbox.assemble(image, tmp_path / "root")
    leave(sum(layer.unpacked_size for layer in image.layers))
    sandbox.assemble(image, tmp_path / "root")


def test_a_plain_download_is_checked_too(lock, leave):
    leave(MB)
    with pytest.raises(api.OutsideError, match="Downloading needs at least"):
        Store().fetch_all(lock.wheels)


def test_a_file_system_that_reports_no_size_refuses_nothing(lock, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=0, free=0))
    tpuenv(*BUILD)
