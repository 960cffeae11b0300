"""An environment without libtpu keeps torch from loading TorchTPU, which would abort."""

import os
import subprocess
import sys

import pytest

from tpuenv._internal.layers import extras
from tpuenv._internal.model.project import Project
from tpuenv._internal.utils import places

LOOK = """
import os, site, sys
site.addsitedir(sys.argv[1])
try:
    import torch_tpu
    print("imported", end=" ")
except ImportError:
    print("absent", end=" ")
print(os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD"))
"""


def start_up_files(target):
    shipped = Project(places.bundled())
    entries = extras.entries(shipped.lock(shipped.target(target)))
    return [entry for entry in entries if entry.path.endswith("torch_tpu.pth")]


@pytest.mark.parametrize(
    ("files", "env", "said"),
    [
        ([], {}, "absent 0"),
        (["libtpu.py"], {}, "imported None"),
        ([], {"TPU_LIBRARY_PATH": "/own/libtpu.so"}, "imported None"),
    ],
)
def test_torch_tpu_is_hidden_only_where_it_would_abort(tmp_path, files, env, said):
    (entry,) = start_up_files("torch-tpu")
    (tmp_path / "start.pth").write_bytes(entry.read())
    for name in ("torch_tpu.py", *files):
        (tmp_path / name).touch()
    command = [sys.executable, "-S", "-c", LOOK, tmp_path]
    output = subprocess.check_output(command, env={"PATH": os.defpath, **env}, text=True)
    assert output.strip() == said


def test_other_environments_start_as_they_would():
    assert start_up_files("jax-only") == []
