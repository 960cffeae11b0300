"""The GitHub Action's main step, with a scripted engine."""

import dataclasses
import json
from pathlib import Path

import pytest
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
