"""On macOS and arm64, a command either works or says at once that it can't."""

import platform

import pytest
from fixtures.world import locked, tpuenv


@pytest.fixture(autouse=True)
def _on_arm(mirror, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    locked("six")
    mirror.requests.clear()


def test_what_runs_the_targets_interpreter_is_refused_before_any_work(mirror):
    for command in (
        *("build t", "inspect t", "certify t", "certify 127.0.0.1:9/a:b", "rehearse t -- true"),
        *("publish t 127.0.0.1:9/a", "install t --prefix env", "run t -- true", "lock t --certify"),
        *("export t --format cyclonedx", "bisect 2024-01-01 2025-01-01 --target t"),
    ):
        said = tpuenv(*command.split(), status=2).err
        assert said.startswith("error") and "needs Linux on x86-64" in said, command
    assert not mirror.requests


def test_the_rest_works():
    for command in ("list", "lock --check", "new u --from t", "export t", "diff t u", "status", "cache"):
        assert tpuenv(*command.split(), "--json").json["ok"]
    assert tpuenv("export", "t", "--format=bundle", "--no-kernel", "--json").json["ok"]
