import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures.world import tpuenv

from tpuenv._internal.model.project import Project
from tpuenv.cli.main import main, parser

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["bake"],
        ["build"],
        ["build", "no-such"],
        ["lock"],
        ["lock", "colab", "--as-of", "yesterday"],
        ["lock", "colab", "--check", "--upgrade"],
        ["lock", "colab", "--find-links", "nowhere"],
        ["certify", "colab", "--engine", "qemu"],
        ["certify", "colab", "--accelerator", "a100"],
    ],
)
def test_bad_usage_is_one_json_object_and_status_2(arguments):
    answer = tpuenv(*arguments, "--json", status=2).json
    assert answer["ok"] is False and answer["error"]["message"] and answer["error"]["hint"]


def test_one_unreadable_target_doesnt_hide_the_others():
    Path("images").mkdir()
    Path("images/broken.toml").write_text("python =")
    rows = {row["name"]: row for row in tpuenv("list", "--json").json["targets"]}
    assert "not valid TOML" in rows["broken"]["error"]
    assert rows["kaggle-2024-03"]["versions"]["jax"] == "0.4.23" and rows["kaggle-2024-03"]["level"] is None


@pytest.mark.parametrize("name", Project().files())
def test_every_shipped_lock_is_current_and_public(name):
    tpuenv("lock", name, "--check")
    lock = Project().lock(Project().target(name))
    hosts = {pin.url.split("/")[2] for pin in (*lock.debs, *lock.conda, *lock.wheels)}
    assert hosts <= {
        "deb.debian.org",
        "conda.anaconda.org",
        "files.pythonhosted.org",
        "storage.googleapis.com",
    }
    assert not lock.forced


@pytest.mark.parametrize("name", ["easydel", "transformers"])
def test_each_examples_lock_is_current(shipped, monkeypatch, name):
    monkeypatch.chdir(shipped / "examples" / name)
    assert tpuenv("lock", "--check", "--json").json["targets"][0]["current"]


@pytest.mark.parametrize("name", parser()._subparsers._group_actions[0].choices)
def test_every_command_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    examples = re.findall(r"tpuenv ([^|)\n]*)", capsys.readouterr().out.partition("examples:")[2])
    assert examples
    for example in examples:
        assert parser().parse_args(shlex.split(re.sub(r" --( |find-links).*", "", example))).handler


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("tpuenv bis", "bisect"), ("tpuenv certify col", "colab"), ("tpuenv run x --dry", "--dry-run")],
)
def test_bash_completes(typed, offered, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    script = f"""{tpuenv("completion", "bash").out}
COMP_LINE="{typed}" COMP_POINT={len(typed)} _python_argcomplete tpuenv; echo "${{COMPREPLY[@]}}"
"""
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split() == [offered]
