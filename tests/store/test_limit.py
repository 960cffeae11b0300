"""The cache keeps to its limit by itself, and gives up only what can be spared."""

import errno
import fcntl
import subprocess
from pathlib import Path

import pytest
from fixtures import packages, sources
from fixtures.caches import another_command, put
from fixtures.world import locked, tpuenv

from tpuenv import api
from tpuenv._internal.cache import pruning
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.layers import making
from tpuenv._internal.run import here
from tpuenv._internal.utils import files, places

MB = 10**6


@pytest.fixture
def limit(mirror, monkeypatch):
    """Locks the target `t`, and gives a function that sets the limit."""
    locked("six")
    return lambda text: monkeypatch.setenv("TPUENV_CACHE_LIMIT", text)


def is_cached(pin):
    return (places.cache() / "files" / pin.sha256).exists()


def can_be_pruned_now():
    with (places.cache() / "in-use").open() as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.parametrize(
    ("text", "size"), [("", 30 * 10**9), ("50GB", 50 * 10**9), ("1.5 KiB", 1536), ("OFF", None)]
)
def test_the_cache_shows_its_limit(text, size, monkeypatch):
    monkeypatch.setenv("TPUENV_CACHE_LIMIT", text)
    assert tpuenv("cache", "--json").json["limit"] == size


@pytest.mark.parametrize("text", ["20", "0", "-1GB", "lots", "9" * 400 + "GB"])
@pytest.mark.parametrize("command", ["build jax-only", "cache", "cache prune --all"])
def test_a_bad_limit_is_refused_before_any_work(text, command, monkeypatch):
    path = put("blobs", "a", 1, 99)
    monkeypatch.setenv("TPUENV_CACHE_LIMIT", text)
    error = tpuenv(*command.split(), "--json", status=2).json["error"]
    assert "TPUENV_CACHE_LIMIT can't be" in error["message"] and "50GB" in error["hint"]
    assert path.exists()


@pytest.mark.parametrize(("text", "kept"), [("35MB", "abc"), ("25MB", "ab"), ("15MB", "a"), ("off", "abc")])
def test_the_least_recently_used_go_until_the_rest_fits(limit, text, kept):
    paths = [put("blobs", "a", 10 * MB, 1), put("bytecode", "b", 10 * MB, 2), put("trees", "c", 10 * MB, 3)]
    limit(text)
    ran = tpuenv("build", "t", "--json")
    assert ran.json["ok"]
    assert "".join(path.name[0] for path in paths if path.exists()) == kept
    assert ran.err.count("TPUENV_CACHE_LIMIT") == (0 if kept == "abc" else 1)


def test_leftovers_go_before_older_entries(limit):
    old = put("blobs", "a", 10 * MB, 9)
    left = put("files", "b", 10 * MB, 1).rename(Cache().path("files", f".{'0' * 16}.partial"))
    limit("15MB")
    api.build("t")
    assert (old.exists(), left.exists()) == (True, False)


def test_what_a_command_used_stays_and_a_warm_one_lists_nothing(limit, monkeypatch):
    tpuenv("build", "t")
    locked("six", "sympy", name="u")
    limit("1kB")
    assert "what is left was just used" in tpuenv("build", "u").err
    monkeypatch.setattr(pruning, "items", lambda _: pytest.fail("the cache was listed"))
    assert tpuenv("build", "u", "--offline").err == ""


def test_what_was_removed_is_made_again_and_a_prefix_needs_none_of_it(limit):
    (six,) = [pin for pin in locked("six").wheels if pin.name == "six"]
    digest = api.build("t").digest
    api.install("t", prefix="env", no_kernel=True)
    limit("1kB")
    locked(name="u")
    assert not is_cached(six) and not list(places.cache().glob("blobs/*"))
    subprocess.run(["env/bin/python", "-c", "pass"], check=True)
    assert list(Path("env").rglob("six/__init__.py"))
    assert api.build("t").digest == digest


