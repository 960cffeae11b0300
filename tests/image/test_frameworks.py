"""The start-up code of images and prefixes, on stand-ins that choose a library as the frameworks do."""

import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from smoke.virtual.stage import LIBRARY
from tpuenv._internal.layers import extras
from tpuenv._internal.model.project import Project
from tpuenv._internal.utils import places

ON, OFF = (f"--xla_tpu_use_enhanced_launch_barrier={value}" for value in ("true", "false"))
STAND_INS = {
    "jax/__init__.py": f"""
import os
from ._src import xla_bridge
__version__ = os.environ.get("JAX_VERSION", "0.12.1")
os.environ.setdefault("TPU_ML_PLATFORM", "JAX")
if "enhanced_launch_barrier" not in os.environ.get("LIBTPU_INIT_ARGS", ""):
    os.environ["LIBTPU_INIT_ARGS"] = os.environ.get("LIBTPU_INIT_ARGS", "") + " {ON}"
def start():
    return xla_bridge.backends()
""",
    "jax/_src/xla_bridge.py": """
import ctypes, os, types
_backends, _backend_factories = {}, {"tpu": types.SimpleNamespace(fail_quietly=True)}
def get_tpu_library_path():
    return os.environ.get("TPU_LIBRARY_PATH") or os.path.abspath("libtpu/libtpu.so")
def backends():
    try:
        ctypes.CDLL(get_tpu_library_path())
    except RuntimeError:
        if _backend_factories["tpu"].fail_quietly:
            return "cpu"
        raise
    return "tpu"
""",
    "torch_xla/__init__.py": """
import ctypes, os, types
from ._internal import tpu
os.environ["PTXLA_TPU_LIBRARY_PATH"] = os.path.abspath("torch_xla/lib/libtpu.so")
def start_natively():
    if os.environ["PJRT_DEVICE"] == "TPU":
        ctypes.CDLL(tpu.TpuPlugin().library_path())
_XLAC = types.SimpleNamespace(_xla_get_default_device=start_natively)
def start():
    _XLAC._xla_get_default_device()
""",
    "torch_xla/_internal/tpu.py": """
import os
class TpuPlugin:
    def library_path(self):
        return os.environ.get("TPU_LIBRARY_PATH") or os.environ["PTXLA_TPU_LIBRARY_PATH"]
""",
}
PROGRAM = """
import os, site, subprocess, sys
site.addsitedir(".")
def child(code):
    subprocess.run([*sys.orig_argv[:-1], code], check=True)
def loaded():
    print(*sorted({line.split("/")[-2] for line in open("/proc/self/maps") if "/libtpu.so" in line}))
def flags():
    print(os.environ.get("LIBTPU_INIT_ARGS", "unset"))
try:
    exec(sys.argv[1])
except (RuntimeError, OSError) as error:
    print(error)
    loaded()
"""


@pytest.fixture
def run(tmp_path):
    """Runs code after a shipped target's start-up files, and gives the lines that it printed."""
    for path, text in STAND_INS.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    for folder in ("libtpu", "torch_xla/lib"):
        (tmp_path / folder).mkdir()
        shutil.copy(LIBRARY, tmp_path / folder / "libtpu.so")

    def running(code, target="colab", own_flags="", **variables):
        shipped = Project(places.bundled())
        lock = replace(shipped.lock(shipped.target(target)), env={"LIBTPU_INIT_ARGS": own_flags})
        for entry in extras.entries(lock):
            if "/tpuenv_frameworks." in entry.path:
                (tmp_path / os.path.basename(entry.path)).write_bytes(entry.read())
        env = {"PJRT_DEVICE": "TPU", "PJRT_DYNAMIC_PLUGINS": "1", **variables}
        command = [sys.executable, "-S", "-c", PROGRAM, code]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).splitlines()

    return running


IMPORTS = pytest.mark.parametrize("imports", ["import jax, torch_xla", "import torch_xla, jax"])


@IMPORTS
def test_importing_one_framework_leaves_the_other_its_own_libtpu(run, imports):
    assert run(f"{imports}; print(jax.start()); loaded()") == ["tpu", "libtpu"]
    assert run(f"{imports}; torch_xla.start(); loaded()") == ["lib"]


@IMPORTS
def test_jax_after_torch_xla_is_an_error_and_never_the_cpu(run, imports):
    error, loaded = run(f"{imports}; torch_xla.start(); print(jax.start())")
    assert "jax 0.12.1 can't use" in error and "`torch_xla[pallas]`" in error
    assert loaded == "lib"


