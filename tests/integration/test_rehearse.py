"""Rehearsals under each real engine, and in a prefix."""

import json
import shutil
from pathlib import Path

import pytest
from fixtures.world import skip_without_libtpu, tpuenv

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
FEATURES = Path(__file__).parent / "rehearsals/jax_features.py"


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


@pytest.mark.heavy
def test_jax_works_on_the_virtual_tpu(folder):
    skip_without_libtpu("tpu-vm-v4")
    shutil.copy(FEATURES, folder)
    names = [
        line[4:-3]
        for line in FEATURES.read_text().splitlines()
        if line.startswith("def ") and line.endswith("():")
    ]
    command = ["python", FEATURES.name, *names]
    found = tpuenv(
        "rehearse", "tpu-vm-v4", "--accelerator=v5e-8", "--patience=600", "--json", "--", *command
    ).json
    assert found["verdict"] == "fits" and all(f"passed {name}" in found["output"] for name in names)
