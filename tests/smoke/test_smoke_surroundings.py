"""What the suite reads from the machine, the spec and package metadata, and how it treats a child."""

import os
import signal
import sys
from functools import partial
from importlib import metadata
from pathlib import Path

import pytest

from smoke.harness import environment, process
from smoke.judging import causes
from smoke.model import spec
from smoke.model.machine import Machine
from smoke.probes import modules

REFUSED = "PERMISSION_DENIED: open(/dev/accel0): Operation not permitted"


@pytest.mark.parametrize(
    ("vendor", "device", "node", "visible"),
    [
        ("0x1ae0", "0x005e", "dev/accel0", True),
        ("0x1ae0", "0x0063", "dev/vfio/0", True),
        ("0x1ae0", "0x0063", "dev/vfio/vfio", False),  # only the control node
        ("0x1ae0", "0x005e", "dev/null", False),  # an unprivileged container
        ("0x1ae0", "0x0042", "dev/vfio/0", False),  # Google's network card
        ("0x10de", "0x0063", "dev/vfio/0", False),  # another vendor's device
    ],
)
def test_tpu_detection(host, vendor, device, node, visible):
    host.pci(4, vendor, device)
    host.write(node)
    assert Machine(host.root).has_tpu() is visible


def test_holders(host):
    host.add_v4()
    host.open_in(41, "/dev/accel2")
    host.open_in(42, "/dev/null")
    assert Machine(host.root).holders(Machine(host.root).nodes()) == [41]


@pytest.mark.parametrize(
    ("text", "holders", "busy"),
    [
        ("ABORTED: The TPU is already in use by process with pid 176028.", [], True),
        ("libtpu.so already in used by another process.", [], True),
        ("FAILED_PRECONDITION: open(/dev/vfio/0): Device or resource busy", [], True),
        (REFUSED, [41], True),
        (REFUSED, [], False),
        ("The TPU is already in use by process with pid 7.", [], False),
        ("bind: Address already in use", [], False),
        ("Could not find SliceBuilder port 8471", [41], False),
    ],
)
def test_busy(text, holders, busy):
    assert bool(causes.busy(text, 7, holders)) is busy


def test_a_cause_is_named_only_when_it_is_the_cause():
    assert "--privileged" in causes.misconfigured(REFUSED, {})
    assert causes.misconfigured("out of memory", {"TPU_PROCESS_ADDRESSES": "local"}) is None
    assert causes.misconfigured("Expected 4 worker addresses, got 1.", {}) is None
    one_for_each_host = {"TPU_PROCESS_ADDRESSES": "a:8471,b:8471"}
    assert "unset it" in causes.misconfigured("Expected 8 worker addresses, got 2.", one_for_each_host)


def test_simulation_overrides_a_tpu_machines_variables(spec_data):
    base = {
        "PJRT_DEVICE": "TPU",
        "JAX_PLATFORMS": "tpu",
        "TPU_PROCESS_ADDRESSES": "local",
        "XLA_USE_BF16": "1",
        "XLA_FLAGS": "--xla_force_host_platform_device_count=2 --other",
    }
    env = environment.simulated(base, spec.parse(spec_data).accelerator, 4)
    assert (env["PJRT_DEVICE"], env["JAX_PLATFORMS"], env["TPU_SKIP_MDS_QUERY"]) == ("CPU", "cpu", "1")
    assert env["XLA_FLAGS"] == "--other --xla_force_host_platform_device_count=4"
    assert not {"TPU_PROCESS_ADDRESSES", "XLA_USE_BF16"} & set(env)


def test_hardware_keeps_the_topology_and_insists_on_the_tpu():
    env = environment.hardware({"TPU_WORKER_ID": "3", "JAX_PLATFORMS": "cpu", "XLA_USE_BF16": "1"})
    assert env == {"TPU_WORKER_ID": "3", "JAX_PLATFORMS": "tpu,cpu", "PJRT_DEVICE": "TPU"}


