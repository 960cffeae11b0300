"""The contracts in `pyproject.toml` refuse an import that runs the wrong way."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def copy(shipped, tmp_path):
    for folder in ("src/tpuenv", "smoke", "ci"):
        shutil.copytree(
            shipped / folder, tmp_path / Path(folder).name, ignore=shutil.ignore_patterns("*.pyc")
        )
    shutil.copy(shipped / "pyproject.toml", tmp_path)
    return tmp_path


def test_each_contract_catches_an_import_inside_a_function(copy):
    wrong = {
        "tpuenv/_internal/utils/files.py": "tpuenv._internal.cache.directory",
        "tpuenv/_internal/new/fit.py": "tpuenv.api",
        "tpuenv/cli/build.py": "tpuenv._internal.build.stage",
        "smoke/cli.py": "tpuenv.errors",
        "smoke/model/spec.py": "smoke.harness.runner",
    }
    for path, module in wrong.items():
        with (copy / path).open("a") as source:
            source.write(f"\n\ndef late():\n    import {module}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    env = os.environ | {"PYTHONPATH": str(copy)}
    done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Contracts: 0 kept" in done.stdout
