"""Every command on an index that serves libtpu, and on one that refuses it."""

import json
import shutil
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.packages import PYTHON
from fixtures.world import SITE, image_files, locked, tpuenv

from smoke.model import spec
from tpuenv._internal.model import machine

BOTH = ("jax[tpu]", "torch_xla[tpu]")
COMMANDS = {
    "build": ("build", "t"),
    "certify": ("certify", "t"),
    "install": ("install", "t", "--prefix", "env", "--no-kernel"),
    "inspect": ("inspect", "t"),
    "bundle": ("export", "t", "--format=bundle", "--no-kernel"),
    "sbom": ("export", "t", "--format=cyclonedx"),
}
each_command = pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)


@pytest.fixture(autouse=True)
def _locked(mirror, engine):
    locked(*BOTH)


@pytest.fixture
def refusing(mirror):
    mirror.policy = {"libtpu": 403}


@pytest.fixture
def chips(monkeypatch):
    monkeypatch.setattr(machine, "detect", lambda: machine.Tpu("v4", 4, ("/dev/accel0",)))


@each_command
def test_a_served_runtime_gives_the_whole_image(command):
    ran = tpuenv(*command, "--json")
    assert (ran.json["name"], ran.json["warnings"]) == ("t", []) and "no-tpu" not in ran.err


@each_command
def test_a_refused_runtime_gives_the_variant_and_says_so_once_and_at_the_end(refusing, command):
    ran = tpuenv(*command, "--json")
    (warning,) = ran.json["warnings"]
    assert ran.json["name"] == "t-no-tpu" and ran.err.count(warning) == 1
    for said in (warning, ran.err.splitlines()[-1]):
        assert all(words in said for words in ("t-no-tpu", "libtpu 0.0.23", "libtpu 0.0.21", "--find-links"))
    assert "credentials" not in ran.err and "127.0.0.1" not in ran.err


def test_run_goes_on_with_the_variant(refusing, programs):
    programs.add("docker")
    ran = tpuenv("run", "t", "--json", "--", "true")
    assert ran.json["image"] == "tpuenv:t-no-tpu" and "warning: going on with t-no-tpu" in ran.err


@pytest.mark.parametrize("policy", [{"libtpu": 404}, {"files/libtpu": 403}, {"libtpu-0.0.21": 403}])
def test_each_form_of_refusal_takes_every_libtpu_out(mirror, policy):
    mirror.policy = policy
    assert tpuenv("build", "t", "--output", "out", "--json").json["name"] == "t-no-tpu"
    assert not any("libtpu" in path for path in image_files("out"))


@pytest.mark.parametrize(
    "policy",
    [
        {"libtpu": 500},
        {"libtpu": 401},
        {"files/libtpu": 503},
        {"files/libtpu": "wrong"},
        {"libtpu-0.0.21": 403, "libtpu-0.0.23": 500},
        {"libtpu": 403, "jaxlib": 403},
    ],
)
def test_any_other_failure_stays_an_error(mirror, policy):
    mirror.policy = policy
    assert not tpuenv("build", "t", "--json", status=3).json["ok"]


@pytest.mark.parametrize("command", [("certify", "t"), ("run", "t")])
def test_a_required_level_is_not_given_up(refusing, programs, command):
    programs.add("docker")
    said = tpuenv(*command, "--require", "compiled", status=3).err
    assert "level `compiled` is required" in said and "Building" not in said


@each_command
def test_a_machine_with_chips_never_gets_the_variant_unasked(refusing, chips, command):
    assert "t-no-tpu" in tpuenv(*command, status=3).err
    assert tpuenv(*command, "--no-tpu", "--json").json["name"] == "t-no-tpu"


def test_nor_does_it_for_an_unpinned_runtime(chips):
    locked("jax[tpu]==0.4.23", as_of="2024-03-19")
    assert "--fetch-runtimes" in tpuenv("build", "t", status=1).err


def test_the_variant_is_never_published_or_badged_under_the_plain_name(refusing, registry):
    place = f"{registry.host}/team/tpuenv"
    tpuenv("certify", "t")
    assert "t-no-tpu" in tpuenv("publish", "t", place, status=3).err
    assert tpuenv("publish", "t-no-tpu", place, "--json").json["reference"] == f"{place}:t-no-tpu"
    tpuenv("status", "--output", "site")
    assert json.loads(Path("site/badges/t.json").read_text())["label"] == "t-no-tpu"
    assert ">t-no-tpu<" in Path("site/badges/t.svg").read_text()


