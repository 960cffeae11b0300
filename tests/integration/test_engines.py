"""Real images under real engines. A missing engine is a failure."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fixtures.world import locked, tpuenv
from msgspec.structs import replace

from ci import services
from tpuenv._internal.build.stage import build
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Container
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import process

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("small")]


@pytest.mark.parametrize("engine", choice.NAMES)
def test_an_image_certifies(engine):
    found = tpuenv("certify", "small", "--engine", engine, "--json").json
    assert (found["level"], found["engine"]) == ("simulated", engine)
    assert {check["name"] for check in found["checks"]} >= {"import:six", "trust-store"}


def test_podman_loads_an_image_for_several_commands_at_once():
    project, store = Project(), Store()
    # Its own name makes it an image that Podman doesn't have yet.
    lock = replace(project.lock(project.target("small")), target=f"at-once-{secrets.token_hex(4)}")
    image = build(lock, store)
    podman = choice.choose("podman", project.os_path, store)
    with ThreadPoolExecutor() as pool:
        (identity,) = set(pool.map(podman.load, [image] * 3))
    names = process.run(["podman", "image", "inspect", "--format={{.RepoTags}}", identity]).stdout
    process.run(["podman", "rmi", image.tag])
    assert names.decode().strip() == f"[localhost/{image.tag}]"


@pytest.mark.parametrize("engine", choice.NAMES)
def test_a_container_has_only_loopback_and_its_status_comes_back(engine):
    project, store = Project(), Store()
    image = build(project.lock(project.target("small")), store)
    script = "import socket, sys; print([name for _, name in socket.if_nameindex()]); sys.exit(7)"
    outcome = choice.choose(engine, project.os_path, store).run(image, Container(["python", "-c", script]))
    assert outcome.status == 7 and b"'lo'" in outcome.stdout and b"eth" not in outcome.stdout


@pytest.mark.parametrize("engine", choice.NAMES)
def test_a_variable_that_is_passed_on_replaces_the_images_own(engine, monkeypatch):
    monkeypatch.setenv("LANG", "the-users")
    tpuenv("run", "small", f"--engine={engine}", "--env=LANG", "--", "sh", "-c", 'test "$LANG" = the-users')


@pytest.mark.parametrize("engine", ["docker", "sandbox"])
def test_a_broken_image_fails(engine):
    locked(name="broken", extends="small", more='[env]\nSSL_CERT_FILE = "/no"\nSSL_CERT_DIR = "/no"')
    found = tpuenv("certify", "broken", "--engine", engine, "--json", status=1).json
    assert found["level"] == "failed"
    assert [check["name"] for check in found["checks"] if check["status"] == "failed"] == ["trust-store"]


def test_an_image_streams_into_docker_with_no_copy_on_disk(monkeypatch, shell):
    commands, run = [], process.run
    monkeypatch.setattr(
        process, "run", lambda command, **more: commands.append(command) or run(command, **more)
    )
    with services.docker_engine() as empty:
        monkeypatch.setenv("DOCKER_HOST", empty)
        tag = tpuenv("build", "small", "--load", "--json").json["tag"]
        assert shell("docker", "images", "--quiet", tag)
    verbs = {command[1] for command in commands if command[0] == "docker"}
    assert "tag" in verbs and "load" not in verbs


def test_it_is_an_ordinary_image(shell, tmp_path):
    tag = tpuenv("build", "small", "--load", "--json").json["tag"]
    assert "trust-store" in shell(
        "docker", "run", "--rm", "--network=none", "--user=1234", tag, "tpuenv-smoke"
    )
    shell("python", "-m", "pip", "download", "-q", "six==1.16.0", "-d", tmp_path)
    Path(tmp_path / "Dockerfile").write_text(
        f"FROM {tag}\nCOPY *.whl /tmp/\nRUN pip install --no-index -f /tmp six==1.16.0 && pip check\n"
    )
    built = shell("docker", "build", "-q", "--network=none", tmp_path, env={"DOCKER_BUILDKIT": "0"}).strip()
    assert "six==1.16.0" in shell("docker", "run", "--rm", "--network=none", built, "pip", "freeze")
    shell("docker", "rmi", built)


def test_pip_sees_conda_forges_torch_as_installed(shell):
    tag = tpuenv("build", "tpu-vm-v4", "--load", "--json").json["tag"]
    script = "pip check && pip install --no-index torch && pip freeze"
    assert "\ntorch==2." in shell("docker", "run", "--rm", "--network=none", tag, "sh", "-c", script)
