"""An image with zstd layers, under real engines and through a real registry."""

import sys

import pytest
from fixtures.world import locked, tpuenv

from ci import services
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.driver import ZSTD_SINCE, Docker
from tpuenv._internal.oci import reference
from tpuenv.errors import OutsideError

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _target(small):
    if not (small / "lockfiles/zstd").exists():
        locked(name="zstd", extends="small", more='compression = "zstd"')


@pytest.mark.parametrize("engine", choice.NAMES)
def test_it_certifies(engine):
    found = tpuenv("certify", "zstd", "--engine", engine, "--json").json
    assert (found["level"], found["engine"]) == ("simulated", engine)


def test_podman_pulls_and_runs_it_and_an_old_docker_is_told_why_it_cannot(shell, monkeypatch):
    digest = tpuenv("certify", "zstd", "--engine=sandbox", "--json").json["digest"]
    with services.registry() as host, services.docker_engine() as empty:
        image = tpuenv("publish", "zstd", f"{host}/team/tpuenv", "--json").json["reference"]
        assert tpuenv("verify", image, "--json").json["digest"] == digest
        assert "tar+zstd" in shell("skopeo", "inspect", "--raw", "--tls-verify=false", f"docker://{image}")
        job = ["run", image, "--cpu", "--", "python", "-c", "import six; print(six.__name__)"]
        # With no Docker, `run` takes Podman.
        assert (
            shell(sys.executable, "-m", "tpuenv", *job, env={"DOCKER_HOST": "unix:///no-engine"}) == "six\n"
        )
        shell("podman", "rmi", f"{host}/team/tpuenv@{digest}")

        monkeypatch.setenv("DOCKER_HOST", empty)
        docker = Docker()
        docker.connect()
        if int(docker.version.split(".")[0]) >= ZSTD_SINCE:
            docker.pull(reference.parse(image))
            return
        with pytest.raises(OutsideError) as refusal:
            docker.pull(reference.parse(image))
        assert "Docker 23 or later" in refusal.value.hint
