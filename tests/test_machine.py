import os
import runpy
from pathlib import Path

import msgspec
import pytest
from fixtures.machines import MACHINES, record

from smoke import cli
from smoke.model import spec
from smoke.model.machine import Machine
from tpuenv._internal.engines.base import machine_variables
from tpuenv._internal.model import accelerators, machine
from tpuenv._internal.prefix import suite
from tpuenv.errors import OutsideError

TYPE = "TPU_ACCELERATOR_TYPE"
KAGGLE, COLAB = MACHINES["kaggle"][1], MACHINES["colab"][1]
SUITES_TABLE = [spec.accelerator_from(*item) for item in msgspec.to_builtins(accelerators.table()).items()]


@pytest.mark.parametrize(
    "name", ["v2-8", "v3-8", "v4-8", "v5litepod-1", "v5litepod-8", "v5p-8", "v6e-4", "tpu7x-8"]
)
def test_each_kind_of_host(tmp_path, name):
    assert machine.detect(record(tmp_path, name)).accelerator({}).accelerator_type == name


def test_nodes_are_the_chips_own(tmp_path):
    assert machine.detect(record(tmp_path, "v6e-1")).nodes == ("/dev/vfio/0", "/dev/vfio/vfio")


def test_a_slice_is_known_only_when_declared(tmp_path):
    tpu = machine.detect(record(tmp_path, "v4-32"))
    assert tpu.accelerator({}).accelerator_type == "v4-8"
    assert tpu.accelerator({"TPU_ACCELERATOR_TYPE": "v4-32"}).accelerator_type == "v4-32"
    assert tpu.accelerator({"TPU_ACCELERATOR_TYPE": "v6e-16"}).accelerator_type == "v4-8"


def test_googles_network_card_is_no_tpu(tmp_path):
    assert machine.detect(record(tmp_path, None)) is None


@pytest.mark.parametrize(
    ("host", "variables", "expected"),
    [
        ("v4-32", {}, None),
        ("v4-32", {TYPE: "v4-32"}, ("v4-32", 4)),
        ("v2-8", {TYPE: "v2-32"}, ("v2-32", 4)),
        ("v3-8", {"TPU_HOST_BOUNDS": "2,2,1"}, ("v3-32", 4)),
        ("tpu7x-8", {TYPE: "tpu7x-32"}, ("tpu7x-32", 4)),
        ("v5litepod-16", {TYPE: "v5e-16"}, ("v5litepod-16", 4)),
        ("v5litepod-16", {"TPU_WORKER_HOSTNAMES": "a,b,c,d"}, ("v5litepod-16", 4)),
        ("v6e-4", {TYPE: "v6e-8"}, ("v6e-8", 2)),
        ("v4-32", {TYPE: "v4-32", "TPU_HOST_BOUNDS": "1,1,1"}, ("v4-8", 1)),
        ("v4-32", {TYPE: "v4-32", "TPU_PROCESS_BOUNDS": "1,1,1"}, ("v4-8", 1)),
        ("v4-32", {TYPE: "v6e-16"}, None),
        ("v6e-1", {TYPE: "v6e-8"}, None),
        ("v4-32", {TYPE: "?", "TPU_HOST_BOUNDS": "0,x", "TPU_WORKER_HOSTNAMES": "a,b,c"}, None),
        (*MACHINES["v5e-16"], ("v5litepod-16", 4)),
        (*MACHINES["kaggle"], ("v5litepod-8", 1)),
        (*MACHINES["colab"], ("v5litepod-1", 1)),
    ],
)
def test_tpuenv_and_the_suite_find_the_same_slice(tmp_path, host, variables, expected):
    ours = machine.detect(record(tmp_path, host)).declared(variables)
    suites = cli.declared_accelerator(SUITES_TABLE, Machine(tmp_path), variables)
    assert (ours and (ours.accelerator_type, ours.hosts)) == expected
    assert (suites and (suites.name, suites.hosts)) == expected


