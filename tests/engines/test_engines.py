from pathlib import Path

import pytest
from fixtures.machines import record

from tpuenv._internal.archive.folder import overlay
from tpuenv._internal.engines import choice, docker, sandbox
from tpuenv._internal.engines.base import Container, Unavailable, flags
from tpuenv._internal.engines.client import Client
from tpuenv._internal.model import machine
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci.reference import parse
from tpuenv._internal.utils import process


def test_without_a_tpu_no_engine_gives_a_network():
    container = Container(["true"])
    assert docker.options(container)["network_mode"] == "none"
    assert "--network=none" in flags(container)
    assert "--unshare-net" in sandbox.arguments(Path("/image"), container)


@pytest.mark.parametrize(
    ("name", "node", "privileged"), [("v4-8", "/dev/accel3", True), ("v6e-1", "/dev/vfio/0", False)]
)
def test_with_a_tpu_each_gives_the_hosts_network_and_the_chips(tmp_path, name, node, privileged):
    container = Container(["true"], tpu=machine.detect(record(tmp_path, name)))
    options, words = docker.options(container), flags(container)
    assert (options["network_mode"], options["privileged"]) == ("host", privileged)
    assert f"{node}:{node}:rw" in options["devices"]
    assert {"--network=host", "--privileged" if privileged else f"--device={node}"} <= set(words)
    arguments = sandbox.arguments(Path("/image"), container)
    assert node in arguments and "--unshare-net" not in arguments


def test_when_no_engine_works_each_says_why(mirror, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(Unavailable) as caught:
        choice.choose(None, Path("lockfiles/os.json"), Store())
    assert all(name in caught.value.message for name in ("Docker", "Podman", "sandbox"))


def test_a_container_is_removed_when_its_client_is_interrupted(programs, monkeypatch):
    def interrupted(command):
        names.extend(word.removeprefix("--name=") for word in command if word.startswith("--name="))
        raise KeyboardInterrupt

    names = []
    programs.add("docker")
    monkeypatch.setattr(process, "watch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Client().run(parse("registry.test/a:b"), Container(["true"]))
    assert programs.calls("docker")[-1] == ["rm", "--force", *names] and names


def test_an_upper_layer_replaces_what_is_below_and_follows_no_link(tmp_path):
    for name in ("lower/was-dir", "upper/was-link", "root", "outside"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "lower/was-link").symlink_to(tmp_path / "outside")
    for name in ("lower/kept", "lower/both", "upper/both", "upper/was-dir", "upper/was-link/inside"):
        (tmp_path / name).write_text(name)
    for layer in ("lower", "upper"):
        overlay(str(tmp_path / layer), str(tmp_path / "root"))
    found = sorted(path.read_text() for path in (tmp_path / "root").rglob("*") if path.is_file())
    assert found == ["lower/kept", "upper/both", "upper/was-dir", "upper/was-link/inside"]
    assert not any((tmp_path / "outside").iterdir())
