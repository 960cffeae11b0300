from pathlib import Path

import pytest
from fixtures.images import tiny
from fixtures.machines import record

from tpuenv._internal.archive.folder import overlay
from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Container, Unavailable
from tpuenv._internal.engines.bubblewrap import Unpacked
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.engines.overlays import CannotDiscard
from tpuenv._internal.engines.podman import Podman
from tpuenv._internal.model import machine
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.oci import layout
from tpuenv._internal.oci.reference import parse
from tpuenv._internal.utils import process
from tpuenv.errors import OutsideError


def test_without_a_tpu_no_engine_gives_a_network(tmp_path):
    container = Container(["true"])
    assert all("--network=none" in driver.flags(container) for driver in (Docker(), Podman()))
    assert "--unshare-net" in Unpacked([], str(tmp_path), {}, []).options(container)


@pytest.mark.parametrize(
    ("name", "node", "privileged"), [("v4-8", "/dev/accel3", True), ("v6e-1", "/dev/vfio/0", False)]
)
def test_with_a_tpu_each_gives_the_hosts_network_and_the_chips(tmp_path, name, node, privileged):
    container = Container(["true"], tpu=machine.detect(record(tmp_path, name)))
    for driver in (Docker(), Podman()):
        flags = driver.flags(container)
        assert "--network=host" in flags and "--network=none" not in flags
        assert ("--privileged" in flags, f"--device={node}" in flags) == (privileged, not privileged)
    arguments = Unpacked([], str(tmp_path), {}, []).options(container)
    assert node in arguments and "--unshare-net" not in arguments


def test_when_no_engine_works_each_says_why(mirror, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(Unavailable) as caught:
        choice.choose(None, Path("lockfiles/os.json"), Store())
    assert all(name in caught.value.message for name in ("Docker", "Podman", "sandbox"))


def test_a_container_is_removed_when_its_client_is_interrupted(programs, monkeypatch):
    def interrupted(command):
        names.extend(
            argument.removeprefix("--name=") for argument in command if argument.startswith("--name=")
        )
        raise KeyboardInterrupt

    names = []
    programs.add("docker")
    monkeypatch.setattr(process, "watch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Docker().run(parse("registry.test/a:b"), Container(["true"]))
    assert programs.calls("docker")[-1] == ["rm", "--force", "--volumes", *names] and names


@pytest.mark.parametrize(
    ("driver", "said"),
    [
        (
            Docker,
            "docker: Error response from daemon: failed to mount local volume: mount x: no such device.",
        ),
        (Podman, "Error: mounting overlay failed: no such device"),
    ],
)
def test_an_overlay_that_cant_be_mounted_is_told_from_other_failures(programs, tmp_path, driver, said):
    programs.add(driver.name, f"if words[0] == 'run': print({said!r}, file=sys.stderr); sys.exit(125)")
    with pytest.raises(CannotDiscard, match=r"\(no such device\)"):
        driver().run(tiny(), Container(["true"], mounts=[Mount(str(tmp_path), "/work", discarded=True)]))
    with pytest.raises(OutsideError, match="can't run the image"):
        driver().run(tiny(), Container(["true"]))


def test_where_the_sdk_cant_connect_the_command_line_loads_the_image(programs, tmp_path):
    loaded = tmp_path / "loaded.tar"
    body = f"""
if words[0] == "context": print(os.environ["DOCKER_HOST"])
if words[0] == "load": open({str(loaded)!r}, "wb").write(open(words[1].partition("=")[2], "rb").read())
sys.exit(words[0] == "image" and not os.path.exists({str(loaded)!r}))
"""
    programs.add("docker", body)
    image = tiny()
    assert Docker().load(image) == image.identities[0]
    assert loaded.read_bytes() == b"".join(layout.archive(image))
    assert programs.calls("docker")[-1] == ["tag", image.identities[0], image.tag]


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