def test_what_may_be_the_last_copy_stays(limit, mirror):
    sources.publish_backend(mirror.root)
    packages.publish(mirror.root, sources.sdist("ancient"))
    Path("notes.txt").write_text("mine")
    filename, data = packages.wheel("nightly", "1.0")
    (mirror.root / filename).write_bytes(data)
    wanted = ("ancient", "six", f"nightly @ {mirror.url}/{filename}")
    lock = locked(*wanted, name="own", more='[files]\n"/notes.txt" = "notes.txt"')
    tpuenv("cache", "prune", "--all")
    tpuenv("build", "own")
    by_an_earlier_release, bisection = put("files", "a", 1, 99), put("trials", "b", 1, 99)
    of_the_user = Cache().path("blobs", "thesis.pdf")
    of_the_user.write_text("mine")
    limit("1kB")
    locked(name="u")
    wheels = {pin.name: pin for pin in lock.wheels}
    assert not is_cached(wheels["six"])
    assert all(is_cached(pin) for pin in (wheels["ancient"], wheels["nightly"], lock.files[0]))
    assert by_an_earlier_release.exists() and bisection.exists() and of_the_user.exists()


def test_an_offline_command_removes_no_download(limit):
    lock = locked("six", "sympy", name="u")
    tpuenv("build", "u")
    limit("1kB")
    assert "removed" in tpuenv("build", "t", "--offline").err
    assert all(is_cached(pin) for pin in lock.wheels)


def test_nothing_goes_while_another_command_uses_the_cache(limit):
    path = put("blobs", "a", 10 * MB, 9)
    limit("5MB")
    with another_command():
        assert "another command is using it" in tpuenv("build", "t").err
    assert path.exists()
    tpuenv("install", "t", "--prefix=env", "--no-kernel")
    assert not path.exists()


def test_a_command_that_was_not_alone_still_holds_the_cache():
    cache = Cache()
    with cache.in_use():
        with another_command(), cache.alone() as is_alone:
            assert not is_alone
        assert not can_be_pruned_now()
        with cache.alone() as is_alone:
            assert is_alone
        with another_command():
            pass
        assert not can_be_pruned_now()


@pytest.mark.parametrize("is_sandbox", [True, False])
def test_run_holds_the_cache_up_to_its_job_only_for_the_sandbox(limit, monkeypatch, programs, is_sandbox):
    def launch(*_):
        assert can_be_pruned_now() != is_sandbox
        raise api.OutsideError("It came this far.")

    programs.add("bwrap" if is_sandbox else "docker")
    monkeypatch.setattr(here, "launch", launch)
    # In the sandbox, the second run takes the shortcut.
    for _ in range(2):
        ran = tpuenv("run", "t", "--engine", "sandbox" if is_sandbox else "docker", "--", "true", status=3)
        assert "It came this far." in ran.err


@pytest.mark.parametrize(("error", "status"), [(api.FaultError("No."), 1), (KeyboardInterrupt(), 130)])
def test_a_failed_command_keeps_to_the_limit_and_an_interrupted_one_just_ends(
    limit, monkeypatch, error, status
):
    def fail(*_):
        raise error

    path = put("blobs", "a", 10 * MB, 9)
    limit("5MB")
    monkeypatch.setattr(making, "_make_all", fail)
    tpuenv("build", "t", status=status)
    assert path.exists() == (status == 130)


def test_an_entry_that_cant_be_removed_fails_no_build(limit, monkeypatch):
    def refuse(self, path):
        if path == stuck:
            raise OSError(errno.EACCES, "Permission denied")

    stuck = put("blobs", "a", 10 * MB, 9)
    limit("5MB")
    monkeypatch.setattr(Cache, "remove", refuse)
    (warning,) = api.build("t").warnings
    assert "can't be kept to its limit" in warning


def test_an_unpacked_folder_counts_with_or_without_its_inventory():
    tree = Cache().tree("a" * 64, lambda root: files.write(root / "file", bytes(1000)))
    assert sum(area.size for area in api.cache().areas if area.name == "trees") == 1000
    (tree / ".tpuenv-inventory").write_bytes(b"")
    assert sum(area.size for area in api.cache().areas if area.name == "trees") == 1000
