import pytest
from fixtures import packages
from fixtures.world import SITE, image_files, locked, tpuenv, write_target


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