@pytest.mark.parametrize("is_pinned", [True, False])
def test_completing_the_variant_adds_only_libtpus_layers(mirror, refusing, is_pinned):
    if not is_pinned:
        shutil.rmtree("lockfiles/t")
        tpuenv("lock", "t")
    variant = tpuenv("build", "t", "--json").json["layers"]
    mirror.policy = {}
    tpuenv("lock", "t", "--fetch-runtimes")
    whole = tpuenv("build", "t", "--json")
    assert [layer for layer in whole.json["layers"] if not layer["name"].startswith("libtpu")] == variant
    assert f"Building 2 of {len(variant) + 2} layers" in whole.err


@pytest.mark.parametrize("name", ["t", "t-no-tpu"])
def test_the_smoke_suite_can_tell_the_two_apart(name):
    tpuenv("install", name, "--prefix", "env", "--no-kernel")
    found = spec.load(Path("env/share/tpuenv/image.json"))
    assert [bool(path) for path in found.runtimes.values()] == [name == "t"] * 2
    assert found.holds("libtpu") == (name == "t")
    tpuenv("build", name, "--output", "out")
    in_image = image_files("out")
    mark = json.loads(in_image["opt/tpuenv/share/tpuenv/image.json"])["libtpu_mark"]
    assert (mark[1:] in in_image) == (f"{SITE}/libtpu/libtpu.so" in in_image) == (name == "t")


@pytest.mark.parametrize("command", [COMMANDS["build"], COMMANDS["install"]])
def test_what_was_made_whole_stays_whole_with_no_request(mirror, command):
    tpuenv(*command)
    tpuenv("cache", "prune", "--area", "files")
    mirror.policy = {"libtpu": 403}
    mirror.requests.clear()
    assert tpuenv(*command, "--json").json["name"] == "t" and not mirror.requests


def test_a_whole_prefix_never_loses_its_libtpu_unasked(mirror):
    tpuenv(*COMMANDS["install"])
    locked("jax[tpu]==0.6.2")
    mirror.policy = {"libtpu": 403}
    assert "has one now" in tpuenv(*COMMANDS["install"], status=3).err
    assert Path(f"env/lib/python{PYTHON}/site-packages/libtpu/libtpu.so").exists()


def test_a_folder_completes_the_image(mirror, refusing):
    assert tpuenv("build", "t", "--find-links", mirror.root / "files", "--json").json["name"] == "t"


def test_offline_the_last_refusal_stands(refusing):
    tpuenv("build", "t-no-tpu")
    assert "--offline" in tpuenv("build", "t", "--offline", status=3).err
    tpuenv("build", "t")
    assert tpuenv("build", "t", "--offline", "--json").json["name"] == "t-no-tpu"


def test_a_rebuild_is_of_the_image_that_was_certified(mirror, refusing):
    tpuenv("certify", "t", "--output", "variant.json")
    mirror.policy = {}
    assert tpuenv("build", "t", "--expect", "variant.json", "--json").json["name"] == "t-no-tpu"


def test_an_upgrade_certifies_the_variant(refusing):
    assert "t-no-tpu" in tpuenv("lock", "t", "--upgrade", "--certify").err


@pytest.mark.parametrize("sides", [("old", "t"), ("old.txt", "new.txt")])
def test_bisecting_leaves_the_runtime_out_of_both_sides(mirror, sides):
    packages.publish(mirror.root, packages.wheel("six", "3.0"))
    locked(*BOTH, "six==1.0", name="old")
    locked(*BOTH, "six==3.0")
    for name, six in (("old.txt", "1.0"), ("new.txt", "3.0")):
        Path(name).write_text(f"jax==0.7.2\njaxlib==0.7.2\nlibtpu==0.0.23\nsix=={six}\n")
    mirror.policy = {"libtpu": 403}
    old_six = "grep 1.0 $(dirname $(command -v python))/../lib/*/site-packages/six/__init__.py"
    ran = tpuenv("bisect", *sides, f"--python={PYTHON}", "--json", "--", "sh", "-c", old_six)
    assert [culprit["name"] for culprit in ran.json["culprits"]] == ["six"]
    assert ran.err.count("going on with") == 1


def test_pylock_names_libtpu_unless_the_variant_is_asked_for(refusing):
    tpuenv("export", "t")
    assert 'name = "libtpu"' in Path("pylock.toml").read_text()
    tpuenv("export", "t", "--no-tpu")
    assert 'name = "libtpu"' not in Path("pylock.toml").read_text()
