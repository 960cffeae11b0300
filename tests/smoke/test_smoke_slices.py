"""The hosts of a slice, with stand-in frameworks on loopback. tests/integration joins real ones."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fixtures import metadata
from fixtures.server import serve

from ci.services import free_port
from smoke.harness.process import RunState
from smoke.harness.rendezvous import Meeting
from smoke.model.report import NotPassed

# The meeting's port is fixed, so each run of the tests has a loopback address of its own.
FIRST = f"127.84.{os.getpid() // 250 % 250}.{os.getpid() % 250 + 1}"
TWO_HOSTS = {"TPU_ACCELERATOR_TYPE": "v4-16", "TPU_WORKER_HOSTNAMES": f"{FIRST},127.0.0.2"}
OF_TWO = "COUNT, HOSTS = (8, 2) if ON_TPU else (1, 1)\nWORKER = os.environ.get('TPU_WORKER_ID')\n"


def meet(workers, came, act):
    address = f"127.0.0.1:{free_port()}"

    def attend(worker):
        with closing(Meeting(address, workers, worker, RunState())) as meeting:
            return act(meeting, worker)

    with ThreadPoolExecutor(len(came)) as pool:
        return list(pool.map(attend, came))


@pytest.mark.parametrize(
    ("came", "missing"), [([0, 1, 2, 3], []), ([0, 1, 3], [2]), ([1], [0]), ([0], [1, 2, 3])]
)
def test_all_who_came_learn_who_is_missing(came, missing):
    answers = meet(4, came, lambda meeting, _: meeting.join(1 if missing else 30))
    assert answers == [missing] * len(came)


@pytest.mark.parametrize("odd_one", [0, 2])
@pytest.mark.parametrize("answer", [None, ("a", False), ("b", True)], ids=["left", "not ready", "elsewhere"])
def test_a_roll_call_finds_the_worker_that_is_out_of_step(odd_one, answer):
    def act(meeting, worker):
        assert meeting.join(30) == meeting.roll_call("first", True, 30) == []
        said = answer if worker == odd_one else ("a", True)
        return said and meeting.roll_call(*said, 30)

    # Worker 0's topic is the one that counts.
    expected = [1, 2] if (odd_one, answer) == (0, ("b", True)) else [odd_one]
    assert meet(3, range(3), act)[1] == expected


def test_a_stranger_is_no_worker():
    port = free_port()
    with ThreadPoolExecutor(1) as pool, closing(Meeting(f"127.0.0.1:{port}", 2, 0, RunState())) as first:
        joined = pool.submit(first.join, 30)
        for text in (b"GET / HTTP/1.1\n", b'["tpuenv worker", 7]\n', b"[" * 5000 + b"\n", b"1\n"):
            while True:
                with socket.socket() as stranger:
                    if stranger.connect_ex(("127.0.0.1", port)) == 0:
                        stranger.sendall(text)
                        assert stranger.recv(1) == b""
                        break
        with closing(Meeting(f"127.0.0.1:{port}", 2, 1, RunState())) as second:
            assert second.join(30) == joined.result() == []


@pytest.mark.parametrize("worker", [0, 1])
def test_an_interruption_ends_the_wait(worker):
    with pytest.raises(KeyboardInterrupt):
        Meeting(f"127.0.0.1:{free_port()}", 2, worker, RunState(is_stopping=True)).join(600)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(NotPassed, match="can't listen"):
        Meeting(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0, RunState()).join(1)


@pytest.mark.parametrize("framework", ["jax", "torch_xla"])
def test_with_a_host_missing_no_check_takes_the_tpu(image, host, framework):
    host.add_v4()
    getattr(image, f"install_{framework}")(f"os.mkdir({str(image.folder / 'taken')!r})")
    (image.folder / "test_mine.py").write_text(f"def test_it(): import {framework}")
    image.spec |= {"tests": [str(image.folder / "test_mine.py")], "checks": ["bert-flax", "gemma-fsdp"]}
    only = [f"--only={kind}:*" for kind in ("multi-host", "test", "workload", "topology")]
    run = image.run(*only, "--deadline=0.3", TPU_WORKER_ID="0", **TWO_HOSTS)
    (failed,) = (check for check in run.checks.values() if check["status"] != "skipped")
    assert (run.code, failed["evidence"]["missing"]) == (3, [1]) and len(run.checks) >= 4
    assert not (image.folder / "taken").exists()


@pytest.mark.parametrize(
    ("fault", "code", "missing"),
    [
        ("pass", 0, None),
        ("1 / 0", 1, None),
        ("os.kill(os.getppid(), 9) if WORKER == '1' else 1 / 0", 3, [1]),
        ("raise OSError('libtpu.so already in use by another process' if WORKER == '1' else 'lost')", 3, [1]),
    ],
    ids=["healthy", "the image fails on both", "the other host dies", "the other host is busy"],
)
def test_a_failure_counts_only_if_the_other_host_took_part(image, host, fault, code, missing):
    host.add_v4()
    image.site.write(
        "sitecustomize.py", "import time\nsleep = time.sleep\ntime.sleep = lambda s: sleep(min(s, 0.02))"
    )
    image.install_jax(f"{OF_TWO}{fault}")
    other = image.start("--only=topology:jax", TPU_WORKER_ID="1", **TWO_HOSTS)
    # The other host has read its spec once it knows which slice it is in.
    assert "v4-16" in other.stderr.readline()
    run = image.run("--only=topology:jax", TPU_WORKER_ID="0", **TWO_HOSTS)
    other.communicate(timeout=60)
    assert (run.code, run.checks["topology:jax"]["evidence"].get("missing")) == (code, missing)


@pytest.mark.parametrize(
    ("fault", "variables", "code"),
    [
        ("COUNT, HOSTS = 16, 4", {}, 3),
        ("COUNT, HOSTS = 8, 2", {"TPU_ACCELERATOR_TYPE": "v4-8", "MEGASCALE_NUM_SLICES": "2"}, 3),
        ("COUNT = 2", {}, 1),
        ("COUNT = 4", {"TPU_ACCELERATOR_TYPE": "v4-16"}, 1),
        ("import time\ndef devices(): time.sleep(60)", {"TPU_ACCELERATOR_TYPE": "v4-8"}, 1),
    ],
    ids=["more hosts", "all slices", "lost chips", "lost hosts", "a known single host hangs"],
)
def test_another_slice_than_the_expected_one_is_no_fault_of_the_image(image, host, fault, variables, code):
    host.add_v4()
    image.install_jax(fault)
    deadline = ["--deadline=2"] if "sleep" in fault else []
    assert image.run("--only=topology:jax", *deadline, **variables).code == code


def test_a_tpu_vm_finds_its_slice_in_the_metadata_and_keeps_to_it(image, host, monkeypatch):
    host.add_v4()
    metadata.mark_as_googles(host.root)
    metadata.write(image.folder / "served", "v4-8", [FIRST], 0, slices=2, slice_number=1)
    seen = image.folder / "seen.json"
    image.install_jax(f"import json\njson.dump(dict(os.environ), open({str(seen)!r}, 'w'))")
    with serve(image.folder / "served") as server:
        monkeypatch.setenv("GCE_METADATA_IP", server.url.removeprefix("http://"))
        monkeypatch.delenv("TPU_SKIP_MDS_QUERY")
        assert image.run("--only=topology:jax", "--mode=simulated").code == 0 and server.requests == []
        assert image.run("--only=topology:jax").code == 0
    variables = json.loads(seen.read_text())
    one_slice = {"NUM_SLICES": "1", "SLICE_ID": "0", "COORDINATOR_ADDRESS": ""}
    assert {name: variables.get(f"MEGASCALE_{name}") for name in one_slice} == one_slice


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("", "The sum over 8 devices of 2 workers is right."),
        ("process_count = lambda: 1", "1 worker(s) joined, not 2."),
        ("reduce = lambda parts: sum(parts[:4])", "came to 10, not 36"),
        ("distributed.initialize = lambda **_: sys.exit('DEADLINE_EXCEEDED')", "Not all 2 workers joined"),
        (
            "distributed.initialize = lambda **_: sys.exit('coordinator_address should be defined')",
            "can't find",
        ),
        ("distributed.initialize = lambda **_: 1 / 0", "ZeroDivisionError"),
    ],
)
def test_on_a_slice_the_workers_join_before_anything_else_waits_for_them(image, host, fault, said):
    host.add_v4()
    image.install_jax(f"COUNT, HOSTS = 8, 2\n{fault}")
    run = image.run("--accelerator=v4-16", "--only=multi-host:*", "--only=topology:*")
    assert (
        said in run.checks["multi-host:jax"]["message"]
        and run.checks["multi-host:jax"]["level"] == "hardware"
    )
    assert run.statuses["topology:jax"] == ("skipped" if fault else "passed")


@pytest.mark.parametrize(
    "flags",
    [
        ["--coordinator=a:1", "--worker=0"],
        ["--accelerator=v4-16", "--worker=0"],
        ["--accelerator=v4-16", "--coordinator=a:1", "--worker=2"],
    ],
)
def test_workers_that_dont_fit_the_slice(image, flags):
    assert image.run(*flags).code == 2
