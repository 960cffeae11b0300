import os
import shutil
import venv

import pytest
from fixtures import packages
from fixtures.machines import record
from fixtures.world import tpuenv

from tpuenv._internal.doctor import live
from tpuenv._internal.doctor.diagnosis import diagnose
from tpuenv._internal.doctor.report import Report


class Machine:
    def __init__(self, folder):
        venv.create(folder / "venv")
        self.folder, self.root = folder / "venv", record(folder / "root", "v4-8")
        (self.site,) = self.folder.glob("lib/*/site-packages")
        for name, version in {"jax": "0.6.2", "jaxlib": "0.6.2", "libtpu": "0.0.17"}.items():
            self.install(name, version)
        (self.site / "libtpu/libtpu.so").touch()

    def install(self, name, version, source="", requires="six"):
        for path, text in {
            f"{name}/__init__.py": source,
            f"{name}-0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: {requires}\n",
        }.items():
            (self.site / path).parent.mkdir(exist_ok=True)
            (self.site / path).write_text(text)

    def findings(self, seconds=60, **environ):
        return diagnose(live.examine(live.describe(str(self.folder)), seconds, self.root, environ))


@pytest.fixture
def vm(tmp_path):
    return Machine(tmp_path)


def test_a_healthy_machine_has_no_finding_and_is_left_as_it_was(vm, tmp_path):
    vm.install("jax", "0.6.2", "import os; assert os.environ['JAX_PLATFORMS'] == 'cpu'; open('litter', 'w')")
    before = set(tmp_path.rglob("*"))
    assert vm.findings() == [] and set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("source", "kind", "said"),
    [
        (
            "raise AttributeError(\"module 'jax' has no attribute 'tree_map'\")",
            "api-mismatch",
            "this is jax 0.6.2",
        ),
        ("import os; os.abort()", "version-skew", "native crash"),
        ("import time; time.sleep(60)", "runtime-config", "Importing flax doesn't return"),
    ],
)
def test_an_import_that_fails_crashes_or_hangs(vm, source, kind, said):
    vm.install("flax", "0.8.0", source)
    first, *_ = vm.findings(1 if "sleep" in source else 60)
    assert (first.kind, first.severity) == (kind, "error") and said in first.cause


def test_versions_come_from_metadata(vm):
    vm.install("jaxlib", "0.7.0", "raise SystemExit('never imported')")
    vm.install("flax", "0.12.0", requires="jax>=0.7.1")
    found = tpuenv("doctor", "--python", vm.folder / "bin/python", "--json", status=1).json["findings"]
    assert found[0]["packages"] == ["jax", "jaxlib"] and found[1]["packages"] == ["flax", "jax"]
    assert "flax==0.10.7" in found[1]["fix"] and "jax[tpu]==0.6.2" in found[1]["fix"]


def test_the_holder_of_the_tpu_is_named_and_a_free_lock_file_is_harmless(vm):
    (vm.root / "tmp").mkdir()
    (vm.root / "tmp/libtpu_lockfile").touch()
    assert [found.severity for found in vm.findings()] == ["note"]
    (vm.root / "proc/41/fd").mkdir(parents=True)
    (vm.root / "proc/41/fd/7").symlink_to("/dev/accel0")
    (vm.root / "proc/41/cmdline").write_text("python\0old.py\0")
    (found,) = vm.findings()
    assert found.evidence == ("Process 41 has the TPU open: python old.py",) and "kill 41" in found.fix


def test_nodes_and_a_lock_file_that_this_user_cant_open(vm, monkeypatch):
    (vm.root / "tmp").mkdir()
    (vm.root / "tmp/libtpu_lockfile").touch()
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).startswith(str(vm.root)))
    assert [(x.kind, x.severity) for x in vm.findings()] == [
        ("no-tpu-access", "error"),
        ("tpu-in-use", "error"),
    ]


def test_chips_with_no_nodes_and_a_runtime_with_no_library(vm):
    for path in (*vm.root.glob("dev/*"), vm.site / "libtpu/libtpu.so"):
        path.unlink()
    assert [found.kind for found in vm.findings()][:2] == ["missing-libtpu", "no-tpu-access"]
    (vm.site / "libtpu-0.dist-info/METADATA").unlink()
    assert "No libtpu is installed" in " ".join(found.cause for found in vm.findings())


def test_a_vm_with_only_the_control_node_has_the_wrong_runtime_version(vm):
    shutil.rmtree(vm.root)
    (record(vm.root, "v6e-1") / "dev/vfio/0").unlink()
    first, *_ = vm.findings()
    assert first.kind == "wrong-vm-runtime" and first.fix.endswith("v6e-1 --version=v2-alpha-tpuv6e")


def test_a_chip_with_no_type_is_named(vm):
    shutil.rmtree(vm.root)
    record(vm.root, "tpu8i")
    assert [found.evidence for found in vm.findings()] == [("The PCI bus has 4 tpu8i chips.",)]


def test_torch_xla_needs_the_type_where_it_may_not_ask_for_it(vm):
    def causes(**environ):
        return " ".join(found.cause for found in vm.findings(TPU_SKIP_MDS_QUERY="1", **environ))

    vm.install("torch_xla", "2.8.1")
    assert "gives the type" in causes() and "gives the type" not in causes(TPU_ACCELERATOR_TYPE="v4-8")