def test_a_jax_that_can_lower_the_kernels_shares_torch_xlas_libtpu(run):
    code = "import torch_xla; torch_xla.start(); import jax; print(jax.start()); torch_xla.start(); loaded()"
    assert run(code, JAX_VERSION="0.7.2") == ["tpu", "lib"]
    assert "can't use" in run(code, "kaggle-latest", JAX_VERSION="0.7.2")[0]


@pytest.mark.parametrize("start", ["start", "start_natively"])
@pytest.mark.parametrize("before", ["import torch_xla", "pass"])
def test_torch_xla_after_jax_is_an_error(run, before, start):
    error, loaded = run(f"{before}; import jax; jax.start(); import torch_xla; torch_xla.{start}()")
    assert error.startswith("jax has opened the TPU") and loaded == "libtpu"


def test_a_torch_xla_with_no_plugin_is_kept_from_its_library_too(run):
    load = "import ctypes; ctypes.CDLL(os.environ['PTXLA_TPU_LIBRARY_PATH'])"
    code = f"import jax, torch_xla; jax.start(); {load}"
    error, loaded = run(code, "kaggle-2024-03", PJRT_DYNAMIC_PLUGINS="")
    assert "jax has the TPU" in error and loaded == "libtpu"


def test_torch_xla_on_the_cpu_may_follow_jax(run):
    code = "import jax, torch_xla; jax.start(); torch_xla.start(); loaded()"
    assert run(code, PJRT_DEVICE="CPU") == ["libtpu"]


def test_one_library_that_the_user_names_serves_both(run, tmp_path):
    code = "import jax, torch_xla; jax.start(); torch_xla.start(); loaded()"
    assert run(code, TPU_LIBRARY_PATH=str(tmp_path / "libtpu/libtpu.so")) == ["libtpu"]


def test_a_child_chooses_for_itself(run):
    both = "import jax, torch_xla; torch_xla.start(); loaded(); jax.start()"
    first, error, last = run(f"import jax, torch_xla; jax.start(); child({both!r})")
    assert first == last == "lib" and "can't use" in error


def test_a_rehearsal_ends_as_a_real_run_would(run):
    variables = {"TPUENV_VIRTUAL_TPU": "stage", "TPU_LIBRARY_PATH": str(LIBRARY)}
    code = "import jax, torch_xla; torch_xla.start(); print(jax.start())"
    assert "can't use" in run(code, **variables)[0]
    assert run(code, JAX_VERSION="0.7.2", **variables) == ["tpu"]


NOTEBOOK = {"TPU_ML_PLATFORM": "JAX"}


@pytest.mark.parametrize(
    ("given", "own_flags", "variables", "expected"),
    [
        (None, "", {}, OFF),
        ("--a=1", "", {}, f"--a=1 {OFF}"),
        (None, "--own", {}, f"--own {OFF}"),
        (f"--a=1 {ON}", "", {}, f"--a=1 {ON}"),
        (ON, "", NOTEBOOK, ON),
        (f"--a=1 {ON} --b", "", NOTEBOOK, f"--a=1 --b {OFF}"),
        (f" {ON}", "--own", NOTEBOOK, f"--own {OFF}"),
        (f" {ON}", f"--own {ON}", NOTEBOOK, f"--own {ON}"),
    ],
)
def test_the_barrier_is_off_unless_the_user_turns_it_on(run, given, own_flags, variables, expected):
    variables = variables if given is None else {**variables, "LIBTPU_INIT_ARGS": given}
    code = "import jax, torch_xla; flags(); child('import jax; flags()')"
    assert run(code, own_flags=own_flags, **variables) == [expected, expected]


def test_a_program_that_overwrites_the_flags_still_has_the_barrier_off(run):
    assert run("os.environ['LIBTPU_INIT_ARGS'] = '--a'; import jax; flags()") == [f"--a {OFF}"]


@pytest.mark.parametrize("target", ["jax-only", "kaggle-2024-03"])
def test_the_flag_is_not_given_where_it_is_unneeded_or_unknown(run, target):
    assert run("flags()", target) == ["unset"]
    assert run("flags()", target, LIBTPU_INIT_ARGS=f"--a {ON}", **NOTEBOOK) == ["--a"]
