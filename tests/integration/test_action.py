"""The GitHub Action's own shell steps, on an example, with the variables that a runner sets."""

import json
import shutil
import sys

import pytest
import yaml

pytestmark = [pytest.mark.integration, pytest.mark.heavy]


def test_its_steps_certify_an_example(shipped, shell, tmp_path):
    project = shutil.copytree(shipped / "examples/transformers", tmp_path / "project")
    env = {
        "GITHUB_ACTION_PATH": str(shipped),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "RUNNER_TEMP": str(tmp_path),
        "PYTHON": sys.executable,
    }
    for step in yaml.safe_load((shipped / "action.yml").read_text())["runs"]["steps"]:
        # The step with sudo would change this machine's settings.
        if "sudo" not in step.get("run", "sudo"):
            shell("bash", "-eo", "pipefail", "-c", step["run"], cwd=project, env=env)
    badge = json.loads((tmp_path / "tpuenv-status/badges/fine-tune.json").read_text())
    assert (badge["label"], badge["message"]) in [
        ("fine-tune", "compiled"),
        ("fine-tune-no-tpu", "simulated"),
    ]
    assert f"**{badge['message']}** on v4-8" in (tmp_path / "summary").read_text()
    assert any((tmp_path / "tpuenv-cache/blobs").iterdir())
