"""Publishing and running, with a real registry, Docker, cosign and oras."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from fixtures.images import pushing, tiny
from fixtures.world import image_files, locked, tpuenv

from ci import services
from tpuenv._internal.network import http
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.publish import sbom
from tpuenv._internal.registry import attachments

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("small")]

CHECKPOINTS = """
import pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (pathlib.Path("saved").write_text("yes"), sys.exit(42)))
pathlib.Path("ready").touch()
time.sleep(120)
"""


@pytest.fixture
def certificate(_small_project):
    path = _small_project / "small.json"
    if not path.exists():
        tpuenv("certify", "small", "--output", path)
    return f"--certificate={path}"


@pytest.fixture
def image(certificate):
    with services.registry() as host:
        found = tpuenv("publish", "small", f"{host}/team/tpuenv", certificate, "--json").json
        yield found["reference"]
        subprocess.run(["docker", "rmi", f"{host}/team/tpuenv@{found['digest']}"], capture_output=True)


def wait_for(path):
    end = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < end
        time.sleep(0.05)


@contextmanager
def cutting(upstream, budget):
    """A relay to `upstream` that drops each connection once it has carried `budget()` bytes there."""

    def pump(source, sink, limit):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and (limit := limit - len(data)) > 0:
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        # Only closing resets the connection. Until then, a sender whose window is full would wait.
        source.close()

    def relay(server):
        with suppress(OSError):
            while near := server.accept()[0]:
                far = socket.create_connection(("127.0.0.1", int(upstream.rpartition(":")[2])))
                for way in ((near, far, budget()), (far, near, float("inf"))):
                    threading.Thread(target=pump, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=relay, args=(server,), daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"


def test_docker_pulls_the_digest_and_oras_finds_the_attachments(image, shell, tmp_path):
    digest = tpuenv("verify", image, "--json").json["digest"]
    assert f"Digest: {digest}" in shell("docker", "pull", image)
    shell("docker", "rmi", image)
    listed = json.loads(shell("oras", "discover", "--plain-http", "--format=json", image))
    found = {x["artifactType"]: x["digest"] for x in listed.get("manifests") or listed["referrers"]}
    shell("oras", "pull", "--plain-http", image.replace(":small", f"@{found[sbom.MEDIA_TYPE]}"), cwd=tmp_path)
    components = json.loads((tmp_path / "sbom.cdx.json").read_text())["components"]
    assert len(found) == 2 and {"six", "python", "libc6"} <= {component["name"] for component in components}


def test_an_attachment_in_the_plain_form_is_an_image_that_other_tools_copy(shell, tmp_path):
    with services.registry() as host:
        push, document = pushing(f"{host}/t"), attachments.Attachment("a/b", b"text", b"signature")
        entry = attachments._put_plain(push, document, "a.json")
        attachments._list_under_tag(push.repository, tiny().digest.replace(":", "-"), [entry])
        assert attachments.find(push.repository, tiny().digest, "a/b") == [document]
        source = f"docker://{host}/t@{entry['digest']}"
        shell("skopeo", "copy", "--src-tls-verify=false", source, f"oci:{tmp_path}/copy")
    assert image_files(tmp_path / "copy") == {"a.json": b"text", "a.json.sigstore.json": b"signature"}


def test_a_password_comes_from_docker_or_its_helper(certificate, shell, tmp_path, programs):
    shell("htpasswd", "-Bbc", tmp_path / "users", "ada", "s3cret")
    config = Path(os.environ["DOCKER_CONFIG"], "config.json")
    with services.registry({"auth": {"htpasswd": {"realm": "r", "path": str(tmp_path / "users")}}}) as host:
        assert "docker login" in tpuenv("publish", "small", f"{host}/t", certificate, status=3).err
        config.write_text(json.dumps({"auths": {host: {"auth": base64.b64encode(b"ada:s3cret").decode()}}}))
        tpuenv("publish", "small", f"{host}/t", certificate)
        programs.add("docker-credential-kept", 'print(json.dumps({"Username": "ada", "Secret": "s3cret"}))')
        config.write_text(json.dumps({"credHelpers": {host: "kept"}}))
        tpuenv("verify", f"{host}/t:small")


def test_a_cut_connection_leaves_the_previous_image_and_a_retry_goes_on(certificate, monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.01)
    budgets = []
    with services.registry() as direct, cutting(direct, lambda: budgets.pop() if budgets else 1e12) as host:
        old = tpuenv("publish", "small", f"{host}/t", certificate, "--json").json
        Path("next/images").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir("next")
        locked("six", "numpy", name="small", python="3.12", as_of="2026-06-01")
        new = tpuenv("certify", "small", "--engine=sandbox", "--json").json["digest"]
        budgets[:] = [3e6] * 100
        tpuenv("publish", "small", f"{host}/t", status=3)
        assert tpuenv("verify", f"{host}/t:small", "--json").json["digest"] == old["digest"]
        budgets[:] = [3e6] * 2
        assert (
            tpuenv("publish", "small", f"{host}/t", "--json").json["uploaded_bytes"]
            < old["uploaded_bytes"] / 2
        )
        assert tpuenv("verify", f"{host}/t:small", "--json").json["digest"] == new


def test_only_the_signers_key_verifies(image, certificate, shell, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "s3cret")
    for name in ("ours", "theirs"):
        shell("cosign", "generate-key-pair", f"--output-key-prefix={name}", cwd=tmp_path)
    assert "It is unsigned" in tpuenv("verify", image, "--key", tmp_path / "ours.pub", status=1).err
    publish = ["publish", "small", image.removesuffix(":small"), certificate, "--key", tmp_path / "ours.key"]
    tpuenv(*publish)
    assert tpuenv("verify", image, "--key", tmp_path / "ours.pub", "--json").json["signature"] == "verified"
    assert tpuenv("verify", image, "--json").json["signature"] == "unchecked"
    assert "signature is bad" in tpuenv("verify", image, "--key", tmp_path / "theirs.pub", status=1).err
    tpuenv("run", image, "--key", tmp_path / "theirs.pub", "--", "true", status=1)
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    assert "COSIGN_PASSWORD" in tpuenv(*publish, status=3).err


def test_a_published_image_is_certified_again_where_it_runs(image):
    tpuenv("certify", image, "--accelerator=v6e-8", "--attach")
    assert tpuenv("verify", image, "--json").json["levels"] == {"v4-8": "simulated", "v6e-8": "simulated"}


def test_sigterm_reaches_the_training_process_and_its_files_are_the_callers(image, tmp_path):
    work = tmp_path / 'a "b", c'
    work.mkdir()
    work.chmod(0o777)
    command = [sys.executable, "-m", "tpuenv", "run", image, "--", "python", "-c", CHECKPOINTS]
    env = os.environ | {"SUDO_UID": "65534", "XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=work, env=env, stdin=subprocess.DEVNULL) as child:
        wait_for(work / "ready")
        child.send_signal(signal.SIGTERM)
    assert child.returncode == 42 and (work / "saved").stat().st_uid == (os.getuid() or 65534)


def test_a_detached_job_outlives_tpuenv_and_the_printed_line_works(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("TPUENV_CACHE", str(Store().cache.root))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    mount = ["--mount", f"{tmp_path}:/work"]
    name = tpuenv("run", "small", *mount, "-d", "--json", "--", "python", "-c", CHECKPOINTS).json["name"]
    wait_for(tmp_path / "ready")
    shell("docker", "stop", name)
    assert shell("docker", "wait", name) == "42\n" and (tmp_path / "saved").exists()
    shell("docker", "rm", name)
    script = 'touch "$HF_HOME/kept" && echo "$A"'
    line = tpuenv("run", "small", "--cpu", "--dry-run", "-e", "A=$(x) 'y'", "--", "sh", "-c", script).out
    assert shell("sh", "-c", line, input="") == "$(x) 'y'\n" and Path(os.environ["HF_HOME"], "kept").exists()
