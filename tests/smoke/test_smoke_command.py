"""The command as a whole: flags, exit statuses and isolation."""

import json
import shutil
import time
from pathlib import Path

import pytest

from smoke import cli


def copy_suite(image):
    share = image.folder / "share"
    shutil.copytree(image.share / "smoke", share / "smoke")
    image.share = share
    return share / "smoke"


def test_image_without_frameworks_lists_only_its_own_checks(image):
    image.install("chatty", {"chatty.py": "print('hello')"})
    run = image.run()
    assert run.statuses == {"import:chatty": "passed", "trust-store": "passed"}
    assert run.code == 0
    header = {key: value for key, value in run.report.items() if key != "checks"}
    assert header == {
        "format": 1,
        "mode": "simulated",
        "accelerator": "v4-8",
        "busy": False,
        "complete": True,
    }
    assert sorted(line.split()[1] for line in run.err.splitlines()) == list(run.checks)


def test_table_names_each_cause(image):
    image.install("broken", {"broken.py": "import absent_module"})
    child = image.start("--only", "import:*")
    out, _ = child.communicate()
    assert child.returncode == 1
    assert "import:broken: Failed while importing broken: ModuleNotFoundError" in out
    assert out.endswith("1 failed (v4-8, simulated, selected checks only)\n")


def test_empty_run_fails(image):
    run = image.run("--only", "nothing*")
    assert (run.code, run.statuses, run.report["complete"]) == (1, {"suite": "failed"}, False)


def test_listed_check_that_does_not_exist_is_refused(image):
    image.spec["checks"] = ["workload:unheard-of"]
    run = image.run()
    assert run.code == 2
    assert "workload:unheard-of" in run.report["error"]


def test_collection_error_fails(image):
    (copy_suite(image) / "checks/test_new.py").write_text("import absent_module")
    run = image.run()
    assert run.code == 1
    assert "absent_module" in run.checks["suite"]["evidence"]["traceback"]


def test_check_without_a_verdict_does_not_pass(image):
    (copy_suite(image) / "checks/test_new.py").write_text(
        "import pytest\nfrom ..harness.check import Check, planned_by\n"
        "@planned_by(lambda spec: [Check('new:silent'), Check('new:skipping')])\n"
        "def test_new(trial):\n    if trial.check.name == 'new:skipping': pytest.skip()\n"
    )
    assert image.run("--only", "new:*").statuses == {"new:silent": "failed", "new:skipping": "failed"}


def test_surroundings_do_not_affect_the_run(image):
    share = copy_suite(image).parent
    for folder in (image.folder, share):
        (folder / "pytest.ini").write_text("[pytest]\naddopts = --collect-only\n")
        (folder / "conftest.py").write_text("raise SystemExit(9)")
    (share / "__init__.py").write_text("raise SystemExit(9)")
    entry = "[pytest11]\nplug = plug\n"
    image.install("plug", {"plug.py": "1 / 0", "plug-1.0.dist-info/entry_points.txt": entry}, named=False)
    run = image.run(PYTEST_ADDOPTS="-k nothing", PYTEST_PLUGINS="plug")
    assert (run.code, run.statuses) == (0, {"trust-store": "passed"})


def test_termination_stops_the_probe_and_fails_the_run(image):
    marker = image.folder / "pid"
    source = f"import os, time\nos.symlink(str(os.getpid()), {str(marker)!r})\ntime.sleep(60)"
    image.install("slow", {"slow.py": source})
    # Slow imports take both places, or a quick check could pass beside one before the signal comes.
    image.install("slower", {"slower.py": "import time\ntime.sleep(60)"})
    child = image.start("--json", "--jobs=2")
    while not marker.is_symlink():
        assert child.poll() is None
        time.sleep(0.02)
    child.terminate()
    report = json.loads(child.communicate(timeout=30)[0])
    assert (child.returncode, report["complete"]) == (1, False)
    assert "passed" not in {check["status"] for check in report["checks"]}
    assert not Path("/proc", marker.readlink()).exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--accelerator", "v9-1"], "no accelerator 'v9-1'"),
        (["--deadline", "0"], "positive"),
        (["--deadline", "nan"], "positive"),
        (["--jobs", "0"], "at least 1"),
        (["--mode", "fast"], "invalid choice"),
        (["--spec", "absent.json"], "Cannot read"),
        (["--spec", __file__], "Cannot use"),
    ],
)
def test_bad_usage(tmp_path, spec_data, capsys, flags, words):
    (tmp_path / "image.json").write_text(json.dumps(spec_data))
    assert cli.main(["--json", "--spec", str(tmp_path / "image.json"), *flags]) == 2
    assert words in json.loads(capsys.readouterr().out)["error"]


@pytest.mark.parametrize(
    ("plan", "cause"), [("[Check('trust-store')]", "named trust-store"), ("1 / 0", "ZeroDivisionError")]
)
def test_a_faulty_plan_fails_the_suite(image, plan, cause):
    (copy_suite(image) / "checks/test_new.py").write_text(
        f"from ..harness.check import Check, planned_by\n@planned_by(lambda spec: {plan})\n"
        "def test_new(trial): trial.passed('It ran.')\n"
    )
    run = image.run()
    assert (run.code, run.statuses) == (1, {"suite": "failed"})
    assert cause in run.checks["suite"]["evidence"]["traceback"]
