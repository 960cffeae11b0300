"""The hosts of a slice as TPU VMs, each in a network namespace of its own beside made-up chips.

`certify` runs on a stand-in for jax and libtpu. The last tests have the real jax, on the CPU.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.network import Network
from fixtures.server import serve
from fixtures.world import locked, tpuenv

from tpuenv._internal.engines import choice
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import places

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

STAND_INS = Path(__file__).parents[1] / "smoke/stand_ins"
TPUENV = [sys.executable, "-m", "tpuenv"]
# Only the checks that compile set this variable.
JAX = """
import os, pathlib
here = pathlib.Path(__file__).parent
if "ALLOW_MULTIPLE_LIBTPU_LOAD" in os.environ:
    os.environ["TPU_LIBRARY_PATH"] = str(here.parent / "libtpu/libtpu.so")
    exec((here / "tiny_libtpu.py").read_text())
else:
    exec((here / "tiny_jax.py").read_text() + (here / "tiny_slice.py").read_text())
    devices = on_a_slice(devices)
"""
OWN_TEST = """
import os, pathlib, time
import jax

def test_on_the_slice():
    if "PAUSE" in os.environ:
        pathlib.Path(os.environ["PAUSE"]).touch()
        time.sleep(10)
    assert len(jax.devices()) > 4 and os.environ.get("MEGASCALE_NUM_SLICES", "1") == "1"
    assert "BROKEN" not in os.environ
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the target `t`, which is also built, and installed in `env`."""
    folder, index = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("index")
    files = {f"jax/{path.name}": path.read_text() for path in STAND_INS.glob("*.py")} | {
        "jax/__init__.py": JAX
    }
    # Any sound shared library will do, since the stand-in never loads it.
    library = (places.bundled() / "smoke/virtual/client/libvirtualtpu.so").read_bytes()
    needs = ["numpy", "jaxlib==0.7.2", "libtpu==0.0.23; extra == 'tpu'"]
    for built in (
        packages.wheel("jax", "0.7.2", needs, files),
        packages.wheel("jaxlib", "0.7.2"),
        packages.wheel("libtpu", "0.0.23", files={"libtpu/__init__.py": "", "libtpu/libtpu.so": library}),
    ):
        packages.publish(index, built)
    (folder / "test_mine.py").write_text(OWN_TEST)
    with serve(index) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TPUENV_HOME", str(folder / "home"))
        sources = "".join(f'{name} = "{server.url}/simple"\n' for name in ("jax", "jaxlib", "libtpu"))
        more = f'tests = ["test_mine.py"]\n[deadlines]\njoin = 30\nstep = 40\n[package-indexes]\n{sources}'
        locked("jax[tpu]", python="3.12", as_of="2026-06-01", more=more)
        tpuenv("install", "t", "--prefix", "env", "--no-kernel")
        tpuenv("build", "t", "--no-load")
        yield folder
    shutil.rmtree(folder)


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path, choice.sandbox(Project().os_path, Store())._command) as made:
        yield made


def certify(network, hosts, *what, **variables):
    command = [*TPUENV, "certify", *(what or ["--prefix=env"]), "--offline", "--json"]
    return [network.start(host, *command, **variables) for host in hosts]


def result(child, status):
    out, err = child.communicate(timeout=600)
    assert child.returncode == status, out + err
    return json.loads(out)


def no_verdict(network, host, child):
    """Gives the error's message and hint."""
    error = result(child, 3)["error"]
    assert not list(network.home(host).glob("certificates/*/*"))
    return f"{error['message']} {error['hint']}"


@pytest.mark.parametrize("what", [["--prefix=env"], ["t", "--engine=sandbox"]], ids=["prefix", "image"])
def test_a_whole_slice_is_certified(project, network, what):
    for child in certify(network, network.add_slice("v4-16", 2), *what):
        found = result(child, 0)
        assert (found["level"], found["accelerator"]) == ("hardware", "v4-16")


def test_an_image_that_fails_on_a_whole_slice_has_failed(project, network):
    for child in certify(network, network.add_slice("v4-16", 2), BROKEN="1"):
        assert result(child, 1)["level"] == "failed"


def test_those_who_came_name_the_missing_host(project, network):
    network.add_slice("v4-32", 4)
    for host, child in zip([0, 1, 3], certify(network, [0, 1, 3]), strict=True):
        assert "nothing came from worker 2" in no_verdict(network, host, child)


