"""What `tpuenv.api` promises beyond what the commands' own tests show."""

import dataclasses
import fcntl
import inspect
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures.certificates import check
from fixtures.world import tpuenv, write_target

from tpuenv import api
from tpuenv._internal.network.downloads import Store
from tpuenv.cli.main import parser

FUNCTIONS = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]


@pytest.fixture
def elsewhere(mirror, tmp_path, monkeypatch):
    """The arguments for a project with the target `t`, while the current folder is another."""
    Path("src").mkdir()
    Path("src/own.py").write_text("")
    write_target("t", "six", more='[files]\n"/app" = "src"')
    where = {"project": Path.cwd(), "cache": tmp_path / "own-cache"}
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return where


def test_the_project_and_the_cache_are_arguments_and_nothing_is_printed(elsewhere, engine, capfd):
    assert api.lock("t", **elsewhere).targets[0].versions["six"] == "2.0"
    built = api.build("t", output="image", **elsewhere)
    certified = api.certify("t", **elsewhere)
    installed = api.install("t", prefix="env", no_kernel=True, **elsewhere)

    assert (certified.digest, certified.level, certified.ok) == (built.digest, "simulated", True)
    assert (elsewhere["project"] / "image/index.json").is_file()
    assert installed.prefix == elsewhere["project"] / "env"
    assert api.diff("t", "env", project=elsewhere["project"]).changes == []
    assert api.cache(cache=elsewhere["cache"]).size > 0
    assert os.listdir() == []
    assert not Path(os.environ["TPUENV_CACHE"]).exists()
    assert capfd.readouterr() == ("", "")


def test_progress_goes_to_the_log_and_warnings_also_into_the_result(elsewhere):
    api.lock("t", **elsewhere)
    os_pins = elsewhere["project"] / "lockfiles/os.json"
    os_pins.write_text(os_pins.read_text().replace('"version": "', '"version": "0', 1))
    log = io.StringIO()
    built = api.build("t", log=log, **elsewhere)
    assert "Building" in log.getvalue()
    assert len(built.warnings) == 1 and built.warnings[0] in log.getvalue()


@pytest.mark.parametrize(
    "call",
    [
        lambda where: api.lock("t", upgrade=True, **where),
        lambda where: api.build("t", **where),
        lambda where: api.certify("t", **where),
        lambda where: api.inspect("t", **where),
        lambda where: api.install("t", prefix="env", no_kernel=True, **where),
    ],
)
def test_no_prune_can_start_while_a_call_uses_the_cache(call, elsewhere, engine, monkeypatch):
    api.lock("t", **elsewhere)
    api.prune(older_than=0, cache=elsewhere["cache"])
    download, refusals = Store.download, []

    def watched(*arguments, **options):
        with (elsewhere["cache"] / "in-use").open() as lock, pytest.raises(BlockingIOError) as refusal:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        refusals.append(refusal)
        return download(*arguments, **options)

    monkeypatch.setattr(Store, "download", watched)
    call(elsewhere)
    assert refusals


def test_a_bad_answer_is_a_result_and_can_be_raised(elsewhere, engine):
    assert not api.lock("t", check=True, **elsewhere).ok
    api.lock("t", **elsewhere)
    engine.checks, engine.status = [check("failed", message="It broke.")], 1
    result = api.certify("t", **elsewhere)
    assert (result.ok, result.level, result.error.exit_status) == (False, "failed", 1)
    with pytest.raises(api.FaultError):
        result.raise_if_failed()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: api.build("nothing"), "nothing"),
        (lambda: api.lock("colab", project="missing"), "is not a folder"),
        (lambda: api.lock("colab", as_of="March"), "is not a date"),
        (lambda: api.certify("colab", require="gold"), "require can't be 'gold'"),
        (lambda: api.certify("colab", deadline=0), "deadline can't be 0"),
        (lambda: api.run("colab", "python train.py"), "a list of arguments"),
        (lambda: api.certify("colab", require=None), "require can't be None"),
        (lambda: api.doctor(deadline=2_000_001), "deadline can't be 2000001"),
        (lambda: api.run("colab", grace=1.5), "grace can't be 1.5"),
    ],
)
def test_bad_arguments_are_our_errors(call, said, folder):
    with pytest.raises(api.InputError, match=said):
        call()


def test_a_failure_of_the_system_is_our_error(folder):
    Path("file").write_text("")
    with pytest.raises(api.OutsideError, match="Not a directory"):
        api.build("jax-only", cache="file/cache")


def test_the_command_and_the_function_agree(elsewhere, monkeypatch):
    api.lock("t", **elsewhere)
    digest = api.build("t", **elsewhere).digest
    monkeypatch.chdir(elsewhere["project"])
    assert tpuenv("build", "t", "--json").json["digest"] == digest


def test_each_command_has_a_function():
    commands = set(parser()._subparsers._group_actions[0].choices) - {"completion"}
    assert [name for name in commands if not callable(getattr(api, name, None))] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_documented_and_has_a_typed_result(name, shipped):
    function = getattr(api, name)
    result = inspect.signature(function).return_annotation
    assert function.__doc__
    assert f"`{name}(" in (shipped / "docs/api.md").read_text()
    assert result == list[str] or (dataclasses.is_dataclass(result) and issubclass(result, api.Result))


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not name.endswith("_names")])
def test_help_explains_each_keyword(name):
    function = getattr(api, name)
    for keyword in inspect.signature(function).parameters:
        assert re.search(rf"^    {keyword}( \(.*\))?: \S", function.__doc__, re.MULTILINE)


def test_a_signature_has_the_declared_types_and_defaults():
    parameters = inspect.signature(api.run).parameters
    assert list(parameters)[:2] == ["target", "command"]
    assert str(parameters["target"]) == "target: str"
    assert str(parameters["placement_policy"]) == "placement_policy: str | None = None"
    assert parameters["placement_policy"].kind == inspect.Parameter.KEYWORD_ONLY


def test_mypy_catches_a_wrong_call(tmp_path):
    calls = [
        'api.run("t", ["true"], slices=2, env="A=1").status',
        'api.run("t", slicez=2)',
        'api.run("t", slices="2")',
        'api.run("t", engine="qemu")',
        'api.install("t")',
        'api.build("t").level',
        'api.bake("t")',
    ]
    program = "\n".join(["from tpuenv import api", *calls])
    command = [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={tmp_path}", "-c", program]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"<string>:(\d+): error", said) == ["3", "4", "5", "6", "7", "8"]


@pytest.mark.parametrize("command", ["build", "install", "certify", "rehearse", "run"])
def test_a_command_that_may_need_no_network_loads_no_library_for_it(command):
    script = f"import sys; from tpuenv.api import {command}; import tpuenv._internal.lock.freshness"
    loaded = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True)
    assert {"requests", "pypi_simple", "rattler"}.isdisjoint(loaded.split())


def test_help_loads_nothing_slow():
    script = "import sys, tpuenv.api, tpuenv.cli.main as cli; cli.parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.split(".")[2] for name in loaded if name.startswith("tpuenv._internal.")} == {
        "options",
        "utils",
    }
    assert {"requests", "docker", "msgspec"}.isdisjoint(loaded)
