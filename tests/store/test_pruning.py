import threading

import pytest
from fixtures.caches import put
from fixtures.world import locked, tpuenv

from tpuenv._internal.cache import pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.utils import places


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], "ab"),
        (["--older-than", "3"], "a"),
        (["--max-size", "1.5kB"], "a"),
        (["--max-size", "2 KiB"], "ab"),
        (["--all"], ""),
    ],
)
def test_the_least_recently_used_go_first(flags, kept):
    paths = [put("files", "a", 1000, 1), put("blobs", "b", 1000, 10), put("bytecode", "c", 1000, 40)]
    assert tpuenv("cache", "--json").json["size"] == 3000
    assert tpuenv("cache", "prune", "--json", *flags).json["freed"] == 3000 - 1000 * len(kept)
    assert "".join(path.name[0] for path in paths if path.exists()) == kept


def test_a_killed_commands_leftovers_go_and_a_users_files_stay():
    left, own = Cache().path("tmp", "tpuenv-x1"), Cache().path("files", "thesis.pdf")
    left.mkdir()
    own.write_text("mine")
    tpuenv("cache", "prune", "--all")
    assert (left.exists(), own.exists()) == (False, True)


def test_pruning_waits_for_a_running_build():
    path, pruner = put("blobs", "a", 1, 0), threading.Thread(target=pruning.prune, args=(Cache(), 0))
    with Cache().in_use():
        pruner.start()
        pruner.join(0.3)
        assert pruner.is_alive() and path.exists()
    pruner.join()
    assert not path.exists()


def test_everything_that_a_build_leaves_can_be_pruned_and_made_again(mirror):
    locked("six")
    digest = tpuenv("build", "t", "--json").json["digest"]
    tpuenv("cache", "prune", "--all")
    assert {path.name for path in places.cache().rglob("*") if path.is_file()} == {"in-use", "CACHEDIR.TAG"}
    assert tpuenv("build", "t", "--json").json["digest"] == digest


@pytest.mark.parametrize("flags", [["--all"], ["prune", "--max-size", "20"], ["prune", "--older-than", "-1"]])
def test_unclear_options_remove_nothing(flags):
    path = put("blobs", "a", 1, 99)
    tpuenv("cache", *flags, status=2)
    assert path.exists()
