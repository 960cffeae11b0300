"""The GitHub Action's main step, with a scripted engine."""

import dataclasses
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from fixtures.certificates import check
from fixtures.world import locked, write_target

from ci import action
from tpuenv import api

pytestmark = pytest.mark.usefixtures("mirror", "engine")


def run(**inputs):
    Path("summary").write_text("")
    status = action.main(Path("status"), {"GITHUB_STEP_SUMMARY": "summary", **inputs})
    return status, Path("summary").read_text()


def badge(name):
    return json.loads(Path(f"status/badges/{name}.json").read_text())["message"]


def test_a_stale_lock_fails_the_job_and_the_other_targets_are_still_certified():
    locked("six", name="a")
    locked("six", name="b")
    write_target("a", "flax")
    status, summary = run()
    assert status == 1 and "`requirements` changed" in summary and "**simulated** on v4-8" in summary
    assert (badge("a"), badge("b")) == ("uncertified", "simulated")
    assert (run(TARGETS="B")[0], run(TARGETS="c")[0]) == (0, 2)


def test_a_failed_checks_message_stays_text(engine):
    locked("six")
    engine.checks, engine.status = [check("failed", message="</pre><img src=x>")], 1
    status, summary = run()
    assert (status, badge("t")) == (1, "failed") and "<img" not in summary and "&lt;img" in summary


@pytest.mark.parametrize(("verdict", "expected"), [("fits", 0), ("out-of-memory", 1)])
def test_a_rehearsals_verdict_decides_the_job(monkeypatch, verdict, expected):
    def rehearse(name, words, **_):
        commands.append(words)
        error = api.FaultError("It doesn't fit.") if expected else None
        found = {field.name: [] for field in dataclasses.fields(api.RehearseResult)}
        sizes = {"peak_bytes": 2**30, "limit_bytes": 2**34}
        return api.RehearseResult(**found | sizes | {"verdict": verdict, "error": error})

    commands = []
    monkeypatch.setattr(api, "rehearse", rehearse)
    locked("six")
    status, summary = run(REHEARSE="python 'a b.py' $(x)")
    assert status == expected and f"**{verdict}**, with 1.00 of 16.00 GiB" in summary
    assert commands == [["python", "a b.py", "$(x)"]]


def test_the_caches_key_changes_with_each_input_and_with_tpuenv_itself(shipped, tmp_path):
    def key(**changed):
        (output := tmp_path / "output").write_text("")
        inputs = {name: one["default"] for name, one in described["inputs"].items()} | changed
        env = {
            "INPUTS": json.dumps(inputs),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_ACTION_PATH": str(tmp_path),
        }
        subprocess.run(["bash", "-eo", "pipefail", "-c", naming["run"]], env=os.environ | env, check=True)
        outputs = dict(line.split("=") for line in output.read_text().split())
        return re.sub(r"\$\{\{ steps\.key\.outputs\.(\w+) }}", lambda found: outputs[found[1]], template)

    described = yaml.safe_load((shipped / "action.yml").read_text())
    steps = described["runs"]["steps"]
    (naming,) = (step for step in steps if step.get("id") == "key")
    (template,) = (step["with"]["key"] for step in steps if "cache" in step.get("uses", ""))
    assert naming["env"] == {"INPUTS": "${{ toJSON(inputs) }}"}
    for name in ("src", "smoke", "images", "lockfiles"):
        (tmp_path / name).mkdir()
    keys = [key(), *(key(**{name: "a, b"}) for name in described["inputs"])]
    assert key() == keys[0]
    (tmp_path / "smoke/new.py").touch()
    assert len({*keys, key()}) == len(keys) + 1


def test_no_action_is_a_release_for_node_20(shipped):
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "deploy-pages": 5}
    first_on_node_24 |= {"upload-artifact": 6, "download-artifact": 7, "upload-pages-artifact": 5}
    paths = [shipped / "action.yml", *shipped.glob(".github/**/*.yml"), *shipped.glob("docs/*.md")]
    used = re.findall(r"actions/([a-z-]+)@v(\d+)", "".join(path.read_text() for path in paths))
    assert used and all(int(version) >= first_on_node_24[name] for name, version in used)
