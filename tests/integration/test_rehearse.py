"""Rehearsals under each real engine, and in a prefix."""

import json
import re
import shutil
from pathlib import Path

import pytest
from fixtures.world import locked, tpuenv

from tpuenv._internal.engines import choice

pytestmark = pytest.mark.integration

LOOK = """
import glob, json, os, pathlib, socket, subprocess, sys
pathlib.Path("checkpoint").write_text("placeholders")
pathlib.Path(sys.argv[1], "saved").write_text("placeholders")
os.remove("look.py")
child = [sys.executable, "-c", "import sys; sys.exit('_tpuenv.virtual.hooks' not in sys.modules)"]
print(json.dumps({
    "read_back": pathlib.Path("checkpoint").read_text(),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "chips": [open(path).read().strip() for path in glob.glob("/sys/bus/pci/devices/*/device")],
    "nodes": len(glob.glob("/dev/vfio/[0-9]*")),
    "type": os.environ["TPU_ACCELERATOR_TYPE"],
    "child": subprocess.call(child),
}))
"""
PROGRAMS = Path(__file__).parent / "rehearsals"


@pytest.mark.parametrize("where", [*choice.NAMES, "prefix"])
def test_a_program_sees_one_hosts_chips_and_no_network_and_changes_nothing(
    small, tmp_path, monkeypatch, where
):
    project, data = tmp_path / "my project, 1", tmp_path / "data"
    shutil.copytree(small, project)
    data.mkdir()
    monkeypatch.chdir(project)
    Path("look.py").write_text(LOOK)
    Path("checkpoint").write_text("real")
    environment = ["small", f"--engine={where}"]
    if where == "prefix":
        environment = [f"--prefix={tmp_path}/env"]
        tpuenv("install", "small", *environment)
    flags = ["--accelerator=v5e-16", "--mount", data, "--json"]
    found = tpuenv("rehearse", *environment, *flags, "--", "python", "look.py", data, status=1).json
    assert found["verdict"] == "no-tpu-work", found["output"]
    assert json.loads(found["output"]) == {
        "read_back": "placeholders",
        "interfaces": ["lo"],
        "chips": ["0x0063"] * 4,
        "nodes": 4,
        "type": "v5litepod-16",
        "child": 0,
    }
    assert Path("checkpoint").read_text() == "real" and Path("look.py").exists() and not any(data.iterdir())


def rehearsed(folder, target, program, *arguments, flags=(), status=0):
    shutil.copy(PROGRAMS / program, folder)
    options = ["--compiler=open", "--engine=sandbox", "--patience=600", "--json", *flags]
    return tpuenv("rehearse", target, *options, "--", "python", program, *arguments, status=status).json


def kinds(found):
    return [finding["kind"] for finding in found["findings"]]


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


@pytest.mark.parametrize("target", ["tpu-vm-v4", heavy("colab"), heavy("jax-only")])
def test_jax_works_on_the_virtual_tpu(folder, target):
    names = re.findall(r"^def (\w+)\(\):", (PROGRAMS / "jax_features.py").read_text(), re.MULTILINE)
    found = rehearsed(folder, target, "jax_features.py", *names, flags=["--accelerator=v5e-8"])
    assert len(names) > 10 and all(f"passed {name}" in found["output"] for name in names)


@pytest.mark.parametrize(
    ("target", "feature", "accelerator"),
    [
        ("tpu-vm-v4", "spmd", "v4-32"),
        heavy("tpu-vm-v4", "one_device", "v4-8"),
        heavy("tpu-vm-v4", "spawn", "v5e-16"),
        heavy("colab", "spawn", "v3-8"),
        heavy("colab", "spmd", "v6e-8"),
        heavy("colab", "many_arguments", "v5e-1"),
    ],
)
def test_torch_xla_works_on_the_virtual_tpu(folder, target, feature, accelerator):
    found = rehearsed(folder, target, "torch_features.py", feature, flags=[f"--accelerator={accelerator}"])
    assert f"passed {feature}" in found["output"]


def test_a_model_overflows_one_chip_and_fits_a_slice(folder):
    found = rehearsed(folder, "tpu-vm-v4", "nnx_orbax.py", "32768", flags=["--accelerator=v5e-1"], status=1)
    assert found["verdict"] == "out-of-memory" and "RESOURCE_EXHAUSTED" in found["output"]
    # Two weights and Adam's two moments of each take 4 GiB apiece.
    first = found["arrays"][0]
    assert (first["shape"], first["count"], first["bytes"]) == ("float32[32768,32768]", 6, 24 * 2**30)
    assert first["line"].startswith("nnx_orbax.py:")
    found = rehearsed(folder, "tpu-vm-v4", "nnx_orbax.py", "4096", flags=["--accelerator=v5e-16"])
    assert "restored step 3" in found["output"] and not (folder / "checkpoint").exists()


def test_a_whole_training_loop_under_one_jit_is_not_computed_to_its_end(folder):
    found = rehearsed(folder, "tpu-vm-v4", "endless_loop.py")
    assert found["verdict"] == "fits" and "done" in found["output"]
    assert "still calling back" in json.dumps(found["findings"])


def test_a_program_that_is_only_compiled_must_fit_too(folder):
    program = (
        "import jax; jax.numpy.ones(1); "
        "jax.jit(lambda x: x @ x).lower(jax.ShapeDtypeStruct((65536, 65536), 'float32')).compile()"
    )
    options = ["--compiler=open", "--engine=sandbox", "--json"]
    found = tpuenv("rehearse", "tpu-vm-v4", *options, "--", "python", "-c", program, status=1).json
    assert found["verdict"] == "out-of-memory" and found["peak_low_bytes"] >= 32 * 2**30


@pytest.mark.parametrize(
    ("arguments", "verdict"), [(["2048"], "compile-failed"), heavy(["2048", "64"], "fits")]
)
def test_a_kernels_blocks_are_held_against_its_vmem(folder, arguments, verdict):
    flags, status = ["--accelerator=v5e-1"], int(verdict != "fits")
    assert (
        rehearsed(folder, "tpu-vm-v4", "kernel.py", *arguments, flags=flags, status=status)["verdict"]
        == verdict
    )


@pytest.mark.heavy
def test_a_trainer_keeps_compiling_unless_it_pads_and_needs_no_jax(folder):
    locked("torch", "torch_xla[tpu]==2.8.1", "transformers", "accelerate", python="3.12", as_of="2026-12-24")
    assert "recompilation" not in kinds(
        rehearsed(folder, "t", "trainer.py", "padded", flags=["--accelerator=v5e-1"])
    )
    (finding,) = rehearsed(folder, "t", "trainer.py", "ragged", flags=["--accelerator=v5e-1"])["findings"]
    assert finding["kind"] == "recompilation" and "[8,56]" in " ".join(finding["evidence"])


@pytest.mark.heavy
def test_keras_fits_a_model(folder):
    locked("jax[tpu]==0.12.1", "keras", python="3.13", as_of="2026-12-24")
    found = rehearsed(folder, "t", "keras_fit.py", flags=["--env=KERAS_BACKEND=jax"])
    assert (found["programs"][0]["name"], found["programs"][0]["runs"]) == ("jit_train_step", 4)
