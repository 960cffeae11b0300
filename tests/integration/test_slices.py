"""Two containers as the workers of a slice. They share one network namespace, with loopback alone."""

import json

import pytest
from fixtures.world import tpuenv

pytestmark = pytest.mark.integration

SMOKE = ["tpuenv-smoke", "--json", "--only=multi-host:*", "--coordinator=127.0.0.1:8476"]


@pytest.fixture
def start(folder, shell):
    tag, started = tpuenv("build", "tpu-vm-v4", "--load", "--json").json["tag"], []

    def worker(*flags):
        network = (
            [f"--network=container:{started[0]}"] if started else ["--network=none", "--hostname=localhost"]
        )
        command = ["docker", "run", "--detach", "--env=TPU_SKIP_MDS_QUERY=1", *network, tag, *SMOKE, *flags]
        started.append(container := shell(*command).strip())
        return lambda: (
            int(shell("docker", "wait", container)),
            json.loads(shell("docker", "logs", container)),
        )

    yield worker
    shell("docker", "rm", "--force", *started)


def test_an_all_reduce_crosses_the_workers(start):
    workers = [start("--accelerator=v4-16", f"--worker={number}") for number in range(2)]
    for number, finish in enumerate(workers):
        status, report = finish()
        found = report["checks"][0]["evidence"]
        assert (status, found["worker"], found["local_count"], found["sum"]) == (0, number, 4, 36)


def test_missing_workers_are_named_by_those_who_came(start):
    for finish in [start("--accelerator=v4-32", "--deadline=10", f"--worker={number}") for number in (0, 2)]:
        status, report = finish()
        assert status == 1 and report["checks"][0]["evidence"]["missing"] == [1, 3]


def test_the_workflows_pass_actionlint(shell, shipped):
    assert shell("actionlint", *shipped.glob(".github/workflows/*.yml"), cwd=shipped) == ""
