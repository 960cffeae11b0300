"""The multi-host check, with stand-in workers. tests/integration joins real ones."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ci.services import free_port
from smoke.harness import rendezvous
from smoke.model.report import NotPassed


@pytest.mark.parametrize(
    ("came", "missing"), [([0, 1, 2, 3], []), ([0, 1, 3], [2]), ([1], [0]), ([0], [1, 2, 3])]
)
def test_all_who_came_learn_who_is_missing(came, missing):
    address = f"127.0.0.1:{free_port()}"
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(
            lambda worker: rendezvous.missing(address, 4, worker, 1.5 if missing else 30), came
        )
        assert list(answers) == [missing] * len(came)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(NotPassed, match="can't listen"):
        rendezvous.missing(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0, 1)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("", "The sum over 8 devices of 2 workers is right."),
        ("process_count = lambda: 1", "1 worker(s) joined, not 2."),
        ("reduce = lambda parts: sum(parts[:4])", "came to 10, not 36"),
        ("distributed.initialize = lambda **_: sys.exit('DEADLINE_EXCEEDED')", "Not all 2 workers joined"),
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