def test_each_of_several_slices_is_checked_by_itself():
    several = {"MEGASCALE_NUM_SLICES": "2", "MEGASCALE_SLICE_ID": "1", "TPU_WORKER_ID": "3"}
    one = {"MEGASCALE_NUM_SLICES": "1", "MEGASCALE_SLICE_ID": "0", "MEGASCALE_COORDINATOR_ADDRESS": ""}
    assert environment.hardware(several | {"MEGASCALE_PORT": "8081"}) == environment.hardware(several | one)
    assert environment.hardware(several).items() >= (one | {"TPU_WORKER_ID": "3"}).items()


def test_simulation_names_a_type_that_every_torch_xla_can_parse(spec_data):
    newest = spec.parse(spec_data, "tpu7x-8").accelerator
    assert environment.simulated({}, newest)["TPU_ACCELERATOR_TYPE"] == "v4-8"
    assert environment.compiling({}, newest, 8)["TPU_ACCELERATOR_TYPE"] == "tpu7x-8"


def test_user_without_a_name_or_home(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "getuid", lambda: 987654)
    assert environment.for_any_user({}, tmp_path) == {"HOME": str(tmp_path), "USER": "uid987654"}


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"named": "jax"},
        {"named": [1]},
        {"packages": None},
        {"deadlines": {"step": -1}},
        {"runtimes": {"jax": "libtpu"}},
        {"accelerators": {"v4-8": {"hosts": 0}}},
    ],
)
def test_bad_spec(spec_data, change):
    with pytest.raises(ValueError):
        spec.parse({**spec_data, **change})


def test_partial_deadlines(spec_data):
    assert spec.parse({**spec_data, "deadlines": {"step": 5}}).deadlines == {
        "import": 180,
        "step": 5,
        "compile": 300,
        "join": 120,
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("six.py __pycache__/six.cpython-311.pyc six-1.dist-info/RECORD", ["six"]),
        ("orbax/checkpoint/__init__.py orbax/checkpoint/utils.py", ["orbax.checkpoint"]),
        ("google/cloud/storage/__init__.py", ["google.cloud.storage"]),
        ("_XLAC.cpython-310-x86_64-linux-gnu.so torch_xla/__init__.py ../../bin/run.py", ["torch_xla"]),
        ("ujson.cpython-311-x86_64-linux-gnu.so ujson.libs/libz.so", ["ujson"]),
        ("a/__init__.py tests/__init__.py docs/conf.py setup.py", ["a"]),
        ("nvidia/cublas/lib/libcublas.so a-stubs/__init__.pyi", []),
    ],
)
def test_public_modules(files, expected):
    assert modules.from_files(files.split()) == expected


def test_namesake_module_stands_for_its_distribution(tmp_path):
    (tmp_path / "METADATA").write_text("Name: torch-xla\n")
    (tmp_path / "RECORD").write_text("torch_xla/__init__.py,,\ntorchax/__init__.py,,\n")
    assert modules.public_modules(metadata.PathDistribution(tmp_path)) == ["torch_xla"]


def test_modules_without_a_record(tmp_path):
    (tmp_path / "METADATA").write_text("Name: PyYAML\n")
    (tmp_path / "top_level.txt").write_text("yaml\n_yaml\n")
    assert modules.public_modules(metadata.PathDistribution(tmp_path)) == ["yaml"]


def run_child(command, folder, deadline):
    return process.watch(partial(process.Fresh, command, os.environ, folder), deadline, process.RunState())


def test_output_is_bounded_and_keeps_its_end(tmp_path):
    ended = run_child([sys.executable, "-c", "print('x' * 10**7, 'end')"], tmp_path, 30)
    assert (len(ended.output), ended.output[-4:]) == (process.OUTPUT_LIMIT, "end\n")


def test_child_that_ignores_signals_is_killed_with_its_descendants(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_INTERRUPT_SECONDS", 0.2)
    script = "trap '' INT USR1; sleep 60 & echo $!; wait"
    ended = run_child(["sh", "-c", script], tmp_path, 0.3)
    assert (ended.overran, ended.status) == (True, -signal.SIGKILL)
    # A zombie awaiting its reaper has an empty command line.
    cmdline = Path("/proc", ended.output.strip(), "cmdline")
    assert not cmdline.exists() or cmdline.read_bytes() == b""
