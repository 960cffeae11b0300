"""`certify --report`: one file, however the run ends, and no secret in it."""

import json
from pathlib import Path

import pytest
from fixtures.certificates import certified, check
from fixtures.machines import MACHINES, record
from fixtures.world import locked, tpuenv

from tpuenv._internal.build import stage as building
from tpuenv._internal.certify import field_report, stage
from tpuenv._internal.certify.scrubbing import Scrubber
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Unavailable
from tpuenv._internal.layers.variants import Variant
from tpuenv._internal.model import certificate, machine
from tpuenv._internal.oci.image import Image
from tpuenv._internal.utils import ui

TOKEN = "hf_" + "aB3dE5gH7j" * 4
KEY_LINE = "MIIEvQIBADANBg" + "kq9w0BAQEFAASC" * 4


def sent(*arguments, status=0):
    ran = tpuenv("certify", *arguments, "--report", "report.json", status=status)
    assert f"The report to send back is {Path('report.json').absolute()}" in ran.err
    return json.loads(Path("report.json").read_text())


@pytest.fixture
def v4(folder, engine, monkeypatch):
    """A v4-8, on which a shipped target is certified without being built."""
    tpu = machine.detect(record(folder / "root", "v4-8"))
    monkeypatch.setattr(machine, "detect", lambda *_: tpu)
    monkeypatch.setattr(building, "build", lambda lock, store, **_: image_of(lock, store))
    monkeypatch.setattr(building, "variant", lambda *_, **__: Variant(no_tpu=False))
    engine.checks = [check(), check(level="hardware")]
    return engine


def image_of(lock, store):
    return Image(lock, (), store.cache, False)


def test_with_no_target_the_one_that_fits_is_certified_on_the_tpu(v4):
    report = sent()
    found = certificate.decode(json.dumps(report["certificate"]), "it")
    assert (report["outcome"], found.name, found.level) == ("passed", "tpu-vm-v4", "hardware")
    assert report["machine"]["tpu"]["accelerator"] == "v4-8"
    assert report["log"][0] == "Taking tpu-vm-v4, for 4 v4 chips"


def test_a_failure_comes_with_its_diagnosis_and_without_its_secrets(v4, monkeypatch):
    monkeypatch.setenv("TPU_OWN_SETTING", "of unknown kind")
    monkeypatch.setenv("KAGGLE_KEY", "shapeless")
    output = f"open(/dev/accel0): Permission denied\n{TOKEN} and shapeless"
    v4.checks, v4.status = [check("failed") | {"evidence": {"output": output}}], 1
    report = sent(status=1)
    assert (report["outcome"], report["findings"][0]["kind"]) == ("failed", "no-tpu-access")
    assert report["machine"]["variables"]["TPU_OWN_SETTING"] is None
    assert "*** and ***" in json.dumps(report) and "shapeless" not in json.dumps(report)


def test_what_the_users_own_test_printed_stays_out(v4):
    said = "open(/dev/accel0): Permission denied for shapeless"
    v4.checks, v4.status = (
        [check("failed", name="test:mine", message=said) | {"evidence": {"output": said}}],
        1,
    )
    report = sent(status=1)
    assert report["findings"][0]["kind"] == "no-tpu-access" and "test:mine" in json.dumps(report)
    assert "shapeless" not in json.dumps(report)


def test_a_certificate_has_no_secret_of_the_machines_or_of_the_images(mirror, engine, monkeypatch):
    monkeypatch.setenv("KAGGLE_KEY", "shapeless")
    locked("six", more='allow-secrets = ["DB_PASSWORD"]\n[env]\nDB_PASSWORD = "letmein"')
    engine.checks = [check(message=f"{TOKEN}, letmein") | {"evidence": {"output": ["it is shapeless"]}}]
    tpuenv("certify", "t", "--output", "certificate.json")
    stored = Path("certificate.json").read_text()
    assert "***, ***" in stored and "it is ***" in stored


def test_a_busy_tpu_leaves_the_checks_that_ran(v4):
    v4.status, v4.report = 3, {"busy": True}
    report = sent(status=3)
    assert (report["outcome"], len(report["checks"])) == ("error", 2) and "certificate" not in report


@pytest.mark.parametrize(
    ("raised", "status", "outcome", "kind"),
    [
        (KeyboardInterrupt(), 130, "interrupted", None),
        (OSError(28, "No space left on device"), 3, "error", "outside"),
        (ValueError(TOKEN), 3, "error", "bug"),
    ],
)
def test_whatever_ends_the_run_is_reported(v4, raised, status, outcome, kind):
    def run(*_):
        ui.write("[1/9] import:jax passed\n")
        # This is what a kill would leave.
        left = json.loads(Path("report.json").read_text())
        assert (left["outcome"], left["log"][-1]) == ("unfinished", "[1/9] import:jax passed")
        raise raised

    v4.run = run
    report = sent(status=status)
    assert (report["outcome"], report["error"] and report["error"]["kind"]) == (outcome, kind)
    assert "AssertionError" not in json.dumps(report) and TOKEN not in json.dumps(report)


