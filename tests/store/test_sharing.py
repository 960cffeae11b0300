"""A package that is unpacked both for the sandbox and for a prefix takes disk space once."""

import errno
import os
import random
import shutil

import pytest
from fixtures import mishaps
from fixtures.pinned import SITE, Shelf
from fixtures.world import tpuenv

from tpuenv._internal.cache import pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.engines import sandbox
from tpuenv._internal.install.stage import lay_down
from tpuenv._internal.layers import making, plan
from tpuenv._internal.model.manifest import PREFIX
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import places, ui

MB = 10**6
DATA = random.Random(1).randbytes(MB)


class Big:
    """A lock with one large file. Each use gives that file as its user finds it."""

    def __init__(self, folder):
        self.folder, self.shelf = folder, Shelf(folder / "shelf")
        self.lock = self.shelf.lock(self.shelf.wheel("big", "1.0", {"big/data.bin": DATA}))

    def sandbox(self):
        store = self.shelf.store()
        steps = [step for step in plan.steps(self.lock, store) if step.name == "big"]
        with store.cache.scratch() as root:
            sandbox.assemble(Image(self.lock, making.layers(steps, store), store.cache), root)
            return (root / PREFIX[1:] / SITE / "big/data.bin").read_bytes()

    def prefix(self):
        shutil.rmtree(self.folder / "env", ignore_errors=True)
        lay_down(self.lock, self.folder / "env", self.shelf.store())
        return (self.folder / "env" / SITE / "big/data.bin").read_bytes()


@pytest.fixture
def big(tmp_path):
    return Big(tmp_path)


def copies():
    return list(places.cache().glob("trees/**/data.bin"))


def unpacked_megabytes():
    return sum(item.size for item in pruning.items(Cache()) if item.area == "trees") // MB


@pytest.mark.parametrize("order", [("sandbox", "prefix"), ("prefix", "sandbox")])
def test_two_trees_hold_one_copy_and_it_is_counted_once(big, order):
    assert [getattr(big, use)() for use in order] == [DATA, DATA]
    first, second = copies()
    assert first.samefile(second) and unpacked_megabytes() == 1


def test_an_edit_in_a_prefix_reaches_neither_tree(big):
    big.sandbox()
    big.prefix()
    mishaps.flip(big.folder / "env" / SITE / "big/data.bin")
    assert [path.read_bytes() for path in copies()] == [DATA, DATA]


@pytest.mark.parametrize("damage", [*mishaps.DAMAGES, mishaps.remove, lambda path: path.chmod(0o755)])
def test_damage_does_not_pass_to_a_new_tree(big, damage):
    big.sandbox()
    damage(*copies())
    with ui.directed_to(None) as warnings:
        assert big.prefix() == DATA and big.prefix() == DATA
    assert not warnings


def test_damage_to_a_shared_file_is_fixed_in_each_tree(big):
    big.sandbox()
    big.prefix()
    mishaps.flip(copies()[0])
    with ui.directed_to(None) as warnings:
        assert [big.prefix(), big.sandbox()] == [DATA, DATA]
    first, second = copies()
    assert len(warnings) == 2 and first.samefile(second)


def test_a_disk_with_no_hard_links_keeps_two_copies(big, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "no links here")

    big.sandbox()
    monkeypatch.setattr(os, "link", refuse)
    assert big.prefix() == DATA and unpacked_megabytes() == 2


def test_pruning_the_older_tree_frees_only_its_own_and_leaves_the_newer_whole(big):
    big.sandbox()
    for tree in places.cache().glob("trees/*"):
        os.utime(tree, (0, 0))
    big.prefix()
    freed = tpuenv("cache", "prune", "--json").json["freed"]
    assert freed < MB and len(copies()) == 1 and unpacked_megabytes() == 1
    with ui.directed_to(None) as warnings:
        assert big.prefix() == DATA
    assert not warnings


def test_forgetting_the_twins_leaves_a_download_known_as_public(big):
    big.prefix()
    mark = Cache().public_mark(big.lock.wheels[0].sha256)
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    tpuenv("cache", "prune", "--area", "twins")
    assert mark.exists() and not list(places.cache().glob("twins/*"))
