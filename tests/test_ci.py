"""The steps of the workflows, on the fixture indexes and a local git remote."""

import json
from pathlib import Path

import pytest
from fixtures.certificates import check
from fixtures.world import locked, read_lock

from ci import matrix

pytestmark = pytest.mark.usefixtures("mirror", "engine")


def test_the_matrix_is_the_folder_of_targets(monkeypatch):
    locked(name="a")
    locked(name="b")
    monkeypatch.setenv("GITHUB_OUTPUT", "output")
    matrix.main(["list"])
    assert json.loads(Path("output").read_text().removeprefix("targets=")) == ["a", "b"]


def test_only_what_passed_is_published(registry, engine):
    locked("six")
    step = ["certify", "t", "--repository", f"{registry.host}/Team/tpuenv"]
    engine.checks, engine.status = [check("failed")], 1
    with pytest.raises(SystemExit):
        matrix.main(step)
    assert not registry.manifests and Path("out/certificates/t.json").exists()
    engine.checks, engine.status = [check()], 0
    matrix.main(step)
    assert "t" in registry.manifests


def test_a_relock_is_proposed_only_when_it_certifies(tmp_path, programs, engine, capsys):
    before = locked("flax", name="rolling", as_of="2024-03-19")
    locked("flax<99", name="snapshot", as_of="2024-03-19")
    locked("six", name="settled")
    programs.add("gh")
    for step in ("init", "config user.name a", "config user.email a@b", "add .", "commit -m a"):
        matrix.git(*step.split())
    matrix.git("clone", "--bare", ".", "../r")
    matrix.git("remote", "add", "origin", "../r")
    matrix.main(["relock"])
    assert (
        json.loads(capsys.readouterr().out) == ["rolling"]
        and read_lock("rolling").versions != before.versions
    )
    with pytest.raises(SystemExit, match="rolling is uncertified"):
        matrix.main(["propose"])
    engine.checks = [check(), check(level="compiled")]
    matrix.main(["certify", "rolling"])
    matrix.main(["propose"])
    assert programs.calls("gh")[-1][:2] == ["pr", "create"]
    assert "- rolling: compiled" in matrix.git("-C", "../r", "log", "-1", "relock")


def test_a_target_that_certifies_with_no_newer_set_keeps_its_lock(engine, capsys):
    before = locked("flax", name="rolling", as_of="2024-03-19")
    for step in ("init", "config user.name a", "config user.email a@b", "add .", "commit -m a"):
        matrix.git(*step.split())
    engine.checks, engine.status = [check("failed")], 1
    matrix.main(["relock"])
    assert "rolling stays as it is" in capsys.readouterr().err
    assert read_lock("rolling").versions == before.versions
