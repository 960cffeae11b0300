"""Locking on an index that serves libtpu, and on one that refuses it."""

import shutil
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.packages import PYTHON
from fixtures.world import locked, read_lock, tpuenv, write_target

from tpuenv._internal.lock import layers
from tpuenv._internal.resolver import resolvers

BOTH = ("jax[tpu]", "torch_xla[tpu]")
REFUSALS = [{"libtpu": 403}, {"libtpu": 404}]

pytestmark = pytest.mark.usefixtures("mirror")


def lock_files(name="t"):
    return {path.name: path.read_bytes() for path in Path("lockfiles", name).iterdir()}


def runtimes(lock):
    return [(runtime.framework, runtime.version, bool(runtime.sha256)) for runtime in lock.runtimes]


def asked_for_libtpu(mirror):
    return [path for path, _ in mirror.requests if "libtpu" in path]


@pytest.mark.parametrize(
    "command",
    [
        ("lock", "t"),
        ("lock", "t", "-P", "six"),
        ("lock", "child"),
        ("lock", "child", "--upgrade"),
        ("new", "mine", "--from", "t", "-r", "wanted.txt"),
    ],
)
def test_an_earlier_pin_is_kept_with_no_request(mirror, command):
    packages.publish(mirror.root, packages.wheel("trainer", "1.0", ["jax[tpu]", "libtpu>=0.0.20"]))
    parent = locked(*BOTH, "six")
    write_target("child", "trainer", extends="t")
    Path("wanted.txt").write_text("trainer\nlibtpu\n")
    mirror.requests.clear()
    mirror.policy = {"libtpu": 500}
    tpuenv(*command)
    assert read_lock(command[1]).runtimes == parent.runtimes
    assert asked_for_libtpu(mirror) == []


def test_a_child_is_the_same_bytes_wherever_it_is_locked(mirror):
    locked(*BOTH)
    locked("six", name="child", extends="t")
    where_served = lock_files("child")
    shutil.rmtree("lockfiles/child")
    mirror.policy = {"libtpu": 403}
    tpuenv("lock", "child")
    assert lock_files("child") == where_served


@pytest.mark.parametrize("policy", REFUSALS)
def test_a_refused_runtime_is_unpinned_and_pinned_later(mirror, monkeypatch, policy):
    # With so few layers, a place that libtpu left free would go to another wheel.
    monkeypatch.setattr(layers, "LARGE", 0)
    monkeypatch.setattr(layers, "BUDGET", (3, 2))
    locked(*BOTH)
    direct, whole = lock_files(), read_lock()
    shutil.rmtree("lockfiles/t")
    mirror.policy = policy
    assert "unpinned" in tpuenv("lock", "t").out
    assert runtimes(read_lock()) == [("jax", "0.0.23", False), ("torch_xla", "0.0.21", False)]
    assert read_lock().wheels == tuple(wheel for wheel in whole.wheels if wheel.name != "libtpu")
    assert b"\nlibtpu" not in lock_files()["requirements.txt"]
    tpuenv("lock", "t", "--check")
    assert "refuses" in tpuenv("lock", "t", "--fetch-runtimes", status=3).err
    mirror.policy = {}
    tpuenv("lock", "t", "--fetch-runtimes")
    assert lock_files() == direct


def test_a_folder_pins_what_the_index_refuses(mirror, tmp_path):
    mirror.policy = {"libtpu": 403}
    locked("jax[tpu]")
    name, data = packages.libtpu("libtpu", "0.0.23")
    (tmp_path / name).write_bytes(packages.libtpu("libtpu", "0.0.17")[1])
    pin = ["lock", "t", "--fetch-runtimes", "--find-links", tmp_path]
    assert "it holds libtpu 0.0.17" in tpuenv(*pin, status=2).err
    (tmp_path / name).write_bytes(data)
    tpuenv(*pin)
    assert str(tmp_path).encode() not in b"".join(lock_files().values())
    assert tpuenv("build", "t", "--json").json["name"] == "t"


def test_an_index_that_lists_the_file_and_refuses_it_still_pins_it(mirror):
    mirror.policy = {"files/libtpu": 403}
    assert locked(*BOTH).unpinned == ()


def test_an_upgrade_keeps_a_pin_that_suits_and_takes_a_newer_one_where_it_can(mirror):
    locked("jax[tpu]==0.6.2")
    packages.publish(mirror.root, packages.libtpu("libtpu", "0.0.17.1"), "2025-11-08")
    mirror.policy = {"libtpu": 403}
    tpuenv("lock", "t", "--upgrade")
    assert runtimes(read_lock()) == [("jax", "0.0.17", True)]
    mirror.policy = {}
    tpuenv("lock", "t", "--upgrade")
    assert runtimes(read_lock()) == [("jax", "0.0.17.1", True)]


