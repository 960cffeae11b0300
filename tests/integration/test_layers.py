"""Other programs take our layers, and other Pythons make the same ones."""

import json
import sys

import pytest
from fixtures.world import locked, tpuenv

from ci import services
from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("small")]


def test_skopeo_docker_and_podman_take_a_pushed_image(shell, tmp_path):
    locked("idna==3.6", name="pushed", extends="small")
    with services.registry() as host:
        name = f"{host}/team/tpuenv:dev"
        first = tpuenv("build", "pushed", "--push", name, "--output", tmp_path / "layout", "--json").json
        assert first["uploaded_bytes"] > first["size"]
        assert tpuenv("build", "pushed", "--push", name, "--json").json["uploaded_bytes"] == 0
        raw = shell("skopeo", "inspect", "--raw", "--tls-verify=false", f"docker://{name}")
        assert files.digest(raw.encode()) == first["digest"]
        # Decompressing makes skopeo check each layer with Go's gzip.
        shell("skopeo", "copy", "--dest-decompress", f"oci:{tmp_path}/layout:pushed", f"dir:{tmp_path}/plain")
        assert first["digest"] in shell("docker", "pull", name)
        assert "3.6" in shell("docker", "run", "--rm", "--network=none", name, "pip", "show", "idna")
        shell("docker", "rmi", name)
        shell("podman", "pull", "--tls-verify=false", name)
        shell("podman", "rmi", name)
        locked("idna==3.7", name="pushed", extends="small")
        second = tpuenv("build", "pushed", "--push", name, "--json").json
        assert 0 < second["uploaded_bytes"] < second["size"] / 100


@pytest.mark.parametrize("python", ["3.10", pytest.param("3.13", marks=pytest.mark.heavy)])
def test_another_host_python_gives_the_same_digest(shell, shipped, tmp_path, python):
    host = interpreter(locked(name="host", python=python, as_of="2026-06-01").conda, Store())
    uv = [sys.executable, "-m", "uv"]
    shell(*uv, "venv", "-q", "--python", host, tmp_path)
    shell(*uv, "pip", "install", "-q", "--python", tmp_path, shipped)
    ours = tpuenv("build", "small", "--no-load", "--json").json["digest"]
    theirs = shell(tmp_path / "bin/tpuenv", "build", "small", "--rebuild", "--no-load", "--json")
    assert json.loads(theirs)["digest"] == ours


@pytest.mark.heavy
def test_torchvision_works_with_conda_forges_torch(shell):
    script = """
import torch, torchvision
boxes = torch.tensor([[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30.0]])
assert torchvision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5).tolist() == [0, 2]
image = torch.randint(0, 255, (3, 32, 32), dtype=torch.uint8)
assert torchvision.io.decode_png(torchvision.io.encode_png(image)).equal(image)
assert torchvision.io.decode_jpeg(torchvision.io.encode_jpeg(image)).shape == image.shape
torchvision.models.resnet18()(torch.rand(2, 3, 64, 64)).sum().backward()
print(torch.version.cuda)
"""
    tag = tpuenv("build", "colab", "--load", "--json").json["tag"]
    assert shell("docker", "run", "--rm", "--network=none", tag, "python", "-c", script) == "None\n"
