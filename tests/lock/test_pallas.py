from pathlib import Path

import pytest
from fixtures import packages
from fixtures.world import SITE, image_files, locked, read_lock, tpuenv, write_target
from packaging.requirements import Requirement
from packaging.version import Version

from tpuenv._internal.lock import pallas
from tpuenv._internal.model.target import Target

PARENT = ("jax[tpu]==0.7.2", "flax", "torch", "torch_xla[tpu]")


@pytest.fixture(autouse=True)
def _pair(mirror):
    """Adds the jax that torch_xla 2.9.0 names, and a wheel of that torch_xla which has the extra."""
    page = mirror.root / "simple/torch-xla/index.json"
    page.unlink()
    of_pallas = ["jax==0.7.1; extra == 'pallas'", "jaxlib==0.7.1; extra == 'pallas'"]
    for name, version, requires in (
        ("jax", "0.7.1", ["jaxlib==0.7.1", "libtpu==0.0.20.*; extra == 'tpu'"]),
        ("jaxlib", "0.7.1", []),
        ("torch-xla", "2.2.0", []),
        ("torch-xla", "2.9.0", of_pallas),
        ("on-new-jax", "1.0", ["jax>=0.7.2"]),
    ):
        packages.publish(mirror.root, packages.wheel(name, version, requires))


def stack(lock):
    libtpus = {(runtime.version, runtime.path) for runtime in lock.runtimes}
    return lock.versions["jax"], lock.versions["torch-xla"], len(libtpus)


@pytest.mark.parametrize("lines", [("jax", "torch_xla[pallas]"), ("jax[tpu]==0.7.1", "torch_xla==2.9.0")])
def test_the_pair_has_one_libtpu_which_is_torch_xlas(lines):
    lock = locked(*lines)
    assert stack(lock) == ("0.7.1", "2.9.0", 1) and not lock.forced
    tpuenv("build", "t", "--output", "out")
    libraries = {path: data for path, data in image_files("out").items() if path.endswith("libtpu.so")}
    assert libraries == {f"{SITE}/libtpu/libtpu.so": b"ELF 0.0.21.1"}


def test_the_extra_and_another_jax_of_the_users_are_refused():
    write_target("t", "jax==0.7.2", "torch_xla[pallas]==2.9.0")
    refusal = tpuenv("lock", "t", status=1).err
    assert "torch-xla[pallas]" in refusal and "==0.7.1" in refusal


def test_a_parents_bound_on_jax_gives_way_and_the_childs_own_does_not():
    assert stack(locked(*PARENT, name="base")) == ("0.7.2", "2.9.0", 2)
    assert stack(locked("torch_xla[pallas]", extends="base")) == ("0.7.1", "2.9.0", 1)
    assert stack(locked("six", name="grandchild", extends="t")) == ("0.7.1", "2.9.0", 1)
    write_target("t", "jax[tpu]==0.7.2", "torch_xla[pallas]==2.9.0", extends="base")
    tpuenv("lock", "t", status=1)


@pytest.mark.parametrize(
    ("lines", "kept", "is_added"),
    [
        ("torch-xla torch==2.9.1+cpu", "2.9.0", True),
        ("torch-xla==2.8.0", "2.2.0", True),
        ("torch-xla", "2.2.0", False),
        ("torch-xla torch<2.3", "2.9.0", False),
        ("torch-xla flax", "2.9.0", False),
        ("torch-xla[pallas]", "2.9.0", False),
        ("torch", "2.9.0", False),
    ],
)
def test_which_projects_get_the_extra(lines, kept, is_added):
    wanted, parent = list(map(Requirement, lines.split())), Target("base", Path("base.toml"), "", "")
    versions = {"jax": Version("0.7.2"), "torch-xla": Version(kept)}
    assert pallas.for_project(wanted, (), parent, versions) == (("torch_xla[pallas]",) if is_added else ())
    assert pallas.for_project(wanted, ["jax"], parent, versions) == ()


@pytest.mark.parametrize(("lines", "jax"), [("torch_xla", "0.7.1"), ("torch_xla on-new-jax", "0.7.2")])
def test_a_project_gets_the_pair_if_it_uses_torch_xla_and_leaves_jax_open(lines, jax):
    locked(*PARENT, name="base")
    Path("requirements.txt").write_text(lines.replace(" ", "\n"))
    tpuenv("new", "t", "--from", "base", "-r", "requirements.txt")
    assert read_lock().versions["jax"] == jax
    assert ("pallas" in Path("images/t.toml").read_text()) == (jax == "0.7.1")
    tpuenv("lock", "t", "--check")


def test_where_libtpu_is_refused_the_pair_takes_the_parents_pin_for_torch_xla(mirror):
    packages.publish(mirror.root, packages.wheel("torch-xla", "2.8.1"))
    locked("jax[tpu]==0.7.2", "torch_xla==2.8.1", name="base")
    mirror.policy = {"libtpu": 403}
    lock = locked("jax==0.6.2", extends="base")
    assert [runtime.version for runtime in lock.runtimes] == ["0.0.17"] * 2 and not lock.unpinned