@pytest.mark.parametrize(
    ("arguments", "said"), [([], "no TPU"), (["absent"], "absent"), (["--prefix", "."], "not an environment")]
)
def test_a_run_that_never_reaches_a_check_is_reported(folder, arguments, said):
    report = sent(*arguments, status=2)
    assert report["outcome"] == "error" and said in report["error"]["message"]


@pytest.mark.parametrize("where", ["kaggle", "no engine"])
def test_where_no_image_can_run_the_target_is_installed_and_removed(mirror, monkeypatch, where):
    def refuse(*_):
        raise Unavailable("No engine can run an image here.")

    def certify_installed(prefix, **_):
        prefixes.append(prefix)
        assert (prefix / "bin/tpuenv-smoke").exists()
        return certified()

    prefixes = []
    locked("six")
    monkeypatch.setattr(choice, "choose", refuse)
    monkeypatch.setattr(stage, "certify_installed", certify_installed)
    if where == "kaggle":
        monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    assert "temporary folder" in sent("t")["log"][0] and not prefixes[0].exists()
    tpuenv("certify", "t", status=3)
    assert sent("t", "--engine", "docker", status=3)["outcome"] == "error"


@pytest.mark.parametrize("arguments", [["."], ["file/report.json"], ["same", "--output", "./same"]])
def test_a_report_that_has_no_place_is_refused_before_any_work(folder, arguments):
    Path("file").touch()
    assert "Taking" not in tpuenv("certify", "--report", *arguments, status=2).err
    assert [path.name for path in folder.iterdir()] == ["file"]


def test_the_log_keeps_its_end_and_hides_a_secret_that_came_in_pieces(tmp_path):
    with ui.directed_to(None), field_report.recording(tmp_path / "report.json", {}, tmp_path) as report:
        for piece in ("early\n" * 1000, "\r\x1b[2Ka bar", TOKEN[:9], TOKEN[9:], " \udcff"):
            report.log.write(piece)
    log = json.loads((tmp_path / "report.json").read_text())["log"]
    assert (len(log), log[-1]) == (field_report.MAX_LOG_LINES, "*** \\udcff")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        (f"token {TOKEN}", TOKEN),
        ("GET https://me:letmein@host/simple?sig=abc", "letmein"),
        ("Authorization: Bearer opaque", "opaque"),
        ("train --password=opaque", "opaque"),
        ("WANDB_API_KEY=opaque", "opaque"),
        ("environ({'DB_PASSWORD': 'two words'})", "two words"),
        ("the proxy refused p@ssword", "p@ssword"),
        ("x0123456789abcdef012345", "0123456789abcdef"),
        ("cut short: x0123456789ab...", "456789ab"),
        ("9abcdef012345 was cut off", "9abcdef"),
        ("'me:letmein@registry.example/team/image' is no reference", "letmein"),
        (f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\nshortEnd==", "shortEnd"),
        (f"{KEY_LINE}\n-----END PRIVATE KEY-----", KEY_LINE),
    ],
)
def test_secrets_are_hidden(text, secret):
    environ = {
        "DB_PASSWORD": "two words",
        "HTTPS_PROXY": "http://me:p%40ssword@proxy",
        "UNTELLING": "x0123456789abcdef012345",
    }
    assert secret not in json.dumps(Scrubber(environ).data({"evidence": [(text,)]}))


def test_what_explains_a_failure_is_kept():
    kept = [
        "sha256:" + "0a" * 32,
        "0a" * 32,
        "TPU_WORKER_ID=2",
        "image:tag@sha256:0a",
        "open(/dev/vfio/0): Device or resource busy",
    ]
    assert Scrubber(MACHINES["kaggle"][1]).data(kept) == kept


def test_a_holders_command_line_stays_out(tmp_path):
    (tmp_path / "proc/41/fd").mkdir(parents=True)
    (tmp_path / "proc/41/fd/7").symlink_to("/dev/vfio/0")
    (tmp_path / "proc/41/cmdline").write_text("train\0shapeless")
    host, variables = MACHINES["v5e-16"]
    facts = field_report.describe_machine(tmp_path / "no/cache", variables, record(tmp_path, host))
    assert (facts["tpu"]["held_by"], facts["tpu"]["hosts"]) == ([41], 4)
    assert "shapeless" not in json.dumps(facts)
