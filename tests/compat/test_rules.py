import pytest
from packaging.version import Version

from tpuenv._internal.compat import releases, rules


def broken(line, **options):
    versions = {name: Version(version) for name, version in (pin.split("==") for pin in line.split())}
    return [(r.package, r.other) for r in rules.of_environment(versions, **options) if r.broken(versions)]


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ("jax==0.6.2 jaxlib==0.6.2 libtpu==0.0.17 torch==2.8.0+cpu torch-xla==2.8.1 torchvision==0.23.0", []),
        ("jax==0.4.23 jaxlib==0.4.23 libtpu-nightly==0.1.dev20231213+default scipy==1.12.0", []),
        ("torch==2.9.0 torch-xla==2.9.0 libtpu==0.0.21.1", []),
        ("jax==0.4.23 jaxlib==0.4.25", [("jax", "jaxlib")]),
        ("jax==0.4.23 libtpu==0.0.1", [("jax", "libtpu")]),
        ("jax==0.7.2 libtpu==0.0.21.1", [("jax", "libtpu")]),
        ("jax==0.7.1 torch-xla==2.9.0 libtpu==0.0.21", []),
        ("jax==0.7.1 torch-xla==2.9.0 libtpu==0.0.20", [("torch-xla", "libtpu")]),
        ("jax==0.7.1 libtpu==0.0.21", [("jax", "libtpu")]),
        ("jax==0.4.23 scipy==1.13.1", [("jax", "scipy")]),
        ("jaxlib==0.4.23 numpy==2.0.0", [("jaxlib", "numpy")]),
        ("orbax-checkpoint==0.4.4 tensorstore==0.1.45", [("orbax-checkpoint", "tensorstore")]),
        ("jax==0.4.28 orbax-checkpoint==0.4.1", [("jax", "orbax-checkpoint")]),
        ("jax==0.2.12 jaxlib==0.4.25", [("jax", "jaxlib")]),
        ("torch==2.2.1 numpy==2.0.0", [("torch", "numpy")]),
        ("torch==2.9.0 torch-xla==2.8.1", [("torch-xla", "torch")]),
        (
            "torch==2.8.0 torchvision==0.24.0 torchaudio==2.9.0",
            [("torch", "torchvision"), ("torch", "torchaudio")],
        ),
        ("torch-xla==2.8.1 tensorflow==2.20.0", [("torch-xla", "tensorflow")]),
        ("torch-xla==2.8.1 tensorflow-tpu==2.20.0", [("torch-xla", "tensorflow-tpu")]),
        ("torch-xla==2.8.0 tensorflow-cpu==2.20.0", [("torch-xla", "tensorflow-cpu")]),
        ("torch-xla==2.2.0 tensorflow-cpu==2.15.0", []),
        ("torch-xla==2.8.1 libtpu==0.0.23", [("torch-xla", "libtpu")]),
        ("torch-tpu==0.2.0 libtpu==0.0.53.3", [("torch-tpu", "libtpu")]),
        ("torch-tpu==0.2.0 libtpu==0.0.52", []),
    ],
)
def test_rules(pins, expected):
    assert broken(pins) == expected


def test_torch_xla_with_its_own_runtime_ignores_the_installed_one():
    assert broken("torch-xla==2.8.1 libtpu==0.0.23", own_runtime=True) == []


@pytest.mark.parametrize(("libtpu", "count"), [("0.0.20", 0), ("0.0.21.1", 0), ("0.0.23", 1)])
def test_the_pallas_pair_may_have_one_libtpu_or_two(libtpu, count):
    assert len(broken(f"jax==0.7.1 torch-xla==2.9.0 libtpu=={libtpu}", own_runtime=True)) == count


def test_the_table_agrees_with_the_releases_own_setup_files():
    assert str(rules.runtime("jax", Version("0.4.23"))) == "libtpu-nightly==0.1.dev20231213"
    assert str(rules.runtime("jax", Version("0.4.35"))) == "libtpu==0.0.2"
    assert str(rules.runtime("torch-xla", Version("2.9.0"))) == "libtpu==0.0.21"
    assert releases.find("jax", Version("0.4.23")).needs == {"jaxlib": ">=0.4.19"}