def test_workloads_and_own_tests_dont_wait_for_a_missing_host(project, network, tmp_path):
    network.add_slice("v4-16", 2)
    spec = json.loads((project / "env/share/tpuenv/image.json").read_text()) | {"checks": ["bert-flax"]}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    only = ["--only=workload:*", "--only=test:*", "--only=multi-host:*", "--deadline=3"]
    child = network.start(0, "env/bin/tpuenv-smoke", "--json", f"--spec={tmp_path}/spec.json", *only)
    statuses = {check["name"]: check["status"] for check in result(child, 3)["checks"]}
    assert statuses == {
        "multi-host:jax": "failed",
        "test:test_mine": "skipped",
        "workload:bert-flax": "skipped",
    }


def test_one_host_of_a_vm_writes_a_report_and_no_certificate(project, network, tmp_path):
    network.add_slice("v4-32", 4)
    (child,) = certify(network, [2], "--prefix=env", f"--report={tmp_path}/report.json")
    said = no_verdict(network, 2, child)
    assert "Not all 4 hosts of this v4-32" in said and "--worker=all" in said
    report = json.loads(text := (tmp_path / "report.json").read_text())
    assert (report["outcome"], report["machine"]["tpu"]["hosts"]) == (
        "error",
        4,
    ) and "own-project" not in text


def test_install_certifies_nothing_on_one_host(project, network, tmp_path):
    network.add_slice("v4-32", 4)
    flags = [f"--prefix={tmp_path}/env", "--no-kernel", "--certify", "--offline", "--json"]
    assert "v4-32" in no_verdict(network, 0, network.start(0, *TPUENV, "install", "t", *flags))


def test_a_host_that_cant_tell_its_slice_gives_no_verdict(project, network):
    network.add_slice("v4-32", 4)
    (child,) = certify(network, [0], TPU_SKIP_MDS_QUERY="1")
    assert "TPU_ACCELERATOR_TYPE" in no_verdict(network, 0, child)


def test_a_host_that_is_preempted_during_a_check_fails_nobody(project, network, tmp_path):
    first, _ = certify(network, network.add_slice("v4-16", 2), PAUSE=tmp_path / "started")
    while not (tmp_path / "started").exists():
        assert first.poll() is None
        time.sleep(0.1)
    network.unplug(1)
    assert "test:test_mine had to do without worker 1" in no_verdict(network, 0, first)


def test_each_of_two_slices_is_certified_by_itself(project, network):
    network.add_slice("v4-16", 2, slices=2, slice_number=0)
    for child in certify(network, network.add_slice("v4-16", 2, slices=2, slice_number=1)):
        found = result(child, 0)
        assert (found["level"], found["accelerator"]) == ("hardware", "v4-16")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("real") / "env"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TPUENV_HOME", str(prefix.parent / "home"))
        tpuenv("install", "jax-only", "--no-tpu", "--no-kernel", "--prefix", prefix)
    yield prefix
    shutil.rmtree(prefix)


def test_the_real_jax_takes_over_the_meetings_port(real, network):
    flags = ["--json", "--mode=simulated", "--accelerator=v4-16", "--only=multi-host:*"]
    command = [real / "bin/tpuenv-smoke", *flags, "--coordinator=10.0.0.1:8482"]
    children = [network.start(host, *command, f"--worker={host}") for host in network.add_slice("v4-16", 2)]
    assert [result(child, 0)["checks"][0]["evidence"]["sum"] for child in children] == [36, 36]


def test_the_real_jax_finds_one_slice_under_the_checks_variables(real, network):
    script = f"""
import json, os, sys
sys.path.append("{real}/share/tpuenv")
from jax._src.clusters.cloud_tpu_cluster import GceTpuCluster as cluster
from smoke.harness import environment
from smoke.model.machine import Machine, described
before = [cluster.get_process_count(), cluster.get_process_id()]
slices = described(Machine().metadata(os.environ), os.environ)["MEGASCALE_NUM_SLICES"]
os.environ.update(environment.hardware({{"MEGASCALE_NUM_SLICES": slices}}))
print(json.dumps([before, [cluster.get_process_count(), cluster.get_process_id()]]))
"""
    network.add_slice("v4-16", 2, slices=2, slice_number=1)
    child = network.start(1, real / "bin/python", "-c", script, JAX_PLATFORMS="cpu", no_proxy="*")
    assert result(child, 0) == [[4, 3], [2, 1]]
