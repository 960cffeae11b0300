"""A program that was written against a release keeps working.

Each file in `tests/stored/releases/` was recorded from one release, and is never edited.
"""

import json
from pathlib import Path

import pytest
from fixtures import surface

from smoke import cli as smoke_cli
from tpuenv.cli.main import parser

RELEASES = sorted((Path(__file__).parents[1] / "stored/releases").glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_every_flag_is_taken_as_before(released):
    root = parser()
    commands = {"tpuenv": root, "tpuenv-smoke": smoke_cli._parser()}
    commands |= root._subparsers._group_actions[0].choices
    for command, flags in released["flags"].items():
        now = surface.flags(commands[command])
        for name, flag in flags.items():
            assert now[name]["values"] == flag["values"], (command, name)
            assert now[name]["repeatable"] == flag["repeatable"], (command, name)
            assert set(flag["choices"]) <= set(now[name]["choices"]), (command, name)
        assert all(flags[name]["required"] for name in now if now[name]["required"]), command


@pytest.mark.usefixtures("mirror")
def test_every_json_key_is_still_there(released, registry, engine, programs):
    answers = surface.answers(registry, engine, programs)
    lost = {label: set(keys) - surface.keys(answers[label]) for label, keys in released["json"].items()}
    assert {label: keys for label, keys in lost.items() if keys} == {}
