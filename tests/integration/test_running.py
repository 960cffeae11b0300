"""`run` where there is no Docker, or where Docker refuses the user."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import pytest
from fixtures.world import write_target

from tpuenv._internal.utils import places

pytestmark = pytest.mark.integration

JOB = """
import os, pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
pathlib.Path("ready").write_text(os.environ["SECRET"])
try:
    time.sleep(300)
except KeyboardInterrupt:
    time.sleep(0.5)
    sys.exit(43)
"""


@pytest.fixture
def start(small, tmp_path):
    def started(engine, *command, **options):
        words = ["run", "small", *engine, f"--mount={tmp_path}:/work", "--env=SECRET", "--", *command]
        env = {"DOCKER_HOST": f"unix://{tmp_path}/none", "XDG_CACHE_HOME": str(tmp_path), "SECRET": "s3cret"}
        env["TPUENV_CACHE"] = str(places.cache())
        return subprocess.Popen([sys.executable, "-m", "tpuenv", *words], env=os.environ | env, **options)

    return started


def wait_for(path, child):
    end = time.monotonic() + 300
    while not (path.exists() and path.read_text()):
        assert time.monotonic() < end and child.poll() is None
        time.sleep(0.05)


@pytest.mark.parametrize("engine", [[], ["--engine=sandbox"]], ids=["podman", "sandbox"])
def test_the_job_gets_its_variables_and_signals_and_gives_its_status(start, tmp_path, engine):
    with start(engine, "python", "-c", JOB, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        wait_for(tmp_path / "ready", child)
        child.send_signal(signal.SIGTERM)
        said = child.stderr.read().decode()
    assert (child.returncode, (tmp_path / "ready").read_text()) == (42, "s3cret"), said
    assert engine or "No Docker engine answers. Running under podman." in said


@pytest.mark.parametrize(
    ("command", "typed", "status"),
    [([], b"echo $BASH_VERSION > ready; exit 7\n", 7), (["python", "-c", JOB], b"", 43)],
    ids=["a shell opens", "ctrl-c reaches the job"],
)
def test_at_a_terminal(start, tmp_path, command, typed, status):
    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "start_new_session": True, "preexec_fn": take_terminal}
    with start(["--engine=sandbox"], *command, **streams) as child:
        os.write(keyboard, typed)
        if command:
            wait_for(tmp_path / "ready", child)
            os.write(keyboard, b"\x03")
    os.close(keyboard)
    os.close(terminal)
    assert child.returncode == status and (tmp_path / "ready").read_text().strip()


def test_a_package_runs_from_its_folder_with_its_scripts_input_and_signals(folder, tmp_path_factory):
    def run(*command):
        words = [sys.executable, "-m", "tpuenv", "run", "t", "--engine=sandbox", "--", *command]
        caches = {"XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp()), "TPUENV_CACHE": str(places.cache())}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(words, env=os.environ | caches, text=True, **pipes)

    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "app"\nversion = "1.0"\nscripts.go = "app:main"\n'
    )
    module = folder / "src/app/__init__.py"
    module.parent.mkdir(parents=True)
    module.write_text("def main(): print(input())")
    write_target("t", python="3.12", as_of="2026-06-01", more='requirements-from = ["."]')
    assert run("go").communicate("typed")[0] == "typed\n"

    module.write_text("def main(): import app.new")
    (module.parent / "new.py").write_text("raise KeyError")
    said = run("go").communicate()[1]
    assert said.startswith("Traceback") and said.endswith("KeyError\n")
    assert f'File "{module.parent}/new.py"' in said

    child = run("sh", "-c", "trap 'exit 9' USR1; echo ready; sleep 300 & wait")
    assert child.stdout.readline() == "ready\n"
    child.send_signal(signal.SIGUSR1)
    assert (*child.communicate(), child.returncode) == ("", "", 9)


@pytest.mark.heavy
def test_docker_runs_a_job_for_a_user_whose_id_it_refuses(small, shell, tmp_path):
    large, work = 3721906406, tmp_path / "work"
    work.mkdir()
    os.chown(work, large, large)
    env = {"SUDO_UID": str(large), "XDG_CACHE_HOME": str(tmp_path), "TPUENV_CACHE": str(places.cache())}
    flags = ["--engine=docker", f"--mount={work}:/work"]
    shell(sys.executable, "-m", "tpuenv", "run", "small", *flags, "--", "touch", "mine", env=env, input="")
    assert (work / "mine").stat().st_uid == large
