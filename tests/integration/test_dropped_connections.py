"""`run --slice` through the stand-in for gcloud, with a private Docker engine for each of two workers."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from fixtures.cloud import Cloud
from fixtures.world import tpuenv

from ci import services

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

# This machine has no chips, so the workers' Docker leaves out what only chips need.
WITHOUT_CHIPS = """
words = [word for word in words if not word.startswith(("--device=", "--cap-add=", "--ulimit="))]
os.execv(DOCKER, ["docker", *(word.replace("--network=host", "--network=none") for word in words)])
"""
COUNT = "echo started >> starts; for n in 1 2 3 4 5 6; do echo line-$n; echo err-$n >&2; sleep 0.3; done"


@pytest.fixture(scope="module")
def engines():
    with services.docker_engine() as first, services.docker_engine() as second:
        yield first, second


@pytest.fixture(scope="module")
def image(_small_project, tmp_path_factory):
    with services.registry() as host, pytest.MonkeyPatch.context() as patch:
        patch.chdir(_small_project)
        patch.setenv("TPUENV_INDEX_ONLY", "1")
        patch.setenv("TPUENV_HOME", str(tmp_path_factory.mktemp("home")))
        tpuenv("certify", "small")
        yield tpuenv("publish", "small", f"{host}/team/tpuenv", "--json").json["reference"]


@pytest.fixture
def cloud(image, engines, tmp_path, programs, monkeypatch, shell):
    body = WITHOUT_CHIPS.replace("DOCKER", repr(shutil.which("docker")))
    made = Cloud(tmp_path, programs, monkeypatch)
    programs.add("docker", body)
    yield made
    assert [shell("docker", f"--host={engine}", "ps", "--all", "--quiet") for engine in engines] == ["", ""]


def words(image, script, *flags):
    return ["run", image, "--slice=my-tpu", "--zone=r-a", *flags, "--", "sh", "-c", script]


def starts(cloud):
    return [(home / "starts").read_text().count("started") for home in cloud.homes]


@pytest.mark.parametrize(("kind", "status"), [("tpu-vm", 0), ("tpu-vm", 255), ("group", 1)])
def test_the_job_runs_once_and_each_line_is_shown_once(cloud, engines, image, capfd, kind, status):
    drops = [(0, "docker run", "after", 2), (0, "logs", 2, 1), (1, "logs", 3, 1), (1, "logs", "after", 1)]
    cloud.has(kind, *drops, engines=engines)
    tpuenv(*words(image, f"{COUNT}; exit {status}"), status=status)
    shown = capfd.readouterr()
    assert starts(cloud) == [1, 1]
    assert sorted(shown.out.split()) == sorted([f"line-{n}" for n in range(1, 7)] * 2)
    assert [shown.err.count(f"err-{n}\n") for n in range(1, 7)] == [2] * 6


def test_a_job_outlives_a_connection_that_stays_down(cloud, engines, image, shell):
    cloud.has("group", (1, "docker wait", "before", 99), engines=engines)
    script = "echo started >> starts; echo up; exec sleep 300"
    error = tpuenv(*words(image, script, "--json", "--name=job"), status=3).json["error"]
    follow, stop = (line.partition(": ")[2] for line in error["hint"].splitlines())
    assert "may still be running" in error["message"]
    assert "already has a container" in tpuenv(*words(image, script, "--name=job"), status=2).err
    shell("sh", "-c", stop)
    assert shell("sh", "-c", follow) == "up\nup\n" and starts(cloud) == [1, 1]
    for engine in engines:
        shell("docker", f"--host={engine}", "rm", "job")


def test_a_folder_that_one_worker_lacks_stops_the_others(cloud, engines, image):
    cloud.has("tpu-vm", engines=engines)
    (cloud.homes[0] / "code").mkdir()
    assert "does not exist" in tpuenv(*words(image, "sleep 300", "--folder=code"), status=3).err


@pytest.mark.parametrize(("kind", "number"), [("tpu-vm", signal.SIGTERM), ("group", signal.SIGINT)])
def test_a_signal_reaches_every_worker_once(cloud, engines, image, kind, number):
    cloud.has(kind, engines=engines)
    script = "trap 'echo saved; exit 9' TERM INT; echo up; while :; do sleep 0.1; done"
    command = [sys.executable, "-m", "tpuenv", *words(image, script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as child:
        assert [child.stdout.readline() for _ in engines] == ["up\n"] * 2
        os.killpg(child.pid, number)
        assert child.communicate(timeout=60)[0] == "saved\n" * 2 and child.returncode == 9


def test_printed_lines_survive_a_drop_and_can_be_run_again(cloud, engines, image, shell):
    cloud.has("tpu-vm", (0, "docker run", 2, 1), (1, "docker run", "after", 1), engines=engines)
    lines = tpuenv(*words(image, f"{COUNT}; exit 4", "--dry-run", "--accelerator=v5e-16", "--name=job")).out
    for times in (1, 2):
        assert "line-6" in shell("sh", "-c", lines, status=4) and starts(cloud) == [times, times]
    for engine in engines:
        shell("docker", f"--host={engine}", "rm", "job")