@pytest.mark.parametrize(("policy", "expected"), [({}, ("0.9.0.1", True)), (REFUSALS[0], ("0.9.0", False))])
def test_a_jax_that_is_newer_than_our_table_is_not_held_back(mirror, policy, expected):
    locked("jax[tpu]")
    needs = ["jaxlib==9.0", "libtpu==0.9.0.*; extra == 'tpu'"]
    for built in (packages.wheel("jax", "9.0", needs), packages.wheel("jaxlib", "9.0")):
        packages.publish(mirror.root, built)
    packages.publish(mirror.root, packages.libtpu("libtpu", "0.9.0.1"))
    mirror.policy = policy
    tpuenv("lock", "t", "-P", "jax")
    assert read_lock().versions["jax"] == "9.0" and runtimes(read_lock()) == [("jax", *expected)]


def test_a_package_is_not_held_back_by_the_pin_of_the_libtpu_that_it_needs(mirror):
    packages.publish(mirror.root, packages.wheel("server", "1.0", ["libtpu==0.0.23"]))
    packages.publish(mirror.root, packages.wheel("base", "1.0", ["libtpu"]))
    locked("base")
    packages.publish(mirror.root, packages.wheel("server", "2.0", ["libtpu==0.9"]))
    packages.publish(mirror.root, packages.libtpu("libtpu", "0.9"))
    child = locked("server", name="child", extends="t")
    assert (child.versions["server"], child.versions["libtpu"]) == ("2.0", "0.9")


def test_the_libtpu_of_another_framework_is_not_dropped_in_silence(mirror):
    packages.publish(mirror.root, packages.wheel("server", "1.0", ["libtpu==0.0.23"]))
    mirror.policy = {"libtpu": 403}
    assert runtimes(locked("server")) == [("other", "0.0.23", False)]
    assert tpuenv("build", "t", "--json").json["name"] == "t-no-tpu"


def test_a_wheel_that_the_target_names_needs_no_index(mirror):
    name, data = packages.libtpu("libtpu", "0.0.23")
    Path(name).write_bytes(data)
    mirror.policy = {"libtpu": 403}
    assert locked("jax", f"libtpu @ ./{name}").unpinned == ()


def test_new_moves_the_stack_and_says_what_is_unpinned(mirror):
    locked(*BOTH)
    Path("wanted.txt").write_text("jax==0.6.2\n")
    mirror.policy = {"libtpu": 403}
    said = tpuenv("new", "mine", "--from", "t", "-r", "wanted.txt", f"--python={PYTHON}").err
    assert "mine-no-tpu" in said and "--fetch-runtimes" in said
    assert runtimes(read_lock("mine")) == [("jax", "0.0.17.1", False), ("torch_xla", "0.0.21", True)]


def test_a_stack_with_an_unpinned_runtime_is_held_at_the_first_try(mirror, monkeypatch):
    locked("jax[tpu]")
    Path("wanted.txt").write_text("jax==0.6.2\n")
    mirror.policy = {"libtpu": 403}
    tpuenv("new", "mine", "--from", "t", "-r", "wanted.txt", f"--python={PYTHON}")
    before, asked, uv = runtimes(read_lock("mine")), [], resolvers.uv
    monkeypatch.setattr(resolvers, "uv", lambda *given: asked.extend(given[2]) or uv(*given))
    tpuenv("add", "mine", "six")
    assert runtimes(read_lock("mine")) == before == [("jax", "0.0.17.1", False)]
    assert "jax==0.6.2" in asked and "libtpu==0.0.23" not in asked


def test_the_rules_still_hold_for_a_refused_runtime(mirror):
    mirror.policy = {"libtpu": 403}
    write_target("t", "jax==0.7.2", "libtpu==0.0.21.1")
    assert "needs libtpu==0.0.23" in tpuenv("lock", "t", status=1).err


@pytest.mark.parametrize("answer", [401, 500, 503])
def test_any_other_failure_of_the_index_is_an_error(mirror, answer):
    mirror.policy = {"libtpu": answer}
    write_target("t", "jax[tpu]")
    assert f"HTTP {answer}" in tpuenv("lock", "t", status=3).err
    assert not Path("lockfiles/t").exists()


def test_a_target_with_no_runtime_never_asks_for_one(mirror):
    assert locked("six").runtimes == () and asked_for_libtpu(mirror) == []
