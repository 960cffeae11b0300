"""The real frameworks beside made-up chips, with each machine's variables and config files.

There is no libtpu and no network, so nothing here opens a chip or asks a server.
"""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from fixtures import machines
from fixtures.world import tpuenv

from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import ON_CPU
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

# Colab's stack has the torch_xla of the VMs' targets too.
TARGETS = {"v4-8": "colab", "v5e-16": "colab", "kaggle": "kaggle-latest", "colab": "colab"}
everywhere = pytest.mark.parametrize("host", TARGETS, indirect=True)


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefixes")
    yield folder
    shutil.rmtree(folder)


@dataclass
class Host:
    name: str
    prefix: Path
    inside: list
    shell: object

    def run(self, *command, env=None, status=0):
        variables = machines.MACHINES[self.name][1] | (env or {})
        return self.shell(*self.inside, *command, env=variables, status=status)

    def python(self, script, **options):
        return self.run(self.prefix / "bin/python", "-c", script, **options)


@pytest.fixture
def host(request, prefixes, folder, shell):
    name = request.param
    prefix = prefixes / TARGETS[name]
    if not prefix.exists():
        tpuenv("install", TARGETS[name], "--no-tpu", "--prefix", prefix)
    root = machines.record(folder / "root", machines.MACHINES[name][0])
    if name == "colab":
        (root / "etc/ipython/startup").mkdir(parents=True)
        (root / "etc/ipython/ipython_config.py").write_text(machines.COLAB_IPYTHON)
        (root / "etc/ipython/startup/colab.py").write_text("import os; os.abort()")
    bubblewrap = choice.sandbox(Project().os_path, Store())._command
    return Host(name, prefix, machines.as_root(root, bubblewrap), shell)


@everywhere
def test_both_frameworks_compute_on_the_cpu_beside_the_chips(host):
    """A container that is given no TPU has none of the host's variables, and still sees its /sys."""
    script = (
        "import jax, torch, torch_xla; from torch_xla._internal import tpu\n"
        "print(tpu.num_available_chips(), jax.numpy.ones(3).sum(), torch.ones(3, device='xla').sum().item())"
    )
    command = ["env", "-i", *map("=".join, ON_CPU.items()), host.prefix / "bin/python", "-c", script]
    chips = machines.HOSTS[machines.MACHINES[host.name][0]][2]
    assert host.run(*command) == f"{chips} 3.0 3.0\n"


@pytest.mark.parametrize(
    ("host", "tasks", "processes"),
    [("v4-8", range(4), 4), ("v5e-16", range(8, 12), 16), ("kaggle", range(8), 8), ("colab", [0], 1)],
    indirect=["host"],
)
def test_torch_xla_gives_each_spawned_worker_its_own_number_and_an_address(host, tasks, processes):
    script = """
import json, os
from unittest import mock
from torch_xla._internal import tpu
found, count = [], tpu.num_local_processes()
for rank in range(count):
    with mock.patch.dict(os.environ):
        tpu.configure_topology(rank, count)
        addresses = os.environ["TPU_PROCESS_ADDRESSES"].split(",")
        found.append([tpu.task_id(), tpu.process_bounds_size(), len(addresses)])
print(json.dumps(found))
"""
    assert json.loads(host.python(script)) == [[task, processes, processes] for task in tasks]


@pytest.mark.parametrize("host", ["kaggle", "colab"], indirect=True)
def test_a_cell_runs_whatever_the_machines_ipython_settings(host, folder):
    (folder / "ipython/profile_default").mkdir(parents=True)
    (folder / "ipython/profile_default/ipython_kernel_config.py").write_text(machines.COLAB_IPYTHON)
    script = f"""
from IPython import InteractiveShell
notebook = InteractiveShell.instance()
notebook.run_line_magic("run", "{host.prefix}/share/tpuenv/magic.py")
notebook.run_cell_magic("tpuenv", "", "import jax, torch_xla; print('sum', jax.numpy.ones(3).sum())")
"""
    env = {"IPYTHONDIR": str(folder / "ipython"), "JAX_PLATFORMS": "cpu"}
    assert "sum 3.0" in host.run(sys.executable, "-c", script, env=env)


@pytest.mark.parametrize(
    ("host", "accelerator"),
    [("v4-8", "v4-8"), ("v5e-16", "v5litepod-16"), ("kaggle", "v5litepod-8"), ("colab", "v5litepod-1")],
    indirect=["host"],
)
def test_the_suite_expects_this_machine_and_never_takes_the_cpu_for_it(host, accelerator):
    only = ["--only=multi-host:jax", "--only=import:torch-xla", "--only=topology:jax"]
    # Without its number, the one host of a slice goes on to its checks, and doesn't wait for a roll call.
    env = {"TPU_WORKER_ID": ""} if host.name == "v5e-16" else {}
    report = json.loads(host.run(host.prefix / "bin/tpuenv-smoke", "--json", *only, env=env, status=1))
    checks = {check["name"]: check for check in report["checks"]}
    first_on_tpu = checks["multi-host:jax" if host.name == "v5e-16" else "topology:jax"]
    assert (report["mode"], report["accelerator"]) == ("hardware", accelerator)
    assert checks["import:torch-xla"]["status"] == "passed" and "lacks the libtpu" in first_on_tpu["message"]


@pytest.mark.parametrize("host", ["v5e-16"], indirect=True)
@pytest.mark.parametrize(
    "script",
    [
        "from torch_xla._internal import tpu\n"
        "tpu._using_env_vars, tpu._get_metadata = lambda: False, lambda _: 'w0,w1'\n"
        "tpu.get_worker_ips()",
        "from jax._src.clusters import cloud_tpu_cluster as cluster\n"
        "cluster.get_metadata = lambda _: ('w0,w1', 200)\n"
        "cluster.GceTpuCluster._get_worker_list_in_slice()",
    ],
    ids=["torch_xla", "jax"],
)
def test_doctor_explains_what_the_frameworks_make_of_bare_host_names(host, folder, script):
    (folder / "log").write_text(host.python(f"import sys; sys.stderr = sys.stdout\n{script}", status=1))
    assert "bare host names" in tpuenv("doctor", "log", "--json", status=1).json["findings"][0]["cause"]


@pytest.mark.parametrize("host", ["v5e-16"], indirect=True)
def test_doctor_explains_an_import_that_lacks_the_type(host, folder):
    script = (
        "import os, sys; sys.stderr = sys.stdout; del os.environ['TPU_ACCELERATOR_TYPE']; import torch_xla"
    )
    (folder / "log").write_text(host.python(script, status=1))
    assert "is not set" in tpuenv("doctor", "log", "--json", status=1).json["findings"][0]["cause"]


@pytest.mark.parametrize("host", ["colab"], indirect=True)
def test_one_command_chooses_installs_certifies_and_reports(host, folder):
    host.run(sys.executable, "-m", "tpuenv", "certify", "--no-tpu", "--offline", "--report", "report.json")
    report = json.loads(text := (folder / "report.json").read_text())
    assert (report["outcome"], report["certificate"]["subject"][0]["name"]) == ("passed", "colab-no-tpu")
    assert report["machine"]["tpu"]["accelerator"] == "v5litepod-1" and "own-secret" not in text
