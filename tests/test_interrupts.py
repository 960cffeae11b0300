"""Ctrl-C ends work that would otherwise go on for minutes."""

import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.prefix import swap
from tpuenv._internal.utils import parallel, process

STUBBORN = "trap '' INT TERM; sleep 300 & echo $! >started.part; mv started.part started; wait"
PROGRAM = """
import os, sys, time
from pathlib import Path
from tpuenv._internal.oci.reference import parse
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import Service
from tpuenv._internal.utils import files, parallel, process
from tpuenv._internal.registry.client import Repository

host, command = sys.argv[1], ["sh", "-c", sys.argv[2]]

def download():
    with Cache(Path("cache")).scratch() as scratch:
        Store().download(f"http://{host}/file", Service(()), scratch / "file")

work = [
    download,
    lambda: Repository(parse(f"{host}/a"), Store().http).put_blob("sha256:0", b"0"),
    lambda: process.watch(command),
    lambda: time.sleep(300),
]
try:
    parallel.each(lambda job: job(), work, len(work))
except KeyboardInterrupt:
    sys.exit(130)
"""


def wait_for(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_ends_stalled_transfers_children_and_stuck_threads(folder):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        command = [sys.executable, "-c", PROGRAM, f"127.0.0.1:{silent.getsockname()[1]}", STUBBORN]
        # A test run in the background would hand down a SIGINT that is ignored.
        heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        running = process.started(command, stderr=subprocess.PIPE, **heeding)
        with running as child, silent.accept()[0], silent.accept()[0]:
            wait_for((folder / "started").exists)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[1] == b"" and child.returncode == 130
    wait_for(lambda: has_ended(int((folder / "started").read_text())))
    assert not list((folder / "cache/tmp").iterdir())


@pytest.mark.parametrize(
    "job",
    [
        process.run,
        process.watch,
        lambda command: process.with_deadline(command, {"PATH": "/usr/bin:/bin"}, 300),
        lambda command: parallel.each(process.run, [command], 1),
    ],
    ids=["run", "watch", "with_deadline", "a pool in a pool"],
)
def test_a_failure_ends_the_other_workers_children(folder, monkeypatch, job):
    monkeypatch.setattr(process, "GRACE", 0.05)

    def fail():
        wait_for((folder / "started").exists)
        raise LookupError

    with pytest.raises(LookupError):
        parallel.each(lambda work: work(), [lambda: job(["sh", "-c", STUBBORN]), fail], 2)
    wait_for(lambda: has_ended(int((folder / "started").read_text())))


def test_a_wait_for_a_pause_or_a_turn_ends_with_its_pool():
    taken, start = threading.Lock(), threading.Barrier(3)
    taken.acquire()
    work = [lambda: parallel.sleep(300), parallel.holding(taken).__enter__, lambda: 1 / 0]
    with pytest.raises(ZeroDivisionError):
        parallel.each(lambda job: (start.wait(), job()), work, 3)


@pytest.mark.parametrize("place", [lambda: Cache().scratch(), lambda: swap.workspace(Path("env").absolute())])
def test_ctrl_c_doesnt_wait_for_a_large_folder_to_be_deleted(folder, programs, place):
    slow = "import shutil, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nshutil.rmtree(words[-1])"
    programs.add("rm", slow)
    with pytest.raises(KeyboardInterrupt), place() as work:
        raise KeyboardInterrupt
    assert work.exists()
    (folder / "go").touch()
    wait_for(lambda: not work.exists())


def test_input_larger_than_a_pipe_reaches_a_slow_reader():
    assert process.run(["sh", "-c", "sleep 0.2; cat"], stdin=bytes(1 << 20)).stdout == bytes(1 << 20)
