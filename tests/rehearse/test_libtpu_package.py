"""On the virtual TPU the `libtpu` package imports, and never leads a framework to the real library."""

import subprocess
import sys

import msgspec
import pytest

from smoke.virtual import stage
from tpuenv._internal.model import accelerators

INSTALLED = """
import os
def get_library_path():
    return "/real/libtpu.so"
def configure_library_path():
    os.environ["TPU_LIBRARY_PATH"] = get_library_path()
configure_library_path()
"""
PROGRAM = """
import os, libtpu
libtpu.configure_library_path()
print([libtpu.get_library_path(), os.environ["TPU_LIBRARY_PATH"], os.getenv("TORCH_DEVICE_BACKEND_AUTOLOAD")])
"""


@pytest.mark.parametrize(("is_installed", "own_path"), [(True, "/real/libtpu.so"), (False, "")])
def test_the_package_leaves_our_client_in_place(folder, is_installed, own_path):
    request = {"accelerator": msgspec.to_builtins(accelerators.find("v6e-1")), "cache": str(folder)}
    request |= {"compiler": "open", "compiler_release": "", "libtpus": {}}
    prepared = stage.prepare(folder, request | {"helper_python": [], "helper_path": []})
    (site := folder / "site").mkdir()
    if is_installed:
        (site / "libtpu.py").write_text(INSTALLED)
    # The supervisor's own Python sets the second variable where it finds no libtpu.
    env = stage.environment(prepared, {"PYTHONPATH": str(site), "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, {})
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, text=True)
    assert output.strip() == str([own_path, str(stage.LIBRARY), None])