@pytest.mark.parametrize(
    ("source", "error", "said"),
    [
        (
            "names = [worker.split(':')[2] for worker in workers]",
            "IndexError: out of range",
            "bare host names",
        ),
        ("match = re.match(r'^v', env[xenv.ACCELERATOR_TYPE])", "TypeError: expected string", "is not set"),
    ],
)
def test_a_traceback_from_reading_the_machines_description(source, error, said):
    report = Report()
    report.read(f'  File "/x/site-packages/torch_xla/_internal/tpu.py", line 1, in f\n    {source}\n{error}')
    first, *_ = diagnose(report)
    assert said in first.cause and "TPU_ACCELERATOR_TYPE=" in first.fix


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("TPU_LIBRARY_PATH", "/absent.so", "missing-libtpu"),
        ("TPU_LIBRARY_PATH", "/", "runtime-config"),
        ("JAX_PLATFORMS", "cpu", "runtime-config"),
        ("XRT_TPU_CONFIG", "x", "legacy-tpu-node"),
        ("TPU_WORKER_HOSTNAMES", "WARNING: none", "runtime-config"),
    ],
)
def test_variables(vm, name, value, kind):
    (found,) = vm.findings(**{name: value})
    assert (found.kind, found.evidence) == (kind, (f"{name}={value}",))


@pytest.mark.parametrize(("python", "said"), [("/absent/python", "no interpreter"), ("false", "doesn't run")])
def test_something_that_is_no_python(python, said):
    assert said in tpuenv("doctor", "--python", python, status=2).err


@pytest.mark.parametrize(
    ("source", "outcome"),
    [("", "worked"), ("raise ImportError('something else')", "failed"), (None, "failed")],
)
def test_a_fix_is_tried_beside_the_environment(vm, mirror, source, outcome):
    for name in ("scipy", "jax", "jaxlib"):
        shutil.rmtree(vm.site / f"{name}-0.dist-info", ignore_errors=True)
    for name, version in {"jax": "0.4.23", "jaxlib": "0.4.23", "numpy": "1.26.4", "scipy": "1.13.1"}.items():
        vm.install(name, version, "import scipy" if name == "jax" else "", requires="scipy")
        (vm.site / f"{name}-0.dist-info").rename(vm.site / f"{name}-{version}.dist-info")
    (vm.site / "scipy/__init__.py").write_text(
        "raise AttributeError(\"module 'scipy.linalg' has no attribute 'tril'\")"
    )
    shutil.rmtree(mirror.root / "simple/scipy")
    if source is not None:
        packages.publish(mirror.root, packages.wheel("scipy", "1.12.0", files={"scipy/__init__.py": source}))
    before = {path: path.read_bytes() for path in vm.site.rglob("*") if path.is_file()}
    trial = tpuenv("doctor", "--python", vm.folder, "--try", "--json", status=1).json["trial"]
    assert (trial["outcome"], trial["installs"]) == (outcome, [] if source is None else ["scipy==1.12.0"])
    assert {path: path.read_bytes() for path in vm.site.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("policy", [{}, {"libtpu": 403}, {"files/libtpu": 403}])
def test_a_fix_that_moves_libtpu_is_tried_where_the_index_refuses_it(vm, mirror, policy):
    vm.install("libtpu", "0.0.23")
    for name, version in {"jax": "0.6.2", "jaxlib": "0.6.2", "libtpu": "0.0.23"}.items():
        (vm.site / f"{name}-0.dist-info").rename(vm.site / f"{name}-{version}.dist-info")
    (vm.site / "jax-0.6.2.dist-info/METADATA").write_text(
        "Metadata-Version: 2.1\nName: jax\nVersion: 0.6.2\nProvides-Extra: tpu\n"
        "Requires-Dist: libtpu==0.0.17.*; extra == 'tpu'\n"
    )
    mirror.policy = policy
    trial = tpuenv("doctor", "--python", vm.folder, "--try", "--json", status=(0, 1)).json["trial"]
    assert trial["outcome"] == "worked" and any("libtpu==0.0.17" in pin for pin in trial["installs"])
    assert ("refuses libtpu" in trial["detail"]) == bool(policy)


def test_a_log_alone_has_nowhere_to_try_a_fix(folder):
    (folder / "log").write_text("jax==0.4.23")
    assert "--python" in tpuenv("doctor", "log", "--try", status=2).err


def test_nnx_is_imported_too(vm):
    vm.install("flax", "0.10.7")
    (vm.site / "flax/nnx").mkdir()
    (vm.site / "flax/nnx/__init__.py").write_text("from jax import _private")
    assert "jax._private" in vm.findings()[0].cause


def test_a_launch_barrier_that_jax_left_in_the_environment(vm):
    def fixes(*values):
        flags = " ".join(f"--xla_tpu_use_enhanced_launch_barrier={value}" for value in values)
        return " ".join(found.fix for found in vm.findings(LIBTPU_INIT_ARGS=flags))

    assert fixes("true") == ""
    vm.install("torch_xla", "2.8.1")
    assert "barrier=false" in fixes("true") and "barrier" not in fixes("true", "false")