def test_a_host_of_a_declared_slice_is_no_smaller_one(tmp_path):
    tpu, small = machine.detect(record(tmp_path, "v4-32")), accelerators.find("v4-8")
    assert tpu.fits(small, {}) and not tpu.fits(small, {TYPE: "v4-32"})


def test_the_control_node_alone_is_no_chip(tmp_path):
    (record(tmp_path, "v6e-1") / "dev/vfio/0").unlink()
    with pytest.raises(OutsideError, match="no device node") as caught:
        machine.detect(tmp_path).require_nodes("--cpu")
    assert "v2-alpha-tpuv6e" in caught.value.hint


def test_holding_the_control_node_is_not_holding_the_tpu(tmp_path):
    for pid, node in {41: "/dev/vfio/vfio", 42: "/dev/vfio/0"}.items():
        (tmp_path / f"proc/{pid}/fd").mkdir(parents=True)
        (tmp_path / f"proc/{pid}/fd/7").symlink_to(node)
    assert list(machine.detect(record(tmp_path, "v6e-1")).holders(tmp_path)) == [42]


@pytest.mark.parametrize(
    ("host", "said"),
    [("tpu8i", "4 tpu8i chips"), ("tpu8t", "4 tpu8t chips"), ("unheard-of", "4 unknown (0x0099) chips")],
)
def test_a_chip_with_no_type_in_the_table_is_still_a_tpu(tmp_path, host, said):
    tpu = machine.detect(record(tmp_path, host))
    assert (str(tpu), tpu.accelerator({}), len(tpu.nodes)) == (said, None, 5)
    assert Machine(tmp_path).has_tpu()


@pytest.mark.parametrize(
    ("pci_class", "is_tpu"), [("0x120000", True), ("0xff0000", True), ("0x020000", False)]
)
def test_an_unknown_device_of_googles_goes_by_its_class(tmp_path, pci_class, is_tpu):
    for device in record(tmp_path, "unheard-of").glob("sys/bus/pci/devices/*"):
        (device / "class").write_text(pci_class)
    assert (bool(machine.detect(tmp_path)), Machine(tmp_path).has_tpu()) == (is_tpu, is_tpu)


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        (COLAB, "colab"),
        (KAGGLE | {"COLAB_RELEASE_TAG": "inherited"}, "kaggle"),
        ({"KAGGLE_API_TOKEN": "x", "KAGGLE_CONFIG_DIR": "x", "COLAB_NOTES": "x"}, None),
    ],
)
def test_a_notebook_service_is_known_by_its_own_variables(variables, name):
    assert machine.platform(variables) == name


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (KAGGLE, {"TPU_PROCESS_ADDRESSES": None, "CLOUD_TPU_TASK_ID": None, "TPU_WORKER_ID": "0"}),
        ({"KAGGLE_KERNEL_RUN_TYPE": "Batch", "CLOUD_TPU_TASK_ID": "0"}, {"TPU_WORKER_ID": "0"}),
        (KAGGLE | {"TPU_PROCESS_ADDRESSES": "a:1,a:2", "CLOUD_TPU_TASK_ID": "1"}, {"CLOUD_TPU_TASK_ID": "1"}),
        ({"CLOUD_TPU_TASK_ID": "0"}, {"CLOUD_TPU_TASK_ID": "0"}),
        (COLAB, {"TPU_CHIPS_PER_HOST_BOUNDS": "1,1,1"}),
        (MACHINES["v5e-16"][1], {"TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1"}),
    ],
)
def test_what_breaks_spawn_reaches_no_container_and_no_prefix(monkeypatch, variables, expected):
    startup = runpy.run_path(str(Path(suite.__file__).with_name("inside") / "startup.py"))
    monkeypatch.setattr(os, "environ", dict(variables))
    passed_on = [machine_variables(variables), suite.environment(Path("/prefix"), {})]
    startup["run"]({}, [])
    for found in (*passed_on, os.environ):
        assert {name: found.get(name) for name in expected} == expected
