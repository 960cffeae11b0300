"""Each failure that this project was founded on, built from real packages."""

import shutil
from pathlib import Path

import pytest
from fixtures.world import skip_without_libtpu, tpuenv

from tpuenv._internal.layers import extras

pytestmark = pytest.mark.integration
ABOUT_LIBTPU = ("f3-refused", "f3-crash")
HEAVY = pytest.mark.heavy

# The target; what `lock` refuses it for, where a rule can know; the check that fails; and its words.
CASES = [
    ("f1-scipy", "scipy<1.13", "import:optax", "failed", ["scipy", "tril"]),
    ("f2-hang", None, "import:matplotlib", "hung", ["importing matplotlib"]),
    ("f3-refused", "libtpu==0.0.1", "libtpu:jax", "failed", ["0.4.23", "0.0.1", "PJRT"]),
    pytest.param(
        "f3-crash",
        "libtpu==0.0.23",
        "compile:flax",
        "crashed",
        ["SIGSEGV", "0.0.21.1"],
        marks=HEAVY,
    ),
    pytest.param(
        "f4-torch",
        "torch==2.8.*",
        "binary:symbols",
        "failed",
        ["torch_xla 2.8.1", "torch 2.9.1"],
        marks=HEAVY,
    ),
    pytest.param(
        "f4-mesh", "set_global_mesh", "workload:gemma-fsdp", "failed", ["set_global_mesh"], marks=HEAVY
    ),
    pytest.param(
        "f4-tensorflow",
        "tensorflow-cpu",
        "import-order:",
        "crashed",
        ["tensorflow 2.20.0", "torch_xla 2.9.0"],
        marks=HEAVY,
    ),
    pytest.param(
        "f5-deadline",
        None,
        "workload:bert-flax",
        "hung",
        ["compiling the step", "after 1 s"],
        marks=HEAVY,
    ),
    ("numpy-abi", "numpy<2", "binary:numpy", "failed", ["jaxlib 0.4.25", "NumPy 1"]),
]


@pytest.fixture(autouse=True)
def _targets(folder):
    shutil.copytree(Path(__file__).parent / "founding/images", "images")


def broken_check(name, prefix):
    found = tpuenv("certify", name, "--engine", "sandbox", "--json", status=1).json
    assert found["level"] == "failed"
    named = [
        c
        for c in found["checks"]
        if c["name"].startswith(prefix) and c["status"] not in ("passed", "skipped")
    ]
    assert named, [(check["name"], check["status"], check["message"]) for check in found["checks"]]
    return named[0]


@pytest.mark.parametrize(("name", "refusal", "prefix", "status", "words"), CASES)
def test_certification_fails_and_names_the_cause(name, refusal, prefix, status, words):
    if refusal:
        assert refusal in tpuenv("lock", name, status=1).err
    tpuenv("lock", name, "--force")
    if name in ABOUT_LIBTPU:
        skip_without_libtpu(name)
    check = broken_check(name, prefix)
    assert check["status"] == status and all(word in check["message"] for word in words), check
    assert status != "hung" or "File " in check["evidence"]["stack"]


@HEAVY
def test_a_missing_libpython(monkeypatch):
    links = extras.first_libraries
    monkeypatch.setattr(
        extras, "first_libraries", lambda lock: [p for p in links(lock) if "libpython" not in p]
    )
    tpuenv("lock", "no-libpython")
    message = broken_check("no-libpython", "binary:libraries")["message"]
    assert "torch_xla 2.9.0" in message and "libpython3.13.so.1.0" in message


@HEAVY
@pytest.mark.parametrize("accelerator", ["v2-8", "v4-32", "v6e-16"])
def test_an_image_compiles_for_another_accelerator(accelerator):
    skip_without_libtpu("jax-only")
    found = tpuenv("certify", "jax-only", "--accelerator", accelerator, "--engine", "sandbox", "--json").json
    assert (found["level"], found["accelerator"]) == ("compiled", accelerator)
