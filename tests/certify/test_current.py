"""A verdict is about what the project holds now."""

import json
from pathlib import Path

import pytest
from fixtures.certificates import Scripted, certified, check
from fixtures.world import locked, tpuenv, write_target

from tpuenv._internal.model import certificate

OWN = 'tests = ["test_it.py"]\n[files]\n"/app" = "src"'


@pytest.fixture
def project(mirror, engine):
    Path("src").mkdir()
    Path("src/model.py").write_text("WIDTH = 8")
    Path("test_it.py").write_text("def test_it(): pass")
    locked("six", more=OWN)
    tpuenv("certify", "t")


CHANGES = {
    "test": lambda: Path("test_it.py").write_text("def test_it(): assert 0"),
    "new file": lambda: Path("src/more.py").write_text(""),
    "deleted file": lambda: Path("src/model.py").unlink(),
    "requirement": lambda: write_target("t", more=OWN),
    "index": lambda: write_target("t", "six", more=f'{OWN}\n[package-indexes]\nsix = "main"'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_refused_with_the_command_that_takes_it_up(project, registry, change):
    CHANGES[change]()
    for command in (["certify", "t"], ["publish", "t", f"{registry.host}/team/tpuenv"]):
        assert tpuenv(*command, "--json", status=1).json["error"]["hint"] == "Run `tpuenv lock t`."
    tpuenv("lock", "t")
    tpuenv("certify", "t")


def test_a_stale_parent_is_relocked_first(project):
    locked(name="child", extends="t")
    CHANGES["test"]()
    assert "`tpuenv lock t child`" in tpuenv("certify", "child", status=1).err
    tpuenv("lock", "t", "child")
    tpuenv("certify", "child")


def test_newer_pins_below_a_lock_only_warn(project):
    pins = json.loads(Path("lockfiles/os.json").read_text())
    pins["base"].pop()
    Path("lockfiles/os.json").write_text(json.dumps(pins))
    assert "shared OS pins changed" in tpuenv("certify", "t").err


def test_a_prefix_of_an_earlier_lock_is_refused(project):
    tpuenv("install", "t", "--prefix=env", "--no-kernel")
    CHANGES["test"]()
    tpuenv("lock", "t")
    assert "Run `tpuenv install t --prefix" in tpuenv("certify", "--prefix=env", status=1).err


def test_a_stored_lock_with_a_secret_becomes_no_image(mirror):
    variable = '[env]\nPIP_EXTRA_INDEX_URL = "https://u:pw@host.invalid/simple"'
    locked("six", more=f'allow-secrets = ["PIP_EXTRA_INDEX_URL"]\n{variable}')
    tpuenv("build", "t", "--no-load")
    write_target("t", "six", more=variable)
    said = tpuenv("build", "t", "--no-load", status=2).err
    assert "PIP_EXTRA_INDEX_URL holds a credential" in said and "pw@" not in said


def test_a_skipped_test_is_named_and_is_no_crash():
    found = certified(Scripted([check(), check("skipped", name="test:mine")], status=1))
    assert [one.name for one in found.predicate.checks] == ["import:jax", "test:mine"]
    assert (
        found.level == "failed"
        and "test:mine was skipped" in certificate.shortfall(found, "simulated").message
    )


def test_a_missing_libtpu_doesnt_explain_a_bad_status():
    absent = check("skipped", "compiled") | {"evidence": {"absent": "libtpu"}}
    assert certified(Scripted([check(), absent], status=1)).level == "failed"
